"""How each LMS packs a download, exports a roster and reads a gradebook, after the sources in docs/grading.md.

Nothing here comes from the grader's code, so a mistake there is not repeated here.
"""

import csv
import io
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from labkit.catalog import Files

from mock_lms.habits import Uploads

DUE = "2026-10-02 23:59 +00:00"
POINTS = 20  # what the assignment is worth in the LMS

Table = list[list[str]]


class Person(NamedTuple):
    """A made-up student. Every tenth has the name of the one before, and some have an accent."""

    number: int
    uploads: Uploads

    @property
    def last_name(self) -> str:
        return f"{self.number - (self.number % 10 == 0):03}"

    @property
    def first_name(self) -> str:
        return "Élève" if self.number % 10 == 7 else "Student"

    @property
    def name(self) -> str:
        return f"{self.first_name} {self.last_name}"

    @property
    def is_late(self) -> bool:
        return self.uploads.status == "late"

    @property
    def handed_in(self) -> bool:
        return self.uploads.status != "missing"


class System(NamedTuple):
    """One LMS. `read_back` gives the grade that an upload would set for each ID."""

    id_of: Callable[[Person], str]
    download: Callable[[Person, str], Files]
    roster: Callable[[Sequence[Person], str], bytes]
    read_back: Callable[[Table, str], dict[str, str]]
    points: int = POINTS
    needs_due: bool = False


def _csv(rows: Sequence[Sequence[object]], separator: str = ",", encoding: str = "utf-8") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode(encoding)


def _canvas_download(person: Person, title: str) -> Files:
    prefix = f"{person.last_name}{person.first_name.lower()}_{'LATE_' * person.is_late}{1000 + person.number}"
    ids = itertools.count(900_000 + 10 * person.number)
    files = {f"{prefix}_{next(ids)}_{name}": data for name, data in person.uploads.files.items()}
    return files or {f"{prefix}_text.html": b"<p>See my email</p>"}


def _canvas_roster(people: Sequence[Person], title: str) -> bytes:
    rows: list[list[object]] = [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Quiz (76)", f"{title} (77)", "Current Score"],
        ["", "", "", "", "", "", "Manual Posting", ""],
        ["    Points Possible", "", "", "", "", "5.00", f"{POINTS}.00", "(read only)"],
    ]
    for p in people:
        rows.append(
            [f"{p.last_name}, {p.first_name}", 1000 + p.number, f"00{p.number}", f"s{p.number}", "A", 4, "", 80]
        )
    return _csv([*rows, ["Student, Test", 999, "", "0f" * 20, "A", "", "", ""]])


def _canvas_read_back(rows: Table, title: str) -> dict[str, str]:
    header, points, *students = rows
    if header != ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", f"{title} (77)"]:
        raise ValueError(f"Canvas would refuse this header, or change another assignment: {header}")
    if "Points Possible" not in points[0] or float(points[5]) != POINTS:
        raise ValueError(f"Canvas would change the points, or look for such a student: {points}")
    return {row[1]: row[5] for row in students}


def _moodle_download(person: Person, title: str) -> Files:
    prefix = f"{person.name}_{500 + person.number}_assignsubmission"
    files = {f"{prefix}_file/{name}": data for name, data in person.uploads.files.items()}
    return files | ({f"{prefix}_onlinetext/onlinetext.html": b"<p>Done</p>"} if person.uploads.typed else {})


def _moodle_roster(people: Sequence[Person], title: str) -> bytes:
    header = ["Identifier", "Full name", "Email address", "Status", "Grade", "Maximum grade", "Grade can be changed"]
    rows = [[*header, "Last modified (submission)", "Last modified (grade)", "Feedback comments"]]
    for p in people:
        status = "Submitted for grading" + " - 9 hours 1 min late" * p.is_late if p.handed_in else "No submission"
        who = [f"Participant {500 + p.number}", p.name, f"s{p.number}@example.edu"]
        rows.append([*who, status, "", f"{POINTS}.00", "Yes", "-", "-", ""])
    return _csv(rows, encoding="utf-8-sig")


