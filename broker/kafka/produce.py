"""Produce and InitProducerId. The writes are only staged here; the connection settles them with their neighbours."""

import secrets
from typing import NamedTuple

from broker import reads, writes
from broker.kafka.batches import Allowance, decode_batch
from broker.kafka.errors import WRITING, Code, KafkaError, no_transactions
from broker.kafka.layout import Message
from broker.kafka.session import KafkaSession, Later, serves
from client.errors import MiniKafkaError
from storage.batch import NewBatch
from storage.record import NO_PRODUCER, Origin

_ACKS = {0: "1", 1: "1", -1: "all"}  # with 0 the write is the same, and only the response is left out
_MOST_UNCONFIRMED = 10_000


class _Attempt(NamedTuple):
    partition: int
    outcome: writes.Write | MiniKafkaError


@serves("InitProducerId")
def init_producer_id(session: KafkaSession, transactional_id: str | None, timeout_ms: int) -> Message:
    if transactional_id is not None:
        return session.refusal(no_transactions(), {})
    return {"producer": secrets.randbits(53), "epoch": 0}  # as INIT_PRODUCER does


@serves("Produce")
def produce(
    session: KafkaSession, transactional_id: str | None, acks: int, timeout_ms: int, topics: list[Message]
) -> Later:
    limit = session.broker.config.max_request_bytes
    allowance = Allowance(limit)

    def attempt(topic: str, partition: int, records: bytes | None) -> _Attempt:
        try:
            if transactional_id is not None:
                raise no_transactions()
            return _Attempt(partition, _stage(session, topic, partition, records or b"", acks, allowance))
        except MiniKafkaError as error:
            return _Attempt(partition, error.detached())

    attempts = [(row["topic"], [attempt(row["topic"], **part) for part in row["partitions"]]) for row in topics]
    session.staged_bytes += limit - allowance.size

    def respond() -> Message | None:
        rows = [{"topic": topic, "partitions": [_result(session, *one) for one in some]} for topic, some in attempts]
        if acks != 0:
            return {"topics": rows}
        session.closing |= session.failed  # the only way to tell this producer that it should look for the leader
        return None

    return respond


def check_partition_number(partition: int) -> None:
    """Python would take -1 for the last partition."""
    if partition < 0:
        raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION, "partitions are numbered from 0")


def _stage(
    session: KafkaSession, topic: str, partition: int, data: bytes, acks: int, allowance: Allowance
) -> writes.Write:
    if acks not in _ACKS:
        raise KafkaError(Code.INVALID_REQUIRED_ACKS, "acks must be 0, 1 or all")
    check_partition_number(partition)
    with session.broker.fair_lock:
        records, origin = decode_batch(data, allowance)
    batch = NewBatch(records, origin, _may_start_anywhere(session, origin, topic, partition))
    write = writes.stage(session.broker, topic, partition, batch, _ACKS[acks], session.deadline)
    session.staged.append(write)
    return write


def _may_start_anywhere(session: KafkaSession, origin: Origin, topic: str, partition: int) -> bool:
    """As in Kafka, a producer that the log does not know may start at any sequence; but not by overtaking itself.

    A producer has up to five batches in flight. If its very first were refused, say by a broker about to become leader,
    and its second accepted, then the retry of the first would be out of order for good, and its records lost.
    """
    if origin.producer == NO_PRODUCER:
        return True
    if len(session.unconfirmed) >= _MOST_UNCONFIRMED:
        del session.unconfirmed[next(iter(session.unconfirmed))]
    key = (origin.producer, origin.producer_epoch, topic[:200], partition)
    session.unconfirmed[key] = min(origin.sequence, session.unconfirmed.get(key, origin.sequence))
    return origin.sequence == session.unconfirmed[key]


def _result(session: KafkaSession, partition: int, write: writes.Write | MiniKafkaError) -> Message:
    if isinstance(write, MiniKafkaError):
        return {"partition": partition, **session.refusal(write, WRITING)}
    if isinstance(write.outcome, MiniKafkaError):
        return {"partition": partition, **session.refusal(write.outcome, WRITING)}
    origin = write.batch.origin
    session.unconfirmed.pop((origin.producer, origin.producer_epoch, write.replica.topic.name, partition), None)
    return {"partition": partition, "offset": write.outcome, "log_start": reads.bounds(write.replica).log_start}
