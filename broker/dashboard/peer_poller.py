"""PeerPoller: asking every node for its view, without letting a frozen one hold up the page."""

import math
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from broker.broker import KafkaBroker
from broker.dashboard.peer_operations import ask_node
from broker.dashboard.view import own_view
from broker.metadata.model import Fields
from client.errors import MiniKafkaError

_WAIT = 0.25  # for a peer that answered in time before. A later answer is kept for the next poll.
_CURRENT = 1.5  # an older answer no longer shows that the peer can be reached
_REMEMBER = 2.0  # how long a partition counts as being on somebody's screen


class Answer(NamedTuple):
    """The last that was heard from a node. `trouble` says why that is not current, or is None if it is."""

    view: Fields | None
    age: float
    trouble: str | None


@dataclass
class _Peer:
    """What the poller remembers of one peer. It is read and changed under the poller's lock."""

    view: Fields | None = None
    heard_at: float = -math.inf  # when `view` arrived
    ended_at: float = -math.inf  # when the last request ended, with or without an answer
    trouble: str | None = None  # why the last request failed
    asking: bool = False  # a request is in flight
    slow: bool = False  # the last request took longer than a poll waits


class PeerPoller:
    """Gathers each node's view (see view.py), and remembers the last one of a node that has stopped answering.

    Each request to a peer runs on a thread of its own, and a peer has at most one in flight. So a frozen peer costs
    one thread, and delays a poll by `_WAIT` at most. Those threads report under the lock `_changed`. `poll` is for one
    caller at a time.
    """

    def __init__(self, broker: KafkaBroker) -> None:
        self._broker = broker
        self._changed = threading.Condition()
        self._peers = {node: _Peer() for node in broker.config.voters if node != broker.config.node_id}
        self._shown: dict[str, float] = {}  # when each partition was last asked for

    def poll(self, shown: Collection[str], consumed: Collection[str]) -> dict[int, Answer]:
        """An answer for every node, this one too. The arguments are those of `own_view`."""
        now = time.monotonic()
        # Ask for what other pages show too, since a late answer may be used for one of them.
        recent = {key: asked_at for key, asked_at in self._shown.items() if now - asked_at < _REMEMBER}
        self._shown = recent | dict.fromkeys(shown, now)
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
        peer = self._peers[node]
        began = time.monotonic()
        view = None
        trouble = "it does not answer"
        try:
            view = ask_node(self._broker, node, "view", arguments, _CURRENT)
        except MiniKafkaError as error:
            trouble = error.message
        except OSError:
            pass
        finally:
            with self._changed:
                peer.asking = False
                peer.ended_at = time.monotonic()
                peer.slow = peer.ended_at - began > _WAIT
                peer.trouble = trouble if view is None else None
                if view is not None:
                    peer.view = view
                    peer.heard_at = peer.ended_at
                self._changed.notify_all()

    def _answer(self, node: int) -> Answer:
        peer = self._peers[node]
        age = time.monotonic() - peer.heard_at
        if node in self._broker.faults.cut:
            return Answer(peer.view, age, "the link to it is cut")
        overdue = age > _CURRENT + 2 * self._broker.faults.delay
        return Answer(peer.view, age, peer.trouble or ("it does not answer" if overdue else None))
