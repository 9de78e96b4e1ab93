"""Grading one submission, and writing down a class's grades."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from labkit import report, starter, tree, versions
from labkit.catalog import Lab
from labkit.runner import Result, Settings
from labkit.submissions import Submission


class Graded(NamedTuple):
    lab: Lab
    results: list[Result]
    notes: list[str]


def grade(path: Path, labs: Sequence[Lab], code: starter.Files, settings: Settings) -> list[Graded]:
    """Each lab gets a fresh copy of the reference with only its own files replaced, so no mistake is charged twice."""
    submission, graded = Submission(path), []
    for lab in labs:
        files, notes = submission.files_for(lab, code)
        blanked = starter.blanked(lab, code)
        results = tree.check_files(lab, files, code, lab.checks(), settings)
        if any(result.verdict != "passed" for result in results):
            notes = versions.misfit_notes(files, blanked, code) + notes
        graded.append(Graded(lab, results, notes))
    return graded


def write_feedback(graded: Sequence[Graded], directory: Path) -> None:
    """report.txt for the student, and results.json for Gradescope."""
    directory.mkdir(parents=True, exist_ok=True)
    text = "\n\n".join(report.describe_lab(*one) for one in graded)
    (directory / "report.txt").write_text(text + "\n", encoding="utf-8")
    tests = [
        {
            "number": f"{lab.number}.{place}",
            "name": f"{lab.name}: {result.check.name}",
            "score": result.points,
            "max_score": result.check.points,
            "status": "passed" if result.verdict == "passed" else "failed",
            "output": report.explain(lab, result),
        }
        for lab, results, _ in graded
        for place, result in enumerate(results, 1)
    ]
    output = report.printable("\n".join(note for one in graded for note in one.notes))
    results = {"score": _total(graded)[0], "output": output, "tests": tests}
    (directory / "results.json").write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


def summary(grades: Mapping[str, Sequence[Graded]]) -> str:
    labs = [one.lab.name for one in next(iter(grades.values()))]
    rows: list[list[object]] = [["student", *labs, "percent", "notes"]]
    for student, graded in grades.items():
        scores = ["{}/{}".format(*report.score(one.results)) for one in graded]
        notes = _remarks(graded)
        rows.append([student, *scores, _percent(graded), notes if len(notes) <= 110 else notes[:107] + "..."])
    return report.table(rows)


def write_csv(grades: Mapping[str, Sequence[Graded]], path: Path) -> None:
    with open(path, "w", encoding="utf-8-sig", newline="") as file:  # without the BOM, Excel garbles accents
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        checks = [f"{one.lab.name}: {r.check.name}" for one in next(iter(grades.values())) for r in one.results]
        writer.writerow(["student", "score", "out_of", "percent", "notes", *checks])
        for student, graded in grades.items():
            points = [result.points for one in graded for result in one.results]
            writer.writerow([as_text(student), *_total(graded), _percent(graded), as_text(_remarks(graded)), *points])


def as_text(cell: str) -> str:
    """A spreadsheet runs `=cmd`, shortens `007` and makes a date of `3-4`, unless an apostrophe comes first."""
    cell = report.printable(cell).replace("\n", " ")
    survives = not cell or cell[0].isalpha() or re.fullmatch(r"[1-9][0-9]{0,10}", cell)
    return cell if survives else f"'{cell}"


def _total(graded: Sequence[Graded]) -> tuple[int, int]:
    return report.score([result for one in graded for result in one.results])


def _percent(graded: Sequence[Graded]) -> float:
    earned, possible = _total(graded)
    return round(100 * earned / possible, 1)


def _remarks(graded: Sequence[Graded]) -> str:
    """For each lab, what was wrong with the files; or else the first check that did not pass."""
    remarks = []
    for _, results, notes in graded:
        lost = [result for result in results if result.verdict != "passed"]
        remarks += notes
        if lost and not any(note.endswith("not written") for note in notes):
            reason = lost[0].detail.partition("\n")[0].partition(": see ")[0]
            remarks.append(f"{lost[0].check.name}: {reason}" + (f" (and {len(lost) - 1} more)" if lost[1:] else ""))
    return "; ".join(dict.fromkeys(remarks))
