"""Adds up each shop's sales by the minute, with kafka-python.

Unlike the reference, it has no rebalance callback. It rebuilds a partition's state whenever a sale is not the one that
it expected next, which is what it sees of another copy's work.
"""

import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import KafkaError

WINDOW_MS = 60_000
GRACE_MS = 30_000


def read_to_end(consumer: KafkaConsumer) -> Iterator[Any]:
    ends = consumer.end_offsets(list(consumer.assignment()))
    while any(consumer.position(partition) < end for partition, end in ends.items()):
        for records in consumer.poll(timeout_ms=100).values():
            yield from records


def reader_of(broker: str, partitions: list[TopicPartition]) -> KafkaConsumer:
    reader = KafkaConsumer(bootstrap_servers=broker, auto_offset_reset="earliest", fetch_max_wait_ms=50)
    reader.assign(partitions)
    return reader


def rows_of(broker: str, partition: int) -> dict[bytes, dict[str, int]]:
    """The latest record of each key in one partition of totals."""
    with contextlib.closing(reader_of(broker, [TopicPartition("totals", partition)])) as reader:
        return {record.key: json.loads(record.value) for record in read_to_end(reader)}


def handle(sale: Any, rows: dict[bytes, dict[str, int]], prices: dict[bytes, bytes], producer: KafkaProducer) -> None:
    """Each row has the offset of its last sale and the greatest time of its sales. All else follows from the rows."""
    if any(row["offset"] >= sale.offset for row in rows.values()):
        return
    start = sale.timestamp // WINDOW_MS * WINDOW_MS
    if any(row["time"] >= start + WINDOW_MS + GRACE_MS for row in rows.values()):
        producer.send("late-sales", sale.value, key=sale.key, timestamp_ms=sale.timestamp).get()
        return
    key = b"%b@%d" % (sale.key, start)
    row = rows.setdefault(key, {"count": 0, "revenue": 0, "time": 0})
    row["count"] += 1
    row["revenue"] += int(prices.get(json.loads(sale.value)["product"].encode()) or 0)
    row["time"] = max(row["time"], sale.timestamp)
    row["offset"] = sale.offset
    producer.send("totals", json.dumps(row).encode(), key=key, partition=sale.partition).get()


def run(broker: str) -> None:
    producer = KafkaProducer(bootstrap_servers=broker)
    price_reader = reader_of(broker, [TopicPartition("prices", number) for number in producer.partitions_for("prices")])
    settings = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "heartbeat_interval_ms": 500}
    consumer = KafkaConsumer("sales", bootstrap_servers=broker, group_id="accounts", **settings)
    prices = {}
    rows = {}  # by partition
    expected = {}  # by partition: the offset of its next sale
    while True:
        sales = [sale for records in consumer.poll(timeout_ms=1000).values() for sale in records]
        if not sales:
            continue
        prices |= {record.key: record.value for record in read_to_end(price_reader)}
        for sale in sales:
            if sale.offset != expected.get(sale.partition):
                rows[sale.partition] = rows_of(broker, sale.partition)
            handle(sale, rows[sale.partition], prices, producer)
            expected[sale.partition] = sale.offset + 1
        with contextlib.suppress(KafkaError):  # a commit that fails only means that the sales come again
            consumer.commit()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python3 windows.py BROKER, such as 127.0.0.1:9092")
    with contextlib.suppress(KeyboardInterrupt):
        run(sys.argv[1])
