"""One segment file, and how to read it. Writing is in writer.py."""

import contextlib
import functools
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from storage.batch import Damage, StoredBatch
from storage.disk import Disk
from storage.errors import CorruptLogError

Gate = AbstractContextManager[object]  # held around work that keeps the CPU busy, and never around I/O
NO_GATE: Gate = contextlib.nullcontext()

BASE_OFFSET = r"[0-9]{10}|[1-9][0-9]{10,18}"  # as a file name spells it
_CHUNK = 256 << 10


class UnreadableTail(CorruptLogError):
    """The batches end at `whole_up_to`, but the file does not. Only recovery may decide that a crash explains it."""

    def __init__(self, path: Path, whole_up_to: int, damage: Damage | None) -> None:
        super().__init__(path, *((damage.start, damage.reason) if damage else (whole_up_to, "a batch is cut short")))
        self.whole_up_to = whole_up_to
        self.damage = damage  # None if the rest is only incomplete


def base_offsets(disk: Disk, directory: Path, suffix: str = ".log") -> list[int]:
    """The first offsets of the segments in a directory. Other files are none of our business."""
    pattern = re.compile(f"({BASE_OFFSET}){re.escape(suffix)}")
    return sorted(int(match[1]) for match in map(pattern.fullmatch, disk.names(directory)) if match)


def segment_path(directory: Path, base_offset: int, suffix: str = ".log") -> Path:
    return directory / f"{base_offset:010d}{suffix}"


class LogSegment:
    """The records from `base_offset` up to the next segment's, in one file that only ever grew at its end."""

    def __init__(
        self,
        disk: Disk,
        directory: Path,
        base_offset: int,
        batch_type: type[StoredBatch],
        gate: Gate = NO_GATE,
        size: int | None = None,
    ) -> None:
        self.disk = disk
        self.base_offset = base_offset
        self.batch_type = batch_type
        self.path = segment_path(directory, base_offset)
        self.size = disk.size(self.path) if size is None else size  # readers stop here, and see no write in progress
        self.inode: int | None = None  # known while a log has it open
        self._gate = gate

    @functools.cached_property
    def index_path(self) -> Path:
        return self.path.with_suffix(".index")

    @functools.cached_property
    def state_path(self) -> Path:
        return self.path.with_suffix(".state")

    def batches(self, position: int = 0, first_read: int = _CHUNK) -> Iterator[tuple[int, StoredBatch]]:
        """Each batch from `position` on, checked, with its own position. Raises CorruptLogError on reaching damage."""
        end, wanted, next_offset = self.size, first_read, self.base_offset
        while position < end:
            wanted = min(wanted, end - position)
            data = self.disk.read(self.path, position, wanted)
            if len(data) < wanted:
                raise CorruptLogError(self.path, position + len(data), "the file shrank while the broker was using it")
            at_end = position + wanted == end
            with self._gate:
                batches, consumed, damage = self.batch_type.parse(data, at_end)
            for start, batch in batches:
                if batch.offsets[0] < next_offset:
                    reason = f"offset {batch.offsets[0]} is where {next_offset} or more belongs"
                    raise CorruptLogError(self.path, position + start, reason)
                next_offset = batch.next_offset
                yield position + start, batch
            if damage:
                damage = Damage(position + damage.start, position + damage.end, damage.reason)
                damage = damage._replace(reason=damage.reason + self._line_number(damage.start))
            if damage or (at_end and consumed < len(data)):
                raise UnreadableTail(self.path, position + consumed, damage)
            position += consumed
            wanted = max(_CHUNK, 2 * (len(data) - consumed))  # a batch larger than one read takes a larger read

    def _line_number(self, position: int) -> str:
        """For someone with the file in an editor, which a large one will not be."""
        if self.batch_type.FORMAT != "json" or position > 16 * _CHUNK:
            return ""
        lines_before = self.disk.read(self.path, 0, position).count(b"\n")
        return f"; see line {lines_before + 1}"

    def remove_derived(self) -> None:
        """Do this before changing or removing the segment, so that no crash leaves files that describe another.

        Recovery need not: the active segment's are rebuilt after it.
        """
        self.disk.remove(self.index_path)
        self.disk.remove(self.state_path)
        self.disk.sync_directory(self.path.parent)
