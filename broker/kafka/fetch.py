"""Fetch and ListOffsets.

Kafka's fetch has a byte limit for each partition as well as one for all, and waits for `min_bytes`, not for a first
record. So each partition is read by itself, without waiting, and the waiting is done here.
"""

import threading
from dataclasses import dataclass, field

from broker import reads
from broker.kafka.batches import empty_batch, encode_batches
from broker.kafka.errors import READING, Code, KafkaError
from broker.kafka.layout import Message
from broker.kafka.produce import check_partition_number
from broker.kafka.session import KafkaSession, serves
from broker.replication.partition import Partition
from broker.runtime.threads import after, remaining
from client.commands import MAX_WAIT_MS
from client.errors import MiniKafkaError
from storage.errors import InvalidRecordError
from storage.record import MAX_BATCH_RECORDS

_LATEST, _EARLIEST = -1, -2
_HANG_UP_CHECK = 1.0


@dataclass
class _Cursor:
    """One partition of a fetch, as far as it has been read."""

    topic: str
    partition: int
    offset: int
    room: int
    parts: list[bytes] = field(default_factory=list)
    high_watermark: int = -1
    error: MiniKafkaError | None = None
    replica: Partition | None = None


class _Fetch:
    def __init__(self, session: KafkaSession, cursors: list[_Cursor], min_bytes: int, max_bytes: int) -> None:
        self._session, self._broker, self._cursors = session, session.broker, cursors
        self._min_bytes, self._max_bytes = min_bytes, min(max_bytes, session.broker.config.max_request_bytes)
        self._size = 0

    def run(self, wait: float) -> None:
        until, poll = after(wait), threading.Event()
        if self._read_on() or not wait:
            return
        replicas = [cursor.replica for cursor in self._cursors if cursor.replica]
        with self._broker.replica_manager.watching(poll, replicas, as_follower=False):
            while not self._read_on() and remaining(until):
                if self._broker.stopping.is_set() or self._session.hung_up():
                    return
                poll.wait(min(remaining(until), _HANG_UP_CHECK))
                poll.clear()  # before reading, so that a write in between is not missed

    def _read_on(self) -> bool:
        """Add what has come since the last time. Returns whether there is no reason to wait for more."""
        done = False
        for cursor in self._cursors:
            try:
                self._read(cursor)
            except MiniKafkaError as error:
                cursor.error = error
            done |= cursor.error is not None or cursor.offset < cursor.high_watermark  # a limit has been reached
        return done or self._size >= self._min_bytes

    def _read(self, cursor: _Cursor) -> None:
        check_partition_number(cursor.partition)
        if not remaining(self._session.deadline):  # a thousand partitions do not each get to wait for a leader
            raise KafkaError(Code.NOT_LEADER_OR_FOLLOWER, "the other partitions have used up the request's time")
        first = self._size == 0  # as in Kafka, the first batch is sent whatever its size, or nobody could pass it
        room = max(min(cursor.room, self._max_bytes - self._size), int(first))
        read = reads.Read(cursor.topic, cursor.partition, cursor.offset, whole=True)
        reads.fetch(self._broker, [read], MAX_BATCH_RECORDS, room, wait=0)
        if read.error is not None:
            raise read.error
        cursor.replica, cursor.high_watermark = read.replica, read.high_watermark
        if read.batches:
            data = self._encode(cursor, read, room, first)
        elif read.next_offset > cursor.offset:  # only a gap is left, and the consumer would ask for it for ever
            data, cursor.offset = empty_batch(read.next_offset), read.next_offset
        else:
            return
        if room < cursor.room and cursor.offset < read.next_offset:
            self._max_bytes = 0  # the response is full, so do not decode a batch of each other partition in vain
        cursor.parts.append(data)
        cursor.room -= len(data)
        self._size += len(data)

    def _encode(self, cursor: _Cursor, read: reads.Read, room: int, first: bool) -> bytes:
        wanted = range(cursor.offset, read.high_watermark)
        try:
            with self._broker.fair_lock:
                data, offsets = encode_batches(read.batches, wanted, room, read.batches[0].next_offset if first else 0)
        except InvalidRecordError as error:  # its checksum is good, so a program other than the broker stored it
            self._session.notice(f"{cursor.topic}/{cursor.partition}: {error}")
            raise KafkaError(Code.CORRUPT_MESSAGE, str(error)) from None
        self._broker.metrics.add(records_out=len(offsets) - read.count)  # those that were read, but are not sent
        cursor.offset = offsets[-1] + 1 if offsets else cursor.offset
        return data


@serves("Fetch")
def fetch(
    session: KafkaSession, replica: int, max_wait_ms: int, min_bytes: int, max_bytes: int, isolation: int,
    topics: list[Message],
) -> Message:  # fmt: skip
    """With no transactions, both isolation levels read the same."""
    wait = max(0, min(max_wait_ms, MAX_WAIT_MS)) / 1000
    session.deadline += wait
    cursors = [
        [_Cursor(row["topic"], part["partition"], part["offset"], part["max_bytes"]) for part in row["partitions"]]
        for row in topics
    ]
    _Fetch(session, [cursor for some in cursors for cursor in some], min_bytes, max_bytes).run(wait)
    return {
        "topics": [
            {"topic": row["topic"], "partitions": [_result(session, cursor) for cursor in some]}
            for row, some in zip(topics, cursors)
        ]
    }


def _result(session: KafkaSession, cursor: _Cursor) -> Message:
    if cursor.error is not None and not any(cursor.parts):  # else the records go first, and the next fetch meets it
        return {"partition": cursor.partition, **session.refusal(cursor.error, READING)}
    return {
        "partition": cursor.partition,
        "high_watermark": cursor.high_watermark,
        "last_stable_offset": cursor.high_watermark,  # librdkafka reads no further than this
        "records": b"".join(cursor.parts),
    }


@serves("ListOffsets")
def list_offsets(session: KafkaSession, replica: int, isolation: int, topics: list[Message]) -> Message:
    def look_up(topic: str, partition: int, timestamp: int) -> Message:
        try:
            return {"partition": partition, **_find_offset(session, topic, partition, timestamp)}
        except MiniKafkaError as error:
            return {"partition": partition, **session.refusal(error, READING)}

    return {
        "topics": [
            {**row, "partitions": [look_up(row["topic"], **part) for part in row["partitions"]]} for row in topics
        ]
    }


def _find_offset(session: KafkaSession, topic: str, partition: int, timestamp: int) -> Message:
    check_partition_number(partition)
    if timestamp < _EARLIEST:
        raise KafkaError(Code.UNSUPPORTED_VERSION, "ask for the earliest offset, the latest, or a time")
    replica = reads.readable_replica(session.broker, topic, partition, False, session.deadline)
    bounds = reads.bounds(replica)
    if timestamp < 0:
        return {"offset": bounds.high_watermark if timestamp == _LATEST else bounds.log_start}
    found = reads.offset_for_time(replica, timestamp, bounds.high_watermark)
    return {} if found is None else {"offset": found[0], "timestamp": found[1]}
