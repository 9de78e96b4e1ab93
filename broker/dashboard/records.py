"""A look inside this node's replica of a partition, up to its log end. It is no fetch, and counts as none."""

import base64
import codecs
import contextlib
from bisect import bisect_left
from collections.abc import Iterator

from broker.broker import KafkaBroker
from broker.metadata.model import Fields
from broker.replication.messages import Bounds
from broker.replication.partition import storage_error
from broker.runtime.threads import after
from client.errors import MiniKafkaError
from client.partitioner import java_hash_partition
from storage import CorruptLogError, KafkaRecord, OffsetOutOfRangeError, PartitionLog, StorageError
from storage.errors import InvalidRecordError
from storage.formats.record_json import bytes_field
from storage.tools.inspect import locate, segment_table

MOST_SHOWN = 1024  # bytes of a key, a value or a header
_MOST_HEADERS = 16
_MOST_READ = 4 << 20
SEARCH_STEP_RECORDS = 5000
_SEARCH_STEP_BYTES = 1 << 20
_TIMEOUT = 1.0


def read_records(
    broker: KafkaBroker, topic: str, partition: int, offset: int | None, before: int | None, limit: int
) -> Fields:
    """From `offset`, or the last ones before `before`, or else the newest. Either is brought inside the log."""
    with _replica(broker, topic, partition) as (log, known):
        if offset is None:
            end = known.log_end if before is None else _inside(known, before)
            start = _start_of_last_page(log, known.log_start, end, limit)
        else:
            start, end = _inside(known, offset), known.log_end
        batches = log.read_batches(start, end, limit, _MOST_READ)
        has_older = _has_records(log, known.log_start, start)
        rows = [_shown(record, known) for batch in batches for record in batch.records()]
    next_offset = batches[-1].next_offset if batches else end
    return {**known._asdict(), "offset": start, "next_offset": next_offset, "has_older": has_older, "records": rows}


def _inside(known: Bounds, offset: int) -> int:
    return min(max(known.log_start, offset), known.log_end)


def _start_of_last_page(log: PartitionLog, log_start: int, end: int, limit: int) -> int:
    """The earliest offset from which one page holds all the records up to `end`.

    A log can only be read forwards. Usually the answer is `end - limit`. But compaction leaves gaps, so it may be far
    earlier, and a page of huge records holds fewer, so it may be later. Then a binary search finds it in a few reads.
    """

    def page_from(start: int) -> tuple[int, bool]:
        """How many records it has, and whether it reaches `end`."""
        batches = log.read_batches(start, end, limit, _MOST_READ)
        reaches_end = not batches or not _has_records(log, batches[-1].next_offset, end)
        return sum(len(batch.offsets) for batch in batches), reaches_end

    guess = max(log_start, end - limit)
    count, reaches_end = page_from(guess)
    if count == limit:
        return guess
    starts = range(log_start, guess) if reaches_end else range(guess, end)
    return starts.start + bisect_left(starts, True, key=lambda start: page_from(start)[1])


def _has_records(log: PartitionLog, start: int, end: int) -> bool:
    """Whether any record lies from `start` up to `end`. Damage counts, so that whoever goes there is told of it."""
    try:
        batches = log.read_batches(start, end, 1, 1, whole=True)  # a whole batch need not be decoded
    except CorruptLogError:
        return True
    return any(bisect_left(batch.offsets, start) < bisect_left(batch.offsets, end) for batch in batches)


def search_records(broker: KafkaBroker, topic: str, partition: int, key: str, offset: int, limit: int) -> Fields:
    """One step of a search for the records that have `key`. The caller takes the next step from `next_offset`.

    The index knows only offsets, so the only way is to read every record. Short steps leave the broker to its clients.
    """
    wanted = _keys_shown_as(key)
    with _replica(broker, topic, partition) as (log, known):
        start = _inside(known, offset)
        batches = log.read_batches(start, known.log_end, SEARCH_STEP_RECORDS, _SEARCH_STEP_BYTES)
        with broker.fair_lock:
            matches = [record for batch in batches for record in batch.records() if record.key in wanted]
    if len(matches) > limit:
        next_offset = matches[limit].offset
    else:
        next_offset = batches[-1].next_offset if batches else known.log_end
    return {
        **known._asdict(),
        "offset": start,
        "next_offset": next_offset,
        "key_partition": java_hash_partition(key.encode(), len(broker.metadata.topic(topic).partitions)),
        "records": [_shown(record, known) for record in matches[:limit]],
    }


def _keys_shown_as(text: str) -> list[bytes]:
    """A key that is not UTF-8 is shown as base64, so it can be searched for as that too."""
    keys = [text.encode()]
    with contextlib.suppress(ValueError):
        decoded = base64.b64decode(text, validate=True)
        if "key_b64" in bytes_field("key", decoded):
            keys.append(decoded)
    return keys


def locate_record(broker: KafkaBroker, topic: str, partition: int, offset: int) -> Fields:
    with _replica(broker, topic, partition) as (log, _):
        return locate(log, offset)


def list_segments(broker: KafkaBroker, topic: str, partition: int) -> Fields:
    with _replica(broker, topic, partition) as (log, _):
        return {"segments": segment_table(log)}


@contextlib.contextmanager
def _replica(broker: KafkaBroker, topic: str, partition: int) -> Iterator[tuple[PartitionLog, Bounds]]:
    """This node's log of the partition, and its bounds. Storage errors inside the block become the protocol's."""
    replica = broker.readable_partition(topic, partition, True, after(_TIMEOUT))
    assert replica.log is not None
    try:
        yield replica.log, replica.bounds()
    except OffsetOutOfRangeError as error:
        raise MiniKafkaError("OFFSET_OUT_OF_RANGE", str(error)) from None
    except (CorruptLogError, StorageError) as problem:
        raise storage_error(problem) from None
    except InvalidRecordError as error:  # its checksum is right, so some program other than the broker wrote it
        raise MiniKafkaError("CORRUPT_LOG", f"a batch of {topic}/{partition} cannot be decoded: {error}") from None


def _shown(record: KafkaRecord, known: Bounds) -> Fields:
    headers = record.headers[:_MOST_HEADERS]
    sizes = [len(part or b"") for part in (record.key, record.value, *(part for pair in headers for part in pair))]
    return {
        "offset": record.offset,
        "timestamp": record.timestamp,
        "epoch": record.epoch,
        "committed": record.offset < known.high_watermark,
        **_beginning("key", record.key),
        **_beginning("value", record.value),
        "headers": [{"name": name[:MOST_SHOWN], **_beginning("value", value)} for name, value in headers],
        "value_size": len(record.value or b""),
        "truncated": max(sizes) > MOST_SHOWN or len(headers) < len(record.headers),
    }


def _beginning(name: str, data: bytes | None) -> Fields:
    """The start of `data`: as text under `name`, or else as base64 under `name`_b64."""
    if data is not None and len(data) > MOST_SHOWN:
        data = data[:MOST_SHOWN]
        with contextlib.suppress(UnicodeDecodeError):  # a cut through a character must not turn text into base64
            return {name: codecs.getincrementaldecoder("utf-8")().decode(data)}
    return bytes_field(name, data)
