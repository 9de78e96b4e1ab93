"""A try that the library gave up on may still arrive, after later ones. It must then change nothing."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from client import MiniKafkaAdmin, MiniKafkaConsumer, MiniKafkaError
from tests.client.helpers import eventually, numbered, read, values
from tests.client.proxy import Proxy
from tests.support.brokers import Brokers, ask, process_cluster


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
            assert b"FENCED_INSTANCE_ID" in reply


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


def test_a_refused_retry_shuts_out_the_first_try_too(proxy, admin, new_topic, fill):
    topic = fill(new_topic(), 10)
    with MiniKafkaAdmin(proxy.address) as slow, MiniKafkaConsumer(proxy.address, group=topic) as member:
        member.subscribe([topic])
        proxy.hold(b"DELETE_GROUP")
        with pytest.raises(MiniKafkaError, match="GROUP_NOT_EMPTY"):
            slow.delete_group(topic)
        member.commit({(topic, 0): 10})
    proxy.deliver()
    assert committed(admin, topic) == [10]


def test_a_refused_first_try_leaves_no_record(tmp_path):
    with Brokers(tmp_path) as broker, MiniKafkaAdmin(broker.bootstrap) as admin:
        broker.ok("CREATE_TOPIC orders")
        before = broker.ok("RAFT_STATUS")["commit_index"]
        assert admin.create_topic("orders", exist_ok=True) is False
        assert broker.ok("RAFT_STATUS")["commit_index"] == before


def test_threads_that_share_an_admin_do_not_overtake_each_other(address):
    with MiniKafkaAdmin(address, retry_timeout=0) as admin:

        def work(topic):
            admin.create_topic(topic)
            admin.add_partitions(topic, 2)
            return len(admin.describe_topic(topic)["partitions"])

        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(work, [f"crowd-{number}" for number in range(16)])) == [2] * 16


@pytest.mark.parametrize("ticket", ["a", "a:b", "a:0", "a:-1", ":1", "a:1:2"])
def test_a_bad_ticket_is_refused_with_an_example(address, ticket):
    answer = ask(int(address.rpartition(":")[2]), f"DELETE_GROUP g ticket={ticket}")
    assert answer.code == "BAD_REQUEST" and "like k3x9:2" in answer["message"]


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
