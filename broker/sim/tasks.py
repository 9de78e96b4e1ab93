"""Threads, simulated. A task is a generator that yields what it waits for, and is resumed with the outcome.

The broker's own tasks (see cluster/host.py) run here unchanged.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from broker.cluster.host import Condition, T, Task
from client.errors import MiniKafkaError
from raft.sim import Network, World

__all__ = ["Process", "Reply", "Request", "Resume", "Signal", "T", "Task", "Wait", "ignoring_errors"]

Resume = Callable[[Any], None]  # takes the outcome of a wait. An exception is raised in the task, at its `yield`
Wait = Callable[[Resume], None]  # arranges for the task to be resumed. Only the first outcome counts


class Request(NamedTuple):
    """What a call asks for. The server runs a function and reads none of this: it is for the viewer to show."""

    name: str
    body: dict[str, Any]


class Reply(NamedTuple):
    """What a call returned, or the error that it raised."""

    request: Request
    outcome: Any


def ignoring_errors(task: Task[object]) -> Task[None]:
    with contextlib.suppress(MiniKafkaError):
        yield from task


class Process:
    """One run of a program. While it is paused none of its tasks moves, and once it is dead none ever will.

    A task runs without interruption from one `yield` to the next, so nothing in the simulator needs a lock.
    """

    def __init__(self, world: World, network: Network, address: int) -> None:
        self.world = world
        self.network = network
        self.address = address  # a broker's node id, or 0 for a client
        self.dead = self.paused = False
        self._held: list[Callable[[], None]] = []  # the steps that became due during a pause

    def spawn(self, task: Task[object]) -> None:
        """Start a task, as a real program would start a thread."""
        self._step(task, None)

    def resume(self) -> None:
        self.paused = False
        held, self._held = self._held, []
        self.world.random.shuffle(held)  # its threads wake in any order
        for step in held:
            self.world.after(0, step)

    def sleep(self, seconds: float, up_to: float | None = None) -> Wait:
        """A wait of `seconds`, or of a random time between the two."""
        delay = seconds if up_to is None else self.world.random.uniform(seconds, up_to)
        return lambda resume: self.world.after(delay, lambda: resume(None))

    def call(self, server: "Process", about: Request, handle: Callable[[], Task[T]], timeout: float) -> Task[T]:
        """Have `server` run `handle`, and return or raise what it does. It may run twice, or after we have given up."""
        try:
            result: T = yield self.request(server, about, handle, timeout)
        except ConnectionError:
            raise MiniKafkaError("CONNECTION_FAILED", f"no answer from node {server.address}") from None
        return result

    def request(self, server: "Process", about: Request, handle: Callable[[], Task[object]], timeout: float) -> Wait:
        """The wait behind `call`. If no answer comes, its outcome is ConnectionError."""

        def serve(resume: Resume) -> Task[None]:
            try:
                outcome = yield from handle()
            except MiniKafkaError as error:
                outcome = error.detached()
            self.network.send(server.address, self.address, lambda: resume(outcome), Reply(about, outcome))

        def send(resume: Resume) -> None:
            if server.dead:  # the connection is refused, which is quicker than silence
                if self.world.watcher is not None:
                    self.world.watcher.on_lost(self.address, server.address, about, f"node {server.address} is down")
                self.network.send(server.address, self.address, lambda: resume(ConnectionError()))
            else:
                self.network.send(self.address, server.address, lambda: server.spawn(serve(resume)), about)
            self.world.after(timeout, lambda: resume(ConnectionError()))

        return send

    def _step(self, task: Task[object], outcome: object) -> None:
        """Hand a task the outcome of its last wait, and run it up to its next."""
        if self.dead:
            return
        if self.paused:
            self._held.append(functools.partial(self._step, task, outcome))
            return
        try:
            wait = task.throw(outcome) if isinstance(outcome, Exception) else task.send(outcome)
        except StopIteration:
            return
        waiting = True

        def resume(outcome: object) -> None:
            nonlocal waiting
            if waiting:
                waiting = False
                self._step(task, outcome)

        wait(resume)


class Signal:
    """A condition variable. It has threading.Event's `set`, so that a Partition can wake its waiters."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._waiters: list[tuple[Condition, Resume, float]] = []

    def until(self, condition: Condition, deadline: float) -> Wait:
        """A wait that ends when the condition holds, which is looked at now and at each `set`, or at the deadline."""

        def wait(resume: Resume) -> None:
            if condition():
                resume(None)
            else:
                self._waiters.append((condition, resume, deadline))
                self._world.at(deadline, lambda: resume(None))

        return wait

    def wait_for(self, condition: Condition, seconds: float) -> Wait:
        return self.until(condition, self._world.now + seconds)

    def set(self) -> None:
        waiters, self._waiters = self._waiters, []
        for condition, resume, deadline in waiters:
            if deadline < self._world.now:
                continue  # it has timed out already
            if condition():
                self._world.after(0, functools.partial(resume, None))
            else:
                self._waiters.append((condition, resume, deadline))
