"""Running the checks for many students at once, and never running them twice on the same files.

Each set of results is saved as soon as it is known, under a hash of all that it depends on. So a run that was
interrupted resumes by itself, and a second download costs only the work that has changed.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from labkit import tree
from labkit.catalog import ROOT, Check, Files, Lab
from labkit.runner import Result, Settings


class Batch:
    """A queue of labs to check. Its threads only wait, since each student's code runs in a process of its own."""

    def __init__(self, code: Files, settings: Settings, jobs: int, folder: Path | None) -> None:
        """Results are saved in `folder`, if there is one."""
        self.resumed = 0  # how many sets of results were found there
        self._code = code
        self._settings = settings
        self._folder = folder
        self._pool = ThreadPoolExecutor(jobs)
        self._started: dict[str, Future[list[Result]]] = {}
        self._untouched: dict[str, Files] = {}  # by lab, its tree without any student's files
        self._version = _hash([sys.version.encode(), repr(settings).encode(), *code.values(), *_the_kit()])

    def check(self, lab: Lab, theirs: Files, checks: list[Check]) -> Future[list[Result]]:
        """The results for a student's files. They are ready at once if those files have been checked before."""
        names = sorted(theirs)
        key = _hash([json.dumps([self._version, lab.name, names]).encode(), *(theirs[name] for name in names)])
        if key not in self._started:
            if (saved := self._load(key, checks)) is not None:
                self.resumed += 1
                self._started[key] = finished(saved)
            else:
                if lab.name not in self._untouched:
                    self._untouched[lab.name] = tree.tree_for(lab, {}, self._code)
                files = self._untouched[lab.name] | theirs
                self._started[key] = self._pool.submit(self._run, key, lab, files, checks)
        return self._started[key]

    def close(self) -> None:
        """Drop what has not begun, and wait for the rest, so that no process is left behind."""
        self._pool.shutdown(cancel_futures=True)

    def _run(self, key: str, lab: Lab, files: Files, checks: list[Check]) -> list[Result]:
        results = tree.check_tree(lab, files, checks, self._settings)
        if self._folder and not any(_may_be_the_machines_fault(lab, result) for result in results):
            self._folder.mkdir(exist_ok=True)
            (self._folder / f"{key}.json").write_text(json.dumps([result[1:] for result in results]), encoding="utf-8")
        return results

    def _load(self, key: str, checks: list[Check]) -> list[Result] | None:
        if self._folder is None:
            return None
        try:
            saved = json.loads((self._folder / f"{key}.json").read_bytes())
            return [Result(check, *fields) for check, fields in zip(checks, saved, strict=True)]
        except (OSError, ValueError, TypeError):  # there is none, or a kill has cut it short
            return None


def _may_be_the_machines_fault(lab: Lab, result: Result) -> bool:
    """Such a result is not saved, so the next run tries again."""
    runs_in_real_time = lab.from_outside and not lab.broker_data
    return result.verdict == "failed" and (runs_in_real_time or result.detail.startswith("no result after"))


def finished(results: list[Result]) -> Future[list[Result]]:
    future: Future[list[Result]] = Future()
    future.set_result(results)
    return future


def cores() -> int:
    """Those that this process may use, which in a container can be fewer than the machine has."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _the_kit() -> Iterable[bytes]:
    """The checks, and the code that runs them."""
    paths = [*ROOT.glob("labs/**/*.py"), *ROOT.glob("labs/*/lab.json"), *ROOT.glob("scripts/labkit/*.py")]
    return (path.read_bytes() for path in sorted(paths))


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:32]
