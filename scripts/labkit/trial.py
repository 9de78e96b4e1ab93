"""What a check is written with. A check is a function of a Trial, and its docstring states the rule that it holds."""

import contextlib
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., None])


class Broken(Exception):
    """The solution breaks the check's rule."""


def check(points: int, *, seeds: int = 0) -> Callable[[Function], Function]:
    """Mark a check. With `seeds` it runs once for each seed from 1 to that, and must hold for all.

    Write both as plain numbers: catalog.py reads them from the source.
    """
    return lambda function: function


class Trial:
    """One run of one check."""

    def __init__(self, seed: int | None, scratch: Path, page: Path | None = None) -> None:
        self.seed = seed
        self.random = random.Random(seed or 0)
        self.trace: list[str] = []
        self.timeout = 0.0  # the --timeout in seconds, for a check that waits for another process
        self.page = page  # where to write a failed run as a page; None while grading
        self.findings: list[str] = []  # shown after the problem, if the check fails
        self.failure: Broken | None = None  # one that is known already, while the check gathers its findings
        self._scratch = scratch

    def say(self, line: str) -> None:
        """Note a step. The last few are shown if the check fails."""
        self.trace.append(line)

    def case(self, line: str) -> None:
        """Begin afresh. The steps so far are dropped, or a student would take them for the cause of a later failure."""
        self.trace[:] = [line]

    def directory(self) -> Path:
        """A new, empty directory, which the runner removes."""
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise Broken(otherwise)

    def equal(self, what: str, actual: object, expected: object) -> None:
        if actual != expected:
            raise Broken(f"{what} should be {expected!r:.300}, but is {actual!r:.300}")

    @contextlib.contextmanager
    def raises(self, kind: type[Exception], what: str) -> Iterator[None]:
        try:
            yield
        except kind:
            return
        raise Broken(f"{what} should raise {kind.__name__}, but raised nothing")
