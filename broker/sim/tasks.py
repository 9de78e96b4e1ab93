"""Threads, simulated. A task is a generator that yields what it waits for, and is resumed with the outcome."""

import functools
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from client.errors import MiniKafkaError
from raft.sim import Network, World

T = TypeVar("T")
Resume = Callable[[Any], None]
Wait = Callable[[Resume], None]  # arranges for the task to be resumed. Only the first outcome counts
Task = Generator[Wait, Any, T]


class Process:
    """One run of a program. While it is paused none of its tasks moves, and once it is dead none ever will."""

    def __init__(self, world: World, network: Network, address: int) -> None:
        self.world, self.network, self.address = world, network, address
        self.dead = self.paused = False
        self._held: list[Callable[[], None]] = []

    def spawn(self, task: Task[object]) -> None:
        self._step(task, None)

    def resume(self) -> None:
        self.paused = False
        held, self._held = self._held, []
        self.world.random.shuffle(held)  # its threads wake in any order
        for step in held:
            self.world.after(0, step)

    def sleep(self, seconds: float, up_to: float | None = None) -> Wait:
        delay = seconds if up_to is None else self.world.random.uniform(seconds, up_to)
        return lambda resume: self.world.after(delay, lambda: resume(None))

    def call(self, server: "Process", handle: Callable[[], Task[T]], patience: float) -> Task[T]:
        """Have `server` run `handle`, and return or raise what it does. It may run twice, or after we have given up."""

        def serve(resume: Resume) -> Task[None]:
            outcome: object
            try:
                outcome = yield from handle()
            except MiniKafkaError as refusal:
                outcome = refusal
            self.network.send(server.address, self.address, lambda: resume(outcome))

        def send(resume: Resume) -> None:
            if server.dead:  # the connection is refused, which is quicker than silence
                self.network.send(server.address, self.address, lambda: resume(_NO_ANSWER))
            else:
                self.network.send(self.address, server.address, lambda: server.spawn(serve(resume)))
            self.world.after(patience, lambda: resume(_NO_ANSWER))

        outcome: T = yield send
        if outcome is _NO_ANSWER:
            raise MiniKafkaError("CONNECTION_FAILED", f"no answer from node {server.address}")
        if isinstance(outcome, MiniKafkaError):
            raise outcome
        return outcome

    def _step(self, task: Task[object], outcome: object) -> None:
        if self.dead:
            return
        if self.paused:
            self._held.append(functools.partial(self._step, task, outcome))
            return
        try:
            wait = task.send(outcome)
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
    """A condition variable. It has threading.Event's `set`, so that a Replica can wake its waiters."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._waiters: list[tuple[Callable[[], object], Resume, float]] = []

    def wait_for(self, condition: Callable[[], object], seconds: float) -> Task[bool]:
        def wait(resume: Resume) -> None:
            self._waiters.append((condition, resume, self._world.now + seconds))
            self._world.after(seconds, lambda: resume(None))

        if not condition():
            yield wait
        return bool(condition())

    def set(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            condition, resume, deadline = waiter
            if deadline >= self._world.now:
                if condition():
                    self._world.after(0, functools.partial(resume, None))
                else:
                    self._waiters.append(waiter)


_NO_ANSWER = object()
