"""One run of one stage.

No rule is about speed. Every wait is for something that a right program does in the end, and lasts `timeout` seconds or
more, so a busy machine makes a stage slower and does not fail it.
"""

import contextlib
import json
import random
import string
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from labkit.project.transcript import Event, Transcript

T = TypeVar("T")

_STAGE_TIMEOUTS = 15  # or a program that answers each request just in time could take hours
_AWKWARD = ["é", "日本", "🙂", '"quoted"', "back\\slash", "a=b", "{x}", "#", "two  spaces", "it's", "[1,2]", "%s"]


class Failed(Exception):
    """The program has broken the rule in force."""

    def __init__(self, problem: str, about: str | None = None, at: Event | None = None) -> None:
        super().__init__(problem)
        self.about = about  # the report adds the exchanges that mention this
        self.at = at  # and ends the last exchanges with this reply, though other threads have talked on


def compact(value: Any) -> str:
    """As JSON on one line. Unlike ==, comparing these tells 1 from 1.0 and from true."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


class Trial:
    def __init__(self, command: Sequence[str], cwd: Path, directory: Path, seed: str, timeout: float) -> None:
        self.command = command
        self.cwd = cwd
        self.directory = directory  # for the nodes' data and output
        self.random = random.Random(seed)
        self.timeout = timeout  # for a reply
        self.long_timeout = 3 * timeout  # for a start, an election or a cleaning
        self.transcript = Transcript()
        self.cleanup = contextlib.ExitStack()
        self.rule_in_force = 1
        self.has_listened = False
        self._deadline = time.monotonic() + _STAGE_TIMEOUTS * timeout
        self._failure: BaseException | None = None

    # Judging

    def rule(self, number: int) -> None:
        """Whatever fails from here on breaks this rule of the handout."""
        if self._failure is None:
            self.rule_in_force = number

    def fail(self, problem: str, about: str | None = None) -> NoReturn:
        raise Failed(problem, about)

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            self.fail(problem)

    def note(self, text: str) -> None:
        self.transcript.add("note", text)

    def abort(self, failure: BaseException) -> None:
        """From any thread: make every wait in the stage end with this, unless another failure came first."""
        self._failure = self._failure or failure

    def check(self) -> None:
        """Every wait calls this now and then."""
        if time.monotonic() > self._deadline:
            self.abort(Failed(f"the stage is not over after {_STAGE_TIMEOUTS * self.timeout:g} s"))
        if self._failure is not None:
            raise self._failure

    # Waiting

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, 0.05))

    def eventually(self, attempt: Callable[[], T | None], problem: str, seconds: float | None = None) -> T:
        """The first result of `attempt` that is neither None nor False."""
        seconds = seconds or self.long_timeout
        deadline = time.monotonic() + seconds
        while (result := attempt()) is None or result is False:
            self.require(time.monotonic() < deadline, f"after {seconds:g} s, {problem}")
            self.pause(0.04)
        return result

    def together(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Run the jobs at once, and return their results. The first failure ends them all."""
        results: dict[int, T] = {}

        def run(place: int) -> None:
            try:
                results[place] = jobs[place]()
            except Exception as failure:
                self.abort(failure)

        threads = [threading.Thread(target=run, args=[place], daemon=True) for place in range(len(jobs))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.check()
        return [results[place] for place in range(len(jobs))]

    # Inputs. Draw them before `together`, not inside it, or the seed would not fix who gets which.

    def word(self) -> str:
        """Fit for any name, and too long to be a command or to come up twice."""
        return "".join(self.random.choices(string.ascii_lowercase, k=8))

    def text(self) -> str:
        """A value that can be typed as it is, with something in it that careless code gets wrong."""
        return f"{self.word()} {self.random.choice(_AWKWARD)} {self.word()[: self.random.randint(1, 8)]}"

    def records(self, count: int) -> list[dict[str, Any]]:
        return [{"key": self.random.choice([None, self.word()]), "value": self.text()} for _ in range(count)]
