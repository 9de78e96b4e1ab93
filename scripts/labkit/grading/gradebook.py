"""The roster with a column of grades, in the form that the LMS which exported it reads back."""

import csv
import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from labkit.catalog import KitError
from labkit.roster import BLACKBOARD, CANVAS, GITHUB, MOODLE, PLAIN, Roster, Student, fold

_EXCUSED = ("ex", "na", "exempt")  # in Canvas, N/A is a student to whom the assignment was not given
_BLACKBOARD_POINTS = re.compile(r"\[[^\]:]*: ([0-9][0-9.,]*)[^\]]*\]")  # a calculated column has "up to" there
_BLACKBOARD_NAMES = ("lastname", "firstname", "username", "studentid")
_CANVAS_NAMES = (  # in the order that Canvas insists on
    *("Student", "LastName", "FirstName", "ID"),
    *("SIS User ID", "SIS Login ID", "Integration ID", "Root Account", "Section"),
)
_CANVAS_TOTALS = re.compile("(Current|Final|Override) (Score|Points|Grade)")


class Mark(NamedTuple):
    """What one student has earned."""

    earned: float | None  # None if nothing was handed in
    status: str = ""  # such as "late", for a gradebook that no LMS will read
    comment: str = ""  # for the student, where the LMS takes one


class Gradebook:
    """One column of a roster, to be filled in. Make it before grading, so that a wrong column is refused at once.

    The column is the one that `column` names. Without that, it is the one whose heading has the first of `hints`
    that any heading has; or else a new one, headed `title`. Marks are out of `possible`, and are scaled to the points
    that the LMS has for the column.
    """

    def __init__(
        self, roster: Roster, title: str, possible: float, hints: Sequence[str] = (), column: str | None = None
    ) -> None:
        self._roster = roster
        self._possible = possible
        self._place = _choose_column(roster, hints, column)
        self.is_new = self._place is None
        self.heading = (column or title) if self._place is None else roster.header[self._place]

    def write(self, marks: Mapping[str, Mark], path: Path) -> list[Student]:
        """`marks` are by the students' keys. Returns those whose earlier grade was kept in place of their mark.

        A student without a mark keeps what the cell had. So does one who is excused, and one who handed in nothing
        but has a grade, which someone must have entered on purpose.
        """
        roster, kept = self._roster, []
        places = self._places_to_keep()
        extra = [self.heading] * self.is_new + ["status"] * self._has_status_added()
        rows = [[roster.header[place] for place in places] + extra]
        if roster.source == CANVAS:
            points = roster.points_possible or ("Points Possible", *[""] * len(roster.header))
            rows.append([points[place] for place in places] + [f"{self._possible:g}"] * self.is_new)
        for student in roster.students:
            cells = [_inert(cell) for cell in student.cells]
            grade = "" if self._place is None else cells[self._place]
            mark = marks.get(student.key)
            if mark and (fold(grade) in _EXCUSED or (mark.earned is None and fold(grade))):
                kept.append(student)
            elif mark:
                grade = f"{round((mark.earned or 0) * self._points_for(student) / self._possible, 2):.10g}"
                self._add_comment(cells, mark)
            if self._place is not None:
                cells[self._place] = grade
            status = mark.status if mark else "unclear"
            rows.append([cells[p] for p in places] + [grade] * self.is_new + [status] * self._has_status_added())

        # An LMS gets no BOM, which would become part of the first heading. Excel needs one, or it garbles accents.
        with open(path, "w", encoding="utf-8-sig" if roster.source == PLAIN else "utf-8", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL if roster.source == BLACKBOARD else csv.QUOTE_MINIMAL)
            writer.writerows(rows)
        return kept

    def _has_status_added(self) -> bool:
        return self._roster.source in (PLAIN, GITHUB)

    def _places_to_keep(self) -> list[int]:
        """Other assignments' columns are left out, or the upload would undo any grade given since the export."""
        roster = self._roster
        places = list(range(len(roster.header)))
        if roster.source == CANVAS:
            places = [place for heading in _CANVAS_NAMES if (place := roster.column(heading)) is not None]
        elif roster.source == BLACKBOARD:
            places = [place for place in places if fold(roster.header[place]) in _BLACKBOARD_NAMES]
        return places if self._place is None or self._place in places else [*places, self._place]

    def _points_for(self, student: Student) -> float:
        roster, points = self._roster, ""
        if roster.source == MOODLE:
            points = roster.cell(student, "Maximum grade")
        elif roster.source == CANVAS and self._place is not None and roster.points_possible:
            points = roster.points_possible[self._place]
        elif roster.source == BLACKBOARD and (match := _BLACKBOARD_POINTS.search(self.heading)):
            points = match[1]
        return _number(points) or self._possible

    def _add_comment(self, cells: list[str], mark: Mark) -> None:
        """Only Moodle takes comments in this file, and it shows them as HTML."""
        place = self._roster.column("Feedback comments")
        if self._roster.source == MOODLE and place is not None and not cells[place]:
            cells[place] = _inert(html.escape(mark.comment, quote=False))


