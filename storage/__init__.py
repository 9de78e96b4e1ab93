"""The log: records appended to files, and never changed.

A partition is a directory of segments. Each segment is a file named for its first offset; only the last one grows. To
append is to write at the end and fsync. To read is to pick a segment by its name, pick a position from its sparse
index, and scan. Reading deletes nothing, so any number of consumers can each go at their own pace.

Only the segments are the truth. Indexes and state files are derived, and are rebuilt when they are missing or wrong.

Two files hold the whole story:

    partition_log.py       PartitionLog: offsets, idempotence, rolling, and the fsync that writers share
    segment.py             LogSegment: one file and its index. A record is written in `append`, and found in `read`

The rest is detail to look up:

    record.py, batch.py    what is stored; a batch is stored whole or not at all
    formats/               a batch as JSON lines, or as a binary frame
    index.py               the bytes of an index, and the binary search
    recovery.py            a half-written line at start: a torn tail is cut, and damage is not
    recovery_point.py      how much of the last segment a start need not parse again
    state.py, producers.py leader epochs and producers' sequences, remembered from the log itself
    segments.py            opening a log's directory; adding, replacing and removing segments
    new_log.py             a log that has never been written, and so is not synced yet
    derived.py             the index and state files of closed segments
    manifest.py            noticing a segment that has gone
    truncation.py          how a follower cuts its log back
    cleaning/              retention and compaction
    horizon.py             how tombstones can expire without a follower missing one
    partition_metadata.py  which topic a directory belongs to
    data_directory.py      a broker's whole directory, and its lock
    disk.py                all file I/O, which guarded_disk.py checks and system.py fits to each operating system
    config.py, errors.py   a log's settings, and what can go wrong
    events.py              what a broker has to tell people
    tools/, __main__.py    dump, verify and repair

Left out: compression, transactions, memory-mapped indexes and zero-copy reads. So every byte passes through Python,
where its checksum is checked on each read, and a log takes more disk than Kafka's would. Compaction does not merge
small segments.
"""

import sys

if sys.version_info < (3, 10):  # noqa: UP036 (on an older Python, the imports below would fail obscurely)
    raise SystemExit("error: Mini-Kafka needs Python 3.10 or later, and this is " + sys.version.split()[0])

from storage.config import LogConfig
from storage.errors import CorruptLogError, OffsetOutOfRangeError, StorageError
from storage.partition_log import PartitionLog
from storage.record import KafkaRecord
from storage.segment import LogSegment

__all__ = [
    "CorruptLogError",
    "KafkaRecord",
    "LogConfig",
    "LogSegment",
    "OffsetOutOfRangeError",
    "PartitionLog",
    "StorageError",
]
