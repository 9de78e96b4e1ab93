"""Cleaning a log: retention deletes its oldest segments, and compaction (compaction.py) thins out the closed ones.

Neither touches a segment that reaches the high watermark: a record there may yet be truncated away, or be needed by a
follower that is in sync (KAFKA-5634).
"""

import logging
from collections.abc import Callable

from storage.compaction import Compactor, Interrupted
from storage.errors import CorruptLogError, InvalidRecordError, StorageError
from storage.partition_log import PartitionLog
from storage.segments import Segments

logger = logging.getLogger("storage")

RETRY_MS = 10_000  # after a failure: on a full disk, each try would fill the little room that appends could use


class Cleaner:
    """For one thread at a time. Appends, reads, truncation and `close` may all go on meanwhile."""

    def __init__(self, log: PartitionLog) -> None:
        self._log = log
        self._compactor = Compactor(log)
        self._failed_at: dict[str, int] = {}

    def clean(self, high_watermark: int, now_ms: int, should_stop: Callable[[], bool]) -> None:
        """Do what is due. A disk error or damage is logged, not raised: nothing is lost, and it is tried again."""
        config = self._log.config
        if config.retention_ms is not None or config.retention_bytes is not None:
            self._attempt("retention", now_ms, lambda: self._retain(high_watermark, now_ms, should_stop))
        if config.cleanup == "compact":
            self._attempt("compaction", now_ms, lambda: self._compactor.compact(high_watermark, should_stop))

    def _attempt(self, job: str, now_ms: int, work: Callable[[], None]) -> None:
        if 0 <= now_ms - self._failed_at.get(job, now_ms + 1) < RETRY_MS:
            return
        with self._log.cleaning:
            try:
                if not self._log.closed and not self._log.failure:
                    work()
                self._failed_at.pop(job, None)
            except Interrupted:
                pass
            except (OSError, StorageError, CorruptLogError, InvalidRecordError) as error:
                if job not in self._failed_at and not self._log.closed:
                    logger.warning("%s of %s is put off: %s", job, self._log.directory, error)
                self._failed_at[job] = now_ms

    def _retain(self, high_watermark: int, now_ms: int, should_stop: Callable[[], bool]) -> None:
        while not should_stop():
            with self._log.segments() as segments:
                oldest, is_active = segments.all[0], len(segments.all) == 1
                end = self._log.log_end if is_active else segments.all[1].base_offset
                if end > high_watermark or end == oldest.base_offset:
                    return
                reason = self._why_oldest_must_go(segments, now_ms)
                if reason is None:
                    return
                if not is_active:
                    segments.remove_first()
                    logger.info("retention: deleted %s, %s; the log now starts at offset %d", oldest.path, reason, end)
            if is_active:
                self._log.roll()  # the next turn looks at it again, in case a record came in just now

    def _why_oldest_must_go(self, segments: Segments, now_ms: int) -> str | None:
        retention_ms, retention_bytes = self._log.config.retention_ms, self._log.config.retention_bytes
        if retention_bytes is not None and len(segments.all) > 1:
            rest = sum(segment.size for segment in segments.all[1:])
            if rest >= retention_bytes:
                return f"as the {rest} bytes after it are enough for retention_bytes={retention_bytes}"
        if retention_ms is not None and segments.max_timestamp(0) < now_ms - retention_ms:
            return f"as all its records are older than retention_ms={retention_ms}"
        return None
