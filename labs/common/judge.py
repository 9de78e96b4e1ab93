"""Judging a student's program from outside: a new broker for each check, and copies of the program to start and kill.

No rule is about speed. The judge waits for things that a right program does in the end, and gives up only when nothing
at all has happened for a long time. Each fault comes when the judge has seen the program reach a certain step. So a
busy machine makes a check slower, and does not change its verdict.
"""

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from labkit import Broken, Trial
from labkit.project.process import Process, last_lines

import broker
from broker import BrokerConfig, KafkaServer
from common.proxy import HOST, Hold, Proxy
from common.topics import Topics

_TREE = Path(broker.__file__).parents[1]  # the four packages, beside which lie the student's files
_MOST_RECORDS = 20_000
_MOST_BYTES = 32 << 20
_MOST_CONNECTIONS = 100

# Only a wrong program can use up these two waits, so a busy machine cannot make them fail a right one.
_AFTER_THE_COMMIT_SECONDS = 2.0  # for work that should have been done before the commit
_TEMPTATION_SECONDS = 2.0  # for going on while an answer is held up
_STOCK_COMMIT_INTERVAL = 5.0  # unless told otherwise, a stock client commits by itself this often


class Copy:
    """One run of the program, in an empty folder of its own, as if on another machine."""

    def __init__(self, name: str, program: str, arguments: list[str], folder: Path) -> None:
        self.name = name
        self.members: set[str] = set()  # its names in the group
        self.trouble: str | None = None
        self.log = folder / "output.txt"
        self.log.touch()
        home = folder / "home"
        home.mkdir()
        shutil.copy(_TREE / program, home)
        self._process = Process([sys.executable, program, *arguments], home, self.log, self._on_trouble)

    def kill(self) -> None:
        """With every process that it has started."""
        self._process.kill()
        self._process.status(wait=60.0)

    def last_output(self) -> str:
        lines = [line.replace(f"{_TREE}{os.sep}", "")[:140] for line in last_lines(self.log, 10)]
        return f"\nThe last output of {self.name}:\n  " + "\n  ".join(lines) if lines else ""

    def _on_trouble(self, trouble: str) -> None:
        self.trouble = self.trouble or trouble


