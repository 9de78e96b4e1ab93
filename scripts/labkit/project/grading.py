"""Grading a class. Each submission is copied, built and started by its own scripts, and run through our own stages."""

import codecs
import csv
import json
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from labkit.catalog import KitError
from labkit.grades import as_text
from labkit.project.catalog import Stage
from labkit.project.runner import Outcome, Program
from labkit.project.scripts import BUILD, START, prepare
from labkit.report import printable, table

_MOST_UNPACKED_BYTES = 500 << 20
_LITTER = ("__MACOSX", ".git")


def grade(
    submission: Path, stages: Sequence[Stage], timeout: float, run: Callable[[Stage, Program], Outcome]
) -> list[Outcome]:
    """Every stage is run, whatever became of those before it; unless the program cannot be run at all."""
    with tempfile.TemporaryDirectory(prefix="submission-", ignore_cleanup_errors=True) as scratch:
        try:
            program = prepare(_unpack(submission, Path(scratch)), timeout)
        except KitError as error:
            problem = str(error).partition("\n")[0]
            return [Outcome(stage, problem=problem, explanation=str(error)) for stage in stages]
        first = run(stages[0], program)
        if not first.listened:
            return [first._replace(stage=stage) for stage in stages]
        return [first, *(run(stage, program) for stage in stages[1:])]


def _unpack(submission: Path, scratch: Path) -> Path:
    """Copy or unzip the submission into `scratch`, and return the folder there that has start.sh."""
    try:
        if submission.is_dir():
            shutil.copytree(submission, scratch / "copy", symlinks=True, ignore=shutil.ignore_patterns(*_LITTER))
            archives = [] if any(scratch.rglob(START)) else sorted(scratch.rglob("*.zip"))
        else:
            archives = [submission]
        for archive in archives:
            _unzip(archive, tempfile.mkdtemp(dir=scratch))  # a new folder, so that no link leads a file out of it
        folder = _find_start(scratch).parent
        for script in (folder / START, folder / BUILD):
            if script.is_file() and not script.is_symlink():  # sh takes what a Windows editor adds for part of a word
                text = script.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
                script.unlink()
                script.write_bytes(text)
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise KitError(f"the submission cannot be read ({error})") from None
    return folder


def _unzip(path: Path, target: str) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES:
            raise KitError(f"{path.name} holds more than {_MOST_UNPACKED_BYTES >> 20} MiB")
        for member in archive.infolist():
            member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
            extracted = Path(archive.extract(member, target))
            if (member.external_attr >> 16) & stat.S_IXUSR:
                extracted.chmod(0o755)


def _find_start(top: Path) -> Path:
    """The least deep start.sh."""
    found = [path for path in top.rglob(START) if path.is_file() and not set(path.parts) & set(_LITTER)]
    found.sort(key=lambda path: len(path.parts))
    if not found:
        raise KitError(f"there is no {START} in the submission")
    if found[1:] and len(found[0].parts) == len(found[1].parts):
        raise KitError(f"{START} is there twice, in {found[0].parent.name} and in {found[1].parent.name}")
    return found[0]


def write_feedback(outcomes: Sequence[Outcome], seed: int, directory: Path) -> None:
    """report.txt for the student, and results.json for Gradescope. A stage is worth one point."""
    directory.mkdir(parents=True, exist_ok=True)
    lines = [
        *(outcome.line() for outcome in outcomes),
        "",
        f"Score: {_score(outcomes)}/{len(outcomes)}, with seed {seed}",
    ]
    explained = {outcome.explanation: outcome.stage for outcome in reversed(outcomes) if not outcome.passed}
    for explanation, stage in sorted(explained.items(), key=lambda item: item[1].number):
        lines += ["", f"FAILED stage {stage.number}: {stage.title}", "", explanation]
    (directory / "report.txt").write_text(printable("\n".join(lines)) + "\n", encoding="utf-8")
    tests = [
        {
            "number": str(outcome.stage.number),
            "name": outcome.stage.title,
            "score": int(outcome.passed),
            "max_score": 1,
            "status": "passed" if outcome.passed else "failed",
            "output": printable(outcome.explanation),
        }
        for outcome in outcomes
    ]
    results = {"score": _score(outcomes), "output": f"seed {seed}", "tests": tests}
    (directory / "results.json").write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


def summary(grades: Mapping[str, Sequence[Outcome]]) -> str:
    rows = [[name, f"{_score(outcomes)}/{len(outcomes)}", _remark(outcomes)[:110]] for name, outcomes in grades.items()]
    return table([["student", "stages", "first failure"], *rows])


def write_csv(grades: Mapping[str, Sequence[Outcome]], stages: Sequence[Stage], path: Path) -> None:
    with open(path, "w", encoding="utf-8-sig", newline="") as file:  # without the BOM, Excel garbles accents
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(
            ["student", "score", "out_of", "percent", "notes", *(f"stage {s.number}: {s.name}" for s in stages)]
        )
        for name, outcomes in grades.items():
            totals = _score(outcomes), len(stages), round(100 * _score(outcomes) / len(stages), 1)
            writer.writerow([as_text(name), *totals, as_text(_remark(outcomes)), *(int(o.passed) for o in outcomes)])


def _score(outcomes: Sequence[Outcome]) -> int:
    return sum(outcome.passed for outcome in outcomes)


def _remark(outcomes: Sequence[Outcome]) -> str:
    return next((f"stage {outcome.stage.number}: {outcome.problem}" for outcome in outcomes if not outcome.passed), "")
