"""How one log is kept."""

from dataclasses import dataclass

from storage.batch import StoredBatch
from storage.binary_format import BinaryBatch
from storage.json_format import JsonBatch

FORMATS: dict[str, type[StoredBatch]] = {"json": JsonBatch, "binary": BinaryBatch}


@dataclass(frozen=True)
class LogConfig:
    format: str = "json"
    segment_bytes: int = 100_000_000  # at most 2 GiB, since the index holds 32-bit positions
    index_interval: int = 100  # records from one index entry to the next
    retention_ms: int | None = None  # None keeps everything
    retention_bytes: int | None = None
    cleanup: str = "delete"  # or "compact"
    fsync: bool = True  # with False, "synced" only means "written"

    @property
    def batch_type(self) -> type[StoredBatch]:
        return FORMATS[self.format]
