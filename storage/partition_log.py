"""One partition's log: append at the end, read from anywhere."""

import contextlib
import logging
import threading
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from storage.batch import NewBatch, StoredBatch
from storage.config import LogConfig
from storage.disk import Disk
from storage.errors import (
    CorruptLogError,
    InvalidRecordError,
    OffsetOutOfRangeError,
    SequenceError,
    StorageError,
    UncertainWriteError,
)
from storage.index import MAX_RELATIVE
from storage.record import ANONYMOUS, MAX_BATCH_RECORDS, NO_PRODUCER, KafkaRecord, Records
from storage.segment import NO_GATE, Gate
from storage.segments import Segments
from storage.writer import SegmentWriter

log = logging.getLogger("storage")

Appended = int | SequenceError | StorageError  # a batch's first offset, or why it has none


class PartitionLog:
    """Opens the log in `directory`, creating or recovering it. Raises CorruptLogError or StorageError if it cannot.

        log_start <= synced_end <= log_end

    Writers take turns on `_write_lock`, and readers on `_files_lock`. A writer takes the readers' lock only to add or
    remove a segment, and `sync` takes neither, so no read waits for an append's fsync. The properties take no lock.
    The order of locking is `cleaning`, `_write_lock`, `_files_lock`, `gate`: call nothing here while holding the gate.
    """

    def __init__(
        self, directory: Path | str, config: LogConfig | None = None, *, disk: Disk | None = None, gate: Gate = NO_GATE
    ) -> None:
        self.directory = Path(directory)
        self.config = config or LogConfig()
        self.disk = disk or Disk()
        self.gate = gate
        self.cleaning = threading.RLock()  # held by the cleaner, so that `close` can wait until it has no file open
        self._write_lock = threading.Lock()
        self._files_lock = threading.Lock()
        self._closed = False
        with self._explaining("open"):
            self._segments = Segments(self.disk, self.directory, self.config, gate)
        self._start_writer()

    @property
    def log_start(self) -> int:
        return self._segments.all[0].base_offset

    @property
    def log_end(self) -> int:
        """The offset that the next record will get."""
        return self._segments.builder.next_offset

    @property
    def synced_end(self) -> int:
        # The writer hears of an append first. A reader that ran ahead of `log_end` would take the records for a gap.
        return min(self._writer.synced_end, self.log_end)

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def failure(self) -> str | None:
        """Why the log takes no more writes, once an fsync has failed. What was synced before can still be read."""
        return self._writer.failure

    @property
    def last_epoch(self) -> int:
        return self._segments.state.epochs.last

    def end_of_epoch(self, epoch: int) -> tuple[int, int]:
        """The greatest epoch here that is at most `epoch`, and the offset at which it ends."""
        return self._segments.state.epochs.end_of(epoch, self.log_end)

    # Writing

    def append(self, value: bytes | None, key: bytes | None = None) -> int:
        """Append one record, sync it, and return its offset. The broker uses `append_batches`."""
        [result] = self.append_batches([NewBatch(Records([key], [value]))], max(self.last_epoch, 0))
        if not isinstance(result, int):
            raise result
        self.sync()
        return result

    def append_batches(self, batches: Sequence[NewBatch], epoch: int, now_ms: int | None = None) -> list[Appended]:
        """Give the batches their offsets and write them, with as few writes as can be. They are not yet synced."""
        now_ms = time.time_ns() // 1_000_000 if now_ms is None else now_ms
        for batch in batches:
            batch.check(epoch)
        results: list[Appended] = []
        with self._write_lock:
            while len(results) < len(batches):
                with self.gate:
                    verdicts, encoded = self._encode_run(batches, len(results), epoch, now_ms)
                try:
                    self._write(encoded)
                except StorageError as error:  # a roll in mid-run may have left the first of them written
                    end = self.log_end
                    verdicts = [error if isinstance(found, int) and found >= end else found for found in verdicts]
                results += verdicts
        return results

    def append_replicated(self, batches: Sequence[StoredBatch]) -> None:
        """Copy a leader's batches, byte for byte. They are not yet synced."""
        with self._write_lock:
            end = self.log_end
            # A batch can overlap our end, if an earlier leader had compacted the rest of it away.
            new = [batch for batch in batches if batch.next_offset > end]
            if new and new[0].offsets[0] < end:
                new[0] = new[0].part(end, MAX_BATCH_RECORDS, len(new[0].data))
            if any(later.offsets[0] < earlier.next_offset for earlier, later in pairwise(new)):
                raise InvalidRecordError("the offsets of replicated batches must rise")
            self._write([batch.converted(self.config.batch_type) for batch in new])

    def sync(self) -> None:
        """Make all that has been appended durable. Threads that call this together share one fsync."""
        self._writer.sync()

    def roll(self) -> None:
        """Close the active segment, unless it is empty, and start the next."""
        with self._write_lock:
            if self.log_end > self._segments.active.base_offset:
                self._roll(self.log_end)

    def truncate(self, offset: int) -> None:
        """Drop every batch that ends after `offset`. Only a follower does this, to agree with its leader.

        A copy of what is dropped stays beside the log: see cuts.py.
        """
        if offset < self.log_end:
            with self._rewriting() as segments:
                if offset < self.log_start:
                    segments.restart_at(offset)
                else:
                    segments.truncate(offset)

    def restart_at(self, offset: int) -> None:
        """Drop everything and go on from `offset`: for a follower whose leader no longer has what it needs next."""
        with self._rewriting() as segments:
            segments.restart_at(offset)

    def close(self) -> None:
        """Sync, and let go of every file. The directory may then be removed."""
        with self._write_lock, self._files_lock:
            was_open, self._closed = not self._closed, True
        with self.cleaning, self._write_lock:
            self._writer.close()
            if was_open:
                self._segments.manifest.update(self.synced_end)

    def check_files(self) -> None:
        """Raise SegmentChangedError if a segment has been tampered with, and bring the manifest up to date.

        A broker calls this about once a second, so that it notices even if nobody reads or writes.
        """
        with self.segments() as segments:
            segments.check_files()
            segments.manifest.update(self.synced_end)

    def __enter__(self) -> "PartitionLog":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Reading

    def read(self, offset: int, max_records: int = 100) -> list[KafkaRecord]:
        """Synced records from `offset` on. The broker uses `read_batches`."""
        while True:
            end = self.synced_end
            batches = self.read_batches(offset, end, max_records, max_bytes=2**62)
            if batches or end == self.synced_end:  # else compaction may have just replaced them with newer ones
                return [record for batch in batches for record in batch.records()]

    def read_batches(
        self, offset: int, end: int, max_records: int, max_bytes: int, *, whole: bool = False
    ) -> list[StoredBatch]:
        """The records from `offset` up to `end`, within both limits, but one at least if there is any.

        Batches are cut to fit, unless a follower asks for them `whole`.
        """
        found: list[StoredBatch] = []
        with self.segments() as segments:
            if not self.log_start <= offset <= self.log_end:
                raise OffsetOutOfRangeError(f"offset {offset} is outside {self.log_start} to {self.log_end}")
            if offset >= end or max_records < 1:
                return found
            for batch in _until_error(segments.batches_from(offset, min(end, offset + max_records) - 1, max_bytes)):
                if batch.offsets[0] >= end or (found and len(batch.data) > max_bytes):
                    break
                batch_end = batch.next_offset
                if not whole:
                    wanted = bisect_left(batch.offsets, end) - bisect_left(batch.offsets, offset)
                    if wanted <= 0:
                        break
                    batch = batch.part(offset, min(wanted, max_records), max_bytes)
                found.append(batch)
                max_records -= len(batch.offsets)
                max_bytes -= len(batch.data)
                if max_records <= 0 or max_bytes <= 0 or batch.next_offset < batch_end or batch_end >= end:
                    break
        return found

    def offset_for_time(self, timestamp: int) -> tuple[int, int] | None:
        """The offset and timestamp of the first record stamped `timestamp` or later."""
        with self.segments() as segments:
            for batch in segments.batches_since(timestamp):
                return next((row.offset, row.timestamp) for row in batch.records() if row.timestamp >= timestamp)
        return None

    @contextlib.contextmanager
    def segments(self) -> Iterator[Segments]:
        """Hold the segments still. Closed ones may be read, replaced or removed meanwhile; appends go on."""
        with self._files_lock, self._explaining("use"):
            if self._closed:
                raise StorageError(f"{self.directory} is closed")
            yield self._segments

    # Inside

    def _encode_run(
        self, batches: Sequence[NewBatch], start: int, epoch: int, now_ms: int
    ) -> tuple[list[Appended], list[StoredBatch]]:
        """Encode batches until a producer comes up twice: its second is judged only once its first is written."""
        verdicts: list[Appended] = []
        encoded: list[StoredBatch] = []
        producers, offset = set(), self.log_end
        for number in range(start, len(batches)):
            records, origin, may_start_anywhere = batches[number]
            if origin.producer == NO_PRODUCER:
                origin = ANONYMOUS
            else:
                if origin.producer in producers:
                    break
                producers.add(origin.producer)
                try:
                    repeat = self._segments.state.producers.check(origin, len(records), may_start_anywhere)
                except SequenceError as error:
                    verdicts.append(error)
                    continue
                if repeat is not None:
                    verdicts.append(repeat)
                    continue
            offsets = range(offset, offset + len(records))
            encoded.append(self.config.batch_type.encode(records, offsets, epoch, origin, now_ms))
            verdicts.append(offset)
            offset = offsets.stop
        return verdicts, encoded

    def _write(self, batches: list[StoredBatch]) -> None:
        """Write whole batches, with one `_write_run` for each segment that they go into.

        Roll before a batch that would take the segment past its size, or whose first offset is more than MAX_RELATIVE
        past the segment's, which the index could not hold. A segment without records never rolls.
        """
        run: list[StoredBatch] = []
        size = self._segments.active.size
        for batch in batches:
            too_far = batch.offsets[0] - self._segments.active.base_offset > MAX_RELATIVE
            holds_records = run or self.log_end > self._segments.active.base_offset
            if holds_records and (size + len(batch.data) > self.config.segment_bytes or too_far):
                self._write_run(run)
                self._roll(batch.offsets[0])
                run, size = [], 0
            run.append(batch)
            size += len(batch.data)
        self._write_run(run)

    def _write_run(self, run: list[StoredBatch]) -> None:
        if run:
            self._check_writable()
            self._writer.append(b"".join([batch.data for batch in run]), run[-1].next_offset)
            self._segments.note_appended(run)

    def _roll(self, base_offset: int) -> None:
        self._stop_writer()
        try:
            with self._explaining("add a segment to"):
                segment = self._segments.prepare_roll(base_offset)
            with self._files_lock:
                self._segments.finish_roll(segment)
        finally:
            self._start_writer()
        log.info("roll: %s is the new active segment", segment.path)

    @contextlib.contextmanager
    def _rewriting(self) -> Iterator[Segments]:
        with self._write_lock, self._files_lock:
            self._stop_writer()
            try:
                yield self._segments
            except Exception as error:  # the files are now anywhere between the old log and the new
                self._writer.fail(f"cutting it back failed ({error})")
                if isinstance(error, CorruptLogError):
                    raise
                raise UncertainWriteError(self.failure) from error
            self._start_writer()

    def _check_writable(self) -> None:
        if self.failure or self._closed:
            raise StorageError(self.failure or f"{self.directory} is closed")

    def _stop_writer(self) -> None:
        self._check_writable()
        self._writer.close()
        if self.failure:  # another thread's fsync failed just now, and a new writer would call those bytes synced
            raise UncertainWriteError(self.failure)

    def _start_writer(self) -> None:
        active = self._segments.active
        self._writer = SegmentWriter(self.disk, active.path, active.size, self.log_end, self.config.fsync)

    @contextlib.contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"cannot {action} {self.directory}: {error}") from error


def _until_error(batches: Iterator[StoredBatch]) -> Iterator[StoredBatch]:
    """Hand over the good batches that lie before damage. The next read starts at the damage, and gets the error."""
    first = next(batches, None)
    if first is not None:
        yield first
        with contextlib.suppress(CorruptLogError):
            yield from batches
