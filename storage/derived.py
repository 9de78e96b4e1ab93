"""The `.index` and `.state` files of closed segments.

They only save work, so they are written without an fsync, checked when first used, and rebuilt from the segment if they
are missing or wrong.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from zlib import crc32

from storage.disk import Disk
from storage.errors import CorruptLogError
from storage.events import EventKind, EventLog
from storage.index import OffsetIndex
from storage.producers import ProducerTable
from storage.segment import LogSegment, base_offsets, segment_path
from storage.state import LogState, Summary, decode_state, encode_state

_LOADED_INDEXES = 4


class DerivedFiles:
    """Reads, checks and rebuilds those files for one log.

    Invariant: nothing from a file is used before it has been checked against its segment, and only the last few indexes
    that were needed are in memory. It is part of `LogSegments`, and lives under the same lock. `segments` is that
    object's own list, and a `number` is a closed segment's index in it.
    """

    def __init__(
        self,
        disk: Disk,
        directory: Path,
        segments: list[LogSegment],
        open_segment: Callable[[int], LogSegment],
        events: EventLog,
    ) -> None:
        self._disk = disk
        self._directory = directory
        self._segments = segments
        self._open_segment = open_segment
        self._events = events
        self._summaries: dict[LogSegment, Summary] = {}
        self._loaded: list[LogSegment] = []  # those whose index is in memory, in the order of loading
        self._rebuilt: set[LogSegment] = set()

    def summary(self, number: int) -> Summary:
        if self._segments[number] not in self._summaries:
            self.state_before(number + 1)
        return self._summaries[self._segments[number]]

    def load_index(self, number: int) -> None:
        """Fill in the segment's `index`, from its file if that is right, and else from the segment."""
        segment = self._segments[number]
        if segment in self._loaded:
            return
        expected_crc = self.summary(number).index_crc  # first, since this may itself rebuild the index
        index = OffsetIndex(segment.base_offset, self.read(segment.index_path))
        if crc32(index.data) != expected_crc:
            index = self._rebuild(number, self.state_before(number)).index
        if len(self._loaded) >= _LOADED_INDEXES:
            self.unload_index(self._loaded[0])
        segment.index = index
        self._loaded.append(segment)

    def unload_index(self, segment: LogSegment) -> None:
        segment.index = OffsetIndex(segment.base_offset)
        if segment in self._loaded:
            self._loaded.remove(segment)

    def rebuild_once(self, number: int) -> bool:
        """Rebuild and load an index that led a read astray, and say whether that worked.

        Only once a segment: if it is the segment that is damaged, every read would go through all of it again.
        """
        segment = self._segments[number]
        if segment not in self._rebuilt:
            self._rebuilt.add(segment)
            with contextlib.suppress(CorruptLogError):
                segment.index = self._rebuild(number, self.state_before(number)).index
                self._loaded.append(segment)
                return True
        return False

    def state_before(self, number: int) -> LogState:
        """The log's state where a segment starts: from the nearest good state file, and the segments since."""
        known = number
        state = None
        while known > 0 and (state := self._load_state(known - 1)) is None:
            known -= 1
        state = state or self._state_at_log_start()
        for closed in range(known, number):
            state = self._rebuild(closed, state).state
        return state

    def save(self, segment: LogSegment, tracked: LogSegment, state: LogState) -> None:
        """Write both files of `segment`, from an object that has tracked its batches and the state at its end."""
        index = bytes(tracked.index.data)
        summary = Summary(segment.size, tracked.next_offset, tracked.max_timestamp, crc32(index), tracked.time_marks)
        self._summaries[segment] = summary
        self.write(segment.index_path, index)
        self.write(segment.state_path, encode_state(summary, state))

    def remove(self, segment: LogSegment) -> None:
        self.forget(segment)
        segment.remove_derived()

    def forget(self, segment: LogSegment) -> None:
        self._summaries.pop(segment, None)
        self._rebuilt.discard(segment)
        self.unload_index(segment)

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

    def _rebuild(self, number: int, state: LogState) -> LogSegment:
        """Read a closed segment through, from the `state` at its start, and write its derived files anew.

        Returns a new object that has tracked it. The log's own is spared a reading that fails halfway.
        """
        segment = self._segments[number]
        tracked = self._open_segment(segment.base_offset)
        tracked.size = segment.size
        tracked.state = state.copy()
        for position, batch in tracked.batches():
            tracked.track(position, batch)
        self._check_order(number, tracked.next_offset)
        stored = decode_state(self.read(segment.state_path))
        if stored is not None and tracked.next_offset < stored[0].next_offset:
            raise CorruptLogError(segment.path, segment.size, shortened(stored[0]))
        self.unload_index(segment)
        self.save(segment, tracked, tracked.state)
        self._events.info(EventKind.RECOVERY, f"rebuilt the index and state of {segment.path}")
        return tracked

    def _check_order(self, number: int, next_offset: int) -> None:
        earlier, later = self._segments[number : number + 2]
        if next_offset > later.base_offset:
            raise CorruptLogError(later.path, 0, f"{earlier.path.name} already holds offsets up to {next_offset - 1}")


def shortened(summary: Summary) -> str:
    """What is wrong with a segment that ends before its state file says."""
    return f"it once held offsets up to {summary.next_offset - 1}, and the last of them are gone"
