"""A partition's directory: its segments in order.

The last segment is active, and its index is in memory (tail.py). Each of the others is closed, and has an `.index` and
a `.state` file (derived.py). Every change is made in an order that leaves a whole log if a crash cuts it short.

Nothing here locks: `PartitionLog` does.
"""

import contextlib
import itertools
import logging
import re
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

from storage.batch import StoredBatch
from storage.config import LogConfig
from storage.derived import DerivedFiles, missing_segments
from storage.disk import Disk
from storage.errors import CorruptLogError
from storage.index import ENTRY, IndexBuilder, OffsetIndex, start_for_time
from storage.recovery import recover_active
from storage.segment import Gate, LogSegment, base_offsets, segment_path
from storage.state import LogState
from storage.tail import Tail

log = logging.getLogger("storage")

SCRATCH_NAME = re.compile(r"[0-9]{10,19}\.(log|index|state|log\.[0-9]+\.[a-z]+)\.tmp")


class Segments:
    _tail: Tail

    def __init__(self, disk: Disk, directory: Path, config: LogConfig, gate: Gate) -> None:
        self._disk, self._directory, self._config, self._gate = disk, directory, config, gate
        self.cuts = 0  # truncations and restarts so far: whoever lets go of the lock can tell if there was one
        disk.make_directory(directory)
        for error in missing_segments(disk, directory):
            raise error
        for name in filter(SCRATCH_NAME.fullmatch, disk.names(directory)):  # left by a crash
            disk.remove(directory / name)
        if (index := outlived_index(disk, directory)) is not None:
            log.warning("recovery: %s describes records that are gone. Unless a power cut explains it, they were "
                        "deleted by hand, and their offsets will be used again", index)  # fmt: skip
        self.all: list[LogSegment] = []
        self._derived = DerivedFiles(disk, directory, self.all, config.index_interval)
        self.all += [self._open(base) for base in base_offsets(disk, directory)] or [self._create(0)]
        self._recover()

    @property
    def active(self) -> LogSegment:
        return self.all[-1]

    @property
    def state(self) -> LogState:
        return self._tail.state

    @property
    def builder(self) -> IndexBuilder:
        return self._tail.builder

    # Reading

    def number_holding(self, offset: int) -> int:
        """The place in `all` of the last segment that starts at or before `offset`, or 0 if none does."""
        return max(0, bisect_right(self.all, offset, key=lambda segment: segment.base_offset) - 1)

    def batches_from(self, offset: int, last_wanted: int, max_bytes: int) -> Iterator[StoredBatch]:
        """Every batch that ends after `offset`. The other two arguments only size the first read."""
        for number in range(self.number_holding(offset), len(self.all)):
            for _, batch in self.scan(number, offset, last_wanted, max_bytes):
                yield batch

    def scan(self, number: int, offset: int, last_wanted: int, max_bytes: int) -> Iterator[tuple[int, StoredBatch]]:
        """One segment's batches that end after `offset`, with their positions: an index lookup, then a short scan."""
        try:
            batches = self._from_index_entry(number, offset, last_wanted, max_bytes)
        except CorruptLogError:
            # An edit that moves lines but keeps the file's size shows only here, when an entry points amiss.
            if self.all[number] is self.active or not self._derived.doubt(number):
                raise
            batches = self._from_index_entry(number, offset, last_wanted, max_bytes)
        return ((position, batch) for position, batch in batches if batch.next_offset > offset)

    def batches_since(self, timestamp: int) -> Iterator[StoredBatch]:
        """The batches that hold a record stamped `timestamp` or later."""
        for number, segment in enumerate(self.all):
            if self.max_timestamp(number) >= timestamp:
                marks = (self.builder if segment is self.active else self._derived.summary(number)).time_marks
                offset = start_for_time(marks, timestamp)
                for _, batch in self.scan(number, offset, offset, 1):
                    if batch.max_timestamp >= timestamp:
                        yield batch

    def index(self, number: int) -> OffsetIndex:
        return self.builder.index if self.all[number] is self.active else self._derived.index(number)

    def max_timestamp(self, number: int) -> int:
        return (self.builder if self.all[number] is self.active else self._derived.summary(number)).max_timestamp

    def state_before(self, number: int) -> LogState:
        return self._derived.state_before(number)

    # Growing

    def note_appended(self, batches: list[StoredBatch]) -> None:
        indexed = len(self.builder.index.data)
        active = self.active
        for batch in batches:
            position = active.size
            active.size += len(batch.data)  # first: whoever sees the new end offset must be able to read to it
            self._tail.note(position, batch)
        if entries := bytes(self.builder.index.data[indexed:]):
            with contextlib.suppress(OSError), self._disk.open_append(active.index_path) as file:
                file.write(entries)

    def prepare_roll(self, base_offset: int) -> LogSegment:
        """The slow half of a roll, which readers need not wait for. The active segment must be synced already."""
        self._derived.save(self.active, self.builder, self.state)
        return self._create(base_offset)

    def finish_roll(self, segment: LogSegment) -> None:
        self.all.append(segment)
        self._tail = self._tail.rolled(segment, IndexBuilder(segment.base_offset, self._config.index_interval))

    # Shrinking

    def truncate(self, offset: int) -> None:
        """Drop every batch that ends after `offset`, newest first, so that a crash leaves a log with no hole."""
        self.cuts += 1
        number = self.number_holding(offset)
        position, _ = next(self.scan(number, offset, offset, 1), (self.all[number].size, None))
        while len(self.all) > number + 1:
            self.remove(len(self.all) - 1)
        self._remove_derived(self.active)
        with self._disk.open_append(self.active.path) as file:
            file.truncate(position)
            file.sync()
        self.active.size = position
        self._recover(self._tail.rewound(self.active, position))

    def restart_at(self, offset: int) -> None:
        """Drop everything. The next record will have `offset`."""
        self.cuts += 1
        self._derived.remove_states_before(self.all[0].base_offset)
        for segment in reversed(self.all):
            self._remove_derived(segment)
            self._disk.remove(segment.path)
            self._disk.sync_directory(self._directory)
        self.all[:] = [self._create(offset)]
        self._recover()

    def remove(self, number: int) -> None:
        self._remove_derived(self.all[number])
        self._disk.remove(self.all[number].path)
        del self.all[number]
        self._disk.sync_directory(self._directory)

    def remove_first(self) -> None:
        """Drop the oldest segment. Its state file stays, as the memory of the epochs and producers before the start."""
        first = self.all[0]
        self._derived.state_before(1)  # writes the file again if it is missing
        if self._disk.exists(first.state_path):  # it is not, on a full disk, and deleting is the cure for that
            with self._disk.open_append(first.state_path) as file:
                file.sync()  # from now on it cannot be rebuilt
        self._disk.remove(first.index_path)
        self._disk.remove(first.path)
        del self.all[0]
        self._derived.forget(first)
        self._disk.sync_directory(self._directory)
        self._derived.remove_states_before(first.base_offset)

    def replace(self, number: int, rewritten: Path, builder: IndexBuilder) -> None:
        """Swap a synced, compacted file in for a closed segment. A crash leaves the one or the other."""
        state = self.state_before(number + 1)
        segment = self._open(self.all[number].base_offset)  # a new object, so that nothing cached applies to it
        segment.size = self._disk.size(rewritten)
        self._remove_derived(self.all[number])
        self._disk.rename(rewritten, segment.path)
        self.all[number] = segment
        self._disk.sync_directory(self._directory)
        self._derived.save(segment, builder, state)

    # Inside

    def _recover(self, checkpoint: Tail | None = None) -> None:
        """Work out the state and the active segment's index from the files."""
        active = self.active
        builder = IndexBuilder(active.base_offset, self._config.index_interval)
        tail = checkpoint or Tail(active, self.state_before(len(self.all) - 1), builder)
        self._disk.remove(active.state_path)  # left by a crash in mid-roll
        recover_active(tail)
        self._disk.sync_directory(self._directory)  # a killed broker may have made the file and not synced its name
        self._tail = tail
        index = bytes(tail.builder.index.data)
        if not index or self._derived.read(active.index_path) != index:
            self._derived.write(active.index_path, index)

    def _from_index_entry(
        self, number: int, offset: int, last_wanted: int, max_bytes: int
    ) -> Iterator[tuple[int, StoredBatch]]:
        segment, index = self.all[number], self.index(number)
        entry = index.floor(offset)
        start = entry[1] if entry else 0
        _, reached = index.higher(offset) or (0, segment.size)
        _, stop = index.higher(last_wanted) or (0, segment.size)
        batches = segment.batches(start, max(1, min(stop - start, max(reached - start, max_bytes))))
        first = list(itertools.islice(batches, 1))
        if entry and [batch.offsets[0] for _, batch in first] != [entry[0]]:
            raise CorruptLogError(segment.path, start, f"offset {entry[0]} was written here, and is here no longer")
        return itertools.chain(first, batches)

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
        self._derived.write(segment.index_path, b"")
        return segment

    def _remove_derived(self, segment: LogSegment) -> None:
        self._derived.forget(segment)
        segment.remove_derived()


def outlived_index(disk: Disk, directory: Path) -> Path | None:
    """An index that reaches past the end of the log: the only trace that a deleted or emptied last segment leaves."""
    logs, indexes = base_offsets(disk, directory), base_offsets(disk, directory, ".index")
    if not indexes or (logs and indexes[-1] < logs[-1]):
        return None
    path = segment_path(directory, indexes[-1], ".index")
    size = disk.size(path.with_suffix(".log")) if logs and logs[-1] == indexes[-1] else 0
    entries, odd_bytes = divmod(disk.size(path), ENTRY.size)
    if not entries or odd_bytes:
        return None
    return path if ENTRY.unpack(disk.read(path, (entries - 1) * ENTRY.size))[1] >= size else None
