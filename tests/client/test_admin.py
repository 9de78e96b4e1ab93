import threading

import pytest

from client import KafkaCommand, MiniKafkaAdmin, MiniKafkaError
from client.cluster.connection import Connection
from client.cluster.pool import parse_addresses
from tests.client.helpers import TIMEOUT
from tests.client.proxy import Proxy


def test_a_topic_is_created_once_with_its_options(admin):
    assert admin.create_topic("once", 2, format="binary") is True
    assert admin.create_topic("once", exist_ok=True) is False
    for name, exist_ok in [("once", False), ("ONCE", True)]:
        with pytest.raises(MiniKafkaError, match="TOPIC_EXISTS"):
            admin.create_topic(name, exist_ok=exist_ok)
    with pytest.raises(MiniKafkaError, match="did you mean 'retention_ms'"):
        admin.create_topic("other", retention=5)
    described = admin.describe_topic("once")
    assert (len(described["partitions"]), described["config"]["format"]) == (2, "binary")


def test_a_change_whose_answer_is_lost_is_not_reported_as_a_failure(address):
    with Proxy(address) as proxy, MiniKafkaAdmin(proxy.address) as admin:
        steps = [lambda: admin.create_topic("lost"), lambda: admin.add_partitions("lost", 2)]
        for count, step in enumerate([*steps, lambda: admin.delete_topic("lost")], 1):
            proxy.loses = lambda reply, count=count: reply.startswith(b'OK {"topic":"lost"') and proxy.lost < count
            step()
            assert proxy.lost == count
        assert "lost" not in admin.list_topics()


@pytest.mark.parametrize("protocol", ["text", "binary"])
def test_a_connection_pipelines_survives_errors_and_can_be_closed_from_another_thread(address, new_topic, protocol):
    where = {"topic": new_topic(), "partition": 0}
    with Connection(*parse_addresses(address)[0], protocol=protocol, timeout=TIMEOUT) as connection:
        connection.send(KafkaCommand.PRODUCE, **where, key=b"k", value=None)
        connection.send(KafkaCommand.DESCRIBE_TOPIC, topic="nowhere")
        connection.send(KafkaCommand.FETCH, **where, offset="earliest")
        assert connection.receive().fields["offset"] == 0
        with pytest.raises(MiniKafkaError, match="UNKNOWN_TOPIC"):
            connection.receive()
        assert [(record.key, record.value) for record in connection.receive().records()] == [(b"k", None)]
        assert connection.call(KafkaCommand.HELP, command="ping").lines[0] == "PING"
        connection.send(KafkaCommand.FETCH, **where, offset="latest", wait_ms=60_000)
        with pytest.raises(TimeoutError):
            connection.receive(0.01)
        threading.Timer(0.05, connection.close).start()
        with pytest.raises(OSError) as caught:
            connection.receive()
        assert not isinstance(caught.value, TimeoutError)
