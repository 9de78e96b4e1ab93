"""One file of records, and the index that finds a place in it.

    0000000200.log      the records from offset 200 on, one a line
    0000000200.index    for every hundredth record or so: its offset, and the byte at which its line starts

Lines differ in length, so no sum gives the place of offset 731. The index gives a place a little before it, and a short
scan does the rest. An entry for each record would save that scan, and make the index a hundred times larger.

The log is the truth. The index is derived from it, so it is never synced, and is made anew at each start.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

import disk
from errors import KafkaError
from kafka_record import KafkaRecord

INDEX_ENTRY = struct.Struct(">II")  # the offset less the segment's first, and the position in the file


class LogSegment:
    """Invariant: the file holds `size` bytes of whole batches, from `base_offset` up to but not `next_offset`."""

    def __init__(self, directory: Path, base_offset: int, index_interval: int) -> None:
        self.path = directory / f"{base_offset:010d}.log"
        self.index_path = self.path.with_suffix(".index")
        self.base_offset = base_offset
        self.next_offset = base_offset
        self.size = 0
        self._index_interval = index_interval
        self._next_to_index = base_offset  # the first batch that starts here or later gets an entry
        self.index_path.write_bytes(b"")
        disk.create(self.path)

    def append(self, batch: list[KafkaRecord], lines: bytes) -> None:
        disk.append(self.path, lines)
        self._note_batch(batch, len(lines))

    def flush(self) -> None:
        disk.sync(self.path)

    def read(self, offset: int) -> Iterator[KafkaRecord]:
        """The records from `offset` to the end of the segment."""
        with open(self.path, "rb") as file:
            file.seek(self._position_before(offset))
            for line in file:
                record = self._decode(line, file.tell() - len(line))
                if record.offset >= offset:
                    yield record

    def recover(self) -> Iterator[list[KafkaRecord]]:
        """Go through the file, as if each of its batches were being appended again, and yield them.

        A crash in the middle of a write leaves a *torn tail*: a last line with no end, or a last batch that is short of
        lines. That is not counted in `size`. Anything else that is wrong was not done by a crash, and raises.
        """
        batch: list[KafkaRecord] = []
        position = 0
        with open(self.path, "rb") as file:
            for line in file:
                if not line.endswith(b"\n"):
                    return
                record = self._decode(line, position)
                if record.offset != self.next_offset + len(batch):
                    raise self._damage(position, f"offset {record.offset} is out of order")
                batch.append(record)
                position += len(line)
                if len(batch) == 1 + batch[0].follow:
                    self._note_batch(batch, position - self.size)
                    yield batch
                    batch = []

    def cut_torn_tail(self) -> None:
        """Nobody was told that those bytes were stored, so nothing is lost. Left there, they would spoil the next line.

        This syncs the file too. What the last process wrote and did not live to sync is about to be shown to consumers.
        """
        if torn := self.path.stat().st_size - self.size:
            print(f"cut a torn tail of {torn} bytes from {self.path}", flush=True)
        disk.truncate(self.path, self.size)

    def _note_batch(self, batch: list[KafkaRecord], size: int) -> None:
        first = batch[0].offset
        if first >= self._next_to_index:
            disk.append(self.index_path, INDEX_ENTRY.pack(first - self.base_offset, self.size))
            self._next_to_index = first + self._index_interval
        self.size += size
        self.next_offset += len(batch)

    def _position_before(self, offset: int) -> int:
        """The position in the last entry at or before `offset`. Entries are of one size, so a binary search can jump
        to any of them without reading the rest."""
        with open(self.index_path, "rb") as index:

            def entry(number: int) -> tuple[int, ...]:
                index.seek(number * INDEX_ENTRY.size)
                return INDEX_ENTRY.unpack(index.read(INDEX_ENTRY.size))

            numbers = range(self.index_path.stat().st_size // INDEX_ENTRY.size)
            after = bisect_right(numbers, offset - self.base_offset, key=lambda number: entry(number)[0])
            return entry(after - 1)[1] if after else 0

    def _decode(self, line: bytes, position: int) -> KafkaRecord:
        try:
            return KafkaRecord.decode(line)
        except ValueError as problem:
            raise self._damage(position, str(problem)) from None

    def _damage(self, position: int, problem: str) -> KafkaError:
        return KafkaError("CORRUPT_LOG", f"the line at byte {position} of {self.path} is damaged: {problem}")
