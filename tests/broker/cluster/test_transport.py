"""Raft's connections, against a stand-in for the peer."""

import queue
import threading
from types import SimpleNamespace

from broker import BrokerConfig, Timing
from broker.cluster.faults import Faults
from broker.cluster.transport import TcpTransport
from broker.runtime.threads import Background
from storage.events import EventLog


def test_a_message_is_not_written_into_a_connection_that_the_peer_has_closed():
    sent, connections = queue.SimpleQueue(), []

    def connect(node, timeout):
        number, hung_up = len(connections), threading.Event()
        connections.append(hung_up)
        return SimpleNamespace(
            send=lambda command, body: sent.put((number, body["message"])), is_stale=hung_up.is_set, close=lambda: None
        )

    timing = Timing(heartbeat=1e-9, election_min=600, election_max=601)  # always idle, and never silent for too long
    config = BrokerConfig(peers={1: ("127.0.0.1", 1), 2: ("127.0.0.1", 2)}, timing=timing)
    background = Background(EventLog("broker"))
    backups = SimpleNamespace(make_envelope=lambda message: {"message": message})
    transport = TcpTransport(
        config, SimpleNamespace(connect=connect), backups, Faults({2}, EventLog("broker")), background
    )
    transport.start(lambda message: None)
    try:
        transport.send(2, "first")
        transport.send(2, "second")
        assert [sent.get(timeout=30), sent.get(timeout=30)] == [(0, "first"), (0, "second")]
        connections[0].set()
        transport.send(2, "vote")
        assert sent.get(timeout=30) == (1, "vote")
    finally:
        background.stopping.set()
        transport.stop()
        background.join(30)
