"""The command lines `exercises make` and `exercises grade`."""

import argparse
import functools
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from labkit.catalog import KitError
from labkit.exercises import handed_in, marking, pages, results, sheets
from labkit.exercises.kinds import KINDS
from labkit.exercises.sheets import Sheet
from labkit.grading import assignment
from labkit.grading.classlist import Row
from labkit.grading.downloads import read_download
from labkit.report import printable
from labkit.roster import Student, fold, read_roster

_KEY = Path("key", "key.json")
_ROSTER = Path("key", "roster.csv")
_PROGRESS_EVERY = 25


def make(options: argparse.Namespace) -> int:
    out: Path = options.out
    kinds = sheets.kinds_named(options.kinds)
    secret = sheets.read_secret(options.secret_file)
    students = read_roster(options.roster).students
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise KitError(f"{out} exists and is not an empty folder. It may hold the key to other sheets; name a new one")

    drawn = []
    for student in students:
        drawn.append(sheets.draw_sheet(secret, student, kinds, options.round))
        if len(drawn) % _PROGRESS_EVERY == 0:
            print(f"drew {len(drawn)} of {len(students)} sheets", file=sys.stderr)

    (out / "sheets").mkdir(parents=True)
    (out / "key").mkdir()
    for sheet in drawn:
        _write(out / "sheets" / f"{sheet.student_key}.html", pages.sheets_page([sheet], options.round))
    _write(out / "all-sheets.html", pages.sheets_page(drawn, options.round))
    _write(out / "key" / "key.html", pages.key_page(drawn, options.round))
    shutil.copyfile(options.roster, out / _ROSTER)
    title = options.round or "Exercises" + ("" if len(kinds) == len(KINDS) else f": {', '.join(kinds)}")
    sheets.write_key(drawn, title, out / _KEY)
    print(f"Students: {len(drawn)}. Questions: {', '.join(kinds)}. Points: {len(drawn[0].parts())}")
    print(f"Hand out the sheets in {out / 'sheets'}, or print {out / 'all-sheets.html'}")
    print(f"Keep {out / 'key'} to yourself. To mark: python3 scripts/lab.py exercises grade {out} DOWNLOAD")
    return 0


def grade(options: argparse.Namespace) -> int:
    if not (options.sheets / _KEY).is_file():
        raise KitError(f"{options.sheets} has no {_KEY}. Name the folder that `exercises make` wrote, then the answers")
    title, key = sheets.read_key(options.sheets / _KEY)
    if options.one and not options.student:
        raise KitError("each student has another sheet, so say whose work this is with --student")
    only_sheet = _sheet_of(options.student, key) if options.student else None
    options.one = bool(only_sheet)
    if not options.one:
        options.roster = options.roster or options.sheets / _ROSTER
    if options.submissions.resolve() == (options.out / "answers.csv").resolve():
        raise KitError(f"the results would replace {options.submissions}; name another folder with --out")
    is_table = options.submissions.suffix.lower() in handed_in.TABLES and not options.one
    read = functools.partial(handed_in.read_table, read_roster(options.roster)) if is_table else read_download
    labels = list(key[0].parts())

    with assignment.open_assignment(options, title, len(labels), [title], read) as work:
        everyone = []
        by_student = _match_sheets([row.student for row in work.rows if row.student], key)
        for row in work.rows:
            if only_sheet:
                row.name = only_sheet.name
            sheet = only_sheet or by_student.get(row.student.key if row.student else "")
            everyone.append(_mark(row, sheet, key, work))
        results.write_grades(everyone, labels, options.out / "grades.csv")
        results.write_answers(everyone, options.out / "answers.csv")
        remarks = work.finish()
    print(results.summary(everyone), end="\n\n")
    print(remarks)
    print(f"Wrote {options.out / 'answers.csv'}, which says how each answer was read")
    return 0


def _mark(row: Row, sheet: Sheet | None, key: Sequence[Sheet], work: assignment.Assignment) -> results.Result:
    texts = handed_in.read_texts(row.uploads)
    if sheet is None:
        if row.student:
            row.is_unclear = True
            row.notes.append("no sheet was made for this student")
        work.record(row, 0, "", [(text.name, "was not marked, for want of a sheet") for text in texts])
        return results.Result(row, None)
    paper = marking.mark(sheet, texts)
    row.is_unclear |= paper.needs_a_person
    if row.student and _words(row.student.name) != _words(sheet.name):
        row.notes.append(f"marked by the sheet with their ID, which was made out to {sheet.name}")
    row.notes += marking.other_sheet_note(paper, key)
    work.record(row, paper.score, "; ".join(paper.notes), paper.fates)
    results.write_feedback(paper, work.folder_for(row))
    return results.Result(row, paper)


def _match_sheets(students: Sequence[Student], key: Sequence[Sheet]) -> dict[str, Sheet]:
    """By the students' keys. A roster of another form has other keys, and then a name will do if nobody shares it."""
    by_key = {sheet.student_key: sheet for sheet in key}
    matched = {student.key: by_key.pop(student.key) for student in students if student.key in by_key}
    waiting: dict[tuple[str, ...], list[Student]] = {}
    for student in students:
        if student.key not in matched:
            waiting.setdefault(_words(student.name), []).append(student)
    for name, namesakes in waiting.items():
        fitting = [sheet for sheet in by_key.values() if _words(sheet.name) == name]
        if len(namesakes) == len(fitting) == 1:
            matched[namesakes[0].key] = fitting[0]
    return matched


def _sheet_of(who: str, key: Sequence[Sheet]) -> Sheet:
    fitting = [sheet for sheet in key if sheet.student_key == who.lower()]
    fitting = fitting or [sheet for sheet in key if _words(sheet.name) == _words(who)]
    if len(fitting) != 1:
        problem = "more than one sheet is" if fitting else "no sheet is"
        raise KitError(printable(f"{problem} for {who!r}. Give what the sheet has in brackets after the name"))
    return fitting[0]


def _words(name: str) -> tuple[str, ...]:
    return tuple(sorted(map(fold, name.replace(",", " ").split())))


def _write(path: Path, page: str) -> None:
    path.write_text(page, encoding="utf-8", errors="replace")


def parse(words: list[str]) -> argparse.Namespace:
    """`words` are those after `exercises`."""
    description = "A different exercise sheet for each student, and its marking. See docs/exercises.md."
    parser = argparse.ArgumentParser(prog="python3 scripts/lab.py exercises", description=description)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    making = commands.add_parser("make", help="write a sheet for each student, and a key")
    making.set_defaults(run=make)
    add = making.add_argument
    add("--roster", type=Path, required=True, metavar="FILE", help="the LMS's export, or a name on each line")
    add("--secret-file", type=Path, required=True, metavar="FILE", help="the same secret gives the same sheets")
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add("--kinds", default="all", help=f"with commas between them: {', '.join(KINDS)} (all)")
    add("--round", default="", metavar="NAME", help='such as "practice" or "resit"; each name gives other questions')

    grading = commands.add_parser("grade", help="mark typed answers: a download, or a CSV file of responses")
    grading.set_defaults(run=grade)
    grading.add_argument("sheets", type=Path, help="the folder that `make` wrote")
    assignment.add_arguments(grading)
    grading.add_argument("--student", metavar="NAME", help="the file or folder is this one student's answers")
    return parser.parse_args(words)
