"""A look inside this node's replica of a partition, up to its log end. It is no fetch, and counts as none."""

import codecs
import contextlib
from collections.abc import Iterator

from broker.broker import KafkaBroker
from broker.metadata.model import Fields
from broker.replication.messages import Bounds
from broker.replication.partition import storage_error
from broker.runtime.threads import after
from client.errors import MiniKafkaError
from client.protocol.messages import Reply
from storage import CorruptLogError, KafkaRecord, OffsetOutOfRangeError, PartitionLog, StorageError
from storage.formats.record_json import bytes_field
from storage.tools.inspect import locate, segment_table

MOST_SHOWN = 1024  # bytes of a key, a value or a header
_MOST_HEADERS = 16
_MOST_READ = 4 << 20
_TIMEOUT = 1.0


def read_records(broker: KafkaBroker, topic: str, partition: int, offset: int | None, limit: int) -> Fields:
    """From `offset`, brought inside the log, or else the newest."""
    with _replica(broker, topic, partition) as (log, known):
        wanted = known.log_end - limit if offset is None else offset
        start = min(max(known.log_start, wanted), known.log_end)
        batches = log.read_batches(start, known.log_end, limit, _MOST_READ) if start < known.log_end else []
    rows = [
        {**_shown(record), "epoch": batch.epoch, "committed": record.offset < known.high_watermark}
        for batch in batches
        for record in Reply({}, batches=[batch]).records()
    ]
    next_offset = batches[-1].next_offset if batches else known.log_end
    return {**known._asdict(), "offset": start, "next_offset": next_offset, "records": rows}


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


def _shown(record: KafkaRecord) -> Fields:
    headers = record.headers[:_MOST_HEADERS]
    sizes = [len(part or b"") for part in (record.key, record.value, *(part for pair in headers for part in pair))]
    return {
        "offset": record.offset,
        "timestamp": record.timestamp,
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