def _moodle_read_back(rows: Table, title: str) -> dict[str, str]:
    who, grade, _ = (rows[0].index(heading) for heading in ("Identifier", "Grade", "Last modified (grade)"))
    return {row[who][len("Participant ") :]: row[grade] for row in rows[1:]}


def _blackboard_user(person: Person) -> str:
    return f"s_{person.number}"


def _blackboard_download(person: Person, title: str) -> Files:
    user = _blackboard_user(person)
    prefix = f"{title}_{user}_attempt_2026-10-0"
    last = prefix + ("3-09-00-00" if person.is_late else "2-23-59-30")
    receipt = f"Name: {person.name} ({user})\nAssignment: {title}\n".encode()
    files = {f"{last}.txt": receipt} | {f"{last}_{name}": data for name, data in person.uploads.files.items()}
    if person.number % 4 == 0 and person.uploads.files:
        files |= {f"{prefix}1-10-00-00.txt": receipt, f"{prefix}1-10-00-00_first try.zip": b"not a zip"}
    return files


def _blackboard_column(title: str) -> str:
    return f"{title} [Total Pts: {POINTS} Score] |123"


def _blackboard_roster(people: Sequence[Person], title: str) -> bytes:
    header = ["Last Name", "First Name", "Username", "Student ID", "Last Access", "Availability"]
    rows = [[*header, "Total [Total Pts: up to 25 Score] |120", _blackboard_column(title)]]
    for p in people:
        grade = "Needs Grading" * p.handed_in
        rows.append([p.last_name, p.first_name, _blackboard_user(p), f"00{p.number}", "", "Yes", "4", grade])
    return _csv(rows, "\t", "utf-16")


def _blackboard_read_back(rows: Table, title: str) -> dict[str, str]:
    who, grade = rows[0].index("Username"), rows[0].index(_blackboard_column(title))
    return {row[who]: row[grade].replace("Needs Grading", "") for row in rows[1:]}


def _github_user(person: Person) -> str:
    return f"student-{person.number:03}"


def _github_download(person: Person, title: str) -> Files:
    files = person.uploads.files | {"README.md": title.encode(), ".git/HEAD": b"ref: refs/heads/main\n"}
    return {f"the-lab-submissions/the-lab-{_github_user(person)}/{name}": data for name, data in files.items()}


def _github_roster(people: Sequence[Person], title: str) -> bytes:
    header = ["assignment_name", "assignment_url", "starter_code_url", "github_username", "roster_identifier"]
    header += ["student_repository_name", "student_repository_url", "submission_timestamp"]
    rows = [[*header, "points_awarded", "points_available"]]
    for p in people:
        time = "2026-10-03 09:00:00 UTC" if p.is_late else "2026-10-02 23:59:30 UTC" * p.handed_in
        user = _github_user(p)
        rows.append([title, "", "", user, f"s{p.number}@example.edu", f"the-lab-{user}", "", time, "0", "0"])
    return _csv(rows)


def _github_read_back(rows: Table, title: str) -> dict[str, str]:
    """GitHub Classroom takes no upload, so this reads the file as a person would."""
    return {row[rows[0].index("github_username")]: row[-2] for row in rows[1:]}


SYSTEMS = {
    "canvas": System(lambda p: str(1000 + p.number), _canvas_download, _canvas_roster, _canvas_read_back),
    "moodle": System(lambda p: str(500 + p.number), _moodle_download, _moodle_roster, _moodle_read_back),
    "blackboard": System(
        _blackboard_user, _blackboard_download, _blackboard_roster, _blackboard_read_back, POINTS, True
    ),
    "github": System(_github_user, _github_download, _github_roster, _github_read_back, 100, True),
}
