"""One partition: a chain of segments, of which only the last, the *active* one, grows.

    orders/partition-0/0000000000.log    offsets 0 to 199
    orders/partition-0/0000000200.log    from 200 on

One endless file would do for writing and reading. Segments are for forgetting: a file cannot lose its beginning, but a
chain can lose its first link. This broker never forgets, and leaves that to you.

The log also tells a retry from a new batch. A producer that gets no answer cannot know whether its batch was stored, so
it sends it again. To make that harmless, it numbers its records, and the log remembers the numbers that it has seen.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import disk
from errors import Fields, KafkaError
from kafka_record import KafkaRecord
from log_segment import LogSegment

REMEMBERED_BATCHES = 5  # for each producer, which may therefore send five before it waits for an answer


class StoredBatch(NamedTuple):
    """Enough of a producer's batch to recognise a retry of it, and to answer that as the first time."""

    sequence: int
    records: int
    offset: int


class PartitionLog:
    """Invariant: offsets run from 0 without a gap, and each segment starts where the one before it ends.

    It has no lock of its own. The broker's lock is held around every call.
    """

    def __init__(self, directory: Path, segment_bytes: int = 100_000_000, index_interval: int = 100) -> None:
        self.directory = directory
        self.segment_bytes = segment_bytes
        self.index_interval = index_interval
        self.segments: list[LogSegment] = []
        self.producers: dict[int, deque[StoredBatch]] = {}
        self._recover()

    @property
    def end_offset(self) -> int:
        """The offset that the next record will get."""
        return self.segments[-1].next_offset

    def append(self, records: list[Fields], producer: int | None = None, sequence: int = 0) -> int:
        """Store a batch, and return its first offset. It is safe from a power cut only after `flush`."""
        if producer is not None and (stored := self._find_retry(producer, sequence, len(records))):
            return stored.offset

        batch = [KafkaRecord(offset, **fields) for offset, fields in enumerate(records, self.end_offset)]
        batch[0] = replace(batch[0], follow=len(batch) - 1, producer=producer, sequence=sequence)
        lines = b"".join(record.encode() for record in batch)

        # Roll before a batch, never within one, so that recovery can judge each file by itself.
        active = self.segments[-1]
        if active.size > 0 and active.size + len(lines) > self.segment_bytes:
            self.segments.append(LogSegment(self.directory, self.end_offset, self.index_interval))
        self.segments[-1].append(batch, lines)
        self._remember(batch)
        return batch[0].offset

    def flush(self) -> None:
        self.segments[-1].flush()

    def read(self, offset: int) -> Iterator[KafkaRecord]:
        """The records from `offset` on. They are read from the disk as they are asked for."""
        first = bisect_right(self.segments, offset, key=lambda segment: segment.base_offset) - 1
        for segment in self.segments[first:]:
            yield from segment.read(offset)

    def _find_retry(self, producer: int, sequence: int, count: int) -> StoredBatch | None:
        """The stored batch that this one repeats, or None if it is the producer's next.

        Anything else is refused. A gap means that a batch went missing on the way, and storing this one would put the
        producer's records out of order when the missing one is sent again.
        """
        recent = self.producers.get(producer, deque())
        for stored in recent:
            if (stored.sequence, stored.records) == (sequence, count):
                return stored
        expected = recent[-1].sequence + recent[-1].records if recent else 0
        if sequence != expected:
            raise KafkaError("OUT_OF_ORDER_SEQUENCE", f"this producer's next batch must have sequence={expected}")
        return None

    def _remember(self, batch: list[KafkaRecord]) -> None:
        first = batch[0]
        if first.producer is not None:
            recent = self.producers.setdefault(first.producer, deque(maxlen=REMEMBERED_BATCHES))
            recent.append(StoredBatch(first.sequence, len(batch), first.offset))

    def _recover(self) -> None:
        """Everything in memory is rebuilt from the segments. A crash is just when producers retry, so their numbers
        are stored in the very lines that they are about: the two cannot get out of step."""
        disk.make_directory(self.directory)
        base_offsets = sorted(int(path.stem) for path in self.directory.glob("[0-9]" * 10 + ".log"))
        expected = 0
        for base_offset in base_offsets or [0]:
            if base_offset != expected:
                raise KafkaError("CORRUPT_LOG", f"{self.directory} has no segment that starts at offset {expected}")
            segment = LogSegment(self.directory, base_offset, self.index_interval)
            for batch in segment.recover():
                self._remember(batch)
            self.segments.append(segment)
            expected = segment.next_offset
        self.segments[-1].cut_torn_tail()  # no other segment was being written
