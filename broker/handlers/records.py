"""Commands that write and read records."""

import itertools
import secrets

from broker import reads, writes
from broker.forwarding import ForwardedWrite
from broker.handlers.registry import PendingReply, handles
from broker.handlers.session import Session
from broker.metadata.model import Fields, Topic
from client.commands import KafkaCommand
from client.partitioner import java_hash_partition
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
) -> PendingReply:
    broker = session.broker
    if isinstance(partition, str):
        found = broker.topic(topic, session.deadline)
        partition = _choose_partition(session, found, key)
        leader = found.partitions[partition].leader
        if leader is not None and leader != broker.config.node_id:
            writes.check_record_sizes(Records([key], [value]), broker.config.max_record_bytes)
            forwarded = ForwardedWrite(leader, topic, partition, acks, key, value)
            return PendingReply(forwarded, partition, bytes_field("key", key))
    write = writes.stage(broker, topic, partition, NewBatch(Records([key], [value])), acks, session.deadline)
    return PendingReply(write, partition, bytes_field("key", key))


@handles(KafkaCommand.PRODUCE_BATCH)
def produce_batch(
    session: Session, topic: str, partition: int, records: Records | PackedRecords, acks: str, producer: int | None,
    sequence: int | None,
) -> PendingReply:  # fmt: skip
    origin = ANONYMOUS if producer is None or sequence is None else Origin(producer, 0, sequence)
    write = writes.stage(session.broker, topic, partition, NewBatch(records, origin), acks, session.deadline)
    return PendingReply(write, partition, {"count": len(records)})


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
    read = reads.Read(topic, partition, offset)
    reads.fetch(
        session.broker,
        [read],
        max_records,
        max_bytes,
        wait_ms / 1000,
        local=local,
        abandoned=session.abandoned,
        watchful=session.connection is not None,
    )
    if read.error is not None:
        raise read.error
    return Reply({"next_offset": read.next_offset, "high_watermark": read.high_watermark}, batches=read.batches)


@handles(KafkaCommand.FETCH_MANY)
def fetch_many(
    session: Session, positions: list[tuple[str, int, int]], max_records: int, wait_ms: int, max_bytes: int
) -> Reply:
    wanted = [reads.Read(*position) for position in positions]
    reads.fetch(
        session.broker,
        wanted,
        max_records,
        max_bytes,
        wait_ms / 1000,
        abandoned=session.abandoned,
        watchful=session.connection is not None,
    )
    return Reply(
        {"partitions": list(map(_outcome, wanted))}, batches=[batch for read in wanted for batch in read.batches]
    )


@handles(KafkaCommand.OFFSETS)
def offsets(session: Session, topic: str, partition: int, time: int | None, local: bool) -> Reply:
    replica = reads.readable_replica(session.broker, topic, partition, local, session.deadline)
    bounds = reads.bounds(replica)
    fields = bounds._asdict()
    if time is not None:
        end = bounds.log_end if local else bounds.high_watermark
        found = reads.offset_for_time(replica, time, end)
        fields["offset"] = end if found is None else found[0]  # with nothing so new, that is where it will be
    return Reply(fields)


def _choose_partition(session: Session, topic: Topic, key: bytes | None) -> int:
    """As the producer library would: by the key's hash, or else in turn."""
    if key is not None:
        return java_hash_partition(key, len(topic.partitions))
    return next(session.broker.turns.setdefault(topic.topic_id, itertools.count())) % len(topic.partitions)


def _outcome(read: reads.Read) -> Fields:
    fields = {"topic": read.topic, "partition": read.partition, "count": read.count}
    if read.error is not None:
        return {**fields, "error": {"code": read.error.code, "message": read.error.message, **read.error.fields}}
    return {**fields, "next_offset": read.next_offset, "high_watermark": read.high_watermark}
