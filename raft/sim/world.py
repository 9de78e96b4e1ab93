"""Virtual time and an unreliable network."""

import heapq
import itertools
import logging
import random
from collections.abc import Callable, Iterable
from typing import Protocol

from raft.core import RaftCore
from storage.events import Event, EventKind

Action = Callable[[], None]
RaftTask = Callable[[RaftCore], None]

MAX_ACTIONS_AT_ONE_INSTANT = 100_000


class Violation(Exception):
    """A property that must always hold does not."""

    def __init__(self, rule: str, detail: str) -> None:
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class Watcher(Protocol):
    """Is told of all that happens in a World, as the viewer's Recorder is. It must change nothing in the run."""

    def before_action(self, time: float) -> None:
        """The last action is over, and the next will run at `time`."""

    def on_event(self, event: Event) -> None: ...

    def on_sent(self, sender: int, to: int, content: object, deliver: Action) -> Action:
        """A copy of a message sets out. Returns what to call when it arrives, in place of `deliver`."""

    def on_lost(self, sender: int, to: int, content: object, reason: str) -> None: ...

    def on_queued(self, task: RaftTask) -> RaftTask:
        """The message that has just arrived waits for Raft's next turn. Returns what to run then in place of `task`."""

    def on_saved(self, node: int) -> None:
        """That node's turn is on its disk, and is about to be checked."""


class World:
    """Runs actions in the order of their times, and equal times in the order in which they were scheduled."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.now = 0.0
        self.trace: list[str] = []
        self.watcher: Watcher | None = None
        self._actions: list[tuple[float, int, Action]] = []
        self._order = itertools.count()

    def after(self, delay: float, action: Action) -> None:
        self.at(self.now + delay, action)

    def at(self, time: float, action: Action) -> None:
        heapq.heappush(self._actions, (max(time, self.now), next(self._order), action))

    def say(self, line: str) -> None:
        """Add a line of the simulator's own to the trace. A line about a fault begins with a star."""
        kind = EventKind.FAULT if line.startswith("* ") else EventKind.NOTE
        self.report(Event(kind, line, logging.INFO, {}))

    def report(self, event: Event) -> None:
        self.trace.append(stamped(self.now, event.text))
        if self.watcher is not None:
            self.watcher.on_event(event)

    def run(self, seconds: float, until: Callable[[], bool] | None = None) -> bool:
        """Run for that long, or stop early and return True when `until` holds. It is asked after every action."""
        end = self.now + seconds
        at_this_instant = 0
        while self._actions and self._actions[0][0] <= end:
            time, _, action = heapq.heappop(self._actions)
            at_this_instant = at_this_instant + 1 if time == self.now else 0
            if at_this_instant > MAX_ACTIONS_AT_ONE_INSTANT:
                raise Violation("Progress", "time stands still: something keeps asking to run again at once")
            if self.watcher is not None:
                self.watcher.before_action(time)
            self.now = time
            action()
            if until is not None and until():
                return True
        self.now = end
        return False


def stamped(time: float, text: str) -> str:
    return f"{time:7.3f}  {text}"


class Network:
    """Each copy of a message gets its own delay, so messages overtake each other. Change the attributes at any time."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.heal()

    def heal(self) -> None:
        self.loss = 0.0  # the chance that a message is dropped,
        self.duplication = 0.0  # that it is sent twice,
        self.straggling = 0.0  # and that it takes up to `straggler_delay`
        self.delay = (0.001, 0.005)
        self.straggler_delay = 2.0
        self.cuts: set[tuple[int, int]] = set()  # (from, to): one direction only

    def cut(self, senders: Iterable[int], receivers: Iterable[int], *, both_ways: bool = False) -> None:
        pairs = set(itertools.product(senders, receivers))
        self.cuts |= pairs
        if both_ways:
            self.cuts |= {(to, sender) for sender, to in pairs}

    def send(self, sender: int, to: int, deliver: Action, content: object = None) -> None:
        """Call `deliver` later: once, twice or never. What is already on its way passes a new cut.

        `content` is the message itself. Only a watcher looks at it, and it is not told of one that has none.
        """
        chance, watcher = self._world.random, self._world.watcher
        is_cut = (sender, to) in self.cuts
        if is_cut or chance.random() < self.loss:
            if watcher is not None and content is not None:
                watcher.on_lost(sender, to, content, "the link is cut" if is_cut else "the network lost it")
            return
        for _ in range(2 if chance.random() < self.duplication else 1):
            longest = self.straggler_delay if chance.random() < self.straggling else self.delay[1]
            self.carry(sender, to, deliver, content, chance.uniform(self.delay[0], longest))

    def carry(self, sender: int, to: int, deliver: Action, content: object, seconds: float) -> None:
        """One copy of a message, which is sure to arrive after that long."""
        watcher = self._world.watcher
        if watcher is not None and content is not None:
            deliver = watcher.on_sent(sender, to, content, deliver)
        self._world.after(seconds, deliver)
