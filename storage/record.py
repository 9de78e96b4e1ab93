"""A record, and the forms in which many records travel together.

    KafkaRecord    one record, for code that wants them one at a time
    Records        the content of a batch, as columns: all the keys, all the values, and so on
    PackedRecords  the same content as one run of bytes (see packed.py)

Columns let `map`, `join` and `sum` do a whole batch's work in C, where a loop over objects pays Python for each record.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

Headers = tuple[tuple[str, bytes | None], ...]

NO_TIMESTAMP = -1  # "stamp it with the broker's clock"
NO_PRODUCER = -1
NO_EPOCH = -1  # the last epoch of an empty log
MAX_NUMBER = 2**63 - 1  # offsets, timestamps, producer ids and sequences are stored in 64 bits,
MAX_EPOCH = 2**31 - 1  # and epochs in 32
MAX_BATCH_RECORDS = 100_000


class KafkaRecord(NamedTuple):
    """One stored record. A key or value of None differs from an empty one; a None value is a tombstone."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    epoch: int = 0


class Origin(NamedTuple):
    """Who sent a batch, so that a retry can be recognised. `sequence` numbers its first record."""

    producer: int = NO_PRODUCER
    producer_epoch: int = 0
    sequence: int = 0


ANONYMOUS = Origin()


@dataclass(slots=True)
class Records:
    """Columns of equal length. `headers` and `timestamps` are None when no record has any."""

    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers] | None = None
    timestamps: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def unpack(self) -> "Records":
        """These records as columns, which they already are. `PackedRecords` has the same method."""
        return self

    def select(self, rows: Sequence[int]) -> "Records":
        return Records(
            [self.keys[row] for row in rows],
            [self.values[row] for row in rows],
            None if self.headers is None else [self.headers[row] for row in rows],
            None if self.timestamps is None else [self.timestamps[row] for row in rows],
        )

    def timestamps_or(self, now: int) -> list[int]:
        """Each record's timestamp, with `now` for those that came without one."""
        if self.timestamps is None:
            return [now] * len(self)
        return [now if timestamp == NO_TIMESTAMP else timestamp for timestamp in self.timestamps]

    def sizes(self) -> list[int]:
        """The bytes of key, value and headers in each record: what the record size limit counts."""
        sizes = [len(key or b"") + len(value or b"") for key, value in zip(self.keys, self.values)]
        if self.headers is None:
            return sizes
        return [size + headers_size(headers) for size, headers in zip(sizes, self.headers)]


def headers_size(headers: Headers) -> int:
    """Each header counts eight bytes for its two lengths, so that a million empty ones are not free."""
    return sum(8 + len(name.encode()) + len(value or b"") for name, value in headers)
