"""Commands that write and read records. They end in `KafkaBroker.produce` and `KafkaBroker.fetch`."""

import functools
import secrets
from collections.abc import Iterator

from broker.handlers.registry import PendingWrite, handles
from broker.handlers.session import Session
from broker.metadata.model import Fields
from broker.replication.messages import Read, ReadResult, Write, WriteResult
from client import KafkaCommand, MiniKafkaError
from client.protocol.messages import Reply
from storage.batch import NewBatch
from storage.formats.packed import PackedRecords
from storage.formats.record_json import bytes_field
from storage.record import ANONYMOUS, Origin, Records


@handles(KafkaCommand.PRODUCE)
def produce(
    session: Session,
    topic: str,
    partition: int | str,
    key: bytes | None,
    value: bytes | None,
    acks: str,
    tombstone: bool,
) -> PendingWrite:
    broker, forward_to = session.broker, None
    if isinstance(partition, str):  # "auto"
        found = broker.topic(topic, session.deadline)
        partition = broker.choose_partition(found, key)
        if (leader := found.partitions[partition].leader) != broker.config.node_id:
            forward_to = leader
    if (size := len(key or b"") + len(value or b"")) > broker.config.max_record_bytes:
        raise _too_large(size, broker.config.max_record_bytes)
    write = Write(topic, partition, NewBatch(Records([key], [value])), acks, forward_to)
    return PendingWrite([write], functools.partial(_acknowledge, partition, bytes_field("key", key)))


@handles(KafkaCommand.PRODUCE_BATCH)
def produce_batch(
    session: Session,
    topic: str,
    partition: int,
    records: Records | PackedRecords,
    acks: str,
    producer: int | None,
    sequence: int | None,
) -> PendingWrite:
    check_record_sizes(records, session.broker.config.max_record_bytes)
    origin = ANONYMOUS if producer is None or sequence is None else Origin(producer, 0, sequence)
    write = Write(topic, partition, NewBatch(records, origin), acks)
    return PendingWrite([write], functools.partial(_acknowledge, partition, {"count": len(records)}))


def _acknowledge(partition: int, fields: Fields, results: Iterator[WriteResult]) -> Reply | MiniKafkaError:
    """This is where a write's OK is made, once `KafkaBroker.produce` has returned its offset."""
    offset = next(results)
    return offset if isinstance(offset, MiniKafkaError) else Reply({"partition": partition, "offset": offset, **fields})


def check_record_sizes(records: Records | PackedRecords, limit: int) -> None:
    if isinstance(records, PackedRecords) and len(records.data) <= limit:
        return  # no part is larger than the whole, so there is no need to unpack it
    if (largest := max(records.unpack().sizes())) > limit:
        raise _too_large(largest, limit)


def _too_large(size: int, limit: int) -> MiniKafkaError:
    reason = f"a record's key, value and headers come to {size} bytes, over this broker's limit of {limit}"
    return MiniKafkaError("TOO_LARGE", f"{reason}; split it, or raise --max-record-bytes")


@handles(KafkaCommand.INIT_PRODUCER, needs_metadata=False)
def init_producer(session: Session) -> Reply:
    return Reply({"producer": secrets.randbits(53)})  # as many bits as a JSON number holds exactly in every language


@handles(KafkaCommand.FETCH)
def fetch(
    session: Session,
    topic: str,
    partition: int,
    offset: int | str,
    max_records: int,
    wait_ms: int,
    max_bytes: int,
    local: bool,
) -> Reply:
    [result] = session.broker.fetch(
        [Read(topic, partition, offset)],
        max_records,
        max_bytes,
        wait_ms / 1000,
        local=local,
        abandoned=session.abandoned,
        check_often=session.connection_id is not None,
    )
    if isinstance(result, MiniKafkaError):
        raise result
    return Reply({"next_offset": result.next_offset, "high_watermark": result.high_watermark}, batches=result.batches)


@handles(KafkaCommand.FETCH_MANY)
def fetch_many(
    session: Session, positions: list[tuple[str, int, int]], max_records: int, wait_ms: int, max_bytes: int
) -> Reply:
    reads = [Read(*position) for position in positions]
    results = session.broker.fetch(
        reads,
        max_records,
        max_bytes,
        wait_ms / 1000,
        abandoned=session.abandoned,
        check_often=session.connection_id is not None,
    )
    batches = [batch for result in results if isinstance(result, ReadResult) for batch in result.batches]
    return Reply({"partitions": list(map(_describe, reads, results))}, batches=batches)


def _describe(read: Read, result: ReadResult | MiniKafkaError) -> Fields:
    where = {"topic": read.topic, "partition": read.partition}
    if isinstance(result, MiniKafkaError):
        return {**where, "count": 0, "error": {"code": result.code, "message": result.message, **result.fields}}
    return {
        **where,
        "count": result.records,
        "next_offset": result.next_offset,
        "high_watermark": result.high_watermark,
    }


@handles(KafkaCommand.OFFSETS)
def offsets(session: Session, topic: str, partition: int, time: int | None, local: bool) -> Reply:
    readable = session.broker.readable_partition(topic, partition, local, session.deadline)
    bounds = readable.bounds()
    fields = bounds._asdict()
    if time is not None:
        end = bounds.log_end if local else bounds.high_watermark
        found = readable.offset_for_time(time, end)
        fields["offset"] = end if found is None else found[0]  # with nothing so new, that is where it will be
    return Reply(fields)
