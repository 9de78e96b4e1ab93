"""The process that holds the student's code. It runs checks in turn, and tells runner.py of each in a line of JSON.

Those lines go out on a private copy of standard output, so nothing that a solution prints can pass for one.
"""

import contextlib
import json
import os
import runpy
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, TextIO

from labkit.catalog import ROOT, in_starter
from labkit.trial import Broken, Trial

_MOST_BYTES = 512 << 20  # of memory, and in one file, for an endless loop. Gradescope ends a run that takes 768 MB
_MOST_STEPS = 2000
_MOST_FINDINGS = 50


class Worker:
    def __init__(self, job: dict[str, Any], channel: TextIO) -> None:
        self.job, self.channel = job, channel
        self.trial = Trial(None, Path(job["scratch"]))
        self.functions: dict[str, Any] = {}
        self.reporting = threading.Lock()

    def run(self, name: str, seeds: list[int | None], seconds: float) -> None:
        watchdog = threading.Timer(seconds, self.give_up, (seconds,))
        watchdog.daemon = True
        watchdog.start()
        verdict, detail = "passed", ""
        try:
            self.trial = Trial(None, Path(self.job["scratch"]))
            self.functions = self.functions or runpy.run_path(self.job["checks"])
            for seed in seeds:
                self.trial = Trial(seed, Path(self.job["scratch"]), self.page_of(name))
                self.trial.timeout = self.job["timeout"]
                self.functions[name](self.trial)
        except BaseException as error:  # SystemExit too: leaving early is no way to pass
            verdict, detail = self.explain(self.trial.failure or error)
        watchdog.cancel()
        with self.reporting:
            self.report(verdict, detail)

    def page_of(self, check: str) -> Path | None:
        """Pages go beside the code of whoever runs the checks. Work that is being graded is somebody else's."""
        if not in_starter() and Path(self.job["tree"]) != ROOT:
            return None
        return ROOT / "failed-runs" / f"{Path(self.job['checks']).parent.name}-{check}.html"

    def give_up(self, seconds: float) -> None:
        """A thread cannot be stopped, so say where it is, and leave the other checks to a new process."""
        with self.reporting:
            stacks = [traceback.extract_stack(frame) for frame in sys._current_frames().values()]
            where = self.where(max(stacks, key=lambda stack: len(self.own_frames(stack))))
            too_slow = Broken(f"no result after {seconds:g} s. Is there an endless loop?{where}")
            self.report(*self.explain(self.trial.failure or too_slow), last=True)
            os._exit(1)

    def explain(self, error: BaseException) -> tuple[str, str]:
        if isinstance(error, Broken) and error.__cause__ is None:
            return "failed", str(error)
        while error.__cause__ is not None:  # a simulator wraps what the rules raise
            error = error.__cause__
        where = self.where(traceback.extract_tb(error.__traceback__))
        if isinstance(error, NotImplementedError):
            return "unwritten", str(error) or f"a function is not written yet{where}"
        if isinstance(error, SyntaxError):
            return "failed", f"{self.shorten(error.filename or '')}, line {error.lineno}: {error.msg} (a syntax error)"
        if isinstance(error, SystemExit):
            return "failed", f"the code called exit({error.code!r}) before the check had finished{where}"
        return "failed", f"{type(error).__name__}: {error}{where}"

    def own_frames(self, stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
        return [frame for frame in stack if self.shorten(frame.filename) in self.job["files"]]

    def where(self, stack: traceback.StackSummary) -> str:
        """The innermost calls in the student's files, or else the innermost of all."""
        frames = self.own_frames(stack)[-3:] or stack[-2:]
        return "".join(f"\n  {self.shorten(f.filename)}, line {f.lineno}, in {f.name}: {f.line}" for f in frames)

    def shorten(self, filename: str) -> str:
        path = Path(filename)
        return path.relative_to(self.job["tree"]).as_posix() if path.is_relative_to(self.job["tree"]) else path.name

    def report(self, verdict: str, detail: str, last: bool = False) -> None:
        trace = [line[:400] for line in self.trial.trace[-_MOST_STEPS:]]
        detail = detail.replace(self.job["scratch"] + os.sep, "")[:2000]
        if verdict == "failed":
            detail += "".join(f"\n{line[:400]}" for line in self.trial.findings[:_MOST_FINDINGS])
        result = {"verdict": verdict, "detail": detail, "trace": trace, "seed": self.trial.seed, "last": last}
        print(json.dumps(result), file=self.channel, flush=True)


def main() -> None:
    job = json.loads(Path(sys.argv[-1]).read_bytes())
    worker = Worker(job, os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)
    if sys.platform != "win32":
        import resource

        for limit in (resource.RLIMIT_DATA, resource.RLIMIT_FSIZE):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(limit, (_MOST_BYTES, _MOST_BYTES))
    for name, seeds, seconds in job["plan"]:
        worker.run(name, seeds, seconds)
    os._exit(0)  # without waiting for any thread that a solution has left behind
