"""A consumer's place in one partition, and the records that have been fetched for it.

A partition has two offsets. `position` is the next record for the user, and is what gets committed. `fetch_offset` runs
ahead of it by what has been fetched but not yet handed over.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

from client.cluster import TopicPartition
from client.errors import MiniKafkaError
from client.protocol.messages import Reply
from storage.record import Headers

_MADE_AT_ONCE = 100  # at least, so that a program that takes one record at a time does not pay for each alone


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
    """One reply. It is taken apart when first wanted, by which time the next request is on its way.

    It is kept as columns, and records are made only as they are handed over: thousands of waiting tuples would cost
    as much in Python's garbage collector as all the rest of the reading.
    """

    def __init__(self, reply: Reply) -> None:
        self._reply: Reply | None = reply
        self._columns: list[list[Any]] = [[], [], [], [], []]  # ConsumerRecord's fields, from `offset` on
        self.unread_runs = 0

    def records(self, place: TopicPartition, start: int, stop: int) -> list[ConsumerRecord]:
        if self._reply is not None:
            for offsets, run in self._reply.columns():
                parts = offsets, run.timestamps or (), run.keys, run.values, run.headers or [()] * len(offsets)
                for column, part in zip(self._columns, parts):
                    column.extend(part)
            self._reply = None
        rows = zip(repeat(place.topic), repeat(place.partition), *[column[start:stop] for column in self._columns])
        records: list[Any] = list(map(tuple.__new__, repeat(ConsumerRecord), rows))  # ConsumerRecord(*row), all in C
        return records


@dataclass(slots=True)
class Run:
    """One partition's share of a reply: `made`, then those from `start` to `stop`. It ends at `next_offset`."""

    fetched: Fetched
    start: int
    stop: int
    next_offset: int
    made: list[ConsumerRecord] = field(default_factory=list)


class Handover(dict[TopicPartition, int | None]):
    """Where each partition was before one `poll` took records. Until that is `done`, a commit must not cover them."""

    done = False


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
        self.handover = Handover()  # the last one to take from it

    @property
    def committable(self) -> int | None:
        """The position, less what a `poll` has taken and not yet returned. A signal handler can see the difference."""
        return self.position if self.handover.done else self.handover.get(self.place, self.position)

    def take(self, most: int) -> list[ConsumerRecord]:
        """Records from the first run."""
        run = self.runs[0]
        if not run.made:
            stop = min(run.stop, run.start + max(most, _MADE_AT_ONCE))
            run.made, run.start = run.fetched.records(self.place, run.start, stop), stop
        records = run.made[:most]
        del run.made[:most]
        if run.made or run.start < run.stop:
            self.position = records[-1].offset + 1
        else:
            self.position = run.next_offset
            self.runs.popleft().fetched.unread_runs -= 1
        return records

    def discard(self) -> None:
        while self.runs:
            self.runs.popleft().fetched.unread_runs -= 1
