"""Which index entry does this read use? A PartitionLog writes some segments, and its reads are watched.

Each segment has ten batches and four entries, and somewhere a batch comes exactly one interval after an entry. Each
read wants a record in a batch that has no entry, and the entry after it is nearer than the right one.
"""

import random
from itertools import pairwise
from typing import NamedTuple

from labkit.exercises import pictures
from labkit.exercises.question import Answer, Part, Question, first_that_suits, listed
from labkit.exercises.stages import ScratchDisk, append_batches, open_log, scratch_folder
from storage import LogConfig, LogSegment, PartitionLog
from storage.index import ENTRY

_BATCHES = 10
_ENTRIES = 4


class Segment(NamedTuple):
    """What the files of one segment hold."""

    name: str
    base: int
    batches: dict[int, range]  # the offsets of each batch, by its position
    entries: dict[int, int]  # the relative offset in each entry, by its position

    @property
    def indexed(self) -> list[int]:
        return [self.base + relative for relative in self.entries.values()]


def draw(chance: random.Random) -> Question:
    interval = chance.randint(7, 14)
    disk = ScratchDisk()
    with scratch_folder() as folder, open_log(folder, LogConfig(index_interval=interval), disk) as log:
        log.restart_at(chance.randint(10, 700))
        segments = [first_that_suits(lambda: _write_segment(log, chance)) for _ in range(2)]
        wanted = [chance.choice(_tempting_offsets(segment)) for segment in segments]
        starts = []
        for offset in wanted:
            disk.read_positions.clear()
            log.read(offset, max_records=1)
            starts.append(disk.read_positions[0])

    first, second = segments
    relative = second.entries[starts[1]]
    parts = [
        Part(
            f"Which offsets have an entry in the index of {first.name}? List them.",
            Answer(tuple(first.indexed)),
            _explain_entries(first, interval),
            is_list=True,
        ),
        Part(
            f"At which byte of its segment does a read of offset {wanted[0]} start to scan?",
            Answer((starts[0],)),
            f"{_explain_read(first, wanted[0], starts[0])} Its batch starts at byte {starts[0]}.",
        ),
        Part(
            f"Which relative offset is in the entry that a read of offset {wanted[1]} uses?",
            Answer((relative,)),
            f"{_explain_read(second, wanted[1], starts[1])} The entry stores {second.base + relative} - {second.base}.",
        ),
    ]
    return Question("Which index entry does this read use?", _body(segments, interval), parts)


def _write_segment(log: PartitionLog, chance: random.Random) -> Segment | None:
    interval = log.config.index_interval
    log.roll()
    base = log.log_end
    append_batches(log, [chance.randint(1, interval * 2 // 3) for _ in range(_BATCHES)], chance)

    file = LogSegment(ScratchDisk(), log.directory, base, log.config.batch_type)
    batches = {position: range(batch.offsets[0], batch.next_offset) for position, batch in file.batches()}
    entries = {position: relative for relative, position in ENTRY.iter_unpack(file.index_path.read_bytes())}
    segment = Segment(file.path.name, base, batches, entries)
    return segment if _suits(segment, interval) else None


def _suits(segment: Segment, interval: int) -> bool:
    gaps = {later - earlier for earlier, later in pairwise(segment.indexed)}
    return len(segment.entries) == _ENTRIES and interval in gaps and len(gaps) > 1 and bool(_tempting_offsets(segment))


def _tempting_offsets(segment: Segment) -> list[int]:
    """Those for which neither their own batch, nor the nearest entry, nor the start of the file is the answer."""
    unindexed = [offset for start, batch in segment.batches.items() if start not in segment.entries for offset in batch]
    spans = list(pairwise(segment.indexed[1:]))
    return [offset for offset in unindexed if any((low + high) / 2 < offset < high for low, high in spans)]


def _explain_entries(segment: Segment, interval: int) -> str:
    later = [f"{high} ({high - low} records after {low})" for low, high in pairwise(segment.indexed)]
    return (
        f"The first batch, at {segment.base}, gets an entry. Each next entry goes to the first batch that starts "
        f"{interval} or more records after the last entry: {listed(later)}."
    )


def _explain_read(segment: Segment, offset: int, start: int) -> str:
    return (
        f"Offset {offset} is in {segment.name}, whose entries are for {listed(segment.indexed)}. The last at or before "
        f"{offset} is {segment.batches[start][0]}; a nearer one after it is no use, since a scan only goes forward."
    )


def _body(segments: list[Segment], interval: int) -> str:
    body = pictures.paragraph(
        f"A log with index_interval={interval} has these among its segments. Each box is a batch, with its offsets."
    )
    for segment in segments:
        boxes = [pictures.box(_span(batch), number % 2) for number, batch in enumerate(segment.batches.values())]
        rows = [
            [pictures.heading("Offsets"), *boxes],
            [pictures.heading("Starts at byte"), *map(pictures.cell, segment.batches)],
        ]
        body += pictures.table("segment", rows, segment.name)
    return body + pictures.rules(
        "Each segment has an index of its own. Its first batch gets an entry. A later batch gets one if its first "
        "offset is index_interval or more past the offset of the last entry.",
        "An entry is for its batch's first offset. It stores that as a relative offset, which is the offset minus the "
        "segment's first offset, together with the byte at which the batch starts.",
        "A read picks its segment, takes the last entry at or before the offset that it wants, and scans from there.",
    )


def _span(offsets: range) -> str:
    return f"{offsets[0]}\N{EN DASH}{offsets[-1]}" if len(offsets) > 1 else str(offsets[0])
