"""Waiting and reading, for the library's tests."""

import time

from client import MiniKafkaConsumer

TIMEOUT = 20


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def read(consumer, count):
    records = []
    eventually(lambda: records.extend(consumer.poll(0.05, count - len(records))) or len(records) == count)
    return records


def read_to_end(consumer):
    records = []
    eventually(lambda: records.extend(consumer.poll(0.02, 100_000)) or consumer.at_end())
    return records


def values(records):
    return [record.value for record in records]


def numbered(count, start=0):
    return [b"%d" % number for number in range(start, start + count)]


def stored_values(address, topic):
    with MiniKafkaConsumer(address, protocol="binary") as consumer:
        consumer.subscribe([topic])
        return values(read_to_end(consumer))
