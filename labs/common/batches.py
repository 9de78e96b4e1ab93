"""Batches for checks."""

from storage.batch import NewBatch
from storage.config import FORMATS
from storage.record import ANONYMOUS, Records


def records(first, count, size=0):
    return Records([None] * count, [f"record {first + row}".encode().ljust(size, b".") for row in range(count)])


def new(first, count=1, origin=ANONYMOUS):
    return NewBatch(records(first, count), origin)


def stored(first, count=1, *, format="json", size=0, timestamp=1000, epoch=0):
    """A batch that has its offsets. Each value is padded to `size` bytes."""
    return FORMATS[format].encode(records(first, count, size), range(first, first + count), epoch, ANONYMOUS, timestamp)


def offsets_in(log):
    return [record.offset for record in log.read(log.log_start, 100_000)]
