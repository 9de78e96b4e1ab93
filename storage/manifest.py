"""The manifest: which segments a log should have. Without it, a deleted segment looks like retention or compaction.

It is a text file with one segment's name on each line. Every segment that it names exists: a segment is added after it
is created, and struck out before it is removed. A segment that it does not name is no damage. A crash leaves those, and
so does whoever prepares a log by hand.

The file's own name says how far the log had got: manifest-60.txt. So an older copy of the directory that is copied over
this one cannot overwrite it, and the two manifests side by side give the copy away.
"""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from storage.batch import StoredBatch
from storage.disk import Disk
from storage.errors import CorruptLogError, LostRecordsError
from storage.segment import BASE_OFFSET, LogSegment, base_offsets, segment_path

MANIFEST_NAME = re.compile(r"manifest-(0|[1-9][0-9]{0,18})\.txt")
_LINE = re.compile(rf"^({BASE_OFFSET})\.log\r?$".encode(), re.MULTILINE)
_LOSSES_NAMED = 5


class Manifest:
    """Keeps the file in step with `segments`, which is the log's own list. It lives under the same lock as that list.

    Invariant: the file never names a segment that is gone. So only striking out has to be synced, and only it can fail.
    A manifest that lags behind an addition merely knows less.
    """

    def __init__(self, disk: Disk, directory: Path, segments: list[LogSegment]) -> None:
        self._disk = disk
        self._directory = directory
        self._segments = segments
        found = read_manifests(disk, directory)
        self._end = max(found, default=0)
        self._is_complete = found.get(self._end, []) == [segment.base_offset for segment in segments]
        for end in found.keys() - {self._end}:
            disk.remove(self._path(end))

    def update(self, end: int) -> None:
        """Record that the log has reached offset `end`, and make up for any write that failed before."""
        try:
            if not self._is_complete:
                self._disk.write_atomically(self._path(self._end), _lines(self._segments), sync=False)
                self._is_complete = True
            if end != self._end:
                self._disk.rename(self._path(self._end), self._path(end))
                self._end = end
        except OSError:
            self._is_complete = False

    def add(self, segment: LogSegment) -> None:
        """Call this once the new segment's name is durable."""
        if self._is_complete:
            try:
                with self._disk.open_append(self._path(self._end)) as file:
                    file.write(_lines([segment]))
            except OSError:
                self._is_complete = False
        self.update(segment.base_offset)

    def strike_out(self, doomed: list[LogSegment]) -> None:
        """Call this before removing segments. On a full disk the manifest goes instead, until `update` finds room."""
        going = set(doomed)
        try:
            self._disk.write_atomically(self._path(self._end), _lines(s for s in self._segments if s not in going))
        except OSError:
            self._is_complete = False
            self._disk.remove(self._path(self._end))
            self._disk.sync_directory(self._directory)

    def _path(self, end: int) -> Path:
        return self._directory / f"manifest-{end}.txt"


def _lines(segments: Iterable[LogSegment]) -> bytes:
    return "".join(f"{segment.path.name}\n" for segment in segments).encode()


def read_manifests(disk: Disk, directory: Path) -> dict[int, list[int]]:
    """The base offsets in each manifest, by the end in its name. A line that a crash has torn is skipped."""
    found = {}
    for match in filter(None, map(MANIFEST_NAME.fullmatch, disk.names(directory))):
        with contextlib.suppress(FileNotFoundError):  # `verify` may look while a broker renames it
            found[int(match[1])] = [int(base) for base in _LINE.findall(disk.read(directory / match[0]))]
    return found


class Loss(NamedTuple):
    """Records that a log once had, and the segment that held them."""

    path: Path
    text: str


def find_losses(disk: Disk, directory: Path, batch_type: type[StoredBatch]) -> list[Loss]:
    """The segments that are missing, or that an older copy has overwritten. No segment is read unless one has."""
    manifests = read_manifests(disk, directory)
    end = max(manifests, default=0)
    present = set(base_offsets(disk, directory))
    known = present.union(manifests.get(end, []))
    # A state file tells of its segment too, except before the log's start, where retention leaves one.
    start = min(known, default=0)
    known.update(base for base in base_offsets(disk, directory, ".state") if base >= start)
    # A copy is short in the segment that was active when it was taken.
    once_active = {max(listed, default=0) for listed in manifests.values()} if len(manifests) > 1 else set()

    losses = []
    bases = sorted(known)
    for base, stop in zip(bases, [*bases[1:], end]):
        if base not in present:
            span = f"offsets {base} to {stop - 1}"
            if base == bases[-1]:  # it may have grown since the manifest was last renamed
                span = f"{span} and any later ones" if stop > base else f"any offsets from {base} on"
            losses.append(Loss(segment_path(directory, base), f"is missing, with {span}"))
        elif base in once_active and (reached := _end_of(LogSegment(disk, directory, base, batch_type))) < stop:
            text = f"was overwritten by an older copy, which lacks offsets {reached} to {stop - 1}"
            losses.append(Loss(segment_path(directory, base), text))
    return losses


def raise_for_losses(disk: Disk, directory: Path, batch_type: type[StoredBatch]) -> None:
    if losses := find_losses(disk, directory, batch_type):
        named = [f"{loss.path.name} {loss.text}" for loss in losses[:_LOSSES_NAMED]]
        if len(losses) > _LOSSES_NAMED:
            named.append(f"`verify` lists {len(losses) - _LOSSES_NAMED} more")
        raise LostRecordsError(losses[0].path, 0, "; ".join(named))


def _end_of(segment: LogSegment) -> int:
    end = segment.base_offset
    with contextlib.suppress(CorruptLogError):  # the copy may have caught a write half made
        for _, batch in segment.batches():
            end = batch.next_offset
    return end
