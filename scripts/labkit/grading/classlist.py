"""One row for each student, from a download and, if there is one, a roster.

Work is never given to a student on a guess. What fits nobody, or more than one, gets a row of its own that says so.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from labkit.catalog import KitError
from labkit.grading.archives import File
from labkit.grading.downloads import LOOSE, HandIn
from labkit.roster import BLACKBOARD, CANVAS, GITHUB, MOODLE, PLAIN, Roster, Student, fold

NOTHING = "nothing was handed in"


@dataclass
class Row:
    """A student of the roster, or someone who is only in the download."""

    name: str  # unique in the class, and safe as the name of a folder
    student: Student | None = None
    hand_ins: list[HandIn] = field(default_factory=list)
    is_late: bool = False
    is_stranger: bool = False  # there is a roster, and this is nobody on it
    is_unclear: bool = False  # the score may be wrong until someone has looked, so it stays out of the gradebook
    notes: list[str] = field(default_factory=list)

    @property
    def uploads(self) -> list[File]:
        return [upload for hand_in in self.hand_ins for upload in hand_in.uploads]

    @property
    def id(self) -> str:
        if self.student:
            return self.student.lms_id or next(iter(self.student.logins), "")
        return self.hand_ins[0].lms_id

    @property
    def is_missing(self) -> bool:
        return not self.hand_ins and not self.is_unclear

    @property
    def status(self) -> str:
        words = {
            "missing": self.is_missing,
            "late": self.is_late,
            "unclear": self.is_unclear,
            "not on the roster": self.is_stranger,
        }
        return ", ".join(word for word, holds in words.items() if holds) or "graded"


def class_list(hand_ins: Sequence[HandIn], roster: Roster | None, due: datetime | None) -> tuple[list[Row], list[File]]:
    """The roster's students in its order, and then any others; and the files that belong to nobody."""
    rows = {student.key: Row(student.name, student) for student in roster.students} if roster else {}
    directory = _Directory(roster or Roster([]), hand_ins)
    matches = [(hand_in, *directory.look_up(hand_in)) for hand_in in hand_ins]
    accounts = defaultdict(set)  # two accounts in one LMS are two people, even if only one of them is on the roster
    for hand_in, students, is_team in matches:
        if hand_in.lms_id and len(students) == 1 and not is_team:
            accounts[students[0].key, hand_in.source].add(hand_in.lms_id)

    others, strays = [], []
    for hand_in, students, is_team in matches:
        has_namesake = any(len(accounts[student.key, hand_in.source]) > 1 for student in students)
        if is_team or (len(students) == 1 and not has_namesake):
            for student in students:
                rows[student.key].hand_ins.append(hand_in)
        elif hand_in.source == LOOSE and not students:
            strays += [file._replace(left_out="is neither a folder nor an archive") for file in hand_in.uploads]
        elif students:
            note = "the name fits more than one student; a roster with the LMS's IDs would tell them apart"
            others.append(Row(hand_in.name, hand_ins=[hand_in], is_unclear=True, notes=[note]))
            for student in students:
                rows[student.key].is_unclear = True
                rows[student.key].notes.append(f"the work under the name {hand_in.name} may be theirs")
        else:
            others.append(Row(hand_in.name, hand_ins=[hand_in], is_stranger=roster is not None))

    everyone = [*rows.values(), *others]
    if not any(row.hand_ins for row in everyone):
        raise KitError("the download holds no folder and no zip, and no LMS's files. For one student's work, add --one")
    if roster and not any(row.hand_ins or row.is_unclear for row in rows.values()):
        raise KitError(
            f"nobody in the download, such as {others[0].name!r}, is on the roster, which has such names as "
            f"{roster.students[0].name!r}. Use the roster that the same LMS exports for this course"
        )
    for row in everyone:
        if row.hand_ins:
            _mark_late(row, roster, due)
        elif row.is_missing:
            row.notes.append(NOTHING)
    _make_names_unique(everyone)
    return everyone, strays


