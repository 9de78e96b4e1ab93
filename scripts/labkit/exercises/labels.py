"""Finding which text answers which part.

A label is `2b` in any usual dress: `Q2b:`, `2 (b)`, `2.b -`. Under a heading such as `2.` or `Question 2`, `b)` is
enough. An answer runs to the next label, so a second thought on a later line is part of it.
"""

import re
import unicodedata
from dataclasses import dataclass, field

from labkit.exercises.question import Part
from labkit.exercises.sheets import Sheet
from labkit.exercises.spelling import may_be_an_answer

_QUESTION = r"(?:(?:question|exercise|answer|part|ex|q)\.?\s?)"
_AFTER_LETTER = r"""
    (?![^\W\d_])                              # the letter does not start a word
    [)\]]? [*_`"]*                            # a closing bracket, and Markdown or quotes
    (?: \s?[:=.,;|\t] | - | \s[-–—](?=\s) )?  # one separator, but not the minus sign in "2b -5"
"""
_FULL_LABEL = re.compile(rf"(?ix) {_QUESTION}? \(? (\d\d?) [.:)-]? \s? (?:part\s)? \(? ([a-h]) {_AFTER_LETTER}")
_SHORT_LABEL = re.compile(rf"(?ix) (?:part\s)? \(? ([a-h]) (?= [).:=] | \s+[-–—\d] ) {_AFTER_LETTER}")
# Within a line, a label must be written tightly, as "2b" or "b)". Otherwise "a) 3 b) 4" would have the label 3b.
_LATER_LABEL = re.compile(r"(?ix) (?<=[\s,;]) (?= q?\d\.?\(?[a-h](?![^\W_]) | \(?[a-h][):] )")
_HEADING = re.compile(rf"(?ix) (?: {_QUESTION} | (?=[0-9][.:)]) ) ([0-9]) [.:)]? (?: [\s*_]+ | $ )")
_DECORATION = re.compile(r'^(?:[\s#>*_`|•"]|- )+')
_ABOUT_THE_STUDENT = re.compile(r"(name|student|student id|id|date|email)\s?:", re.IGNORECASE)


@dataclass
class Typed:
    """What a student wrote: the texts under each label, and the lines that answer nothing."""

    answers: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)

    def count(self) -> int:
        return sum(bool(text) for texts in self.answers.values() for text in texts)

    def add(self, label: str, text: str) -> None:
        self.answers.setdefault(label, []).append(text)


def label_of_column(heading: str) -> str | None:
    """The label with which a column's heading starts. Canvas puts the question's ID before it."""
    match = _FULL_LABEL.match(re.sub(r"^[0-9]{3,}: ", "", heading))
    return _label(match) if match else None


def question_of_column(heading: str) -> str | None:
    match = re.fullmatch(rf"(?:{_QUESTION}|response )?([0-9])", heading, re.IGNORECASE)
    return match[1] if match else None


def count_labels(text: str) -> int:
    return sum(bool(_FULL_LABEL.match(line) or _SHORT_LABEL.match(line)) for line in _lines(text))


def read_typed(text: str, sheet: Sheet, typed: Typed) -> None:
    """Add the answers in `text` to `typed`."""
    parts = sheet.parts()
    question = "1" if len(sheet.questions) == 1 else ""
    label = ""
    lines = _lines(_without_the_questions(text, sheet))
    for line, next_line in zip(lines, [*lines[1:], ""]):
        if heading := _heading(line, next_line, len(sheet.questions)):
            question, label = heading[1], ""
            typed.unused += [line] if line[heading.end() :].strip("*_: ") else []
        elif match := _FULL_LABEL.match(line) or (question and _SHORT_LABEL.match(line)):
            label = _label(match) if match.re is _FULL_LABEL else question + match[1].lower()
            question = label[:-1]
            if label in parts:
                typed.add(label, line[match.end() :].strip(" \t|*_`,;"))
            else:
                typed.unused.append(line)
        elif label in parts and (not typed.answers[label][-1] or _continues(line, sheet, parts[label])):
            typed.answers[label][-1] = f"{typed.answers[label][-1]} {line}".strip()
        else:
            typed.unused.append(line)


def _heading(line: str, next_line: str, questions: int) -> re.Match[str] | None:
    """A bare "2." might be an answer. It is a heading only if a part of question 2 comes next."""
    heading = _HEADING.match(line)
    if not heading or _FULL_LABEL.match(line) or not 1 <= int(heading[1]) <= questions:
        return None
    next_label = _FULL_LABEL.match(next_line)
    has_parts = next_label[1] == heading[1] if next_label else _SHORT_LABEL.match(next_line)
    return heading if has_parts or not line[0].isdigit() else None


def _label(match: re.Match[str]) -> str:
    return f"{int(match[1])}{match[2].lower()}"


def _continues(line: str, sheet: Sheet, part: Part) -> bool:
    is_signature = _ABOUT_THE_STUDENT.match(line) or line in (sheet.name, sheet.student_key)
    return not is_signature and may_be_an_answer(line, part)


def _without_the_questions(text: str, sheet: Sheet) -> str:
    """Students often copy the sheet's own words, and those have numbers in them."""
    for question in sheet.questions:
        for copied in (question.title, *(part.asks for part in question.parts)):
            text = re.sub(r"\s+".join(map(re.escape, copied.split())), "", text)
    return text


def _lines(text: str) -> list[str]:
    """The text with at most one label to a line, and without the invisible characters that editors add."""
    text = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    lines = []
    for whole in text.splitlines():
        line = _DECORATION.sub("", whole).strip()
        first = _FULL_LABEL.match(line)
        kept = first.end() if first else 0  # "1. a)" is one label, and not two
        pieces = _LATER_LABEL.split(line[kept:])
        if not first and len(pieces) == 2 and _FULL_LABEL.fullmatch(pieces[1]):
            pieces = [line]  # in "48, 1a" the label comes last, and the next line is not its answer
        lines += [line[:kept] + pieces[0], *pieces[1:]]
    return [line.strip() for line in lines if line.strip()]
