"""A consumer's position in one partition, and the records that have been fetched for it."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, NamedTuple

from client.cluster.metadata import TopicPartition
from client.errors import MiniKafkaError
from client.protocol.messages import Reply
from storage.record import Headers


class ConsumerRecord(NamedTuple):
    """One record, as `poll` hands it over. A value of None is a tombstone."""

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


class FetchResponse:
    """The records of one reply, for all its partitions, numbered by row. The subscriptions' lock guards it.

    The reply is parsed when `poll` first wants a record, by which time the next request is on its way. It is kept as
    columns, and records are made only as they are handed over: thousands of waiting tuples would cost as much in
    Python's garbage collector as all the rest of the reading.
    """

    def __init__(self, reply: Reply) -> None:
        self._reply: Reply | None = reply  # until it has been parsed
        self._columns: list[list[Any]] = [[], [], [], [], []]  # ConsumerRecord's fields, from `offset` on

    def records(self, partition: TopicPartition, start: int, stop: int) -> Iterator[ConsumerRecord]:
        """The rows from `start` up to `stop`. Each becomes a record only as the iterator reaches it."""
        if self._reply is not None:
            for offsets, run in self._reply.columns():
                parts = offsets, run.timestamps or (), run.keys, run.values, run.headers or [()] * len(offsets)
                for column, part in zip(self._columns, parts):
                    column.extend(part)
            self._reply = None
        columns = [column[start:stop] for column in self._columns]
        rows = zip(repeat(partition.topic), repeat(partition.partition), *columns)
        # This means (ConsumerRecord(*row) for row in rows), but takes no Python step for each record.
        return map(tuple.__new__, repeat(ConsumerRecord), rows)


@dataclass(slots=True)
class CompletedFetch:
    """One partition's share of a response: the rows from `start` up to `stop`, which have not been handed over yet."""

    response: FetchResponse
    start: int
    stop: int
    next_offset: int  # the position after them. Compaction leaves gaps, so it may be more than the last offset plus 1.
    records: Iterator[ConsumerRecord] | None = None  # over those rows, once the first has been wanted


class PollUndo:
    """Where each partition was before one `poll` took its records, so that this can be undone.

    Between taking records and returning them, a `poll` can be interrupted. After Ctrl-C the positions must go back, and
    a commit by a signal handler must not cover those records: the program has not seen them.
    """

    def __init__(self) -> None:
        self.positions: dict[TopicPartition, int | None] = {}
        self.returned = False  # the program has the records, so there is nothing to undo any more


class TopicPartitionState:
    """Where a consumer is in one partition. The subscriptions' lock guards it.

    There are two offsets. `position` is the next record for the program, and is what gets committed. `fetch_offset` is
    the next one to ask the broker for. `fetches` holds exactly the records between the two.

    A seek makes a new state, so a reply that was asked for under the old one changes nothing.
    """

    def __init__(self, partition: TopicPartition, offset: int | None, topic_id: object) -> None:
        self.partition = partition
        self.topic_id = topic_id
        self.position = offset  # None is "wherever the log starts"
        self.fetch_offset = offset or 0
        self.fetches: deque[CompletedFetch] = deque()
        self.error: MiniKafkaError | None = None  # for `poll` to raise, once the records before it are handed over
        self.retry_at = 0.0  # after an error, it is not fetched until then
        self.beyond_end_since: float | None = None  # since when the leader has said that `fetch_offset` is too high
        self.undo = PollUndo()  # of the last `poll` that took records from here

    @property
    def committable(self) -> int | None:
        """The position, less what a `poll` has taken and not yet returned."""
        return self.position if self.undo.returned else self.undo.positions.get(self.partition, self.position)

    def take(self, most: int) -> list[ConsumerRecord]:
        """Up to `most` records of the oldest fetch. The position moves past them."""
        fetch = self.fetches[0]
        fetch.records = fetch.records or fetch.response.records(self.partition, fetch.start, fetch.stop)
        records = list(islice(fetch.records, min(most, fetch.stop - fetch.start)))
        fetch.start += len(records)
        if fetch.start < fetch.stop:
            self.position = records[-1].offset + 1
        else:
            self.position = fetch.next_offset
            self.fetches.popleft()
        return records
