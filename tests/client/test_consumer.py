import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from client import MiniKafkaConsumer, MiniKafkaError
from tests.client.helpers import TIMEOUT, eventually, numbered, read, read_to_end, values
from tests.client.proxy import Proxy


@pytest.mark.parametrize("protocol", ["text", "binary"])
def test_every_partition_is_read_in_order_across_many_fetches(address, new_topic, producer, protocol):
    topic, padded = new_topic(3, format="binary"), [value.ljust(300) for value in numbered(6000)]
    producer.send_batch(topic, [(None, value) for value in padded]).wait()
    with MiniKafkaConsumer(address, protocol=protocol) as consumer:
        consumer.subscribe(topic)
        records = read(consumer, 777) + read_to_end(consumer)
        assert consumer.assignment() == [(topic, 0), (topic, 1), (topic, 2)]
    for partition in range(3):
        assert values(record for record in records if record.partition == partition) == padded[partition::3]


def test_position_is_what_was_handed_over_and_seek_replays(address, new_topic, fill):
    topic = fill(new_topic(), 10)
    with MiniKafkaConsumer(address) as consumer:
        consumer.assign([(topic, 0)])
        assert (consumer.position(topic, 0), consumer.at_end()) == (0, False)
        assert (values(read(consumer, 3)), consumer.position(topic, 0)) == (numbered(3), 3)
        consumer.seek(topic, 0, 8)
        assert values(read_to_end(consumer)) == [b"8", b"9"]
        consumer.seek_to_beginning()
        assert values(read(consumer, 2)) == [b"0", b"1"]
        consumer.seek_to_end(topic, 0)
        assert (consumer.poll(0), consumer.at_end()) == ([], True)
        with pytest.raises(MiniKafkaError, match="NOT_OWNER"):
            consumer.seek(topic, 1, 0)


def test_latest_gives_just_what_is_sent_after_subscribing(address, new_topic, fill):
    topic = fill(new_topic(), 5)
    with MiniKafkaConsumer(address, auto_offset_reset="latest") as consumer:
        consumer.subscribe([topic])
        fill(topic, 2)
        assert [record.offset for record in read_to_end(consumer)] == [5, 6]


def test_an_offset_out_of_range_follows_the_reset_policy(address, new_topic, fill):
    topic = fill(new_topic(), 3)
    for policy in ("earliest", "latest", "error"):
        with MiniKafkaConsumer(address, auto_offset_reset=policy) as consumer:
            consumer.subscribe([topic])
            consumer.seek(topic, 0, 99)
            if policy == "latest":
                eventually(lambda: not consumer.poll(0) and consumer.position(topic, 0) == 3)
                continue
            if policy == "error":
                with pytest.raises(MiniKafkaError, match="OFFSET_OUT_OF_RANGE"):
                    consumer.poll(TIMEOUT)
                consumer.seek(topic, 0, 0)
            assert values(read(consumer, 3)) == numbered(3)


def test_new_partitions_are_taken_on_and_a_topic_made_again_is_read_from_its_start(
    address, admin, new_topic, fill, producer, monkeypatch
):
    monkeypatch.setattr("client.consumer.fetcher_pool._METADATA_SECONDS", 0.05)
    topic = fill(new_topic(), 3)
    with MiniKafkaConsumer(address) as consumer:
        consumer.subscribe([topic])
        read(consumer, 3)
        admin.add_partitions(topic, 2)
        producer.send(topic, "new", partition=1).result()
        assert values(read(consumer, 1)) == [b"new"]
        admin.delete_topic(topic)
        with pytest.raises(MiniKafkaError, match="UNKNOWN_TOPIC"):
            consumer.poll(TIMEOUT)
        admin.create_topic(topic)
        producer.send(topic, "again", partition=0).result()

        def polled():
            try:
                return consumer.poll(0.05)
            except MiniKafkaError as error:
                assert error.code == "UNKNOWN_TOPIC"

        assert values(eventually(polled)) == [b"again"]