def _choose_column(roster: Roster, hints: Sequence[str], column: str | None) -> int | None:
    if roster.source == MOODLE:  # a worksheet is of one assignment
        if roster.column("Scale") is not None:
            raise KitError("this Moodle assignment is graded on a scale. Set its grade type to Point, and export again")
        return roster.column("Grade")
    headings = {place: heading for place, heading in enumerate(roster.header) if _takes_grades(roster, place)}
    if column:
        for same in (lambda heading: heading == column, lambda heading: fold(_title_in(heading)) == fold(column)):
            if exact := [place for place, heading in headings.items() if same(heading)]:
                return _the_only(exact, roster)
        hints = [column]
    for hint in hints:
        if places := [place for place, heading in headings.items() if _has_words(_title_in(heading), hint)]:
            return _the_only(places, roster)
    if column and roster.source in (CANVAS, BLACKBOARD):
        known = "; ".join(headings.values()) or "none for grades"
        raise KitError(
            f"the roster has no column {column!r}. Make it in {roster.source} first. The roster has: {known}"
        )
    return None


def _takes_grades(roster: Roster, place: int) -> bool:
    heading = roster.header[place]
    if roster.source == CANVAS:
        return fold(heading) not in map(fold, _CANVAS_NAMES) and not _CANVAS_TOTALS.search(heading)
    if roster.source == BLACKBOARD:
        return fold(heading) not in _BLACKBOARD_NAMES and "up to" not in heading.partition("[")[2]
    return True


def _the_only(places: list[int], roster: Roster) -> int:
    if len(places) > 1:
        headings = "; ".join(roster.header[place] for place in places)
        raise KitError(
            f"more than one column of the roster could take these grades. Name one with --column: {headings}"
        )
    return places[0]


def _title_in(heading: str) -> str:
    """Without what Canvas adds, as in "Lab 3 (77)", or Blackboard, as in "Lab 3 [Total Pts: 50 Score] |123"."""
    return re.sub(r" \([0-9]+\)$| ?(\[[^\]]*\] ?)?\|[0-9]+$", "", heading)


def _has_words(heading: str, hint: str) -> bool:
    """The hint "lab 1" is in "Lab01: netcat", and not in "Lab 10"."""

    def words(text: str) -> str:
        return " ".join(word.lstrip("0") or "0" for word in re.findall(r"[0-9]+|[^\W\d_]+", text.casefold()))

    return bool(words(hint)) and f" {words(hint)} " in f" {words(heading)} "


def _number(text: str) -> float:
    """The last point or comma is the decimal one, as Canvas reads it. Anything but a number gives 0."""
    match = re.fullmatch(r"([0-9][0-9.,]*?)(?:[.,]([0-9]+))?", text)
    return float(f"{re.sub('[.,]', '', match[1])}.{match[2] or 0}") if match else 0.0


def _inert(cell: str) -> str:
    """Students choose their names, and a spreadsheet would run `=cmd`. Numbers and Moodle's lone dash stay."""
    return f"'{cell}" if re.match(r"[=+@-]", cell) and not re.fullmatch(r"-[0-9.,]*", cell) else cell
