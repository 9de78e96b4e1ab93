"""What can go wrong in storage. Each message is written for the person who has to fix it."""

from pathlib import Path


class StorageError(Exception):
    """The disk refused, and the operation left nothing behind."""


class UncertainWriteError(StorageError):
    """The disk failed in mid-write or mid-sync: after a restart the data may or may not be there."""


class CorruptLogError(Exception):
    """Stored bytes are damaged in a way that a crash does not explain."""

    def __init__(self, path: Path, position: int, reason: str) -> None:
        super().__init__(
            f"{path} is damaged at byte {position}: {reason}. Stop the broker, then restore the file, or drop what is "
            f"damaged with: python3 -m storage repair {path.parent}"
        )
        self.path = path
        self.position = position
        self.reason = reason


class LostRecordsError(CorruptLogError):
    """Segments that the log once had are missing, or an older copy has overwritten one."""

    def __str__(self) -> str:
        return (
            f"LOST records in {self.path.parent}: {self.reason}. Stop the broker, then restore the files, or accept "
            f"the loss with: python3 -m storage repair {self.path.parent}"
        )


class SegmentChangedError(CorruptLogError, StorageError):
    """A segment of an open log is no longer the file that the log wrote. The next start judges what is there now."""

    def __str__(self) -> str:
        return f"{self.path} {self.reason}. Stop the broker, put the file back if you can, and start it again"


class InvalidRecordError(ValueError):
    """A record, as JSON or as packed bytes, does not have the documented form."""


class OffsetOutOfRangeError(Exception):
    """A read asked for an offset before the log's start or past its end."""


class SequenceError(Exception):
    """An idempotent producer's batch is neither the next one nor a repeat of a recent one."""


class StaleProducerError(SequenceError):
    """The batch comes from an older epoch of its producer than the log has already seen."""