class Judge:
    """Runs a program that reads the topic `source` as a member of `group`. Use it in a `with`, which clears up.

    A lab's judge is a subclass. It creates the topics, writes the input, and says what is wrong or still missing.
    """

    program: str
    group: str
    source: str

    def __init__(self, t: Trial) -> None:
        self.t = t
        self.cleanup = contextlib.ExitStack()
        self.proxy = Proxy()
        self.arguments = [f"{HOST}:{self.proxy.port}"]
        self.committed: dict[int, int] = {}  # by partition of the source, when the judge last looked
        self._running: list[Copy] = []
        self._started = 0

    def __enter__(self) -> "Judge":
        os.environ["PYTHONPATH"] = str(_TREE)  # for the program's `from client import`
        # Every connection takes three threads here, and their stacks count against this process's limit of memory.
        threading.stack_size(1 << 20)
        with self.cleanup:
            self.cleanup.callback(self.proxy.close)
            address = HOST, self.proxy.port
            config = BrokerConfig(
                data_dir=self.t.directory(), port=0, advertise=address, fsync=False, max_connections=_MOST_CONNECTIONS
            )
            server = self.cleanup.enter_context(KafkaServer(config))
            self.proxy.start(server.port)
            self.topics = self.cleanup.enter_context(contextlib.closing(Topics(HOST, server.port)))
            self.prepare()
            self.cleanup = self.cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup.close()

    # For a lab to fill in

    def prepare(self) -> None:
        """Create the topics, and whatever else the program needs."""

    def audit(self) -> None:
        """Raise Broken if the program has done something that no later work can put right."""

    def missing(self) -> str | None:
        """The first thing that the program has yet to do for all that is written, apart from committing it."""

    def activity(self) -> object:
        """Something that changes when the program gets on with its work outside the broker."""

    # The program

    def start(self) -> Copy:
        """Start a copy, and wait until it has joined the group."""
        self._started += 1
        others = self.topics.members(self.group)
        copy = Copy(f"copy {self._started}", self.program, self.arguments, self.t.directory())
        self.cleanup.callback(_finish, copy)
        self._running.append(copy)
        self.t.say(f"{copy.name} of {self.program} is started")

        def has_joined() -> set[str]:
            copy.members = self.topics.members(self.group) - others
            return copy.members

        problem = f"{copy.name} has not joined the group {self.group}" + (" under a name of its own" if others else "")
        self.wait(has_joined, problem, 2 * self.t.timeout)
        return copy

    def kill(self, copy: Copy, hold: Hold | None = None) -> None:
        """Kill a copy, and lose what the network holds. Its session then runs out at once, to save waiting for that."""
        self.look()
        copy.kill()
        self._running.remove(copy)
        if hold is not None:
            hold.drop()
        living = {member for other in self._running for member in other.members}
        self.evict(self.topics.members(self.group) - living)
        self.look()
        self.t.say(f"{copy.name} is killed; the committed offsets are {self._commits_shown()}")

    def evict(self, members: set[str]) -> None:
        """Drop members from the group, as the broker does when a session runs out."""
        for member in members:
            self.topics.ask(f"LEAVE_GROUP {self.group} {member}", tolerate="UNKNOWN_MEMBER")

    def lose_commits_since(self, committed: dict[int, int]) -> None:
        """Put the group's offsets back, as if the later commits had never arrived. No copy may be running."""
        for partition, offset in committed.items():
            self.topics.ask(f"COMMIT_OFFSET {self.group} {self.source} {partition} {offset}")
        self.look()
        self.t.say(f"its last commits are lost, so the offsets are {self._commits_shown()} again")

    # Waiting

    def look(self) -> None:
        """Read the commits and then the output. In that order, no commit is seen before the work that it covers."""
        self.committed = self.topics.committed(self.group, self.source)
        self.topics.read_on()
        for copy in self._running:
            if copy.trouble is not None:
                raise _explained(copy)
        if self._records_seen() > _MOST_RECORDS or self.proxy.bytes_to_broker > _MOST_BYTES:
            limits = f"{_MOST_RECORDS:,} records or {_MOST_BYTES >> 20} MiB"
            raise Broken(f"the program floods the broker: it has sent over {limits}. Is there an endless loop?")
        self.audit()

    def wait(self, condition: Callable[[], object], problem: str, seconds: float | None = None) -> None:
        """Wait for `condition`, and fail with `problem` once the program has done nothing for `seconds`."""
        seconds = seconds or self.t.timeout
        if not self._comes_true(condition, seconds):
            missing = f" Also, {what}." if (what := self.missing()) else ""
            output = "".join(copy.last_output() for copy in self._running[-1:])
            raise Broken(f"no result after {seconds:g} s in which nothing happened: {problem}.{missing}{output}")

    def wait_until_done(self) -> None:
        """Wait until all the input is committed, and require that all its work has been done."""
        ends = {partition: end for (topic, partition), end in self.topics.written.items() if topic == self.source}
        self.wait(lambda: ends.items() <= self.committed.items(), f"the group has not committed {_offsets(ends)}")
        if not self._comes_true(lambda: self.missing() is None, _AFTER_THE_COMMIT_SECONDS):
            raise Broken(f"all of {self.source} is committed, but {self.missing()}")
        self.t.say(f"all is done, and the committed offsets are {self._commits_shown()}")

    def wait_until_shared(self) -> None:
        problem = f"the two copies do not each own a partition of {self.source}"
        self.wait(lambda: len(self.topics.owners(self.group, self.source)) > 1, problem)
        self.t.say("each copy owns a part of the partitions")

    def tempt(self, hold: Hold, before_a_kill: bool = False) -> None:
        """Once the network holds something up, give a program that does not wait for it the time to commit."""
        before = self.committed
        self.wait(lambda: hold.has_caught or self.committed != before, "the program has not dealt with the new input")
        seconds = _TEMPTATION_SECONDS
        if before_a_kill and self.proxy.saw_stock_client:
            seconds += _STOCK_COMMIT_INTERVAL
        self._comes_true(lambda: self.committed != before, seconds)

    def _comes_true(self, condition: Callable[[], object], seconds: float) -> bool:
        """False once there has been no new commit, output or other activity for `seconds`."""
        last_seen, deadline = None, 0.0
        while True:
            is_overdue = time.monotonic() > deadline  # asked before looking, in case the judge itself was held up
            self.look()
            if condition():
                return True
            seen = self.committed, self._records_seen(), self.activity()
            if seen != last_seen:
                last_seen, deadline = seen, time.monotonic() + seconds
            elif is_overdue:
                return False
            time.sleep(0.04)

    def _records_seen(self) -> int:
        return sum(map(len, self.topics.read.values()))

    def _commits_shown(self) -> str:
        return _offsets(self.committed) or "none"


def _offsets(offsets: dict[int, int]) -> str:
    return ", ".join(f"{offset} in partition {partition}" for partition, offset in sorted(offsets.items()))


def _explained(copy: Copy) -> Exception:
    """Why a copy has ended or was stopped. A skeleton ends with NotImplementedError, which is no failure yet."""
    last_line = "".join(last_lines(copy.log, 1))
    if last_line.startswith("NotImplementedError: "):
        return NotImplementedError(last_line.removeprefix("NotImplementedError: "))
    return Broken(f"{copy.name} of the program {copy.trouble}{copy.last_output()}")


def _finish(copy: Copy) -> None:
    """What this prints is shown by `check --only`."""
    copy.kill()
    if lines := last_lines(copy.log, 200):
        print(f"The output of {copy.name}:", *lines, "", sep="\n")
