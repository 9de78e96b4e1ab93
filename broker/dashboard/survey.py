"""Asking every node for its view. Each peer is asked on a thread of its own, so a frozen one delays nobody."""

import math
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from broker.broker import KafkaBroker
from broker.dashboard.view import own_view
from broker.metadata.model import Fields
from broker.runtime.threads import after
from client.errors import MiniKafkaError

_WAIT = 0.25  # for a peer that answered last time. A later answer is kept for the next survey.
_CURRENT = 1.5  # an older answer no longer shows that the peer can be reached
_REMEMBER = 2.0  # how long a partition counts as being on somebody's screen


class Answer(NamedTuple):
    """The last that was heard from a node. `trouble` says why that is not current, or is None if it is."""

    view: Fields | None
    age: float
    trouble: str | None


@dataclass
class _Peer:
    view: Fields | None = None
    heard_at: float = -math.inf
    ended_at: float = -math.inf  # the last question, with or without an answer
    trouble: str | None = None
    asking: bool = False
    slow: bool = False  # its last answer took longer than a survey waits


def ask_peer(broker: KafkaBroker, node: int, question: str, arguments: Fields, patience: float) -> Fields:
    """One of `view.QUESTIONS`. Raises the peer's MiniKafkaError, or OSError."""
    deadline = after(patience + 2 * broker.faults.delay)
    try:
        return broker.peers.ask(node, question, {"arguments": arguments}, deadline)
    except ConnectionError:  # perhaps only a pooled connection from before the peer restarted
        return broker.peers.ask(node, question, {"arguments": arguments}, deadline)


class Survey:
    """For one caller at a time."""

    def __init__(self, broker: KafkaBroker) -> None:
        self._broker = broker
        self._changed = threading.Condition()
        self._peers = {node: _Peer() for node in broker.config.voters if node != broker.config.node_id}
        self._shown: dict[str, float] = {}  # when each partition was last asked for

    def take(self, shown: Collection[str], consumed: Collection[str]) -> dict[int, Answer]:
        now = time.monotonic()
        # Ask for what other pages show too, since a late answer may be used for one of them.
        self._shown = {key: at for key, at in self._shown.items() if now - at < _REMEMBER} | dict.fromkeys(shown, now)
        awaited = self._ask_all({"shown": list(self._shown), "consumed": list(consumed)}, now)
        own = Answer(own_view(self._broker, shown, consumed), 0.0, None)
        with self._changed:
            self._changed.wait_for(lambda: not any(peer.asking for peer in awaited), _WAIT)
            return {self._broker.config.node_id: own} | {node: self._answer(node) for node in self._peers}

    def _ask_all(self, arguments: Fields, now: float) -> list[_Peer]:
        """Returns the peers that are worth waiting for: not one that is late, or has just been late or failed."""
        awaited = []
        with self._changed:
            for node, peer in self._peers.items():
                if not peer.asking:
                    threading.Thread(target=self._ask, args=(node, arguments), name=f"view-{node}", daemon=True).start()
                    peer.asking = True
                    if not (peer.trouble or peer.slow) or now - peer.ended_at > _CURRENT:
                        awaited.append(peer)
        return awaited

    def _ask(self, node: int, arguments: Fields) -> None:
        view, trouble, peer = None, "it does not answer", self._peers[node]
        began = time.monotonic()
        try:
            view = ask_peer(self._broker, node, "view", arguments, _CURRENT)
        except MiniKafkaError as refusal:
            trouble = refusal.message
        except OSError:
            pass
        finally:
            with self._changed:
                peer.trouble, peer.ended_at = trouble, time.monotonic()
                if view is not None:
                    peer.view, peer.trouble, peer.heard_at = view, None, peer.ended_at
                peer.asking, peer.slow = False, peer.ended_at - began > _WAIT
                self._changed.notify_all()

    def _answer(self, node: int) -> Answer:
        peer, faults = self._peers[node], self._broker.faults
        age = time.monotonic() - peer.heard_at
        if node in faults.cut:
            return Answer(peer.view, age, "the link to it is cut")
        overdue = age > _CURRENT + 2 * faults.delay
        return Answer(peer.view, age, peer.trouble or ("it does not answer" if overdue else None))
