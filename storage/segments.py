"""A partition's directory: opening it, and adding, replacing and removing its segments.

An append, or a read of the active segment, does not come here. This is the rarer work around them.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from storage import new_log, recovery_point
from storage.batch import StoredBatch
from storage.config import LogConfig
from storage.derived import DerivedFiles
from storage.disk import Disk
from storage.errors import CorruptLogError
from storage.events import EventKind, EventLog
from storage.horizon import read_horizon, write_horizon
from storage.index import ENTRY, start_for_time
from storage.manifest import Manifest, raise_for_losses
from storage.recovery import recover_active
from storage.segment import CpuLock, LogSegment, base_offsets, find_segment, segment_path
from storage.state import StateFile, Summary

SCRATCH_NAME = re.compile(
    r"([0-9]{10,19}\.(log|index|state|log\.[0-9]+\.[a-z]+)|manifest-[0-9]+\.txt|tombstones\.json)\.tmp"
)
CHECKED_AT_ONCE = 50  # closed segments, by one call of `check_files`


class LogSegments:
    """The segments of one log, oldest first, in `all`. A segment's `number` is its index in that list.

    The last is active, and its index is in memory. Each of the others is closed, and has an `.index` and a `.state`
    file (derived.py). The manifest names them all (manifest.py), except in a new log (new_log.py).

    Invariant: the list is never empty, and each change is made in an order that leaves a whole log if a crash cuts it
    short. Nothing here locks. It is used inside `with log.segments()`, or by the log itself.
    """

    def __init__(self, disk: Disk, directory: Path, config: LogConfig, cpu_lock: CpuLock, events: EventLog) -> None:
        self.disk = disk
        self.directory = directory
        self.events = events
        self.truncations = 0  # so far. By this, whoever lets go of the lock can tell later whether there was one.
        self.config = config
        self._cpu_lock = cpu_lock
        self._next_to_check = 0

        self.horizon = 0  # tombstones before this offset may have expired
        self.all: list[LogSegment] = []
        self.derived = DerivedFiles(disk, directory, self.all, self.open, events)

        disk.make_directory(directory)
        self.is_new = new_log.is_new(disk, directory)  # then it has nothing to recover, and nothing is synced yet
        if self.is_new:
            self.manifest = Manifest(disk, directory, self.all)
            new_log.create_files(disk, directory)
            self.all.append(self.open(0))
        else:
            self._load()
            self.manifest = Manifest(disk, directory, self.all)
            self.manifest.update(self.active.next_offset)

    @property
    def active(self) -> LogSegment:
        return self.all[-1]

    # Opening

    def _load(self) -> None:
        """Open the segments that are there, and recover the last."""
        disk, directory = self.disk, self.directory
        raise_for_losses(disk, directory, self.config.batch_type)
        for name in filter(SCRATCH_NAME.fullmatch, disk.names(directory)):  # left by a crash
            disk.remove(directory / name)
        if index := _outlived_index(disk, directory):
            self.events.warning(
                EventKind.RECOVERY,
                f"recovery: {index} describes records that are gone. Unless a power cut explains it, they were "
                f"deleted by hand, and their offsets will be used again",
            )
        self.horizon = read_horizon(disk, directory)
        self.all += [self.open(base) for base in base_offsets(disk, directory)] or [self._create(0)]
        self.reload(self.active.base_offset)

    def reload(self, base_offset: int) -> None:
        """Open the active segment afresh, under this name, and read it from its recovery point or its start."""
        segment = self.open(base_offset)
        self.all[-1] = segment  # first, since the state at the log's start depends on where that is
        segment.state = self.derived.state_before(len(self.all) - 1)
        self.recover(segment, start=recovery_point.skip_to_recovery_point(segment))

    def recover(self, segment: LogSegment, start: int) -> None:
        """Read on in `segment`, which has tracked its first `start` bytes, and then make it the active one."""
        self.disk.remove(segment.state_path)  # it may tell of bytes that are gone, or of a roll that did not finish
        recover_active(segment, start, self.events)
        self.disk.sync_directory(self.directory)  # a killed broker may have made the file and not synced its name
        segment.inode = self.open(segment.base_offset).inode  # recovery is free to cut a file by replacing it
        segment.synced_size = segment.size
        self.all[-1] = segment
        index = bytes(segment.index.data)
        if not index or self.derived.read(segment.index_path) != index:
            self.derived.write(segment.index_path, index)
        if segment.point_position or segment.batches_past_point >= recovery_point.BATCHES_BETWEEN:
            recovery_point.save_recovery_point(segment)

    def open(self, base_offset: int) -> LogSegment:
        """A new object for one of this log's files. It has tracked nothing yet."""
        return LogSegment(
            self.disk, self.directory, base_offset, self.config.batch_type, self._cpu_lock,
            index_interval=self.config.index_interval, fsync=self.config.fsync,
        )  # fmt: skip

    # Reading

    def read(self, number: int, offset: int, last_wanted: int, max_bytes: int) -> Iterator[tuple[int, StoredBatch]]:
        """`LogSegment.read` for any segment. A closed one needs its index loaded first."""
        segment = self.all[number]
        is_active = segment is self.active
        segment.check_file(may_grow=is_active)
        if not is_active:
            self.derived.load_index(number)
        try:
            return segment.read(offset, last_wanted, max_bytes)
        except CorruptLogError:
            # An edit that moves lines but keeps the file's size shows only here, when an entry points amiss.
            if is_active or not self.derived.rebuild_once(number):
                raise
            return segment.read(offset, last_wanted, max_bytes)

    def batches_since(self, timestamp: int, start: int) -> Iterator[StoredBatch]:
        """The batches that end after offset `start`, and hold a record stamped `timestamp` or later."""
        for number in range(find_segment(self.all, start), len(self.all)):
            summary = self.summary(number)
            if summary.max_timestamp >= timestamp:
                offset = max(start, start_for_time(summary.time_marks, timestamp))
                for _, batch in self.read(number, offset, offset, 1):
                    if batch.max_timestamp >= timestamp:
                        yield batch

    def summary(self, number: int) -> LogSegment | Summary:
        """Whatever knows a segment's timestamps: the active segment itself, or a closed one's state file."""
        return self.active if self.all[number] is self.active else self.derived.summary(number)

    def check_files(self) -> None:
        """Look at the active segment's file, and at the next few closed ones in turn."""
        start = self._next_to_check if self._next_to_check < len(self.all) - 1 else 0
        self._next_to_check = start + CHECKED_AT_ONCE
        for segment in {self.active, *self.all[start : self._next_to_check]}:
            segment.check_file(may_grow=segment is self.active)

    # Rolling

    def prepare_roll(self, base_offset: int) -> LogSegment:
        """The slow half of a roll, which readers need not wait for. The active segment must be synced already."""
        self.derived.save(len(self.all) - 1, self.active, self.active.state)
        return self._create(base_offset)

    def finish_roll(self, segment: LogSegment) -> None:
        closed = self.active
        self.derived.unload_index(closed)
        if len(self.all) > 1:
            self.all[-2].savepoints = []  # a truncation seldom reaches back further than into `closed`
        segment.state = closed.state
        self.all.append(segment)
        self.manifest.add(segment)

    def _create(self, base_offset: int) -> LogSegment:
        path = segment_path(self.directory, base_offset)
        try:
            self.disk.open_append(path).close()
            self.disk.sync_directory(self.directory)
            segment = self.open(base_offset)
        except OSError:
            self.disk.remove(path)  # the old segment stays active, and may grow past this one's name
            raise
        self.derived.write(segment.index_path, b"")
        return segment

    # Removing and replacing

    def set_horizon(self, horizon: int) -> None:
        write_horizon(self.disk, self.directory, horizon)
        self.horizon = horizon

    def delete(self, number: int) -> None:
        """Remove a segment and its derived files. Strike it out of the manifest first."""
        self.derived.remove(self.all[number])
        self.disk.remove(self.all[number].path)
        del self.all[number]
        self.disk.sync_directory(self.directory)

    def remove_first(self) -> None:
        """Drop the oldest segment. Its state file stays, as the memory of the epochs and producers before the start."""
        first = self.all[0]
        state = self.derived.state_before(1)
        memory = StateFile(self.derived.summary(0), state)
        is_kept = self.derived.keep_state(first, memory)  # from now on it cannot be rebuilt
        self.manifest.strike_out([first])
        self.disk.remove(first.index_path)
        self.disk.remove(first.path)
        del self.all[0]
        self.derived.forget(first)
        self.disk.sync_directory(self.directory)
        self.derived.remove_states_before(first.base_offset)
        if not is_kept:  # the disk was full. Deleting is the cure for that, so it could not wait
            self.derived.keep_state(first, memory)

    def replace(self, number: int, rewritten: Path, tracked: LogSegment) -> None:
        """Swap a synced, compacted file in for a closed segment. A crash leaves the one or the other.

        `tracked` has been shown the batches of the new file.
        """
        state = self.derived.stored_state(number)
        segment = self.open(tracked.base_offset)  # a new object: nothing cached applies to it
        segment.inode, segment.size = self.disk.identity(rewritten) or (0, 0)  # if it is missing, the rename fails
        self.derived.remove(self.all[number])
        self.disk.rename(rewritten, segment.path)
        self.all[number] = segment
        self.disk.sync_directory(self.directory)
        self.derived.save(number, tracked, state)


def _outlived_index(disk: Disk, directory: Path) -> Path | None:
    """An index that reaches past the end of the log: the only trace that an emptied last segment leaves."""
    logs = base_offsets(disk, directory)
    indexes = base_offsets(disk, directory, ".index")
    if not indexes or (logs and indexes[-1] < logs[-1]):
        return None
    path = segment_path(directory, indexes[-1], ".index")
    log_size = disk.size(path.with_suffix(".log")) if logs and logs[-1] == indexes[-1] else 0
    entries, odd_bytes = divmod(disk.size(path), ENTRY.size)
    if not entries or odd_bytes:
        return None
    _, last_position = ENTRY.unpack(disk.read(path, (entries - 1) * ENTRY.size))
    return path if last_position >= log_size else None
