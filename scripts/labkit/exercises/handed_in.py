"""The text in each student's files, or in a table of responses. Whose files they are is the business of ../grading."""

import html
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from labkit.catalog import KitError
from labkit.exercises.labels import count_labels, label_of_column, question_of_column
from labkit.exercises.pages import GENERATOR
from labkit.grading.archives import File, gather
from labkit.grading.downloads import RECEIPT, TYPED, HandIn
from labkit.roster import Roster, read_roster

TABLES = (".csv", ".tsv")

_TABLE = "table"  # as the source of a hand-in
_PLAIN_TEXT = ("", ".txt", ".text", ".md", *TABLES)
_MOST_BYTES = 1 << 20  # of a file, with its markup
_MOST_CHARACTERS = 50_000  # of what it says
_LINE_BREAKS = {"br", "p", "div", "li", "tr", "pre", "h1", "h2", "h3", "h4", "w:p", "w:br"}
_TABS = {"td", "th", "w:tab"}
_UNSEEN = re.compile(r"<(title|style|script|w:delText|w:instrText)\b[^<>]*>[^<]*", re.IGNORECASE)
_TAG = re.compile(r"<(?:/?(?P<tag>[a-z][\w:]{0,30})|[!?])[^<>]*>", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Text(NamedTuple):
    """What one file says; or else why it was not read, as words that follow its name."""

    name: str
    text: str = ""
    left_out: str = ""

    @property
    def is_lost(self) -> bool:
        """It may hold answers that only a person can read."""
        return self.left_out.startswith("cannot be")


def read_texts(uploads: Sequence[File]) -> list[Text]:
    """Text that was typed into the LMS counts here, though it does not for a lab."""
    receipts = sorted(upload.name for upload in uploads if upload.left_out == RECEIPT)
    texts, files = [], []
    for upload in uploads:
        if upload.left_out != RECEIPT:
            files.append(upload._replace(left_out="") if upload.left_out == TYPED else upload)
        elif upload.name == receipts[-1]:
            texts.append(_typed_into_blackboard(_read(upload._replace(left_out=""))))
        else:
            texts.append(Text(upload.name, left_out="is from an earlier attempt"))
    with tempfile.TemporaryDirectory(prefix="answers-", ignore_cleanup_errors=True) as scratch:
        return texts + [_read(file) for file in gather(files, Path(scratch))]


def _read(file: File) -> Text:
    suffix = Path(file.name).suffix.lower()
    if file.left_out:
        return Text(file.name, left_out=file.left_out)
    if suffix not in (*_PLAIN_TEXT, ".html", ".htm", ".docx"):
        return Text(file.name, left_out="cannot be read (only plain text, HTML and .docx can)")
    try:
        with zipfile.ZipFile(file.path).open("word/document.xml") if suffix == ".docx" else open(file.path, "rb") as f:
            data = f.read(_MOST_BYTES + 1)
    except _DAMAGE as error:
        return Text(file.name, left_out=f"cannot be read ({error})")
    text = data.decode(json.detect_encoding(data), "replace")
    if len(data) > _MOST_BYTES:
        return Text(file.name, left_out=f"cannot be read (it is larger than {_MOST_BYTES >> 20} MiB)")
    if "\0" in text or text.startswith(("%PDF", "{\\rtf")):
        return Text(file.name, left_out="cannot be read (it is not plain text, whatever its name says)")
    if GENERATOR in text:
        return Text(file.name, left_out="cannot be marked (it is the sheet itself)")
    text = text if suffix in _PLAIN_TEXT else _without_markup(text)
    if len(text) > _MOST_CHARACTERS:
        return Text(file.name, left_out=f"cannot be read (it has more than {_MOST_CHARACTERS:,} characters)")
    return Text(file.name, text)


def _typed_into_blackboard(receipt: Text) -> Text:
    """The part of a receipt that the student wrote, less what Blackboard writes there when they did not."""
    match = re.search(r"^Submission Field:(.*?)(^Files:|\Z)", receipt.text, re.DOTALL | re.MULTILINE)
    typed = match[1] if match else receipt.text
    typed = re.sub(r"^(Comments:|There (is|are) no student .*)", "", typed, flags=re.MULTILINE)
    return receipt._replace(text=_without_markup(typed))


def _without_markup(markup: str) -> str:
    """The words of a web page, or of a Word document's XML, with a line for each paragraph."""

    def gap(match: re.Match[str]) -> str:
        tag = (match["tag"] or "").lower()
        return "\n" if tag in _LINE_BREAKS else "\t" if tag in _TABS else ""

    return html.unescape(_TAG.sub(gap, _UNSEEN.sub("", markup)))


def read_table(roster: Roster, path: Path, scratch: Path) -> tuple[list[HandIn], list[File]]:
    """A quiz's or a form's responses, in the form of a download: a hand-in for each row, and the columns not used.

    Such a table names its students as a roster does. A column holds answers if its heading is a label, or if some
    student has typed several labelled answers into it.
    """
    try:
        table = read_roster(path)
    except KitError as error:
        reason = str(error).removeprefix(f"the roster {path}")
        raise KitError(f"the table of responses {path}{reason}") from None
    labels = {place: label for place, heading in enumerate(table.header) if (label := label_of_column(heading))}
    free = [place for place in range(len(table.header)) if place not in labels and _has_answers(table, place)]
    if not labels and not free:
        raise KitError(
            f'{path} has no column headed with a label such as 1a, and none with lines such as "1a: 12". '
            "If it is one student's answers, add --student"
        )
    known_logins = {login.casefold() for student in roster.students for login in student.logins}
    hand_ins = []
    for student in table.students:
        lines = [f"{label}: {' '.join(student.cells[place].split())}" for place, label in labels.items()]
        texts = {"the labelled columns": "\n".join(lines)} if labels else {}
        for place in free:
            texts[f"column {place + 1}"] = _under_heading(table.header[place], student.cells[place])
        logins = [login for login in student.logins if login.casefold() in known_logins]
        hand_ins.append(_hand_in([*logins, student.name][0], texts, scratch))  # an ID tells namesakes apart
    unused = [heading for place, heading in enumerate(table.header) if place not in (*labels, *free)]
    return hand_ins, [File(f"the column {heading}", path, "has no labelled answers") for heading in unused]


def _has_answers(table: Roster, place: int) -> bool:
    return any(count_labels(_under_heading(table.header[place], each.cells[place])) > 1 for each in table.students)


def _under_heading(heading: str, cell: str) -> str:
    """In a column such as "Response 2", "b) 12" answers 2b."""
    question = question_of_column(heading)
    text = _without_markup(cell) if re.search(r"<(p|br|div)\b", cell) else cell
    return f"Question {question}\n{text}" if question else text


def _hand_in(who: str, texts: dict[str, str], scratch: Path) -> HandIn:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    return HandIn(_TABLE, who, uploads=[File("", folder)])
