"""Make up a messy class, pack it as each LMS would, grade it with lab.py, and verify every row of the results.

With --time, every student hands in a different right answer in a whole zipped starter, so that every check runs to its
end and no result can be used twice. The aim is 200 of those in ten minutes on two cores.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from labkit import report, starter, tree
from labkit.catalog import ROOT, Files, KitError, Lab, labs_named
from labkit.grading.batch import cores
from labkit.runner import Settings
from mock_lms.habits import HABITS, Material, whole_starter, zipped
from mock_lms.systems import DUE, SYSTEMS, Person, System

AIM_SECONDS = 600  # for 200 students
_LABS = "2,3,4,5,6,8,9,10"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lab", default="producer", help=f"one or more of {_LABS} (%(default)s)")
    parser.add_argument("--students", type=int, default=200, help="(%(default)s)")
    parser.add_argument("--lms", choices=SYSTEMS, action="append", help="(all; with --time, canvas)")
    parser.add_argument("--time", action="store_true", help="measure, and scale the time to 200 students")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder for the downloads and the results")
    parser.add_argument("--timeout", default="20", metavar="SECONDS", help="for one check (%(default)s)")
    options = parser.parse_args()
    try:
        labs = labs_named(options.lab)
    except KitError as error:
        parser.error(str(error))
    if any(lab not in labs_named(_LABS) for lab in labs) or not 0 < options.students < 1000:
        parser.error(f"the labs are {_LABS}, and a class has from 1 to 999 students")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists; name a new folder")

    failed = False
    with tempfile.TemporaryDirectory(prefix="mock-class-") as scratch:
        for lab in labs:
            people = make_class(lab, options.students, options.time)
            saved = None
            for name in options.lms or (["canvas"] if options.time else SYSTEMS):
                folder = (options.keep or Path(scratch)).resolve() / f"{lab.name}-{name}"
                if saved and not options.time:  # it is the same class, so only files that differ need checking
                    shutil.copytree(saved, folder / "out" / saved.name)
                seconds, cpu_seconds = grade(lab, people, SYSTEMS[name], folder, options.timeout)
                saved = folder / "out" / "saved-results"
                mistakes = list(verify(lab, people, SYSTEMS[name], folder / "out"))
                verdict = f"{len(mistakes)} mistakes" if mistakes else "every row is right"
                took = f"{seconds:.0f} s, with {cpu_seconds:.0f} s of CPU"
                print(f"{lab.name}, {name}: {len(people)} students in {took}; {verdict}")
                if options.time:
                    scaled = seconds * 200 / len(people)
                    print(f"  200 take {scaled:.0f} s on {cores()} cores; the aim is {AIM_SECONDS} s on two")
                    failed |= scaled > AIM_SECONDS
                print("".join(f"  {mistake}\n" for mistake in mistakes), end="", flush=True)
                failed |= bool(mistakes)
    return int(failed)


def make_class(lab: Lab, size: int, all_right: bool) -> list[Person]:
    code = starter.reference_code()
    handed_out = starter.starter_files(labs_named(_LABS))
    right = [starter.solved(lab, code, name) for name in ("reference", "alternative")]
    wrong, wrong_score = right[0], 100
    if not all_right:
        mistake = next(name for name, parts in starter.solutions(lab).items() if "loses" in parts)
        wrong = starter.solved(lab, code, mistake)
        wrong_score = report.score(tree.check_files(lab, wrong, code, lab.checks(), Settings(seconds=300)))[0]

    def signed(files: Files, number: int) -> Files:
        return {name: data + f"\nWRITTEN_BY = 'Student {number:03}'\n".encode() for name, data in files.items()}

    people = []
    for number in range(1, size + 1):
        material = Material(handed_out, signed(right[number % 2], number), signed(wrong, number), wrong_score)
        habit = whole_starter if all_right else HABITS[(number - 1) % len(HABITS)]
        people.append(Person(number, habit(material)))
    return people


def grade(lab: Lab, people: Sequence[Person], system: System, folder: Path, timeout: str) -> tuple[float, float]:
    """Run the real command on the download, and return the seconds that it took on the clock and on the CPU."""
    download: Files = {}
    for person in people:
        download |= system.download(person, _title(lab)) if person.handed_in else {}
    starter.write({"download.zip": zipped(download), "roster.csv": system.roster(people, _title(lab))}, folder)
    command = [sys.executable, str(ROOT / "scripts/lab.py"), "grade", lab.name, "download.zip", "--out", "out"]
    command += ["--roster", "roster.csv", "--timeout", timeout, *(["--due", DUE] if system.needs_due else [])]
    started, before = time.monotonic(), os.times()
    with open(folder / "printed.txt", "wb") as printed:
        subprocess.run(command, cwd=folder, stdout=printed, check=True)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return time.monotonic() - started, cpu_seconds


def verify(lab: Lab, people: Sequence[Person], system: System, out: Path) -> Iterator[str]:
    """Whatever is wrong in grades.csv, gradebook.csv, files.csv or the reports."""
    header, *table = _read(out / "grades.csv", "utf-8-sig")
    rows = [dict(zip(header, row, strict=True)) for row in table]
    uploaded = system.read_back(_read(out / "gradebook.csv", "utf-8"), _title(lab))
    listed = _read(out / "files.csv", "utf-8-sig")
    ids = [system.id_of(person) for person in people]
    if [row["id"] for row in rows] != ids or list(uploaded) != ids:
        yield "grades.csv and gradebook.csv do not have one row for each student, in the roster's order"
        return
    for person, row in zip(people, rows):
        who, expected = f"{person.name} ({row['id']})", person.uploads
        if (int(row["score"]), row["status"]) != (expected.score, expected.status):
            got = f"{row['score']}, {row['status']}"
            yield f"{who} should get {expected.score}, {expected.status}; and not {got}: {row['notes']}"
        grade = "" if expected.status == "unclear" else f"{expected.score * system.points / 100:g}"
        if uploaded[row["id"]] != grade:
            yield f"{who} should have {grade!r} in the gradebook, and not {uploaded[row['id']]!r}"
        files = {
            file.removeprefix("'").partition("/")[0]
            for student, file, fate in listed
            if student == row["student"] and fate
        }
        for name in set(expected.files) - files:
            yield f"{who} uploaded {name}, which files.csv does not list"
        report_file = out / "students" / row["student"].removeprefix("'") / "report.txt"
        if f"Score: {expected.score}/100" not in report_file.read_text(encoding="utf-8"):
            yield f"{who} has another score in report.txt"


def _title(lab: Lab) -> str:
    return f"Lab {lab.number}"


def _read(path: Path, encoding: str) -> list[list[str]]:
    with open(path, encoding=encoding, newline="") as file:
        return list(csv.reader(file))


if __name__ == "__main__":
    sys.exit(main())
