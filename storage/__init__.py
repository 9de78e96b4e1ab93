"""The log: records appended to files, and never changed.

A partition is a directory of segments. Each segment is a file named for its first offset; only the last one grows. To
append is to write at the end and fsync. To read is to pick a segment by its name, pick a position from its sparse
index, and scan. Reading deletes nothing, so any number of consumers can each go at their own pace.

Only the segments are the truth. Indexes and state files are derived, and are rebuilt when they are missing or wrong.

Read in this order:

    record.py, batch.py            what is stored; a batch is stored whole or not at all
    json_format.py                 the readable format (with record_json.py)
    segment.py, index.py           reading one file, and finding the place to start
    writer.py                      appending, shared fsync, and what to do when the disk says no
    recovery.py                    a torn tail is cut; damage is not
    state.py, producers.py         epochs and idempotence, remembered from the log itself
    derived.py, tail.py            keeping all that at hand: in files for closed segments, in memory for the last
    segments.py, partition_log.py  the pieces put together, and the locks
    manifest.py, cuts.py           noticing a segment that has gone; keeping what a follower cuts
    binary_format.py, packed.py    the fast format
    cleaner.py, compaction.py      retention and compaction
    tools/                         dump, verify and repair

Left out: compression, transactions, memory-mapped indexes and zero-copy reads. So every byte passes through Python,
where its checksum is checked on each read, and a log takes more disk than Kafka's would. Compaction neither merges
small segments nor expires tombstones, so a compacted log keeps one record for every key that it has ever seen.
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
