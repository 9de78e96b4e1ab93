"""The sparse index of one segment: where to start reading for an offset, or for a time.

An entry is 8 bytes: the offset relative to the segment's first, then the file position, each a big-endian u32. It
points at the start of a batch. A lookup is a binary search for the last entry at or before the offset, then a scan.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from storage.batch import StoredBatch
from storage.record import NO_TIMESTAMP

ENTRY = struct.Struct(">II")
MAX_RELATIVE = 2**32 - 1
MAX_SCAN = 1 << 20  # an entry at least this often too, or a hundred large records would make a long scan


class OffsetIndex:
    def __init__(self, base_offset: int, data: bytes = b"") -> None:
        self.base_offset = base_offset
        self.data = bytearray(data)

    def __len__(self) -> int:
        return len(self.data) // ENTRY.size

    def entry(self, number: int) -> tuple[int, int]:
        """The offset and file position in an entry."""
        relative, position = ENTRY.unpack_from(self.data, number * ENTRY.size)
        return self.base_offset + relative, position

    def add(self, offset: int, position: int) -> None:
        """Append an entry. One that does not fit in 32 bits is left out, which only makes a scan longer."""
        if max(offset - self.base_offset, position) <= MAX_RELATIVE:
            self.data += ENTRY.pack(offset - self.base_offset, position)

    def floor(self, offset: int) -> tuple[int, int] | None:
        """The last entry at or before `offset`, found by binary search. None if there is no such entry."""
        after = self._count_up_to(offset)
        return self.entry(after - 1) if after else None

    def higher(self, offset: int) -> tuple[int, int] | None:
        """The first entry after `offset`: a read that ends at `offset` need not go past it."""
        after = self._count_up_to(offset)
        return self.entry(after) if after < len(self) else None

    def _count_up_to(self, offset: int) -> int:
        return bisect_right(range(len(self)), offset, key=lambda number: self.entry(number)[0])


class IndexBuilder:
    """Watches a segment's batches go by, in order, and decides which get an entry."""

    def __init__(self, base_offset: int, interval: int) -> None:
        self.index = OffsetIndex(base_offset)
        self.next_offset = base_offset
        self.max_timestamp = NO_TIMESTAMP
        # Producers choose timestamps, so these do not rise along the log. The greatest one so far does.
        self.time_marks: list[tuple[int, int]] = []  # (greatest timestamp before this offset, offset)
        self._interval = interval
        self._records_since_entry = interval
        self._last_entry_position = 0
        self._last_mark_position = 0

    def note(self, position: int, batch: StoredBatch) -> None:
        """Take in the batch at `position`. It gets an entry if it is the first, or if `interval` records or MAX_SCAN
        bytes have gone by since the start of the last batch that got one. Every batch also moves `next_offset`, and is
        shown to `_note_time`."""
        if self._records_since_entry >= self._interval or position - self._last_entry_position >= MAX_SCAN:
            self.index.add(batch.offsets[0], position)
            self._records_since_entry = 0
            self._last_entry_position = position
        self._records_since_entry += len(batch.offsets)
        self.next_offset = batch.next_offset
        self._note_time(position, batch)

    def _note_time(self, position: int, batch: StoredBatch) -> None:
        if position - self._last_mark_position >= MAX_SCAN:
            self.time_marks.append((self.max_timestamp, batch.offsets[0]))
            self._last_mark_position = position
        self.max_timestamp = max(self.max_timestamp, batch.max_timestamp)


def start_for_time(time_marks: Sequence[Sequence[int]], timestamp: int) -> int:
    """An offset before which every record is older than `timestamp`."""
    older = bisect_left(time_marks, timestamp, key=lambda mark: mark[0])
    return time_marks[older - 1][1] if older else 0
