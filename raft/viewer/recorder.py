"""Recorder: watches a World, and cuts what happens there into steps."""

import itertools
import logging
from collections.abc import Callable

from raft.core import RaftCore
from raft.messages import RequestVote
from raft.sim.world import Action, RaftTask, Violation, World
from raft.viewer.raft_views import state_facing
from raft.viewer.recording import CLIENT, Flight, NodeView, Recording, RuleCall, Step
from raft.viewer.witness import Witness
from storage.events import Event, EventKind

Look = Callable[[], tuple[NodeView, ...]]  # each node as it is now, in the order of their ids


class Recorder:
    """The Watcher of a World. It fills in a Recording.

    A step ends when time moves on, when the next message arrives, or when a fault strikes. A step in which nothing was
    sent, said or changed is not kept.
    """

    def __init__(self, world: World, recording: Recording, look: Look) -> None:
        self.recording = recording
        self._world = world
        self._look = look
        self._witness = Witness(recording.rules)
        self._numbers = itertools.count(1)
        self._step = Step(world.now)  # the one in progress
        self._handled: dict[int, Flight] = {}  # by node, the last message of its Raft turn in progress
        self._cause: Flight | None = None  # the message that the running action is a consequence of
        # By the identity of a message, the last copy of it that arrived, or the request that it replies to.
        self._arrivals: dict[int, Flight] = {}
        self._requests: dict[int, Flight] = {}
        world.watcher = self

    # What a World tells its watcher

    def before_action(self, time: float) -> None:
        self._witness.stop()
        if time != self._step.time:
            self.end_step()
            self._step.time = time
            self._cause = None

    def on_event(self, event: Event) -> None:
        if self._step.time != self._world.now:  # the clock has run on without an action
            self.end_step()
        if event.kind is EventKind.FAULT:
            if not any(earlier.kind is EventKind.FAULT for earlier in self._step.events):
                self.end_step()
            event = event._replace(text=event.text.removeprefix("* "))
        self._step.events.append(event)

    def on_sent(self, sender: int, to: int, content: object, deliver: Action) -> Action:
        flight = self.launch(sender, to, content)
        return lambda: self.arrive(flight, deliver)

    def on_lost(self, sender: int, to: int, content: object, reason: str) -> None:
        self.launch(sender, to, content).lost = reason

    def on_queued(self, task: RaftTask) -> RaftTask:
        flight = self._step.ended
        assert flight is not None

        def watched_task(core: RaftCore) -> None:
            flight.found = state_facing(core, flight.content, self._world.now)
            self._cause = self._handled[core.node_id] = flight
            queued_before = len(core.outbox)
            self._witness.listen(flight.calls)  # until the action ends, to see what the leader then commits
            task(core)
            for to, message in core.outbox[queued_before:]:
                if to == flight.sender and not isinstance(message, RequestVote):
                    flight.reply = message
                    self._requests[id(message)] = flight

        return watched_task

    def on_saved(self, node: int) -> None:
        self._cause = self._handled.pop(node, None)

    # A message's life

    def launch(self, sender: int, to: int, content: object) -> Flight:
        """A reply that is not Raft's names the message that it answers, as its `request`."""
        if hasattr(content, "request"):
            request = self._arrivals.get(id(content.request))
        else:
            request = self._requests.get(id(content))
        flight = Flight(next(self._numbers), sender, to, content, answers=request)
        if request is not None:
            request.reply = content
        self._step.sent.append(flight)
        return flight

    def arrive(self, flight: Flight, deliver: Action) -> None:
        self.end_step()
        self._step.ended = self._cause = self._arrivals[id(flight.content)] = flight
        if flight.to != CLIENT and self.recording.steps[-1].nodes[flight.to - 1].role == "down":
            flight.lost = f"node {flight.to} is down"
        self._witness.listen(flight.calls)
        deliver()

    def drop(self, flight: Flight, reason: str) -> None:
        self.end_step()
        self._step.ended = flight
        flight.lost = reason

    # Steps

    def end_step(self) -> None:
        self._witness.stop()
        step, steps = self._step, self.recording.steps
        before = steps[-1].nodes if steps else ()
        # A node that has not changed shares its view with the step before, or a long run would fill the memory.
        step.nodes = tuple(old if old == new else new for old, new in itertools.zip_longest(before, self._look()))
        if step.ended or step.sent or step.events or step.caption or step.nodes != before:
            self.recording.steps_dropped += len(steps) == steps.maxlen
            steps.append(step)
        self._step = Step(self._world.now)

    def add_caption(self, text: str) -> None:
        """A caption is a step of its own, so that a class can read it before it comes true."""
        self.end_step()
        steps = self.recording.steps
        if len(steps) == 1 and steps[0].caption is None:
            steps[0].caption = text
        else:
            self._step.caption = text
            self.end_step()

    def start_over(self) -> None:
        """Forget the steps so far. No message should be on its way."""
        self.end_step()
        self.recording.steps.clear()
        self.end_step()

    def finish(self, failure: Violation | None) -> None:
        """The run is over, and `failure` is what ended it, if anything did."""
        self._witness.stop()
        if failure is not None:
            self.recording.failure = str(failure)
            self.recording.suspect = None if failure.rule == "Progress" else self._cause
            if failure.__cause__ is not None and self._cause is not None:
                _forget_those_that_raised(self._cause.calls)
            self._step.time = self._world.now
            self._step.events.append(Event(EventKind.PROBLEM, str(failure), logging.ERROR, {"broken": failure.rule}))
        self.end_step()


def _forget_those_that_raised(calls: list[RuleCall]) -> None:
    """To the profiling hook, a function that raises an exception seems to return None."""
    while calls and calls[-1].answer == "None":
        calls.pop()
