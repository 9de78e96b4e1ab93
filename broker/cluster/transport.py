"""Raft's messages between brokers: one way, droppable, and on connections that no record ever clogs."""

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable

from broker.cluster.backups import BackupDetector
from broker.cluster.faults import Faults
from broker.cluster.peers import Peers
from broker.config import BrokerConfig
from broker.metadata.model import Fields
from broker.runtime.threads import Background
from client.cluster.connection import Connection
from client.commands import KafkaCommand


class _DelayQueue:
    """Messages that come out in order, each after the FAULT DELAY in force. When it is full, the oldest are lost.
    Any thread may put, and one takes; `_changed` is its lock."""

    def __init__(self, faults: Faults, stopping: threading.Event) -> None:
        self._messages: deque[tuple[float, Fields]] = deque(maxlen=1000)
        self._changed = threading.Condition()
        self._faults = faults
        self._stopping = stopping

    def put(self, message: Fields) -> None:
        with self._changed:
            self._messages.append((time.monotonic(), message))
            self._changed.notify()

    def take(self) -> Fields | None:
        """None once the broker is stopping."""
        with self._changed:
            while not self._stopping.is_set():
                wait = self._faults.next_wait(self._messages[0][0]) if self._messages else None
                if wait == 0:
                    return self._messages.popleft()[1]
                self._changed.wait(wait)
            return None

    def clear(self) -> None:
        with self._changed:
            self._messages.clear()
            self._changed.notify()


class TcpTransport:
    """Carries Raft's messages. It may lose one, which Raft allows for, but `send` never makes Raft's thread wait.

    Each peer has a queue, and a thread that empties it into one connection. Messages from a peer arrive on the thread
    of the connection that it opened, which calls `receive`.
    """

    def __init__(
        self, config: BrokerConfig, peers: Peers, backups: BackupDetector, faults: Faults, background: Background
    ) -> None:
        self._backups = backups
        self._config = config
        self._peers = peers
        self._faults = faults
        self._background = background
        others = [node for node in config.peers if node != config.node_id]
        self._outgoing = {node: _DelayQueue(faults, background.stopping) for node in others}
        self._delayed = _DelayQueue(faults, background.stopping)
        self._heard = dict.fromkeys(others, 0.0)  # when each peer's last message came
        self._deliver: Callable[[Fields], None] = lambda message: None

    def start(self, deliver: Callable[[Fields], None]) -> None:
        self._deliver = deliver
        for node in self._outgoing:
            self._background.start(f"raft-to-{node}", functools.partial(self._send_all, node))
        if self._outgoing and self._config.enable_faults:
            self._background.start("raft-delay", self._deliver_delayed)

    def stop(self) -> None:
        for queue in (*self._outgoing.values(), self._delayed):
            queue.clear()

    def send(self, to: int, message: Fields) -> None:
        if to not in self._faults.cut:
            self._outgoing[to].put(message)

    def receive(self, node: int, envelope: Fields) -> None:
        """Hand a message to Raft, if it may hear it. Raises ValueError if the connection should be closed."""
        if envelope["message"]["sender"] != node:
            raise ValueError(f"it came from node {node}, but names another sender")
        self._heard[node] = time.monotonic()
        if not self._backups.may_deliver(node, envelope):
            return
        if self._faults.delay:
            self._delayed.put(envelope["message"])
        else:
            self._deliver(envelope["message"])

    def _send_all(self, node: int) -> None:
        """The thread for one peer. It runs until the broker stops."""
        timeout = self._config.timing.election_min
        connection: Connection | None = None
        opened = last_sent = 0.0
        while (message := self._outgoing[node].take()) is not None:
            # A write into a dead connection succeeds, and is lost; if it was a vote, so is the election. The signs of
            # one are silence from the peer, or that it hung up while we had nothing to say, as when it restarted.
            now = time.monotonic()
            silent = now - max(opened, self._heard[node]) > timeout
            was_idle = now - last_sent > 2 * self._config.timing.heartbeat
            last_sent = now
            if connection is not None and (silent or (was_idle and connection.is_stale())):
                connection.close()
                connection = None
            try:
                if connection is None:
                    connection, opened = self._peers.connect(node, timeout), time.monotonic()
                connection.send(KafkaCommand.PEER_RAFT, body=self._backups.make_envelope(message))
            except OSError:  # Raft sends again whatever still matters
                connection = None
                if not self._faults.delay:
                    self._outgoing[node].clear()
        if connection is not None:
            connection.close()

    def _deliver_delayed(self) -> None:
        while (message := self._delayed.take()) is not None:
            with contextlib.suppress(ValueError):
                self._deliver(message)
