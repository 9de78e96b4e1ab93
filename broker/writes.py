"""The path of a write: staged, appended with its neighbours, synced once, committed, and only then acknowledged."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from broker.broker import KafkaBroker, storage_refusal
from broker.replication.partition import Partition
from broker.runtime.threads import remaining
from client.errors import MiniKafkaError
from storage import StorageError
from storage.batch import NewBatch
from storage.errors import SequenceError, StaleProducerError, UncertainWriteError
from storage.formats.packed import PackedRecords
from storage.partition_log import Appended
from storage.record import Records

_RECHECK = 0.25  # followers fall behind by doing nothing, so no event says when they have


@dataclass(slots=True)
class Write:
    """One batch for one partition. `settle` fills in its outcome: the first offset, or an error."""

    replica: Partition
    batch: NewBatch
    wait_for_replicas: bool
    outcome: int | MiniKafkaError | None = None


def stage(broker: KafkaBroker, topic: str, partition: int, batch: NewBatch, acks: str, deadline: float) -> Write:
    """Check a batch and find its log. Nothing is written until `settle`."""
    check_record_sizes(batch.records, broker.config.max_record_bytes)
    replica = broker.leader_replica(topic, partition, deadline)
    if replica.problem is not None and replica.topic.config.replicas == 1:
        raise storage_refusal(replica.problem)  # nobody could read on past the damage to what we acknowledged
    if acks == "all" and replica.topic.config.min_isr > 1 and not replica.has_enough_replicas(time.monotonic()):
        raise MiniKafkaError(
            "NOT_ENOUGH_REPLICAS",
            f"fewer than min_isr={replica.topic.config.min_isr} replicas of {replica.name} are keeping up; "
            f"start or heal the others, or take the risk with acks=1",
        )
    return Write(replica, batch, acks == "all")


def check_record_sizes(records: Records | PackedRecords, limit: int) -> None:
    if isinstance(records, PackedRecords) and len(records.data) <= limit:
        return  # no part is larger than the whole
    if isinstance(records, Records) and len(records.values) == 1 and records.headers is None:
        largest = len(records.keys[0] or b"") + len(records.values[0] or b"")  # as below, for every PRODUCE
    else:
        largest = max(records.sizes())
    if largest > limit:
        size = f"a record's key, value and headers come to {largest} bytes"
        message = f"{size}, over this broker's limit of {limit}; split it, or raise --max-record-bytes"
        raise MiniKafkaError("TOO_LARGE", message)


def settle(broker: KafkaBroker, writes: Sequence[Write], deadline: float) -> None:
    """Give every write its outcome, with one append and one fsync for each partition."""
    by_replica: dict[Partition, list[Write]] = {}
    for write in writes:
        by_replica.setdefault(write.replica, []).append(write)
    # Sync every partition before waiting on any, so that their followers copy at the same time.
    tenures = {replica: _append_and_sync(replica, group) for replica, group in by_replica.items()}
    records = 0
    for replica, group in by_replica.items():
        committed = 0  # as far as this replica is known to be, which usually covers the whole group at once
        for write in group:
            if isinstance(write.outcome, int):
                count = len(write.batch.records)
                records, end = records + count, write.outcome + count
                if write.wait_for_replicas and end > committed:
                    reached = _wait_until_committed(broker, replica, end, tenures[replica], deadline)
                    if isinstance(reached, int):
                        committed = reached
                    else:
                        write.outcome = reached
    broker.metrics.add(records_in=records)


def _append_and_sync(replica: Partition, writes: list[Write]) -> int:
    try:
        tenure, results = replica.append([write.batch for write in writes], time.time_ns() // 1_000_000)
    except MiniKafkaError as refusal:
        for write in writes:
            write.outcome = refusal.detached()
        return -1
    try:
        replica.sync()
    except StorageError as error:
        results = [UncertainWriteError(error) if isinstance(result, int) else result for result in results]
    for write, result in zip(writes, results):
        write.outcome = result if isinstance(result, int) else _refusal(result)
    return tenure


def _refusal(result: Appended) -> MiniKafkaError:
    if isinstance(result, StaleProducerError):
        return MiniKafkaError("OUT_OF_ORDER_SEQUENCE", str(result), stale_producer=True)
    if isinstance(result, SequenceError):
        return MiniKafkaError("OUT_OF_ORDER_SEQUENCE", str(result))
    return MiniKafkaError(
        "OUTCOME_UNKNOWN" if isinstance(result, UncertainWriteError) else "STORAGE_ERROR", str(result)
    )


def _wait_until_committed(
    broker: KafkaBroker, replica: Partition, end: int, tenure: int, deadline: float
) -> int | MiniKafkaError:
    """Returns the high watermark, once it has reached `end`."""
    with replica.changed:
        while not replica.is_committed(end, tenure):
            if replica.tenure != tenure or broker.stopping.is_set():
                reason = "this broker stopped leading it"
            elif not replica.has_enough_replicas(time.monotonic()) or not remaining(deadline):
                reason = "its followers did not copy it in time"
            else:
                replica.changed.wait(min(_RECHECK, remaining(deadline)))
                continue
            message = f"the write is in this broker's log of {replica.name}, but {reason}, so it may or may not survive"
            return MiniKafkaError("OUTCOME_UNKNOWN", f"{message}; FETCH to see, or use producer= to retry safely")
        return replica.high_watermark
