"""A partition's directory: its segments in order, and the derived files beside them.

The last segment is active, and its index is in memory. Each of the others is closed, and has an `.index` and a `.state`
file. Those are checked when first used, and rebuilt from the segment if they are missing or wrong.

Nothing here locks: `PartitionLog` does.
"""

import contextlib
import logging
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from zlib import crc32

from storage.batch import StoredBatch
from storage.config import LogConfig
from storage.disk import Disk
from storage.errors import CorruptLogError
from storage.index import IndexBuilder, OffsetIndex, position_for_time
from storage.producers import ProducerTable
from storage.recovery import recover_active, replay
from storage.segment import Gate, LogSegment, base_offsets, segment_path
from storage.state import LogState, Summary, decode_state, encode_state

log = logging.getLogger("storage")

_CACHED_INDEXES = 4


class Segments:
    def __init__(self, disk: Disk, directory: Path, config: LogConfig, gate: Gate) -> None:
        self._disk, self._directory, self._config, self._gate = disk, directory, config, gate
        self._summaries: dict[int, Summary] = {}  # both by base offset
        self._indexes: dict[int, OffsetIndex] = {}
        disk.make_directory(directory)
        bases = base_offsets(disk, directory)
        for base in set(base_offsets(disk, directory, ".state")).difference(bases):
            if not bases or base > bases[0]:
                raise CorruptLogError(segment_path(directory, base), 0, "the file is missing, but its .state is there")
        self.all = [self._open(base) for base in bases] or [self._create(0)]
        self.recover()

    @property
    def active(self) -> LogSegment:
        return self.all[-1]

    def recover(self) -> None:
        """Work out `state` and the active segment's index from the files."""
        state = self.state_before(len(self.all) - 1)
        builder = IndexBuilder(self.active.base_offset, self._config.index_interval)
        self._disk.remove(self.active.state_path)  # left by a crash in mid-roll
        recover_active(self.active, state, builder)
        self._disk.sync_directory(self._directory)  # a killed broker may have made the file and not synced its name
        self.state, self.builder = state, builder
        if self._read_or_empty(self.active.index_path) != builder.index.data or not builder.index.data:
            self._write_derived(self.active.index_path, bytes(builder.index.data))

    # Reading

    def batches_from(self, offset: int, last_wanted: int, max_bytes: int) -> Iterator[StoredBatch]:
        """Every batch that ends after `offset`. The other two arguments only size the first read."""
        for number in range(self._number_holding(offset), len(self.all)):
            for _, batch in self.scan(number, offset, last_wanted, max_bytes):
                yield batch

    def scan(self, number: int, offset: int, last_wanted: int, max_bytes: int) -> Iterator[tuple[int, StoredBatch]]:
        """One segment's batches that end after `offset`, with their positions: an index lookup, then a short scan."""
        segment, index = self.all[number], self._index(number)
        _, start = index.floor(offset) or (0, 0)
        _, reached = index.higher(offset) or (0, segment.size)
        _, stop = index.higher(last_wanted) or (0, segment.size)
        for position, batch in segment.batches(start, max(1, min(stop - start, max(reached - start, max_bytes)))):
            if batch.next_offset > offset:
                yield position, batch

    def batches_since(self, timestamp: int) -> Iterator[StoredBatch]:
        """The batches that hold a record stamped `timestamp` or later."""
        for number, segment in enumerate(self.all):
            summary = self.summary(number)
            if summary.max_timestamp >= timestamp:
                for _, batch in segment.batches(position_for_time(summary.time_marks, timestamp)):
                    if batch.max_timestamp >= timestamp:
                        yield batch

    def summary(self, number: int) -> Summary:
        segment = self.all[number]
        if segment is self.active:
            return Summary.of(segment.size, self.builder)
        if segment.base_offset not in self._summaries:
            self.state_before(number + 1)
        return self._summaries[segment.base_offset]

    def state_before(self, number: int) -> LogState:
        """The log's state where a segment starts: from the nearest good state file, and the segments since."""
        known = number
        while known > 0 and (state := self._load_state(known - 1)) is None:
            known -= 1
        if known == 0:
            state = self._state_at_log_start()
        assert state is not None
        for closed in range(known, number):
            self._rebuild(closed, state)
        return state

    # Changing

    def note_appended(self, batches: list[StoredBatch]) -> None:
        indexed = len(self.builder.index.data)
        for batch in batches:
            position = self.active.size
            self.active.size += len(batch.data)  # first: whoever sees the new end offset must be able to read to it
            self.state.note(batch)
            self.builder.note(position, batch)
        if entries := bytes(self.builder.index.data[indexed:]):
            with contextlib.suppress(OSError), self._disk.open_append(self.active.index_path) as file:
                file.write(entries)

    def prepare_roll(self, base_offset: int) -> LogSegment:
        """The slow half of a roll, which readers need not wait for. The active segment must be synced already."""
        self._save(self.active, self.builder, self.state)
        return self._create(base_offset)

    def finish_roll(self, segment: LogSegment) -> None:
        self.all.append(segment)
        self.builder = IndexBuilder(segment.base_offset, self._config.index_interval)

    def truncate(self, offset: int) -> None:
        """Drop every batch that ends after `offset`, newest first, so that a crash leaves a log with no hole."""
        number = self._number_holding(offset)
        position, _ = next(self.scan(number, offset, offset, 1), (self.all[number].size, None))
        while len(self.all) > number + 1:
            self.remove(len(self.all) - 1)
        self._forget(self.active)
        with self._disk.open_append(self.active.path) as file:
            file.truncate(position)
            file.sync()
        self.active.size = position
        self.recover()

    def restart_at(self, offset: int) -> None:
        """Drop everything. The next record will have `offset`."""
        self._remove_states_before(self.all[0].base_offset)
        for segment in reversed(self.all):
            self._remove_files(segment)
        self.all = [self._create(offset)]
        self.recover()

    def remove(self, number: int) -> None:
        self._remove_files(self.all[number])
        del self.all[number]

    def remove_first(self) -> None:
        """Drop the oldest segment. Its state file stays, as the memory of the epochs and producers before the start."""
        first = self.all[0]
        self.summary(0)
        self._disk.remove(first.index_path)
        self._disk.remove(first.path)
        del self.all[0]
        self._summaries.pop(first.base_offset)
        self._indexes.pop(first.base_offset, None)
        self._disk.sync_directory(self._directory)
        self._remove_states_before(first.base_offset)

    def replace(self, number: int, rewritten: Path, builder: IndexBuilder) -> None:
        """Swap a synced, compacted file in for a closed segment. A crash leaves the one or the other."""
        segment, state = self.all[number], self.state_before(number + 1)
        size = self._disk.size(rewritten)
        self._forget(segment)
        self._disk.rename(rewritten, segment.path)
        segment.size = size
        self._disk.sync_directory(self._directory)
        self._save(segment, builder, state)

    # Files

    def _open(self, base_offset: int) -> LogSegment:
        return LogSegment(self._disk, self._directory, base_offset, self._config.batch_type, self._gate)

    def _create(self, base_offset: int) -> LogSegment:
        path = segment_path(self._directory, base_offset)
        try:
            self._disk.open_append(path).close()
            self._disk.sync_directory(self._directory)
            segment = self._open(base_offset)
        except OSError:
            self._disk.remove(path)  # the old segment stays active, and may grow past this one's name
            raise
        self._write_derived(segment.index_path, b"")
        return segment

    def _number_holding(self, offset: int) -> int:
        return max(0, bisect_right(self.all, offset, key=lambda segment: segment.base_offset) - 1)

    def _index(self, number: int) -> OffsetIndex:
        segment = self.all[number]
        if segment is self.active:
            return self.builder.index
        if segment.base_offset not in self._indexes:
            expected_crc = self.summary(number).index_crc  # first, since this may itself rebuild the index
            index = OffsetIndex(segment.base_offset, self._read_or_empty(segment.index_path))
            if crc32(index.data) != expected_crc:
                index = self._rebuild(number, self.state_before(number))
            if len(self._indexes) >= _CACHED_INDEXES:
                del self._indexes[next(iter(self._indexes))]
            self._indexes[segment.base_offset] = index
        return self._indexes[segment.base_offset]

    def _load_state(self, number: int) -> LogState | None:
        segment = self.all[number]
        stored = decode_state(self._read_or_empty(segment.state_path))
        if stored is None or stored[0].size != segment.size:
            return None
        self._check_order(number, stored[0].next_offset)
        self._summaries[segment.base_offset] = stored[0]
        return stored[1]

    def _state_at_log_start(self) -> LogState:
        start = self.all[0].base_offset
        for base in base_offsets(self._disk, self._directory, ".state")[::-1]:
            if base < start:
                stored = decode_state(self._read_or_empty(segment_path(self._directory, base, ".state")))
                if stored is not None and stored[0].next_offset == start:
                    return stored[1]
        return LogState(producers=ProducerTable(forgetful=start > 0))

    def _rebuild(self, number: int, state: LogState) -> OffsetIndex:
        """Read a closed segment through, bringing `state` to its end, and write its derived files anew."""
        segment = self.all[number]
        builder = IndexBuilder(segment.base_offset, self._config.index_interval)
        replay(segment, state, builder)
        self._check_order(number, builder.next_offset)
        stored = decode_state(self._read_or_empty(segment.state_path))
        if stored is not None and builder.next_offset < stored[0].next_offset:
            reason = f"it once held offsets up to {stored[0].next_offset - 1}, and the last of them are gone"
            raise CorruptLogError(segment.path, segment.size, reason)
        self._save(segment, builder, state)
        log.info("rebuilt the index and state of %s", segment.path)
        return builder.index

    def _check_order(self, number: int, next_offset: int) -> None:
        following = self.all[number + 1]
        if next_offset > following.base_offset:
            reason = f"{self.all[number].path.name} already holds offsets up to {next_offset - 1}"
            raise CorruptLogError(following.path, 0, reason)

    def _save(self, segment: LogSegment, builder: IndexBuilder, state: LogState) -> None:
        summary = self._summaries[segment.base_offset] = Summary.of(segment.size, builder)
        self._write_derived(segment.index_path, bytes(builder.index.data))
        self._write_derived(segment.state_path, encode_state(summary, state))

    def _write_derived(self, path: Path, data: bytes) -> None:
        with contextlib.suppress(OSError):  # it can be rebuilt, and a full disk must not stop reads
            self._disk.write_atomically(path, data, sync=False)

    def _read_or_empty(self, path: Path) -> bytes:
        try:
            return self._disk.read(path)
        except OSError:
            return b""

    def _forget(self, segment: LogSegment) -> None:
        self._summaries.pop(segment.base_offset, None)
        self._indexes.pop(segment.base_offset, None)
        segment.remove_derived()

    def _remove_files(self, segment: LogSegment) -> None:
        self._forget(segment)
        self._disk.remove(segment.path)
        self._disk.sync_directory(self._directory)

    def _remove_states_before(self, base_offset: int) -> None:
        for base in base_offsets(self._disk, self._directory, ".state"):
            if base < base_offset:
                self._disk.remove(segment_path(self._directory, base, ".state"))
