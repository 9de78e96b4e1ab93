"""The `.index` and `.state` files of closed segments.

They only save work, so they are written without an fsync, checked when first used, and rebuilt from the segment if they
are missing or wrong.
"""

import contextlib
import logging
from pathlib import Path
from zlib import crc32

from storage.disk import Disk
from storage.errors import CorruptLogError
from storage.index import IndexBuilder, OffsetIndex
from storage.producers import ProducerTable
from storage.segment import LogSegment, base_offsets, segment_path
from storage.state import LogState, Summary, decode_state, encode_state

log = logging.getLogger("storage")

_CACHED_INDEXES = 4


class DerivedFiles:
    """`segments` is the log's own list, which changes under us. A `number` is a closed segment's place in it."""

    def __init__(self, disk: Disk, directory: Path, segments: list[LogSegment], index_interval: int) -> None:
        self._disk, self._directory, self._segments, self._index_interval = disk, directory, segments, index_interval
        self._summaries: dict[LogSegment, Summary] = {}
        self._indexes: dict[LogSegment, OffsetIndex] = {}
        self._doubted: set[LogSegment] = set()

    def summary(self, number: int) -> Summary:
        if self._segments[number] not in self._summaries:
            self.state_before(number + 1)
        return self._summaries[self._segments[number]]

    def index(self, number: int) -> OffsetIndex:
        segment = self._segments[number]
        if segment not in self._indexes:
            expected_crc = self.summary(number).index_crc  # first, since this may itself rebuild the index
            index = OffsetIndex(segment.base_offset, self.read(segment.index_path))
            if crc32(index.data) != expected_crc:
                index = self._rebuild(number, self.state_before(number))
            self._cache(segment, index)
        return self._indexes[segment]

    def doubt(self, number: int) -> bool:
        """Rebuild an index that led a read astray, and say whether that worked.

        Only once a segment: if it is the segment that is damaged, every read would go through all of it again.
        """
        segment = self._segments[number]
        if segment not in self._doubted:
            self._doubted.add(segment)
            with contextlib.suppress(CorruptLogError):
                self._cache(segment, self._rebuild(number, self.state_before(number)))
                return True
        return False

    def state_before(self, number: int) -> LogState:
        """The log's state where a segment starts: from the nearest good state file, and the segments since."""
        known, state = number, None
        while known > 0 and (state := self._load_state(known - 1)) is None:
            known -= 1
        state = state or self._state_at_log_start()
        for closed in range(known, number):
            self._rebuild(closed, state)
        return state

    def save(self, segment: LogSegment, builder: IndexBuilder, state: LogState) -> None:
        summary = self._summaries[segment] = Summary.of(segment.size, builder)
        self.write(segment.index_path, bytes(builder.index.data))
        self.write(segment.state_path, encode_state(summary, state))

    def forget(self, segment: LogSegment) -> None:
        self._summaries.pop(segment, None)
        self._indexes.pop(segment, None)
        self._doubted.discard(segment)

    def remove_states_before(self, base_offset: int) -> None:
        for base in base_offsets(self._disk, self._directory, ".state"):
            if base < base_offset:
                self._disk.remove(segment_path(self._directory, base, ".state"))

    def write(self, path: Path, data: bytes) -> None:
        with contextlib.suppress(OSError):  # it can be rebuilt, and a full disk must not stop reads
            self._disk.write_atomically(path, data, sync=False)

    def read(self, path: Path) -> bytes:
        try:
            return self._disk.read(path)
        except OSError:
            return b""

    def _cache(self, segment: LogSegment, index: OffsetIndex) -> None:
        if len(self._indexes) >= _CACHED_INDEXES:
            del self._indexes[next(iter(self._indexes))]
        self._indexes[segment] = index

    def _load_state(self, number: int) -> LogState | None:
        segment = self._segments[number]
        stored = decode_state(self.read(segment.state_path))
        if stored is None or stored[0].size != segment.size:
            return None
        self._check_order(number, stored[0].next_offset)
        self._summaries[segment] = stored[0]
        return stored[1]

    def _state_at_log_start(self) -> LogState:
        """What retention left of the segments that it deleted. Without that, any producer may have been here."""
        start = self._segments[0].base_offset
        for base in reversed(base_offsets(self._disk, self._directory, ".state")):
            if base < start and (stored := decode_state(self.read(segment_path(self._directory, base, ".state")))):
                summary, state = stored
                if summary.next_offset <= start:
                    state.producers.forgetful |= summary.next_offset < start
                    return state
        return LogState(producers=ProducerTable(forgetful=start > 0))

    def _rebuild(self, number: int, state: LogState) -> OffsetIndex:
        """Read a closed segment through, bringing `state` to its end, and write its derived files anew."""
        segment = self._segments[number]
        builder = IndexBuilder(segment.base_offset, self._index_interval)
        for position, batch in segment.batches():
            state.note(batch)
            builder.note(position, batch)
        self._check_order(number, builder.next_offset)
        stored = decode_state(self.read(segment.state_path))
        if stored is not None and builder.next_offset < stored[0].next_offset:
            raise shortened(segment, stored[0])
        self._indexes.pop(segment, None)
        self.save(segment, builder, state)
        log.info("rebuilt the index and state of %s", segment.path)
        return builder.index

    def _check_order(self, number: int, next_offset: int) -> None:
        if next_offset > self._segments[number + 1].base_offset:
            raise overlapping(self._segments[number].path, next_offset, self._segments[number + 1].path)


def shortened(segment: LogSegment, summary: Summary) -> CorruptLogError:
    reason = f"it once held offsets up to {summary.next_offset - 1}, and the last of them are gone"
    return CorruptLogError(segment.path, segment.size, reason)


def overlapping(earlier: Path, next_offset: int, later: Path) -> CorruptLogError:
    return CorruptLogError(later, 0, f"{earlier.name} already holds offsets up to {next_offset - 1}")
