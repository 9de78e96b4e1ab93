"""One partition's log: append at the end, read from anywhere.

    append_batches   gives each batch its offsets, recognises a producer's retry, and rolls to a new segment when the
                     active one is full. `LogSegment.append` then writes the bytes.
    sync             makes them durable, with one fsync for all the threads that wait. Only then may the broker say OK.
    read_batches     picks the segment by its first offset. `LogSegment.read` then finds the batch in it.

Opening a log checks all of its last segment. A half-written line at the end is what a crash leaves, and was never
acknowledged, so it is cut off; any other damage is raised. That rule is `recover_active` in recovery.py.
"""

import contextlib
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from storage import new_log, recovery_point, truncation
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
from storage.events import EventKind, EventLog
from storage.index import MAX_RELATIVE
from storage.record import (
    ANONYMOUS,
    MAX_BATCH_RECORDS,
    MAX_EPOCH,
    MAX_NUMBER,
    NO_PRODUCER,
    NO_TIMESTAMP,
    KafkaRecord,
    Records,
)
from storage.segment import NO_LOCK, CpuLock, LogSegment, find_segment
from storage.segments import LogSegments

OffsetOrError = int | SequenceError | StorageError  # a batch's first offset, or why it has none


class PartitionLog(contextlib.AbstractContextManager["PartitionLog"]):
    """Opens the log in `directory`, creating or recovering it. Raises CorruptLogError or StorageError if it cannot.

    Invariant: log_start <= synced_end <= log_end. Every record before `log_end` can be read, and every record before
    `synced_end` survives a power cut. Any thread may look at these three without a lock; only the log changes them.

    Any thread may call any method. Appends take turns on `_write_lock`, reads on `_segments_lock`, and fsyncs on
    `_sync_lock`. So neither a read nor the next append waits for an fsync. Locks are taken in this order: `cleaning`,
    `_write_lock`, `_segments_lock`, `_sync_lock`, `gate`. The last is the broker's FairLock, which the log holds while
    it encodes or parses, so call nothing here while holding it.
    """

    def __init__(
        self,
        directory: Path | str,
        config: LogConfig | None = None,
        *,
        disk: Disk | None = None,
        gate: CpuLock = NO_LOCK,
        events: EventLog | None = None,
    ) -> None:
        self.directory = Path(directory)
        self.config = config or LogConfig()
        self.disk = disk or Disk()
        self.gate = gate
        self.events = events or EventLog("storage")
        self.closed = False
        self.cleaning = threading.RLock()  # held by the cleaner, so that `close` can wait until it has no file open
        self._write_lock = threading.Lock()
        self._segments_lock = threading.Lock()
        self._sync_lock = threading.Lock()
        self._batch_type = self.config.batch_type
        with self._explaining("open"):
            self._segments = LogSegments(self.disk, self.directory, self.config, gate, self.events)  # and recovers
        self._active: LogSegment = self._segments.active
        self.log_end = self._active.next_offset  # the offset that the next record will get
        self.synced_end = self.log_end

    @property
    def log_start(self) -> int:
        return self._segments.all[0].base_offset

    @property
    def horizon(self) -> int:
        """Tombstones before this offset may have expired. See horizon.py."""
        return self._segments.horizon

    @property
    def failure(self) -> str | None:
        """Why the log takes no more writes, once an fsync has failed. What was synced before can still be read."""
        return self._active.failure

    @property
    def last_epoch(self) -> int:
        return self._active.state.epochs.last

    def end_of_epoch(self, epoch: int) -> tuple[int, int]:
        """The greatest leader epoch here that is at most `epoch`, and the offset at which it ends."""
        return self._active.state.epochs.end_of(epoch, self.log_end)

    def configure(self, config: LogConfig) -> None:
        """Go by other settings from now on. A new `index_interval` applies from the next segment."""
        if (config.format, config.fsync) != (self.config.format, self.config.fsync):
            raise ValueError("the format and fsync of an open log cannot change")
        self.config = self._segments.config = config

    # Writing

    def append(self, value: bytes | None, key: bytes | None = None) -> int:
        """Append one record, sync it, and return its offset. The broker uses `append_batches`."""
        [result] = self.append_batches([NewBatch(Records([key], [value]))], max(self.last_epoch, 0))
        if not isinstance(result, int):
            raise result
        self.sync()
        return result

    def append_batches(
        self, batches: Sequence[NewBatch], epoch: int, now_ms: int | None = None,
        on_written: Callable[[list[StoredBatch]], object] = bool,
    ) -> list[OffsetOrError]:  # fmt: skip
        """Give the batches their offsets and write them, with as few writes as can be. They are not yet synced.

        `on_written` is shown them as they now lie in the file.
        """
        now_ms = time.time_ns() // 1_000_000 if now_ms is None else now_ms
        for batch in batches:
            _validate(batch, epoch)
        results: list[OffsetOrError] = []
        with self._write_lock:
            while len(results) < len(batches):  # one round, unless a producer has several batches here
                with self.gate:
                    outcomes, encoded = self._assign_offsets(batches, len(results), epoch, now_ms)
                try:
                    self._write(encoded)
                    on_written(encoded)
                except StorageError as error:
                    # Those that lie before the log's end were written all the same, ahead of a roll that failed.
                    outcomes = [error if isinstance(one, int) and one >= self.log_end else one for one in outcomes]
                results += outcomes
        return results

    def _assign_offsets(
        self, batches: Sequence[NewBatch], start: int, epoch: int, now_ms: int
    ) -> tuple[list[OffsetOrError], list[StoredBatch]]:
        """The outcome for each batch from number `start` on, and the encoded form of those that are to be written.

        A retry gets the offset that it got the first time, and is not written again. This stops when a producer comes
        up twice, because its second batch can be judged only once its first is in the log.
        """
        outcomes: list[OffsetOrError] = []
        encoded: list[StoredBatch] = []
        producers = set()
        offset = self.log_end
        for number in range(start, len(batches)):
            records, origin, may_start_anywhere = batches[number]
            if origin.producer == NO_PRODUCER:
                origin = ANONYMOUS
            else:
                if origin.producer in producers:
                    break
                producers.add(origin.producer)
                try:
                    earlier_offset = self._active.state.producers.check(origin, len(records), may_start_anywhere)
                except SequenceError as error:
                    outcomes.append(error)
                    continue
                if earlier_offset is not None:
                    outcomes.append(earlier_offset)
                    continue
            offsets = range(offset, offset + len(records))
            encoded.append(self._batch_type.encode(records, offsets, epoch, origin, now_ms))
            outcomes.append(offset)
            offset = offsets.stop
        return outcomes, encoded

    def append_replicated(self, batches: Sequence[StoredBatch]) -> None:
        """Copy a leader's batches, byte for byte. They are not yet synced."""
        with self._write_lock:
            new = [batch for batch in batches if batch.next_offset > self.log_end]
            # A batch can overlap our end, if an earlier leader had compacted the rest of it away.
            if new and new[0].offsets[0] < self.log_end:
                new[0] = new[0].part(self.log_end, MAX_BATCH_RECORDS, len(new[0].data))
            if any(later.offsets[0] < earlier.next_offset for earlier, later in pairwise(new)):
                raise InvalidRecordError("the offsets of replicated batches must rise")
            self._write([batch.converted(self._batch_type) for batch in new])

    def _write(self, batches: list[StoredBatch]) -> None:
        """Write whole batches, with one `_append_to_active` for each segment that they go into.

        Roll before a batch that would take the segment past its size, or whose first offset is more than MAX_RELATIVE
        past the segment's, which the index could not hold. A segment without records never rolls.
        """
        gathered: list[StoredBatch] = []
        size = self._active.size
        for batch in batches:
            too_large = size + len(batch.data) > self.config.segment_bytes
            too_far = batch.offsets[0] - self._active.base_offset > MAX_RELATIVE
            holds_records = gathered or self.log_end > self._active.base_offset
            if holds_records and (too_large or too_far):
                self._append_to_active(gathered)
                self._roll(batch.offsets[0])
                gathered = []
                size = 0
            gathered.append(batch)
            size += len(batch.data)
        self._append_to_active(gathered)

    def _append_to_active(self, batches: list[StoredBatch]) -> None:
        if not batches:
            return
        if self.failure or self.closed:
            raise self._unwritable()
        if self._segments.is_new:
            self._make_durable()
        self._active.append(batches)
        self.log_end = self._active.next_offset  # only now, so that whoever sees the new end can read up to it
        if not self.config.fsync:
            self.synced_end = self.log_end
        if self._active.batches_past_point >= recovery_point.BATCHES_BETWEEN:
            recovery_point.save_recovery_point(self._active)

    def sync(self) -> None:
        """Return once all that was appended before this call is durable. Raises UncertainWriteError if the disk fails.

        Threads that call this together share one fsync (group commit): while one runs, the others queue for the lock,
        and the first of them then syncs for them all.
        """
        needed = self.log_end
        if self.config.fsync and self.synced_end < needed:
            with self._sync_lock:
                # The fsync that we queued behind may have covered us too, or a truncation have cut what we wrote.
                if self.synced_end < min(needed, self.log_end):
                    covered = self.log_end
                    self._active.flush()
                    self.synced_end = covered

    def roll(self) -> None:
        """Close the active segment, unless it is empty, and start the next."""
        with self._write_lock:
            if self.log_end > self._active.base_offset:
                self._roll(self.log_end)

    def _roll(self, base_offset: int) -> None:
        self._stop_appending()
        with self._explaining("add a segment to"):
            segment = self._segments.prepare_roll(base_offset)
        with self._segments_lock:
            self._segments.finish_roll(segment)
            self._resume_appending()
        self.events.info(EventKind.ROLL, f"roll: {segment.path} is the new active segment")

    # Reading

    def read(self, offset: int, max_records: int = 100) -> list[KafkaRecord]:
        """Synced records from `offset` on. The broker uses `read_batches`."""
        while True:
            end = self.synced_end
            batches = self.read_batches(offset, end, max_records, max_bytes=2**62)
            if batches or end == self.synced_end:  # else compaction may have just replaced them with newer ones
                return [record for batch in batches for record in batch.records()]

    def read_batches(
        self, offset: int, end: int, max_records: int, max_bytes: int, *, whole: bool = False, as_stored: bool = False
    ) -> list[StoredBatch]:
        """The records from `offset` up to `end`, within both limits, but one at least if there is any.

        Batches are cut to fit, unless they are wanted `whole`. A follower wants them `as_stored` too: with what
        compaction has left for its sake, which is no business of a consumer's.
        """
        found: list[StoredBatch] = []
        with self.segments():
            if not self.log_start <= offset <= self.log_end:
                raise OffsetOutOfRangeError(f"offset {offset} is outside {self.log_start} to {self.log_end}")
            if offset >= end or max_records < 1:
                return found
            try:
                for stored in self._batches_from(offset, min(end, offset + max_records) - 1, max_bytes):
                    if stored.offsets[0] >= end or (found and len(stored.data) > max_bytes):
                        break
                    if stored.is_placeholder and not as_stored:
                        continue
                    if stored.sent and not as_stored:
                        stored = stored.select([0])
                    wanted = bisect_left(stored.offsets, end) - bisect_left(stored.offsets, offset)
                    if wanted <= 0 and not whole:
                        break
                    batch = stored if whole else stored.part(offset, min(wanted, max_records), max_bytes)
                    found.append(batch)
                    max_records -= len(batch.offsets)
                    max_bytes -= len(batch.data)
                    was_cut = batch.offsets[-1] < stored.offsets[-1]
                    if max_records <= 0 or max_bytes <= 0 or was_cut or stored.offsets[-1] >= end - 1:
                        break
            except CorruptLogError:
                if not found:  # else hand over what lies before the damage; the next read starts there, and is told
                    raise
        return found

    def _batches_from(self, offset: int, last_wanted: int, max_bytes: int) -> Iterator[StoredBatch]:
        """Every batch that ends after `offset`, from one segment after another."""
        segments = self._segments.all
        for number in range(find_segment(segments, offset), len(segments)):
            if segments[number] is self._active:
                self._active.check_file(may_grow=True)
                batches = self._active.read(offset, last_wanted, max_bytes)
            else:  # the same two calls, once the segment's index has been loaded from its file
                batches = self._segments.read(number, offset, last_wanted, max_bytes)
            for _, batch in batches:
                yield batch

    def offset_for_time(self, timestamp: int, start: int = 0) -> tuple[int, int] | None:
        """The offset and timestamp of the first record from offset `start` on that is stamped `timestamp` or later."""
        with self.segments() as segments:
            for batch in segments.batches_since(timestamp, start):
                for record in batch.records():
                    if record.offset >= start and record.timestamp >= timestamp:
                        return record.offset, record.timestamp
        return None

    @contextlib.contextmanager
    def segments(self) -> Iterator[LogSegments]:
        """Hold the list of segments still. The holder may read, replace or remove closed ones; appends go on."""
        with self._segments_lock, self._explaining("use"):
            if self.closed:
                raise StorageError(f"{self.directory} is closed")
            yield self._segments

    # Cutting back, which only a follower does. See truncation.py.

    def truncate(self, offset: int) -> None:
        """Drop every batch that ends after `offset`, to agree with the leader. A copy stays beside the log."""
        if offset < self.log_end:
            with self._cutting_back(offset):
                if offset < self.log_start:
                    truncation.restart_at(self._segments, offset)
                else:
                    truncation.truncate(self._segments, offset)

    def restart_at(self, offset: int) -> None:
        """Drop everything and go on from `offset`: for a follower whose leader no longer has what it needs next."""
        with self._cutting_back(offset):
            truncation.restart_at(self._segments, offset)

    def copy_afresh(self, offset: int, horizon: int) -> None:
        """Like `restart_at`, for a follower that may have missed a tombstone. It takes its leader's horizon.

        No copy is kept, since the leader has all that is not deleted. The log is emptied first: with the new horizon,
        what it held would pass for safe.
        """
        with self._cutting_back(offset, keep_copy=False):
            truncation.restart_at(self._segments, offset)
            self._segments.set_horizon(horizon)

    def lower_horizon_to_end(self) -> None:
        """For a log that must lead although it ends before its horizon. New records have not been compacted."""
        with self.segments() as segments:
            segments.set_horizon(min(segments.horizon, self.log_end))

    @contextlib.contextmanager
    def _cutting_back(self, offset: int, keep_copy: bool = True) -> Iterator[None]:
        with self._write_lock:
            self._stop_appending()
            if self._segments.is_new:
                self._make_durable()
            with self._segments_lock:
                try:
                    if keep_copy and offset < self.log_end:
                        doomed = self._batches_from(offset, self.log_end, truncation.MAX_CUT_BYTES)
                        truncation.keep_cut(self._segments, doomed)
                    yield
                except Exception as error:  # the files are now anywhere between the old log and the new
                    self._active.fail(f"cutting it back failed ({error})")
                    if isinstance(error, CorruptLogError):
                        raise
                    raise UncertainWriteError(self.failure) from error
                self._resume_appending()

    # Checking and closing

    def check_files(self) -> None:
        """Raise SegmentChangedError if a segment has been tampered with, and bring the manifest up to date.

        A broker's cleaner calls this at each visit, so that it notices even if nobody reads or writes.
        """
        with self.segments() as segments:
            segments.check_files()
            segments.manifest.update(self.synced_end)

    def close(self) -> None:
        """Sync, and let go of every file. The directory may then be removed."""
        with self._write_lock, self._segments_lock:
            was_open = not self.closed
            self.closed = True
        with self.cleaning, self._write_lock:
            self._sync_and_close_file()
            if was_open:
                self._segments.manifest.update(self.synced_end)

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Changing the active segment. The caller holds `_write_lock`.

    def _make_durable(self) -> None:
        """A new log's files are synced only now, before its first change. See new_log.py."""
        new_log.sync_files(self._active)
        with self._segments_lock:
            self._segments.manifest.add(self._active)
            self._segments.is_new = False

    def _stop_appending(self) -> None:
        if self.failure or self.closed:
            raise self._unwritable()
        self._sync_and_close_file()
        if self.failure:  # another thread's fsync failed just now, and to go on would call those bytes synced
            raise UncertainWriteError(self.failure)

    def _sync_and_close_file(self) -> None:
        """It syncs even with fsync off, so that only the last segment of a log can ever be torn."""
        with self._sync_lock:
            try:
                if not self.failure:
                    if self._active.synced_size < self._active.size:
                        self._active.flush()
                    self.synced_end = self.log_end
            finally:
                self._active.close_file()

    def _resume_appending(self) -> None:
        """Go on at the end of what is now the last segment, all of which is durable."""
        with self._sync_lock:
            self._active = self._segments.active
            end = self._active.next_offset
            self.synced_end = min(self.synced_end, end)  # in this order, nobody sees it beyond `log_end`
            self.log_end = end
            self.synced_end = end

    def _unwritable(self) -> StorageError:
        return StorageError(self.failure or f"{self.directory} is closed")

    @contextlib.contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        """Turn the system's error into one that says what was being done, and to which log."""
        try:
            yield
        except OSError as error:
            raise StorageError(f"cannot {action} {self.directory}: {error}") from error


def _validate(batch: NewBatch, epoch: int) -> None:
    """Raise InvalidRecordError for what could be written but never read back."""
    if not 1 <= len(batch.records) <= MAX_BATCH_RECORDS:
        raise InvalidRecordError(f"a batch holds 1 to {MAX_BATCH_RECORDS} records, not {len(batch.records)}")
    producer, producer_epoch, sequence = batch.origin if batch.origin.producer != NO_PRODUCER else (0, 0, 0)
    if not (0 <= epoch <= MAX_EPOCH and 0 <= producer_epoch <= MAX_EPOCH):
        raise InvalidRecordError(f"an epoch must be from 0 to {MAX_EPOCH}")
    if not (0 <= producer <= MAX_NUMBER and 0 <= sequence <= MAX_NUMBER):
        raise InvalidRecordError(f"a producer and a sequence must be from 0 to {MAX_NUMBER}")
    timestamps = batch.records.timestamps if isinstance(batch.records, Records) else None  # packed ones are checked
    if timestamps and not NO_TIMESTAMP <= min(timestamps) <= max(timestamps) <= MAX_NUMBER:
        raise InvalidRecordError("timestamp must be a whole number of milliseconds since 1970")
