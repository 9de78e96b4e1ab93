"""Cleaning a log: retention deletes its oldest segments, and compaction (compaction.py) thins out the closed ones.

Neither touches a segment that reaches the high watermark: a record there may yet be truncated away, or be needed by a
follower that is in sync (KAFKA-5634).
"""

from collections.abc import Callable

from storage.cleaning.compaction import Compactor, Interrupted
from storage.errors import InvalidRecordError, StorageError
from storage.events import EventKind
from storage.partition_log import PartitionLog
from storage.segments import LogSegments

RETRY_MS = 10_000  # after a failure: on a full disk, each try would fill the little room that appends could use


class Cleaner:
    """Applies one log's retention and compaction settings, each time that the broker calls `clean`.

    Invariant: it removes nothing at or past the high watermark. One thread uses it at a time, under the log's
    `cleaning` lock. It holds the segments only for short steps, so appends, reads and truncation go on meanwhile.
    """

    def __init__(self, log: PartitionLog) -> None:
        self._log = log
        self._compactor = Compactor(log)
        self._failure: tuple[int, str] | None = None  # when compaction last failed, and why

    def clean(self, high_watermark: int, now_ms: int, should_stop: Callable[[], bool]) -> None:
        """Do what is due. Raises StorageError or CorruptLogError; then nothing is lost, and it may be called again."""
        log = self._log
        with log.cleaning:
            if log.closed or log.failure:
                return
            try:
                if log.config.retention_ms is not None or log.config.retention_bytes is not None:
                    self._retain(high_watermark, now_ms, should_stop)
                if log.config.cleanup == "compact":
                    self._compact(high_watermark, now_ms, should_stop)
            except StorageError:
                if not log.closed:  # else its topic was deleted under us, which is no failure
                    raise

    def _compact(self, high_watermark: int, now_ms: int, should_stop: Callable[[], bool]) -> None:
        if self._failure and 0 <= now_ms - self._failure[0] < RETRY_MS:
            raise StorageError(self._failure[1])
        try:
            self._compactor.compact(high_watermark, should_stop)
        except Interrupted:
            pass  # the next call takes it up again
        except (OSError, StorageError, InvalidRecordError) as error:
            self._failure = now_ms, f"cannot compact {self._log.directory}: {error}"
            raise StorageError(self._failure[1]) from error

    def _retain(self, high_watermark: int, now_ms: int, should_stop: Callable[[], bool]) -> None:
        while not should_stop():
            with self._log.segments() as segments:
                oldest = segments.all[0]
                is_active = len(segments.all) == 1
                end = self._log.log_end if is_active else segments.all[1].base_offset
                if end > high_watermark or end == oldest.base_offset:
                    return
                reason = self._why_oldest_must_go(segments, now_ms)
                if reason is None:
                    return
                if not is_active:
                    segments.remove_first()
                    text = f"retention: deleted {oldest.path}, {reason}; the log now starts at offset {end}"
                    self._log.events.info(EventKind.CLEANING, text)
            if is_active:
                self._log.roll()  # the next turn looks at it again, in case a record came in just now

    def _why_oldest_must_go(self, segments: LogSegments, now_ms: int) -> str | None:
        retention_ms = self._log.config.retention_ms
        retention_bytes = self._log.config.retention_bytes
        if retention_bytes is not None and len(segments.all) > 1:
            rest = sum(segment.size for segment in segments.all[1:])
            if rest >= retention_bytes:
                return f"as the {rest} bytes after it are enough for retention_bytes={retention_bytes}"
        if retention_ms is not None and segments.summary(0).max_timestamp < now_ms - retention_ms:
            return f"as all its records are older than retention_ms={retention_ms}"
        return None
