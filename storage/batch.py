"""A batch on its way into a log, and a batch that lies in one. A batch is stored whole or not at all."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, repeat
from typing import ClassVar, NamedTuple

from storage.packed import PackedRecords
from storage.record import ANONYMOUS, KafkaRecord, Origin, Records


class NewBatch(NamedTuple):
    """Records that have no offsets yet."""

    records: Records | PackedRecords
    origin: Origin = ANONYMOUS
    may_start_anywhere: bool = False  # a producer that the log does not know need not start at sequence 0


class Damage(NamedTuple):
    """A line or frame that fails its checks, and where it lies."""

    start: int
    end: int
    reason: str


class Parsed(NamedTuple):
    """What a run of stored bytes holds. What lies past `consumed` is damaged if `damage` says so, else incomplete."""

    batches: list[tuple[int, "StoredBatch"]]  # each with the position at which it starts
    consumed: int
    damage: Damage | None = None


class StoredBatch(ABC):
    """A batch with its offsets, as the checked bytes of one segment format. Its records are decoded only on demand.

    A segment format is a subclass: `JsonBatch` or `BinaryBatch`.
    """

    FORMAT: ClassVar[str]
    SMALLEST_HOLE: ClassVar[int]  # this many zero bytes in a row suggest a lost write, not a flipped bit

    __slots__ = ("data", "offsets", "epoch", "origin", "max_timestamp")

    def __init__(self, data: bytes, offsets: Sequence[int], epoch: int, origin: Origin, max_timestamp: int) -> None:
        self.data = data
        self.offsets = offsets  # rising; they have gaps once the log is compacted
        self.epoch = epoch
        self.origin = origin
        self.max_timestamp = max_timestamp

    @property
    def next_offset(self) -> int:
        return self.offsets[-1] + 1

    @classmethod
    @abstractmethod
    def encode(
        cls, records: Records | PackedRecords, offsets: Sequence[int], epoch: int, origin: Origin, now: int
    ) -> "StoredBatch":
        """Put records into this format. Those without a timestamp get `now`."""

    @classmethod
    @abstractmethod
    def parse(cls, data: bytes, at_end: bool) -> Parsed:
        """Check and split stored bytes that start at a batch. `at_end` says that the file ends where they do."""

    @classmethod
    @abstractmethod
    def salvage(cls, data: bytes) -> Iterator["StoredBatch | Damage"]:
        """Everything in a damaged segment, in order: what can still be trusted, and what cannot."""

    @abstractmethod
    def columns(self) -> Records:
        """The records, decoded. `timestamps` is filled in."""

    def records(self) -> list[KafkaRecord]:
        columns = self.columns()
        headers = columns.headers or repeat(())
        rows = zip(self.offsets, columns.timestamps or (), columns.keys, columns.values, headers, repeat(self.epoch))
        return list(map(KafkaRecord._make, rows))

    def select(self, rows: Sequence[int]) -> "StoredBatch":
        """A batch of only these rows. It is no longer what the producer sent, so it names none."""
        return self.encode(self.columns().select(rows), [self.offsets[row] for row in rows], self.epoch, ANONYMOUS, 0)

    def row_sizes(self) -> list[int]:
        """About how many bytes each record takes."""
        return [size + 4 for size in self.columns().sizes()]

    def part(self, from_offset: int, max_records: int, max_bytes: int) -> "StoredBatch":
        """What a reader wants of this batch: the records from an offset on, within both limits, but one at least."""
        first = bisect_left(self.offsets, from_offset)
        stop = min(len(self.offsets), first + max_records)
        if len(self.data) > max_bytes:
            stop = first + max(1, bisect_right(list(accumulate(self.row_sizes()[first:stop])), max_bytes))
        return self if stop - first == len(self.offsets) else self.select(range(first, stop))
