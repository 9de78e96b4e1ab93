"""Reading the active segment after a stop of any kind, and telling a torn tail from damage.

A crash can spoil only what was not yet synced, and so not yet acknowledged. That is cut, and kept beside the segment.
Anything else may be acknowledged data, and is never cut: CorruptLogError names the file and the byte.
"""

import itertools
from pathlib import Path

from storage.batch import Damage
from storage.disk import is_out_of_room
from storage.events import EventKind, EventLog
from storage.formats.json_format import JsonBatch
from storage.segment import MAX_UNSYNCED, LogSegment, UnreadableTail


def recover_active(segment: LogSegment, start: int, events: EventLog) -> None:
    """Have the segment `track` each whole batch from position `start` on, and cut what a crash has torn.

    Other damage is raised. Finish with `_sync_recovered`, which leaves the segment synced and appendable.
    """
    try:
        for position, batch in segment.batches(start):
            segment.track(position, batch)
    except UnreadableTail as rest:
        if not is_torn(segment, rest.damage):
            raise
        text = f"recovery: cut a torn tail of {segment.size - rest.whole_up_to} bytes from {segment.path}"
        try:
            kept = cut_tail(segment, rest.whole_up_to)
            events.warning(EventKind.RECOVERY, f"{text}, and kept it as {kept.name}")
        except OSError as error:
            if not is_out_of_room(error):
                raise
            segment.truncate(rest.whole_up_to)  # the tail was never acknowledged, and the rest must be served
            events.warning(EventKind.RECOVERY, f"{text}; the disk has no room for a copy")
    _sync_recovered(segment)


def is_torn(segment: LogSegment, damage: Damage | None) -> bool:
    """Whether a crash explains why the segment's batches end before the file does.

    It does if the rest is merely incomplete (`damage` is None), or if the damaged line or frame overlaps a hole: zeros
    where the file grew but the data never arrived. A hole is a run of zeros that starts the line or frame, or is
    `SMALLEST_HOLE` long, and lies within MAX_UNSYNCED of the end; or one of any length that runs to the end.
    The format has the last word, through `has_other_cause`: zeros can also be data.
    """
    if damage is None:
        return True
    smallest = segment.batch_type.SMALLEST_HOLE
    nearby = segment.disk.read(segment.path, damage.start, damage.end - damage.start + smallest - 1)
    damaged = nearby[: damage.end - damage.start]
    hole = 0 if nearby.startswith(b"\0") else nearby.find(bytes(smallest))
    near_the_end = hole >= 0 and segment.size - (damage.start + hole) <= MAX_UNSYNCED
    if near_the_end or (damaged.endswith(b"\0") and _only_zeros_from(segment, damage.end)):
        return not segment.batch_type.has_other_cause(damaged)
    return False


def cut_tail(segment: LogSegment, position: int) -> Path:
    """Move the bytes from `position` on into the file that `spare_name` gives for ".torn", and update `segment.size`.

    Returns that file. The copy is durable before the segment is cut, so a second crash loses nothing either.
    """
    kept = spare_name(segment, ".torn")
    segment.disk.write_atomically(kept, segment.disk.read(segment.path, position))
    segment.truncate(position)
    return kept


def spare_name(segment: LogSegment, suffix: str) -> Path:
    """An unused name beside the segment, such as 0000000000.log.1.torn."""
    names = (segment.path.with_name(f"{segment.path.name}.{number}{suffix}") for number in itertools.count(1))
    return next(name for name in names if not segment.disk.exists(name))


def _only_zeros_from(segment: LogSegment, position: int) -> bool:
    starts = range(position, segment.size, MAX_UNSYNCED)
    return not any(segment.disk.read(segment.path, start, MAX_UNSYNCED).strip(b"\0") for start in starts)


def _sync_recovered(segment: LogSegment) -> None:
    """After kill -9, what we just read may still be only in the page cache. Sync it before anyone is told of it."""
    if segment.size:
        with segment.disk.open_append(segment.path) as file:
            if segment.batch_type is JsonBatch and segment.disk.read(segment.path, segment.size - 1) != b"\n":
                file.write(b"\n")  # a whole last line, saved by an editor without its newline
                segment.size += 1
            file.sync()
