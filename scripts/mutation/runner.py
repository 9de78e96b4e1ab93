"""Trying mutants. The answer and the checks are imported once, and each mutant gets a fork of that process."""

import gc
import importlib
import operator
import os
import resource
import runpy
import signal
import sys
import tempfile
import types
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from labkit.catalog import ROOT, Check, KitError, Lab
from labkit.trial import Trial

from mutation.mutants import Mutant

# A loop is taken to be endless by the CPU time that it uses, so a busy machine kills no mutant.
SPARE_CPU_SECONDS = 1.0
SLOWDOWN = 10  # times what the check takes on the right answer
_STUCK_SECONDS = 600  # by the clock. This only stops a run that would otherwise hang, and is never a kill.
_MOST_BYTES = 1 << 30  # of memory, and in one file


class Kill(NamedTuple):
    """The first check that a mutant failed."""

    check: str
    endless: bool  # it used up its CPU time


class Runner:
    """Holds one lab's checks, and the right answer in `tree`. It imports that, so a process can have only one."""

    def __init__(self, lab: Lab, tree: Path, checks: Sequence[Check]) -> None:
        sys.path[:0] = [str(tree), str(ROOT / "labs")]
        self.functions = runpy.run_path(str(lab.checks_file))
        gc.freeze()  # or a collection in each fork would touch, and so copy, all that has been imported
        self.checks = list(checks)
        self.cpu_seconds: dict[str, float] = {}  # of each check, on the right answer
        self.kills: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by function, and then by check
        for check in checks:
            before = _children_cpu_seconds()
            if self._first_failure(None, [check]):
                raise KitError(f"the right answer fails {check.name}, so no mutant of lab {lab.name} can be judged")
            self.cpu_seconds[check.name] = _children_cpu_seconds() - before

    def attempt(self, mutant: Mutant, only: str | None = None) -> Kill | None:
        """None if it survives. Cheap checks go first, and those that have killed many mutants of this function."""
        kills = self.kills[mutant.function]
        checks = [check for check in self.checks if only in (None, check.name)]
        checks.sort(key=lambda check: self.cpu_seconds[check.name] / (0.1 + kills[check.name]))
        if kill := self._first_failure(mutant, checks):
            kills[kill.check] += 1
        return kill

    def _first_failure(self, mutant: Mutant | None, checks: Sequence[Check]) -> Kill | None:
        """The child writes each check's name before it runs that check, and "passed" after the last."""
        with tempfile.TemporaryDirectory(prefix="mutant-") as scratch:
            reader, writer = os.pipe()
            child = os.fork()
            if child == 0:
                try:
                    self._run_in_child(mutant, checks, Path(scratch), writer)
                finally:
                    os._exit(0)
            os.close(writer)
            with open(reader) as pipe:
                said = pipe.read().split()
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not said or status not in (0, -signal.SIGPROF):
            raise KitError(f"no verdict on {mutant.name if mutant else 'the right answer'}: exit status {status}")
        return None if said[-1] == "passed" else Kill(said[-1], endless=status == -signal.SIGPROF)

    def _run_in_child(self, mutant: Mutant | None, checks: Sequence[Check], scratch: Path, pipe: int) -> None:
        for limit in (resource.RLIMIT_DATA, resource.RLIMIT_FSIZE):
            resource.setrlimit(limit, (_MOST_BYTES, _MOST_BYTES))
        signal.alarm(_STUCK_SECONDS)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        if mutant is not None:
            _install(mutant)
        for check in checks:
            os.write(pipe, f"{check.name}\n".encode())
            if mutant is not None:
                signal.setitimer(signal.ITIMER_PROF, SPARE_CPU_SECONDS + SLOWDOWN * self.cpu_seconds[check.name])
            for seed in range(1, check.seeds + 1) or [None]:
                self.functions[check.name](Trial(seed, scratch))
        os.write(pipe, b"passed\n")


def _install(mutant: Mutant) -> None:
    """Give the function the mutant's code. It stays the same object, so whoever has imported it gets the mutant too."""
    module = importlib.import_module(mutant.file.removesuffix(".py").replace("/", "."))
    compiled = compile(mutant.code, mutant.file, "exec")
    name = mutant.function.rpartition(".")[2]
    [code] = [part for part in compiled.co_consts if isinstance(part, types.CodeType) and part.co_name == name]
    operator.attrgetter(mutant.function)(module).__code__ = code


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
