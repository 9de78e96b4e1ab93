import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from client import MiniKafkaError
from client.cluster.connection import Connection
from client.cluster.pool import parse_addresses
from client.commands import KafkaCommand
from tests.client.helpers import TIMEOUT


def test_a_receivers_timeout_does_not_become_a_senders():
    """Each request is more than the socket takes at once, so a send with a receiver's timeout of 0 would fail."""
    value, count = bytes(1 << 20), 40
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Connection(*listener.getsockname(), protocol="binary", timeout=TIMEOUT) as connection,
        listener.accept()[0] as far,
        ThreadPoolExecutor(2) as pool,
    ):

        def send():
            for _ in range(count):
                connection.send(KafkaCommand.PRODUCE, topic="t", partition=0, value=value)

        def swallow():
            return sum(map(len, iter(lambda: far.recv(1 << 16), b"")))

        sending, swallowing = pool.submit(send), pool.submit(swallow)
        try:
            while not sending.done():
                with pytest.raises(TimeoutError):
                    connection.receive(0)
            sending.result()
        finally:
            connection.close()
        assert swallowing.result() > count * len(value)


def test_a_request_that_cannot_be_encoded_leaves_the_connection_usable(address):
    with Connection(*parse_addresses(address)[0]) as connection:
        with pytest.raises(MiniKafkaError, match="not UTF-8"):
            connection.call(KafkaCommand.PRODUCE, topic="t", partition=0, value=b"\xff")
        assert "topics" in connection.call(KafkaCommand.LIST_TOPICS).fields


def test_a_send_that_the_other_end_does_not_take_times_out_and_closes():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Connection(*listener.getsockname(), protocol="binary", timeout=0.05) as connection,
    ):
        with pytest.raises(TimeoutError):
            while True:
                connection.send(KafkaCommand.PRODUCE, topic="t", partition=0, value=bytes(1 << 20))
        assert connection.closed
