"""The sparse index of one segment: where to start reading for an offset, or for a time.

An entry is 8 bytes: the offset relative to the segment's first, then the file position, each a big-endian u32. It
points at the start of a batch. A lookup is a binary search for the last entry at or before the offset, then a scan.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

ENTRY = struct.Struct(">II")
MAX_RELATIVE = 2**32 - 1


class OffsetIndex:
    """The entries of one segment, as the same bytes that its `.index` file holds.

    Invariant: offsets and positions both rise from entry to entry. It has no lock. Entries are only ever added at the
    end, by the thread that appends, so a reader may search it meanwhile. `LogSegment` decides which batches get one.
    """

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

    def before(self, offset: int) -> "OffsetIndex":
        """A copy with only the entries before `offset`."""
        return OffsetIndex(self.base_offset, bytes(self.data[: self._count_up_to(offset - 1) * ENTRY.size]))

    def _count_up_to(self, offset: int) -> int:
        return bisect_right(range(len(self)), offset, key=lambda number: self.entry(number)[0])


def start_for_time(time_marks: Sequence[Sequence[int]], timestamp: int) -> int:
    """An offset before which every record is older than `timestamp`, by a search of a segment's time index."""
    older = bisect_left(time_marks, timestamp, key=lambda entry: entry[0])
    return time_marks[older - 1][1] if older else 0
