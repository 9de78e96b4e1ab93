"""How one log is kept."""

import math
from dataclasses import dataclass

from storage.batch import StoredBatch
from storage.formats.binary_format import BinaryBatch
from storage.formats.json_format import JsonBatch

FORMATS: dict[str, type[StoredBatch]] = {"json": JsonBatch, "binary": BinaryBatch}
MAX_SEGMENT_BYTES = 2 << 30  # the index holds 32-bit positions


@dataclass(frozen=True)
class LogConfig:
    """A log's settings. They never change, so threads share them. Raises ValueError for one that makes no sense."""

    format: str = "json"
    segment_bytes: int = 100_000_000
    index_interval: int = 100  # records from one index entry to the next
    retention_ms: int | None = None  # None keeps everything
    retention_bytes: int | None = None
    cleanup: str = "delete"  # or "compact"
    fsync: bool = True  # with False, "synced" only means "written"

    def __post_init__(self) -> None:
        if self.format not in tuple(FORMATS):
            raise ValueError(f"format must be 'json' or 'binary', not {self.format!r}")
        if self.cleanup not in ("delete", "compact"):
            raise ValueError(f"cleanup must be 'delete' or 'compact', not {self.cleanup!r}")
        if self.fsync not in (True, False):
            raise ValueError(f"fsync must be True or False, not {self.fsync!r}")
        _check_number("segment_bytes", self.segment_bytes, 1, MAX_SEGMENT_BYTES)
        _check_number("index_interval", self.index_interval, 1)
        if self.retention_ms is not None:
            _check_number("retention_ms", self.retention_ms, 0)
        if self.retention_bytes is not None:
            _check_number("retention_bytes", self.retention_bytes, 0)

    @property
    def batch_type(self) -> type[StoredBatch]:
        return FORMATS[self.format]


def _check_number(name: str, value: object, least: int, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        span = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a number {span}, not {value!r}")