class _Directory:
    """The roster's students, by everything that a download may call them."""

    def __init__(self, roster: Roster, hand_ins: Sequence[HandIn]) -> None:
        self._source = roster.source
        # A Moodle worksheet has the download's numbers only if it is of the same assignment.
        ids = {student.lms_id for student in roster.students}
        self._shares_ids = any(hand_in.lms_id in ids for hand_in in hand_ins)
        self._index: dict[tuple[str, str], list[Student]] = defaultdict(list)
        for student in roster.students:
            logins = [login.casefold() for login in student.logins]
            self._add(student, "id", [student.lms_id.casefold()])
            self._add(student, "login", logins + [login.partition("@")[0] for login in logins])
            self._add(student, "team", [fold(student.group)])
            self._add(student, "name", [student.name.casefold()])
            self._add(student, "key", [student.key])
            self._add(student, "spelling", [fold(student.name)])
            self._add(student, "any order", _rotations(student.name))

    def look_up(self, hand_in: HandIn) -> tuple[list[Student], bool]:
        """The students whom the surest evidence fits, and whether they are a team that shares the work."""
        for kind, text in self._evidence(hand_in):
            if students := self._index.get((kind, text)):
                return students, kind == "team"
        return [], False

    def _evidence(self, hand_in: HandIn) -> list[tuple[str, str]]:
        name, lms_id = hand_in.name, hand_in.lms_id.casefold()
        if hand_in.source == self._source and self._source in (CANVAS, BLACKBOARD):
            return [("id", lms_id)]  # someone with the same name and another ID is someone else
        if hand_in.source == CANVAS:  # it runs the last name and the first together, so their order tells nothing
            return [("any order", fold(name))]
        evidence = []
        if hand_in.source == self._source == MOODLE:
            evidence += [("team", fold(name)), ("id", lms_id)]  # a team's number may be some participant's too
            if self._shares_ids:
                return evidence
        if hand_in.source == BLACKBOARD:
            evidence += [("login", lms_id), ("name", lms_id)]
        for one in (name, *hand_in.other_names):
            if self._source == GITHUB:
                evidence += [("team", fold(one)), ("id", one.casefold())]
            evidence += [("login", one.casefold()), ("name", one.casefold()), ("key", one.casefold())]
        for one in (name, *hand_in.other_names):
            evidence += [("spelling", fold(one)), ("any order", fold(one))]
        return evidence

    def _add(self, student: Student, kind: str, texts: Iterable[str]) -> None:
        for text in set(texts) - {""}:
            self._index[kind, text].append(student)


def _rotations(name: str) -> list[str]:
    """A name such as "First Middle Last" may be written "Last, First Middle", cut at any word."""
    words = [fold(word) for word in re.split(r"[\s,]+", name)]
    return ["".join(words[place:] + words[:place]) for place in range(len(words))]


def _mark_late(row: Row, roster: Roster | None, due: datetime | None) -> None:
    """By the LMS's own word where it gives one, since it knows of extensions. Otherwise by `due`."""
    row.is_late = any(hand_in.is_late for hand_in in row.hand_ins)
    stated = ""
    if roster and row.student:
        stated = roster.cell(row.student, "submission_timestamp")
        if roster.source == MOODLE:
            status = roster.cell(row.student, "Status")
            row.is_late |= bool(re.search(r"\blate\b", status))
            if status.startswith("Draft"):
                row.notes.append("Moodle has this as a draft, which was never submitted")
    if due is None or any(hand_in.source in (CANVAS, MOODLE) for hand_in in row.hand_ins):
        return
    times = [time for hand_in in row.hand_ins if (time := _time_of(hand_in, stated, due))]
    if not times:
        row.notes.append("nothing tells when this was handed in")
    elif max(times) > due:
        row.is_late = True
        row.notes.append(f"handed in at {max(times).astimezone(due.tzinfo):%Y-%m-%d %H:%M}")


def _time_of(hand_in: HandIn, stated: str, due: datetime) -> datetime | None:
    """`stated` is from GitHub Classroom's grades. Blackboard gives no time zone, so its times are taken in `due`'s."""
    if hand_in.time:
        return hand_in.time.replace(tzinfo=due.tzinfo)
    if hand_in.source != PLAIN:
        return None
    try:
        return datetime.fromisoformat(re.sub(" ?(UTC|Z)$", "+00:00", stated)).astimezone()
    except ValueError:
        return hand_in.last_commit()


def _make_names_unique(rows: Sequence[Row]) -> None:
    """Namesakes get their IDs. Letter case does not set names apart, since it does not on macOS and Windows."""
    for row in rows:
        if row.student or row.hand_ins[0].source != PLAIN:  # the name of a folder is safe as it is
            row.name = _safe(row.name)
    counts = Counter(row.name.casefold() for row in rows)
    taken = set()
    for row in rows:
        name = f"{row.name} ({_safe(row.id)})" if counts[row.name.casefold()] > 1 and row.id else row.name
        row.name, count = name, 1
        while row.name.casefold() in taken:
            count += 1
            row.name = f"{name} ({count})"
        taken.add(row.name.casefold())


def _safe(name: str) -> str:
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name.encode(errors="replace")[:120].decode(errors="ignore"))
    return name if name.strip(". ") else "_"
