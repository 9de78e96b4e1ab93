"""Marking one student's answers, and explaining each mark."""

import enum
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from labkit.exercises.handed_in import Text
from labkit.exercises.labels import Typed, read_typed
from labkit.exercises.question import Answer, Part
from labkit.exercises.sheets import Sheet, labelled
from labkit.exercises.spelling import Unclear, read_answer
from labkit.report import printable

_MOST_LINES_SHOWN = 20
_MOST_CHARACTERS_SHOWN = 200
_FEWEST_TO_NOTICE = 5  # wrong answers that are right on one other sheet. Fewer could be chance


class Verdict(enum.Enum):
    """Only RIGHT earns the point."""

    RIGHT = "right"
    WRONG = "wrong"
    UNCLEAR = "unclear"
    UNANSWERED = "unanswered"


class Marked(NamedTuple):
    """One part, with what the student wrote and what that was taken to say."""

    part: Part
    verdict: Verdict
    typed: str = ""
    read_as: Answer | None = None
    why_unclear: str = ""

    @property
    def points(self) -> int:
        return int(self.verdict is Verdict.RIGHT)

    def explain(self) -> str:
        lines = [self.part.asks]
        if self.verdict is Verdict.UNCLEAR:
            lines.append(f'You wrote "{self.typed}", which cannot be marked: {self.why_unclear}.')
        elif self.verdict is not Verdict.UNANSWERED:
            reading = "" if self.typed == str(self.read_as) else f", which was read as {self.read_as}"
            lines.append(f'You wrote "{self.typed}"{reading}.')
        return "\n".join([*lines, f"The answer is {self.part.answer}. {self.part.explanation}"])


@dataclass
class Paper:
    """All that one student handed in, marked."""

    sheet: Sheet
    marks: dict[str, Marked] = field(default_factory=dict)  # by label
    fates: list[tuple[str, str]] = field(default_factory=list)  # what became of each file
    unused: list[str] = field(default_factory=list)  # the lines that answer nothing
    notes: list[str] = field(default_factory=list)
    needs_a_person: bool = False  # there may be answers that could not be read, so the score may be too low

    @property
    def score(self) -> int:
        return sum(marked.points for marked in self.marks.values())

    def labels(self, verdict: Verdict) -> list[str]:
        return [label for label, marked in self.marks.items() if marked.verdict is verdict]


def mark(sheet: Sheet, texts: Sequence[Text]) -> Paper:
    paper, typed = Paper(sheet), Typed()
    for text in texts:
        before = typed.count()
        read_typed(text.text, sheet, typed)
        paper.fates.append(
            (text.name, text.left_out or ("was marked" if typed.count() > before else "has no labelled answers"))
        )
    paper.marks = {label: mark_part(part, typed.answers.get(label, [])) for label, part in sheet.parts().items()}
    paper.unused = typed.unused

    lost = [f"{text.name} {text.left_out}" for text in texts if text.is_lost]
    paper.notes += lost
    if texts and not typed.count() and not lost:
        paper.notes.append('no answer with a label was found, such as "1a: 12"')
    for verdict in (Verdict.UNCLEAR, Verdict.UNANSWERED):
        if typed.count() and paper.labels(verdict):
            paper.notes.append(f"{verdict.value}: {', '.join(paper.labels(verdict))}")
    if typed.unused:
        paper.notes.append(f"lines that answer nothing: {len(typed.unused)}")
    has_unread_work = lost or (typed.unused and not typed.count())
    is_mostly_unclear = len(paper.labels(Verdict.UNCLEAR)) > len(paper.marks) * 3 / 4
    paper.needs_a_person = is_mostly_unclear or bool(has_unread_work and paper.labels(Verdict.UNANSWERED))
    return paper


def mark_part(part: Part, texts: Sequence[str]) -> Marked:
    """`texts` has all that was written under the part's label, in any file. It must all say the same."""
    texts = list(dict.fromkeys(text for text in texts if text.strip("-")))  # a lone dash is a blank
    typed = _shortened(" | ".join(texts))
    if not texts:
        return Marked(part, Verdict.UNANSWERED)
    try:
        answer, *others = {read_answer(text, part) for text in texts}
    except Unclear as reason:
        return Marked(part, Verdict.UNCLEAR, typed, why_unclear=str(reason))
    if others:
        return Marked(part, Verdict.UNCLEAR, typed, why_unclear="it is answered more than once, in different ways")
    return Marked(part, Verdict.RIGHT if answer == part.answer else Verdict.WRONG, typed, answer)


def other_sheet_note(paper: Paper, sheets: Sequence[Sheet]) -> list[str]:
    """For the instructor alone: the wrong answers are right on another sheet, which was mixed up or copied from."""
    wrong = {label: paper.marks[label].read_as for label in paper.labels(Verdict.WRONG)}
    if len(wrong) < _FEWEST_TO_NOTICE:
        return []

    def fits(sheet: Sheet) -> int:
        return sum(wrong.get(label) == part.answer for label, part in sheet.parts().items())

    best = max(sheets, key=fits)
    if fits(best) < max(_FEWEST_TO_NOTICE, len(wrong) / 2):
        return []
    return [f"{fits(best)} of the {len(wrong)} wrong answers are right on the sheet of {best.name}"]


def report_for_student(paper: Paper) -> str:
    lines = [f"Exercises: {paper.sheet.name}", f"Score: {paper.score}/{len(paper.marks)}"]
    for number, question in enumerate(paper.sheet.questions, 1):
        lines += ["", f"{number}. {question.title}"]
        for label in labelled(number, question):
            marked = paper.marks[label]
            lines += ["", f"  {label}  {marked.verdict.value}"]
            for paragraph in marked.explain().splitlines():
                lines += textwrap.wrap(paragraph, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    if paper.unused:
        lines += ["", "These lines have no label of this sheet, so they were not marked:"]
        lines += [f"  {_shortened(line)}" for line in paper.unused[:_MOST_LINES_SHOWN]]
        if more := len(paper.unused[_MOST_LINES_SHOWN:]):
            lines.append(f"  and {more} more")
    lines += ["", "Your files:", *(f"  {name} {fate}" for name, fate in paper.fates)] if paper.fates else []
    return printable("\n".join(lines)) + "\n"


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MOST_CHARACTERS_SHOWN else text[:_MOST_CHARACTERS_SHOWN] + "..."
