"""A try that the library gave up on may still arrive, after later ones. It must then change nothing."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from client import MiniKafkaAdmin, MiniKafkaConsumer, MiniKafkaError
from tests.client.helpers import eventually, numbered, read, values
from tests.client.proxy import Proxy
from tests.support.brokers import ask, process_cluster


@pytest.fixture
def proxy(address):
    with Proxy(address) as proxy:
        yield proxy


def committed(admin, group):
    return [row["next_offset"] for row in admin.describe_group(group)["offsets"]]


@pytest.mark.parametrize("protocol", ["text", "binary"])
@pytest.mark.parametrize("as_member", [True, False])
def test_a_late_commit_does_not_undo_the_next(proxy, admin, new_topic, fill, protocol, as_member):
    topic = fill(new_topic(), 10)
    with MiniKafkaConsumer(proxy.address, group=topic, protocol=protocol) as consumer:
        consumer.subscribe([topic]) if as_member else consumer.assign([(topic, 0)])
        proxy.hold(b"31337")
        consumer.commit({(topic, 0): 31337})
        consumer.commit({(topic, 0): 2})  # going back on purpose is allowed
        reply = proxy.deliver()
        assert committed(admin, topic) == [2]
        assert b"OVERTAKEN" in reply


def test_a_late_commit_does_not_undo_one_by_the_next_process_of_the_same_name(proxy, address, admin, new_topic, fill):
    topic = fill(new_topic(), 10)
    with MiniKafkaConsumer(proxy.address, group=topic, member="ann", retry_timeout=0) as before:
        before.subscribe([topic])
        proxy.hold(b"COMMIT_OFFSETS")
        with pytest.raises(MiniKafkaError, match="TIMEOUT"):
            before.commit({(topic, 0): 3})
        with MiniKafkaConsumer(address, group=topic, member="ann") as after:
            after.subscribe([topic])
            read(after, 10)
            after.commit()
            reply = proxy.deliver()
            assert committed(admin, topic) == [10]
            assert b"STALE_GENERATION" in reply


def test_a_late_delete_spares_the_next_topic_of_that_name(proxy, address, new_topic, fill):
    topic = new_topic()
    with MiniKafkaAdmin(proxy.address) as admin:
        proxy.hold(b"DELETE_TOPIC")
        admin.delete_topic(topic)
    with MiniKafkaAdmin(address) as another, MiniKafkaConsumer(address) as consumer:
        another.create_topic(topic)
        fill(topic, 3)
        proxy.deliver()
        consumer.subscribe([topic])
        assert values(read(consumer, 3)) == numbered(3)


def test_a_late_create_does_not_bring_a_deleted_topic_back(proxy, admin):
    with MiniKafkaAdmin(proxy.address) as slow:
        proxy.hold(b"CREATE_TOPIC")
        slow.create_topic("came-late")
    admin.delete_topic("came-late")
    proxy.deliver()
    assert "came-late" not in admin.list_topics()


def test_late_partitions_do_not_go_to_the_next_topic_of_that_name(proxy, admin, new_topic):
    topic = new_topic()
    with MiniKafkaAdmin(proxy.address) as slow:
        proxy.hold(b"ADD_PARTITIONS")
        slow.add_partitions(topic, 3)
    admin.delete_topic(topic)
    admin.create_topic(topic)
    proxy.deliver()
    assert len(admin.describe_topic(topic)["partitions"]) == 1


@pytest.mark.parametrize("command", [b"COMMIT_OFFSETS", b"DELETE_GROUP"])
def test_a_late_reset_or_delete_spares_what_the_group_has_committed_since(proxy, admin, new_topic, fill, command):
    topic = fill(new_topic(), 10)
    with MiniKafkaAdmin(proxy.address) as slow:
        proxy.hold(command)
        slow.reset_offsets(topic, topic, "earliest")
        slow.delete_group(topic)
    admin.reset_offsets(topic, topic, 7)
    proxy.deliver()
    assert committed(admin, topic) == [7]


@pytest.mark.parametrize("command", [b"JOIN_GROUP", b"LEAVE_GROUP"])
def test_a_late_join_or_leave_does_not_undo_the_next_subscription(proxy, admin, new_topic, command):
    old, new = new_topic(), new_topic()
    with MiniKafkaConsumer(proxy.address, group=old, member="ann") as consumer:
        proxy.hold(command)
        consumer.subscribe([old])
        consumer.subscribe([new])
        before = admin.describe_group(old)
        proxy.deliver()
        assert admin.describe_group(old) == before
        assert [(row["topic"], row["owner"]) for row in before["offsets"]] == [(new, "ann")]


def test_threads_that_overtake_each_other_all_succeed(admin):
    names = [f"crowd-{number}" for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(admin.create_topic, names)) == [True] * len(names)
    assert set(names) <= set(admin.list_topics())


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
def test_a_broker_that_wakes_with_an_old_commit_in_hand_does_not_store_it(tmp_path):
    with process_cluster(tmp_path) as cluster:
        controller = eventually(cluster.controller)
        frozen = controller % 3 + 1
        with (
            MiniKafkaAdmin(f"127.0.0.1:{cluster.ports[controller]}") as admin,
            MiniKafkaConsumer(f"127.0.0.1:{cluster.ports[frozen]}", group="g", session_timeout=60) as consumer,
        ):
            admin.create_topic("orders")
            consumer.subscribe(["orders"])
            consumer.commit({("orders", 0): 1})
            errors = ask(cluster.ports[frozen], "STATS")["errors"]
            cluster.processes[frozen].process.send_signal(signal.SIGSTOP)
            try:
                consumer.commit({("orders", 0): 2})
                consumer.commit({("orders", 0): 3})
            finally:
                cluster.processes[frozen].process.send_signal(signal.SIGCONT)
            eventually(lambda: ask(cluster.ports[frozen], "STATS")["errors"] > errors or committed(admin, "g") != [3])
            assert committed(admin, "g") == [3]
