"""Stage: simulated nodes to which nothing happens unless a move says so."""

import abc
import logging
import math
from collections.abc import Callable

from broker.playground.network import Held, HeldNetwork
from broker.playground.story import OPENINGS, Move, StoryError
from broker.sim.run import silent_log
from raft.core import RaftCore
from raft.sim import SimNode, World
from raft.sim.run import as_violation
from raft.state import RaftState
from raft.viewer.recorder import Recorder
from storage.events import Event, EventKind

MAX_STEPS = 10_000  # undoing a move plays the whole story again
MAX_SECONDS = 600.0
_LONGEST_QUIET = 10.0  # longer than any timer that can send a message

Arguments = dict[str, str]


class Stage(abc.ABC):
    """The moves that Raft alone and a cluster of brokers share. The method `on_cut` makes the move `cut`, and so on.

    Messages take no time. The clock moves only in `next`, `wait` and `timeout`. The simulators' checkers watch as they
    do in a seeded run, and a broken rule ends the story.
    """

    recorder: Recorder
    nodes: dict[int, SimNode]
    noun: str  # what a node is called

    def __init__(self) -> None:
        self.world = World(seed=1)
        self.network = HeldNetwork(self.world)
        self.moves: list[Move] = []
        self.last_steps: list[int] = []  # for each move, the number of the last step after it

    @abc.abstractmethod
    def open(self) -> None:
        """Start the nodes."""

    @abc.abstractmethod
    def stop_node(self, node: int) -> None: ...

    @abc.abstractmethod
    def start_node(self, node: int) -> None: ...

    def attach(self, recorder: Recorder, nodes: dict[int, SimNode]) -> None:
        self.recorder = self.network.recorder = recorder
        self.nodes = nodes
        for node in nodes.values():
            node.sync_seconds = (0.0, 0.0)  # so that a message and the answer to it are one step

    def play(self, move: Move) -> None:
        """Raises StoryError if the move cannot be made. It may be half made by then, so use this stage no more."""
        recording = self.recorder.recording
        if recording.failure is not None:
            raise StoryError("a rule is broken, so the story ends here; undo to try something else")
        with silent_log():
            try:
                self._make(move)
                self._settle()
            except StoryError:
                self.recorder.end_step()
                raise
            except Exception as error:
                self.recorder.finish(as_violation(error))
        self.moves.append(move)
        self.last_steps.append(len(recording.steps) - 1)

    def _make(self, move: Move) -> None:
        if move.verb in OPENINGS:
            if self.moves:
                raise StoryError(f"only the first move of a story can be `{move.verb}`")
            self.open()
        elif make := getattr(self, f"on_{move.verb}", None):
            make(move.arguments)
        else:
            raise StoryError(f"a story that begins with `{self.moves[0].verb}` has no move `{move.verb}`")

    # Words

    def on_title(self, given: Arguments) -> None:
        self.recorder.recording.title = given["text"]

    def on_say(self, given: Arguments) -> None:
        self.recorder.add_caption(given["text"])

    # Time

    def on_next(self, given: Arguments) -> None:
        """Deliver the oldest message. If there is none, let time pass until something happens."""
        steps = self.recorder.recording.steps
        count = len(steps)
        self.pass_time(_LONGEST_QUIET, until=lambda: len(steps) > count)
        if len(steps) == count:
            raise StoryError("nothing is left to happen")

    def on_wait(self, given: Arguments) -> None:
        """With `until=`, stop at the first event of that kind."""
        steps, kind = self.recorder.recording.steps, given.get("kind", "").lower()
        count = len(steps)

        def has_happened() -> bool:
            return len(steps) > count and any(event.kind.value == kind for event in steps[-1].events)

        self.pass_time(float(given["seconds"]), until=has_happened)

    def pass_time(self, seconds: float, until: Callable[[], bool]) -> None:
        """Timers fire, and every message that is not delayed arrives as soon as it is sent."""
        end = self.world.now + seconds
        while not until():
            if due := self.network.due():
                self._deliver(due[0])
            elif self.world.run(max(0.0, end - self.world.now), until=lambda: True):  # one action
                self._settle()
            else:
                return

    def on_timeout(self, given: Arguments) -> None:
        node = self.running(given["node"])
        assert node.core is not None
        if not self._hears_its_leader(node.core):
            self._wait_until_leader_is_missed(node.core)
        self.recorder.end_step()
        self.world.say(f"{self.noun} {node.node_id}'s timer fires")
        node.fire_timer()

    # Messages

    def on_deliver(self, given: Arguments) -> None:
        if "sender" in given:
            self._deliver(self._message(given))
        else:
            self._deliver_all({self.node(number).node_id for number in given["nodes"].split()})

    def on_drop(self, given: Arguments) -> None:
        for held in [self._message(given)] if "sender" in given else list(self.network.held):
            self.network.drop(held)

    def on_delay(self, given: Arguments) -> None:
        held = self._message(given)
        self.network.postpone(held, float(given.get("seconds", 1)))
        self.fault(f"message {held.route} is delayed until {held.not_before:.3f} s")

    def on_repeat(self, given: Arguments) -> None:
        held = self._message(given)
        self.fault(f"the network repeats message {held.route}")
        self.network.repeat(held)

    # Faults

    def on_crash(self, given: Arguments) -> None:
        node = self.running(given["node"]).node_id
        self.fault(f"{self.noun} {node} crashes")
        self.stop_node(node)

    def on_restart(self, given: Arguments) -> None:
        """A node that is running crashes first."""
        node = self.node(given["node"])
        if node.core is not None:
            self.on_crash(given)
            self.recorder.end_step()
        self.fault(f"{self.noun} {node.node_id} restarts")
        self.start_node(node.node_id)

    def on_cut(self, given: Arguments) -> None:
        node = self.node(given["node"]).node_id
        others = [self.node(given["other"]).node_id] if "other" in given else self.nodes
        others = [other for other in others if other != node]
        if not others:
            raise StoryError(f"there is no other {self.noun} to cut it off from")
        whom = f"{self.noun} {others[0]}" if len(others) == 1 else "the others"
        self.fault(f"{self.noun} {node} is cut off from {whom}")
        self.network.cut([node], others, both_ways=True)

    def on_heal(self, given: Arguments) -> None:
        if "node" in given:
            node = self.node(given["node"]).node_id
            self.fault(f"{self.noun} {node} is connected again")
            self.network.cuts = {link for link in self.network.cuts if node not in link}
        else:
            self.fault("every cut is mended")
            self.network.cuts = set()

    def fault(self, text: str) -> None:
        self.world.report(Event(EventKind.FAULT, text, logging.INFO, {}))

    # Inside

    def _settle(self) -> None:
        """Let all happen that takes no time."""
        self.world.run(0)
        self.recorder.end_step()
        if len(self.recorder.recording.steps) > MAX_STEPS or self.world.now > MAX_SECONDS:
            raise StoryError(f"a story may have {MAX_STEPS:,} steps and last {MAX_SECONDS:g} s; begin a new one")

    def _deliver(self, held: Held) -> None:
        self.network.deliver(held)
        self._settle()

    def _deliver_all(self, among: set[int]) -> None:
        """Deliver messages, and those that they cause, until these nodes fall silent; or all, if none is named."""
        while due := [h for h in self.network.due() if not among or {h.flight.sender, h.flight.to} <= among]:
            self._deliver(due[0])

    def _message(self, given: Arguments) -> Held:
        return self.network.find(f"{given['sender']}->{given['to']}".lower(), int(given.get("place", 1)))

    def node(self, number: str) -> SimNode:
        if int(number) not in self.nodes:
            raise StoryError(f"there is no {self.noun} {number}; the last is {len(self.nodes)}")
        return self.nodes[int(number)]

    def running(self, number: str) -> SimNode:
        node = self.node(number)
        if node.core is None:
            raise StoryError(f"{self.noun} {number} is down; restart it first")
        return node

    def _hears_its_leader(self, core: RaftCore) -> bool:
        leader = None if core.leader is None else self.nodes[core.leader].core
        if leader is None or leader.state is not RaftState.LEADER:
            return False
        return (leader.node_id, core.node_id) not in self.network.cuts

    def _wait_until_leader_is_missed(self, candidate: RaftCore) -> None:
        """No real timer fires so soon after a leader's death that the others still take it for alive, and refuse
        their pre-votes. So let the shortest election timeout pass, while every election timer stands still."""
        cores = [node.core for node in self.nodes.values() if node.core is not None]
        others = [core for core in cores if core is not candidate and core.leader is not None]
        last_heard = [core.leader_heard_at for core in others if not self._hears_its_leader(core)]
        seconds = max(last_heard, default=-math.inf) + candidate.timing.election_min + 0.001 - self.world.now
        if seconds > 0:
            for core in cores:
                core.election_deadline += seconds
            self.world.run(seconds)