def test_threads_that_share_a_consumer_get_each_record_once_and_close_ends_their_loops(address, new_topic, fill):
    topic, seen, before = fill(new_topic(2), 500), [], set(threading.enumerate())
    with ThreadPoolExecutor(3) as pool, MiniKafkaConsumer(address) as consumer:
        consumer.subscribe([topic])
        loops = [pool.submit(lambda: [seen.append(record.value) for record in consumer]) for _ in range(3)]
        eventually(lambda: len(seen) >= 500)
    assert sum(len(loop.result()) for loop in loops) == 500 and sorted(seen) == sorted(numbered(500))
    eventually(lambda: not [t for t in set(threading.enumerate()) - before if t.name.startswith("minikafka-fetcher")])


def test_lost_fetch_replies_skip_and_repeat_nothing(address, new_topic, fill):
    topic = fill(new_topic(), 100)
    with Proxy(address) as proxy, MiniKafkaConsumer(proxy.address, retry_timeout=0.5) as consumer:
        proxy.loses = lambda reply: b'"next_offset"' in reply and proxy.lost < 2
        consumer.subscribe([topic])
        assert (values(read(consumer, 100)), proxy.lost) == (numbered(100), 2)
        proxy.__exit__()
        with pytest.raises(MiniKafkaError, match="TIMEOUT"):
            consumer.poll(TIMEOUT)


def test_misuse_is_explained(address, new_topic):
    with MiniKafkaConsumer(address) as consumer:
        with pytest.raises(ValueError, match="subscribe"):
            consumer.poll()
        with pytest.raises(ValueError, match="group="):
            consumer.commit()
        with pytest.raises(MiniKafkaError, match="UNKNOWN_TOPIC"):
            consumer.subscribe(["nowhere"])
        with pytest.raises(MiniKafkaError, match="UNKNOWN_PARTITION"):
            consumer.assign([(new_topic(), 1)])
    with pytest.raises(MiniKafkaError, match="CLOSED"):
        consumer.poll()


def test_a_cleaned_log_is_read_from_where_it_starts_and_across_its_gaps(address, admin, new_topic, producer):
    trimmed = new_topic(segment_bytes=1, retention_bytes=500)
    compacted = new_topic(segment_bytes=1, cleanup="compact")
    for topic in (trimmed, compacted):
        for key in "abbbbc":
            producer.send(topic, "v", key).result()
        for _ in range(5):  # a producer's last five batches are kept
            producer.send(topic, "v", "z").result()

    def offsets_in(topic, protocol):
        with MiniKafkaConsumer(address, protocol=protocol, auto_offset_reset="error") as consumer:
            consumer.subscribe([topic])
            return [record.offset for record in read_to_end(consumer)]

    eventually(lambda: offsets_in(compacted, "text")[:3] == [0, 4, 5])
    assert offsets_in(compacted, "binary")[:3] == [0, 4, 5]
    start = eventually(lambda: admin.offsets(trimmed, 0)["log_start"])
    assert start <= offsets_in(trimmed, "text")[0] < 11


def test_a_partition_without_a_topic_moves_only_that_partition(address, new_topic, fill):
    topics = fill(new_topic(2), 4), fill(new_topic(2), 4)
    with MiniKafkaConsumer(address) as consumer:
        consumer.subscribe(topics)
        consumer.seek_to_end(partition=0)
        assert [consumer.position(*each) for each in consumer.assignment()] == [2, 0, 2, 0]
        assert (consumer.at_end(partition=0), consumer.at_end(partition=1)) == (True, False)
        consumer.seek_to_end()
        consumer.seek_to_beginning(partition=1)
        assert [consumer.position(*each) for each in consumer.assignment()] == [2, 0, 2, 0]


@pytest.mark.parametrize("method", ["seek_to_beginning", "seek_to_end", "at_end"])
def test_naming_what_the_consumer_does_not_read_is_an_error(address, new_topic, method):
    topic, other = new_topic(), new_topic()
    with MiniKafkaConsumer(address) as consumer:
        consumer.subscribe([topic])
        for named, says in [
            ({"topic": topic + "x"}, "UNKNOWN_TOPIC"),
            ({"topic": other}, "NOT_OWNER.*does not read"),
            ({"partition": 1}, "NOT_OWNER.*no partition 1"),
            ({"topic": topic, "partition": 1}, "NOT_OWNER"),
        ]:
            with pytest.raises(MiniKafkaError, match=says):
                getattr(consumer, method)(**named)
