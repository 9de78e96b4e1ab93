"""Cutting a log back, as a follower must when its last records are not the leader's.

Segments go newest first, so a crash at any step leaves a shorter log and never one with a hole. What is cut, such as a
deposed leader's last writes, is first copied to a file for a person to look at.

`PartitionLog` calls these with appends and reads locked out.
"""

import contextlib
import copy
import re
from collections.abc import Iterator

from storage.batch import StoredBatch
from storage.errors import CorruptLogError
from storage.events import EventKind
from storage.segment import LogSegment, find_segment, segment_path
from storage.segments import LogSegments

MAX_CUT_BYTES = 16 << 20  # of one cut, rounded up to a whole batch: a failover waits for the copy
KEPT_CUTS = 8
_CUT_NAME = re.compile(r"[0-9]+\.log\.([0-9]+)\.cut")


def truncate(segments: LogSegments, offset: int) -> None:
    """Drop every batch that ends after `offset`."""
    number = find_segment(segments.all, offset)
    position, _ = next(segments.read(number, offset, offset, 1), (segments.all[number].size, None))
    if later := segments.all[number + 1 :]:
        segments.manifest.strike_out(later)
    _cut_at(segments, number, position)
    savepoints = [savepoint for savepoint in segments.active.savepoints if savepoint.size <= position]
    if savepoints:
        segments.recover(_restore(savepoints, position), start=savepoints[-1].size)
    else:
        segments.reload(segments.active.base_offset)
    segments.manifest.update(segments.active.next_offset)


def restart_at(segments: LogSegments, offset: int) -> None:
    """Drop everything. The next record will have `offset`."""
    segments.manifest.strike_out(segments.all)
    segments.derived.remove_states_before(segments.all[0].base_offset)
    _cut_at(segments, 0, 0)
    segments.disk.rename(segments.active.path, segment_path(segments.directory, offset))  # a new file would need room
    segments.reload(offset)
    segments.manifest.add(segments.active)


def _cut_at(segments: LogSegments, number: int, position: int) -> None:
    segments.truncations += 1
    while len(segments.all) > number + 1:
        segments.delete(len(segments.all) - 1)
    segments.derived.remove(segments.active)
    segments.active.truncate(position)


def _restore(savepoints: list[LogSegment], size: int) -> LogSegment:
    """The segment, now of `size` bytes, knowing only what it knew at the last of these savepoints."""
    segment = copy.copy(savepoints[-1])
    segment.size = size
    segment.savepoints = savepoints
    segment.state = segment.state.copy()  # the savepoint may be needed again
    # To be cheap, a savepoint shares both indexes with its segment, so they have grown since.
    segment.index = segment.index.before(segment.next_offset)
    segment.time_marks = [(time, offset) for time, offset in segment.time_marks if offset < segment.next_offset]
    return segment


def keep_cut(segments: LogSegments, doomed: Iterator[StoredBatch]) -> None:
    """Copy the first of the batches into <first offset>.log.<n>.cut. No failure here may stop the cut itself."""
    disk, directory = segments.disk, segments.directory
    try:
        batches = _first_few(doomed)
        if not batches:
            return
        earlier = sorted((int(cut[1]), cut[0]) for cut in map(_CUT_NAME.fullmatch, disk.names(directory)) if cut)
        number = earlier[-1][0] + 1 if earlier else 1
        path = segment_path(directory, batches[0].offsets[0], f".log.{number}.cut")
        disk.write_atomically(path, b"".join(batch.data for batch in batches))
    except OSError as error:
        text = f"cannot keep a copy of what is cut from {directory}: {error.strerror or error}"
        segments.events.warning(EventKind.NOTE, text)
        return
    segments.events.warning(
        EventKind.NOTE,
        f"kept offsets {batches[0].offsets[0]} to {batches[-1].offsets[-1]}, which are being cut; "
        f"see them with: python3 -m storage dump {path}",
    )
    for _, name in earlier[: 1 - KEPT_CUTS]:
        with contextlib.suppress(OSError):
            disk.remove(directory / name)


def _first_few(doomed: Iterator[StoredBatch]) -> list[StoredBatch]:
    batches = []
    size = 0
    with contextlib.suppress(CorruptLogError):  # keep what lies before the damage
        for batch in doomed:
            batches.append(batch)
            size += len(batch.data)
            if size >= MAX_CUT_BYTES:
                break
    return batches
