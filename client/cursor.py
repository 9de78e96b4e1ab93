"""A consumer's place in one partition, and the records that have been fetched for it.

A partition has two offsets. `position` is the next record for the user, and is what gets committed. `fetch_offset` runs
ahead of it by what has been fetched but not yet handed over.
"""

from collections import deque
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from client.cluster import TopicPartition
from client.errors import MiniKafkaError
from client.messages import Reply
from storage.record import Headers


class ConsumerRecord(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def key_text(self) -> str | None:
        return None if self.key is None else self.key.decode(errors="replace")

    @property
    def value_text(self) -> str | None:
        return None if self.value is None else self.value.decode(errors="replace")


class Fetched:
    """One reply. Its records are made when first wanted, by which time the next request is on its way."""

    def __init__(self, reply: Reply) -> None:
        self._reply: Reply | None = reply
        self._records: list[ConsumerRecord] = []
        self.unread_runs = 0

    def records(self) -> list[ConsumerRecord]:
        if self._reply is not None:
            parts = self._reply.fields["partitions"]
            topics = chain.from_iterable(repeat(part["topic"], part["count"]) for part in parts)
            numbers = chain.from_iterable(repeat(part["partition"], part["count"]) for part in parts)
            records: list[Any] = []
            for offsets, run in self._reply.columns():
                count = len(offsets)
                columns = offsets, run.timestamps or (), run.keys, run.values, run.headers or repeat(())
                rows = zip(islice(topics, count), islice(numbers, count), *columns)
                records += map(tuple.__new__, repeat(ConsumerRecord), rows)  # ConsumerRecord(*row), all in C
            self._records, self._reply = records, None
        return self._records


@dataclass(slots=True)
class Run:
    """One partition's share of a reply: the records from `start` to `stop`, after which it stands at `next_offset`."""

    fetched: Fetched
    start: int
    stop: int
    next_offset: int


class Cursor:
    """Where a consumer is in one partition. A seek makes a new cursor, so a reply for the old one changes nothing."""

    def __init__(self, place: TopicPartition, offset: int | None, topic_id: object) -> None:
        self.place = place
        self.topic_id = topic_id
        self.position = offset  # None is "wherever the log starts"
        self.fetch_offset = offset or 0
        self.high_watermark = 0
        self.runs: deque[Run] = deque()
        self.error: MiniKafkaError | None = None  # for `poll` to raise, once the runs before it are read
        self.rest_until = 0.0
        self.beyond_end_since: float | None = None

    def take(self, most: int) -> list[ConsumerRecord]:
        """Records from the first run."""
        run = self.runs[0]
        records = run.fetched.records()[run.start : min(run.stop, run.start + most)]
        run.start += len(records)
        if run.start < run.stop:
            self.position = records[-1].offset + 1
        else:
            self.position = run.next_offset
            self.runs.popleft().fetched.unread_runs -= 1
        return records

    def discard(self) -> None:
        while self.runs:
            self.runs.popleft().fetched.unread_runs -= 1
