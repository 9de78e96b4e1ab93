"""A partition's directory: its segments in order.

The last segment is active, and its index is in memory (tail.py). Each of the others is closed, and has an `.index` and
a `.state` file (derived.py). The manifest names them all (manifest.py). Every change is made in an order that leaves a
whole log if a crash cuts it short.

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
from storage.cuts import MAX_CUT_BYTES, keep_cut
from storage.derived import DerivedFiles
from storage.disk import Disk
from storage.errors import CorruptLogError, LostRecordsError, SegmentChangedError
from storage.index import ENTRY, IndexBuilder, OffsetIndex, start_for_time
from storage.manifest import Manifest, find_losses
from storage.recovery import recover_active
from storage.segment import Gate, LogSegment, base_offsets, segment_path
from storage.state import LogState
from storage.tail import Tail

log = logging.getLogger("storage")

SCRATCH_NAME = re.compile(r"([0-9]{10,19}\.(log|index|state|log\.[0-9]+\.[a-z]+)|manifest-[0-9]+\.txt)\.tmp")
CHECKED_AT_ONCE = 50  # closed segments, by one call of `check_files`
_LOSSES_NAMED = 5


class Segments:
    _tail: Tail

    def __init__(self, disk: Disk, directory: Path, config: LogConfig, gate: Gate) -> None:
        self._disk, self._directory, self._config, self._gate = disk, directory, config, gate
        self.cuts = 0  # truncations and restarts so far: whoever lets go of the lock can tell if there was one
        disk.make_directory(directory)
        _refuse_losses(disk, directory, config)
        for name in filter(SCRATCH_NAME.fullmatch, disk.names(directory)):  # left by a crash
            disk.remove(directory / name)
        if (index := outlived_index(disk, directory)) is not None:
            log.warning("recovery: %s describes records that are gone. Unless a power cut explains it, they were "
                        "deleted by hand, and their offsets will be used again", index)  # fmt: skip
        self.all: list[LogSegment] = []
        self._derived = DerivedFiles(disk, directory, self.all, config.index_interval)
        self.all += [self._open(base) for base in base_offsets(disk, directory)] or [self._create(0)]
        self._recover()
        self._next_to_check = 0
        self.manifest = Manifest(disk, directory, self.all)
        self.manifest.update(self.builder.next_offset)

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
        self._check_file(self.all[number])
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

    def check_files(self) -> None:
        """Look at the active segment's file, and at the next few closed ones in turn."""
        start = self._next_to_check if self._next_to_check < len(self.all) - 1 else 0
        self._next_to_check = start + CHECKED_AT_ONCE
        for segment in {self.active, *self.all[start : self._next_to_check]}:
            self._check_file(segment)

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
        self.manifest.add(segment)

    # Shrinking

    def truncate(self, offset: int) -> None:
        """Drop every batch that ends after `offset`, newest first, so that a crash leaves a log with no hole."""
        self.cuts += 1
        number = self.number_holding(offset)
        position, _ = next(self.scan(number, offset, offset, 1), (self.all[number].size, None))
        self._keep_from(offset)
        if later := self.all[number + 1 :]:
            self.manifest.strike_out(later)
        self._cut_at(number, position)
        self._recover(self._tail.rewound(self.active, position))
        self.manifest.update(self.builder.next_offset)

    def restart_at(self, offset: int) -> None:
        """Drop everything. The next record will have `offset`."""
        self.cuts += 1
        self._keep_from(offset)
        self.manifest.strike_out(self.all)
        self._derived.remove_states_before(self.all[0].base_offset)
        self._cut_at(0, 0)
        self._disk.rename(self.active.path, segment_path(self._directory, offset))  # a new file would need room
        self.all[:] = [self._open(offset)]
        self._recover()
        self.manifest.add(self.active)

    def remove(self, number: int) -> None:
        self.manifest.strike_out([self.all[number]])
        self._delete(number)

    def remove_first(self) -> None:
        """Drop the oldest segment. Its state file stays, as the memory of the epochs and producers before the start."""
        first = self.all[0]
        self._derived.state_before(1)  # writes the file again if it is missing
        if self._disk.exists(first.state_path):  # it is not, on a full disk, and deleting is the cure for that
            with self._disk.open_append(first.state_path) as file:
                file.sync()  # from now on it cannot be rebuilt
        self.manifest.strike_out([first])
        self._disk.remove(first.index_path)
        self._disk.remove(first.path)
        del self.all[0]
        self._derived.forget(first)
        self._disk.sync_directory(self._directory)
        self._derived.remove_states_before(first.base_offset)

    def replace(self, number: int, rewritten: Path, builder: IndexBuilder) -> None:
        """Swap a synced, compacted file in for a closed segment. A crash leaves the one or the other."""
        state = self.state_before(number + 1)
        segment = self._open(self.all[number].base_offset, rewritten)  # a new object: nothing cached applies to it
        self._remove_derived(self.all[number])
        self._disk.rename(rewritten, segment.path)
        self.all[number] = segment
        self._disk.sync_directory(self._directory)
        self._derived.save(segment, builder, state)

    # Inside

    def _check_file(self, segment: LogSegment) -> None:
        """Raise SegmentChangedError if someone has deleted, replaced or resized it. The active one may be growing."""
        expected = segment.size  # first, since an append raises it only after writing
        inode, size = self._disk.identity(segment.path) or (None, 0)
        if inode != segment.inode or size < expected or (size > expected and segment is not self.active):
            self._disk.check_in_place()  # if the whole data directory has gone, that is the thing to report
            fate = "deleted" if inode is None else "replaced or changed"
            raise SegmentChangedError(segment.path, 0, f"was {fate} while the broker was running")

    def _keep_from(self, offset: int) -> None:
        if offset < self.builder.next_offset:
            keep_cut(self._disk, self._directory, self.batches_from(offset, self.builder.next_offset, MAX_CUT_BYTES))

    def _cut_at(self, number: int, position: int) -> None:
        while len(self.all) > number + 1:
            self._delete(len(self.all) - 1)
        self._remove_derived(self.active)
        with self._disk.open_append(self.active.path) as file:
            file.truncate(position)
            file.sync()
        self.active.size = position

    def _delete(self, number: int) -> None:
        self._remove_derived(self.all[number])
        self._disk.remove(self.all[number].path)
        del self.all[number]
        self._disk.sync_directory(self._directory)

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

    def _open(self, base_offset: int, file: Path | None = None) -> LogSegment:
        """`file` is for one that is about to be renamed into the segment's place."""
        segment = LogSegment(self._disk, self._directory, base_offset, self._config.batch_type, self._gate, size=0)
        identity = self._disk.identity(file or segment.path)
        if identity is None:
            raise FileNotFoundError(f"{file or segment.path} is missing")
        segment.inode, segment.size = identity
        return segment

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


def _refuse_losses(disk: Disk, directory: Path, config: LogConfig) -> None:
    if losses := find_losses(disk, directory, config.batch_type):
        named = [f"{loss.path.name} {loss.text}" for loss in losses[:_LOSSES_NAMED]]
        if len(losses) > _LOSSES_NAMED:
            named.append(f"`verify` lists {len(losses) - _LOSSES_NAMED} more")
        raise LostRecordsError(losses[0].path, 0, "; ".join(named))


def outlived_index(disk: Disk, directory: Path) -> Path | None:
    """An index that reaches past the end of the log: the only trace that an emptied last segment leaves."""
    logs, indexes = base_offsets(disk, directory), base_offsets(disk, directory, ".index")
    if not indexes or (logs and indexes[-1] < logs[-1]):
        return None
    path = segment_path(directory, indexes[-1], ".index")
    size = disk.size(path.with_suffix(".log")) if logs and logs[-1] == indexes[-1] else 0
    entries, odd_bytes = divmod(disk.size(path), ENTRY.size)
    if not entries or odd_bytes:
        return None
    return path if ENTRY.unpack(disk.read(path, (entries - 1) * ENTRY.size))[1] >= size else None
