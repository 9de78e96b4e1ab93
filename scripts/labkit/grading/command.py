"""The command `grade`, for labs."""

import argparse
import contextlib
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import NamedTuple

from labkit import grades, report, starter, versions
from labkit.catalog import Files, Lab
from labkit.grades import Graded
from labkit.grading import assignment
from labkit.grading.batch import Batch, cores, finished
from labkit.grading.classlist import Row
from labkit.runner import Result, Settings
from labkit.submissions import Submission

_SAVED = "saved-results"
_MOST_WAITING = 100  # students whose files are in memory, waiting for their checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    assignment.add_arguments(parser)
    parser.add_argument("--jobs", type=_jobs, metavar="N", help="how many to grade at once (one for each core)")
    parser.add_argument("--fresh", action="store_true", help="run every check again, whatever an earlier run has saved")


def grade(labs: Sequence[Lab], options: argparse.Namespace) -> int:
    code = starter.reference_code()
    possible = sum(check.points for lab in labs for check in lab.checks())
    saved = None if options.one else options.out / _SAVED
    with assignment.open_assignment(options, _title(labs), possible, _hints(labs)) as work:
        if saved and options.fresh and saved.exists():
            shutil.rmtree(saved)
        jobs = options.jobs or (1 if options.one else cores())  # Gradescope has memory for one, however many cores
        batch = Batch(code, Settings(options.timeout, options.seeds), jobs, saved)
        everyone, progress = {}, _Progress(len(work.rows))
        with _closing_with_care(batch):
            for row, graded, fates in Grader(labs, code, batch).grade(work.rows):
                everyone[row.name] = graded
                work.record(row, grades.total(graded)[0], grades.remarks(graded), fates)
                grades.write_feedback(graded, fates, work.folder_for(row))
                progress.show(row)
        in_order = [(row, everyone[row.name]) for row in work.rows]
        grades.write_csv(in_order, options.out / "grades.csv")
        remarks = work.finish()
    print(grades.summary(in_order), end="\n\n")
    if batch.resumed:
        print(f"Used {batch.resumed} saved results of an earlier run on the same files. --fresh runs them again")
    print(remarks)
    return 0


class _Part(NamedTuple):
    """One student's work on one lab, whose checks may still be running."""

    lab: Lab
    files: Files
    notes: list[str]
    results: Future[list[Result]]


class _Waiting(NamedTuple):
    """A student whose files have been found."""

    row: Row
    parts: list[_Part]
    fates: list[tuple[str, str]]


class Grader:
    """Each lab gets a fresh copy of the reference with only its own files replaced, so no mistake is charged twice."""

    def __init__(self, labs: Sequence[Lab], code: Files, batch: Batch) -> None:
        self._labs = labs
        self._code = code
        self._batch = batch
        self._blanked = {lab.name: starter.blanked(lab, code) for lab in labs}
        self._checks = {lab.name: lab.checks() for lab in labs}

    def grade(self, rows: Sequence[Row]) -> Iterator[tuple[Row, list[Graded], list[tuple[str, str]]]]:
        """Yields each student as their checks finish, with what became of their files."""
        to_start = list(reversed(rows))
        waiting: list[_Waiting] = []
        while to_start or waiting:
            if to_start and len(waiting) < _MOST_WAITING:
                waiting.append(self._start(to_start.pop()))
            elif running := [part.results for one in waiting for part in one.parts if not part.results.done()]:
                wait(running, timeout=0.5, return_when=FIRST_COMPLETED)  # on Windows, Ctrl-C cannot break a long wait
            for one in [one for one in waiting if all(part.results.done() for part in one.parts)]:
                waiting.remove(one)
                yield one.row, [self._conclude(part) for part in one.parts], one.fates

    def _start(self, row: Row) -> _Waiting:
        if not row.hand_ins:
            return _Waiting(row, [self._nothing(lab, row) for lab in self._labs], [])
        parts = []
        with tempfile.TemporaryDirectory(prefix="submission-", ignore_cleanup_errors=True) as scratch:
            submission = Submission(row.uploads, Path(scratch))
            for lab in self._labs:
                files, notes = submission.files_for(lab, self._blanked[lab.name], self._code)
                results = self._batch.check(lab, files, self._checks[lab.name])
                parts.append(_Part(lab, files, row.notes + notes, results))
        row.is_unclear |= submission.is_unclear
        return _Waiting(row, parts, submission.fates())

    def _nothing(self, lab: Lab, row: Row) -> _Part:
        results = [Result(check, "unwritten", "nothing to grade") for check in self._checks[lab.name]]
        return _Part(lab, {}, row.notes, finished(results))

    def _conclude(self, part: _Part) -> Graded:
        results, notes = part.results.result(), part.notes
        if any(result.verdict != "passed" for result in results):
            blanked = self._blanked[part.lab.name]
            own = {name: data for name, data in part.files.items() if name in blanked}
            notes = versions.misfit_notes(own, blanked, self._code | part.files) + notes
        return Graded(part.lab, results, notes)


class _Progress:
    """A line on standard error for each student."""

    def __init__(self, students: int) -> None:
        self._students = students
        self._done = 0
        self._started = time.monotonic()

    def show(self, row: Row) -> None:
        self._done += 1
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        line = f"graded {self._done} of {self._students} after {minutes}:{seconds:02}: {row.name}"
        print(report.printable(line), file=sys.stderr)


@contextlib.contextmanager
def _closing_with_care(batch: Batch) -> Iterator[None]:
    """Ctrl-C and SIGTERM let the checks under way finish, so that they are saved. A second one ends it at once."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        print("\nStopping, once the checks under way are done. The same command resumes from here.", file=sys.stderr)
        raise
    finally:
        batch.close()


def _title(labs: Sequence[Lab]) -> str:
    if len(labs) == 1:
        return f"Lab {labs[0].number}: {labs[0].name}"
    return f"Labs {', '.join(str(lab.number) for lab in labs)}"


def _hints(labs: Sequence[Lab]) -> list[str]:
    """What a gradebook may call the column, the surest first. A course may number its labs in its own way."""
    if len(labs) > 1:
        return [_title(labs)]
    return [_title(labs), labs[0].title, labs[0].name, f"lab {labs[0].number}"]


def _jobs(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,2}", text):
        raise argparse.ArgumentTypeError("give a number from 1 to 999")
    return int(text)
