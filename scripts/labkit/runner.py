"""Running a lab's checks on a tree of code. A check passes only when the worker says so, never by an exit status."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from labkit.catalog import ROOT, Check, Lab

DEFAULT_SECONDS = 20.0
_GRACE = 5.0  # the worker keeps its own time limit, and knows more; ours is for a worker that cannot even do that
_WAITS_IN_A_CHECK = 10  # where a lab is judged from outside, the time limit is for one wait in which nothing happens
_START = "import sys; sys.path[:1] = sys.argv[1:-1]; from labkit.worker import main; main()"


class Settings(NamedTuple):
    seconds: float = DEFAULT_SECONDS  # for each check
    seeds: range | None = None  # in place of each seeded check's own
    show_output: bool = False


class Result(NamedTuple):
    check: Check
    verdict: str  # "passed", "failed" or "unwritten"
    detail: str = ""
    trace: Sequence[str] = ()
    seed: int | None = None

    @property
    def points(self) -> int:
        return self.check.points if self.verdict == "passed" else 0


def run_checks(lab: Lab, tree: Path, checks: Sequence[Check], settings: Settings) -> list[Result]:
    """`tree` holds the four packages. The checks and the worker always come from this copy of the kit."""
    results: list[Result] = []
    while len(results) < len(checks):  # a worker that hangs or dies costs one check, and the next takes the rest
        with tempfile.TemporaryDirectory(prefix="lab-", ignore_cleanup_errors=True) as scratch:
            results += _run_worker(lab, tree.resolve(), checks[len(results) :], settings, Path(scratch))
    return results


def _run_worker(lab: Lab, tree: Path, checks: Sequence[Check], settings: Settings, scratch: Path) -> list[Result]:
    limits = settings._replace(seconds=settings.seconds * (_WAITS_IN_A_CHECK if lab.from_outside else 1))
    plan = [(check.name, *_seeds_and_seconds(check, limits)) for check in checks]
    job = {"tree": str(tree), "checks": str(lab.checks_file), "files": list(lab.files), "scratch": str(scratch)}
    job_text = json.dumps({**job, "plan": plan, "timeout": settings.seconds})
    (scratch / "job.json").write_text(job_text, encoding="utf-8")
    results = []
    with _worker(tree, scratch, settings.show_output) as lines:
        for check, (_, _, seconds) in zip(checks, plan):
            try:
                said = json.loads(lines.get(timeout=seconds + _GRACE))
                results.append(Result(check, said["verdict"], said["detail"], said["trace"], said["seed"]))
            except queue.Empty:
                return [*results, Result(check, "failed", f"no result after {seconds:g} s. Is there an endless loop?")]
            except (ValueError, LookupError, TypeError):
                return [*results, Result(check, "failed", "the process exited or crashed before the check finished")]
            if said.get("last"):
                break
    return results


def _seeds_and_seconds(check: Check, settings: Settings) -> tuple[Sequence[int | None], float]:
    if not check.seeds:
        return [None], settings.seconds
    seeds = list(settings.seeds or range(1, check.seeds + 1))
    return seeds, settings.seconds * max(1, len(seeds) / check.seeds)


@contextlib.contextmanager
def _worker(tree: Path, scratch: Path, show_output: bool) -> Iterator["queue.SimpleQueue[bytes]"]:
    """Yields the worker's lines as they come, and then an empty one."""
    environment = {name: value for name, value in os.environ.items() if name[:6] != "PYTHON" or name == "PYTHONHOME"}
    paths = [str(path) for path in (tree, ROOT / "scripts", ROOT / "labs", scratch / "job.json")]
    terminal = None if show_output else subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-B", "-u", "-X", "utf8", "-c", _START, *paths],
        env=environment | {"PYTHONHASHSEED": "0"},  # so that a replay meets every set in the same order
        cwd=scratch, stdin=terminal, stdout=subprocess.PIPE, stderr=terminal, start_new_session=True,
    )  # fmt: skip
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_lines, args=(process.stdout, lines), daemon=True).start()
    try:
        yield lines
    finally:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)  # with any process that the solution has started
        process.kill()
        process.wait()


def _read_lines(stream: IO[bytes], lines: "queue.SimpleQueue[bytes]") -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put(b"")
