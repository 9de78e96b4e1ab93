"""Virtual time and an unreliable network."""

import heapq
import itertools
import random
from collections.abc import Callable, Iterable

Action = Callable[[], None]

MAX_ACTIONS_AT_ONE_INSTANT = 100_000


class Violation(Exception):
    """A property that must always hold does not."""

    def __init__(self, rule: str, detail: str) -> None:
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class World:
    """Runs actions in the order of their times, and equal times in the order in which they were scheduled."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.now = 0.0
        self.trace: list[str] = []
        self._actions: list[tuple[float, int, Action]] = []
        self._order = itertools.count()

    def after(self, delay: float, action: Action) -> None:
        self.at(self.now + delay, action)

    def at(self, time: float, action: Action) -> None:
        heapq.heappush(self._actions, (max(time, self.now), next(self._order), action))

    def say(self, line: str) -> None:
        self.trace.append(f"{self.now:7.3f}  {line}")

    def run(self, seconds: float, until: Callable[[], bool] | None = None) -> bool:
        """Run for that long, or stop early and return True when `until` holds. It is asked after every action."""
        end = self.now + seconds
        at_this_instant = 0
        while self._actions and self._actions[0][0] <= end:
            time, _, action = heapq.heappop(self._actions)
            at_this_instant = at_this_instant + 1 if time == self.now else 0
            if at_this_instant > MAX_ACTIONS_AT_ONE_INSTANT:
                raise Violation("Progress", "time stands still: something keeps asking to run again at once")
            self.now = time
            action()
            if until is not None and until():
                return True
        self.now = end
        return False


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

    def send(self, sender: int, to: int, deliver: Action) -> None:
        """Call `deliver` later: once, twice or never. What is already on its way passes a new cut."""
        chance = self._world.random
        if (sender, to) in self.cuts or chance.random() < self.loss:
            return
        for _ in range(2 if chance.random() < self.duplication else 1):
            straggles = chance.random() < self.straggling
            self._world.after(
                chance.uniform(self.delay[0], self.straggler_delay if straggles else self.delay[1]), deliver
            )
