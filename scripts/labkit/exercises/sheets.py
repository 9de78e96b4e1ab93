"""From the secret to a student's sheet, and the key that is kept for marking."""

import codecs
import hmac
import json
import random
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from labkit.catalog import KitError
from labkit.exercises.kinds import KINDS
from labkit.exercises.question import Answer, Part, Question
from labkit.roster import Student

SHORTEST_SECRET = 16
_LONGEST_SECRET = 4096
_NEW_SECRET = 'python3 -c "import secrets; print(secrets.token_hex())" > '
_KEY_FORMAT = 1


class Sheet(NamedTuple):
    """One student's questions, in order."""

    student_key: str
    name: str
    questions: list[Question]

    def parts(self) -> dict[str, Part]:
        """By label, such as "2b"."""
        return {
            label: part
            for number, question in enumerate(self.questions, 1)
            for label, part in labelled(number, question).items()
        }


def labelled(number: int, question: Question) -> dict[str, Part]:
    return {f"{number}{letter}": part for letter, part in zip("abc", question.parts)}


def read_secret(path: Path) -> bytes:
    """The bytes of the file, less what an editor may add around them."""
    if not path.exists():
        raise KitError(f"there is no {path}. To make a new secret: {_NEW_SECRET}{path}")
    with open(path, "rb") as file:
        data = file.read(_LONGEST_SECRET + 1)
    secret = data.removeprefix(codecs.BOM_UTF8).strip()
    if len(data) > _LONGEST_SECRET:
        raise KitError(f"{path} is larger than {_LONGEST_SECRET} bytes. Is it really the secret?")
    if len(secret) < SHORTEST_SECRET:
        raise KitError(
            f"the secret in {path} is shorter than {SHORTEST_SECRET} characters, so a student could find it by trying "
            f"secrets until their own sheet comes out. To make a good one: {_NEW_SECRET}{path}"
        )
    return secret


def kinds_named(names: str) -> list[str]:
    """`names` is `all`, or has commas between kinds. Their order makes no difference."""
    wanted = names.lower().replace(",", " ").split()
    unknown = [word for word in wanted if word not in (*KINDS, "all")]
    if unknown or not wanted:
        raise KitError(f"there is no kind of question {(unknown or [names])[0]!r}; choose from {', '.join(KINDS)}")
    return [kind for kind in KINDS if kind in wanted or "all" in wanted]


def draw_sheet(secret: bytes, student: Student, kinds: Sequence[str], round_name: str = "") -> Sheet:
    """Each question has a seed of its own, so one that is worked back from a sheet says nothing of any other.

    All the kinds go into each seed. So a final sheet of every kind repeats nothing that was set, and explained, before.
    """
    questions = []
    for kind in kinds:
        purpose = json.dumps([student.key, round_name, list(kinds), kind]).encode()
        seed = int.from_bytes(hmac.digest(secret, purpose, "sha256"), "big")
        questions.append(KINDS[kind](random.Random(seed)))
    return Sheet(student.key, student.name, questions)


def write_key(sheets: Sequence[Sheet], title: str, path: Path) -> None:
    """Marking goes by this file and draws nothing again, so a later version still marks what was really handed out."""
    entries = [
        {
            "key": sheet.student_key,
            "name": sheet.name,
            "questions": [{"title": each.title, "parts": list(map(asdict, each.parts))} for each in sheet.questions],
        }
        for sheet in sheets
    ]
    path.write_text(json.dumps({"format": _KEY_FORMAT, "title": title, "sheets": entries}) + "\n", encoding="utf-8")


def read_key(path: Path) -> tuple[str, list[Sheet]]:
    """The title, and the sheets without the questions' bodies."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != _KEY_FORMAT:
            raise KitError(f"{path} was made by a later version of Mini-Kafka; mark with that one")
        sheets = [
            Sheet(each["key"], each["name"], list(map(_question, each["questions"]))) for each in stored["sheets"]
        ]
        return stored["title"], sheets
    except (ValueError, LookupError, TypeError) as error:
        raise KitError(f"{path} is damaged ({error!r}). Make the sheets again, with the same secret") from None


def _question(stored: dict[str, Any]) -> Question:
    parts = []
    for fields in stored["parts"]:
        numbers, name = fields["answer"]
        parts.append(Part(**fields | {"answer": Answer(tuple(numbers), name)}))
    return Question(stored["title"], "", parts)
