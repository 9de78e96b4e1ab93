"""Whether this node can vouch for its metadata, which names every topic, leader, in-sync replica and group.

The metadata is a copy, and only the controller keeps it current. A node that has lost the controller still has its
copy, and nothing in the copy says that it is old. So the page is told, and does not pass it off as the present.
"""

import time

from broker.broker import KafkaBroker
from broker.dashboard.peer_poller import LINK_CUT, NOT_RUNNING, Answer
from broker.metadata.model import Fields
from storage.events import Event, EventKind


class Standing:
    """Follows Raft's events to know when this node lost the controller, even if no page was open at the time.

    There is no lock: `_lost_at` is replaced whole.
    """

    def __init__(self, broker: KafkaBroker) -> None:
        self._broker = broker
        self._lost_at: float | None = time.monotonic()  # None while there is a controller
        broker.events.listeners.append(self._on_event)

    def _on_event(self, event: Event) -> None:
        if event.kind is not EventKind.ELECTION:
            return
        if "leader" in event.facts:  # this node follows one, or has been elected
            self._lost_at = None
        elif self._lost_at is None:
            self._lost_at = time.monotonic()

    def describe(self, answers: dict[int, Answer]) -> Fields:
        lost_at = self._lost_at
        return {
            "standing": self._judge(answers),
            "no_controller_ms": None if lost_at is None else round(1000 * (time.monotonic() - lost_at)),
        }

    def _judge(self, answers: dict[int, Answer]) -> str:
        controller = self._broker.raft.status().leader
        if controller is None:
            has_majority = 2 * sum(answer.trouble is None for answer in answers.values()) > len(answers)
        else:
            has_majority = not self._is_about_to_lose(controller, answers)
        if not has_majority:
            return "no_majority"
        if not self._broker.ready.is_set():
            return "starting"
        return "no_controller" if controller is None else "current"

    def _is_about_to_lose(self, controller: int, answers: dict[int, Answer]) -> bool:
        """Raft notices a lost majority only after a timeout. We may know sooner, of nodes that are dead or cut off."""
        lost = {node for node, answer in answers.items() if answer.trouble in (NOT_RUNNING, LINK_CUT)}
        # A follower needs no majority of its own, as long as it hears from a controller that has one.
        follows_another = controller != self._broker.config.node_id and controller not in lost
        return 2 * len(lost) >= len(answers) and not follows_another
