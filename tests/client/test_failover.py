"""No error reaches the caller, and nothing is lost, doubled or reordered, while brokers come and go."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from client import MiniKafkaAdmin, MiniKafkaConsumer, MiniKafkaProducer
from client.cluster.metadata import Metadata
from client.cluster.network_client import NetworkClient
from tests.client.helpers import eventually, numbered, read, read_to_end, values
from tests.support.brokers import Brokers, ProcessBroker, process_cluster


@contextlib.contextmanager
def traffic(bootstrap, protocol):
    """A producer and a group member at work on three partitions. Yields a function that waits for both to advance."""
    with MiniKafkaAdmin(bootstrap, protocol=protocol) as admin:
        admin.create_topic("orders", 3)
    receipts, seen, stop = [], [], threading.Event()
    with (
        MiniKafkaProducer(bootstrap, protocol=protocol, batch_records=5, buffer_bytes=20_000) as producer,
        MiniKafkaConsumer(bootstrap, protocol=protocol, group="g", auto_commit=True, session_timeout=30) as consumer,
        ThreadPoolExecutor(2) as pool,
    ):

        def produce():
            while not stop.wait(0.005):
                receipts.extend(producer.send("orders", value) for value in numbered(30, len(receipts)))

        def consume():
            while not stop.is_set():
                seen.extend(consumer.poll(0.05))

        def advance():
            goal = len(receipts) + 150
            wanted = set(numbered(3, goal))  # one in each partition
            eventually(lambda: any(job.done() for job in jobs) or wanted <= set(values(seen)))

        consumer.subscribe(["orders"])
        jobs = [pool.submit(produce), pool.submit(consume)]
        try:
            advance()
            yield advance
        finally:
            stop.set()
        assert [job.result() for job in jobs] == [None, None]
        producer.flush()
        seen += read_to_end(consumer)
        consumer.commit()
        assert consumer.committed("orders", 0) == len(receipts) // 3
    assert [receipt.result()[1:] for receipt in receipts] == [(n % 3, n // 3) for n in range(len(receipts))]
    for partition in range(3):
        assert values(r for r in seen if r.partition == partition) == numbered(len(receipts))[partition::3]


def test_clients_ride_out_a_broker_killed_and_started_again(tmp_path):
    with ProcessBroker(tmp_path) as broker, traffic(broker.bootstrap, "text") as advance:
        broker.kill()
        broker.start()
        advance()


def test_clients_ride_out_the_crash_of_the_one_broker_they_were_told_of(tmp_path):
    with Brokers(tmp_path, 3) as brokers:
        victim = brokers.controller()
        with traffic(f"127.0.0.1:{brokers.ports[victim]}", "binary") as advance:
            brokers.crash(victim)
            advance()


def test_clients_leave_a_cut_off_leader_that_still_claims_to_lead(tmp_path):
    with Brokers(tmp_path, 3) as brokers, traffic(brokers.bootstrap, "text") as advance:
        brokers.isolate(1)
        advance()
        metadata = Metadata(NetworkClient(brokers.bootstrap, "text", None, 20))
        with contextlib.closing(metadata.network.pool):
            leaders = [{row.leader for row in metadata.refresh("orders").partitions} for _ in range(7)]
        assert 1 in leaders[0] and not any(1 in later for later in leaders[2:])


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
def test_clients_leave_a_frozen_leader(tmp_path):
    with process_cluster(tmp_path) as cluster, traffic(cluster.bootstrap, "binary") as advance:
        frozen = cluster.processes[1].process
        frozen.send_signal(signal.SIGSTOP)
        try:
            advance()
        finally:
            frozen.send_signal(signal.SIGCONT)
        advance()


def test_a_partition_without_a_leader_holds_up_no_other(tmp_path):
    with Brokers(tmp_path, 3) as brokers, MiniKafkaProducer(brokers.bootstrap) as producer:
        brokers.ok("CREATE_TOPIC orders 3 replicas=1")
        victim = next(node for node in brokers.ports if node != brokers.controller())
        down, up, _ = sorted(range(3), key=lambda number: brokers.leader("orders", number) != victim)
        brokers.crash(victim)
        with MiniKafkaConsumer(brokers.bootstrap) as consumer:
            consumer.subscribe(["orders"])
            waiting = producer.send("orders", "waits", partition=down)
            producer.send("orders", "goes", partition=up).result()
            assert (values(read(consumer, 1)), waiting.done()) == ([b"goes"], False)
            brokers.start(victim)
            assert values(read(consumer, 1)) == [b"waits"]
