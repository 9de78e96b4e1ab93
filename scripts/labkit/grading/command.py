"""The command `grade`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from labkit import grades, report, starter
from labkit.catalog import KitError, Lab
from labkit.runner import Settings
from labkit.submissions import find_submissions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("submissions", type=Path, help="a folder with a folder or a zip for each student")
    parser.add_argument("--one", action="store_true", help="the folder or zip is one student's work")
    parser.add_argument("--out", type=Path, default=Path("grades"), metavar="DIR", help="for the results (grades)")


def grade(labs: Sequence[Lab], options: argparse.Namespace) -> int:
    folder, out = options.submissions, options.out
    if not folder.exists():
        raise KitError(f"there is no {folder}")
    if out.resolve().is_relative_to(folder.resolve()):
        raise KitError(f"{out} is inside {folder}, and would be taken for students' work; name another with --out")
    students, strays = ({folder.resolve().name: folder}, []) if options.one else find_submissions(folder)
    out.mkdir(parents=True, exist_ok=True)
    code, everyone = starter.reference_code(), {}
    for place, (student, path) in enumerate(students.items(), 1):
        print(f"grading {place} of {len(students)}: {report.printable(student)}", file=sys.stderr)
        everyone[student] = grades.grade(path, labs, code, Settings(options.timeout, options.seeds))
        grades.write_feedback(everyone[student], out if options.one else out / "students" / student)
    print(grades.summary(everyone))
    if strays:
        print(report.printable(f"\nNot graded, being neither a folder nor a zip: {', '.join(strays)}"))
    grades.write_csv(everyone, out / "grades.csv")
    where = "beside it" if options.one else f"for each student in {out / 'students'}"
    print(f"\nWrote {out / 'grades.csv'}, and report.txt and results.json {where}")
    return 0
