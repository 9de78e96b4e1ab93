"""The path of a read. One fetch takes many partitions, so that one long poll serves a whole consumer."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from broker.broker import KafkaBroker, storage_refusal
from broker.config import REQUEST_SECONDS
from broker.replication.partition import Partition
from broker.runtime.threads import after, remaining
from client.errors import MiniKafkaError, quoted
from storage import CorruptLogError, OffsetOutOfRangeError, StorageError
from storage.batch import StoredBatch

_HANG_UP_CHECK = 0.25


class Bounds(NamedTuple):
    log_start: int
    high_watermark: int
    log_end: int  # as far as is synced


@dataclass(slots=True)
class Read:
    """One partition of a fetch: where to start, and then what was found."""

    topic: str
    partition: int
    offset: int | str  # or "earliest" or "latest"
    batches: Sequence[StoredBatch] = ()
    next_offset: int = 0
    high_watermark: int = 0
    error: MiniKafkaError | None = None
    replica: Partition | None = None
    whole: bool = False  # do not cut batches to fit: the caller decodes them anyway, and takes what it needs

    @property
    def count(self) -> int:
        return sum(len(batch.offsets) for batch in self.batches)


def fetch(
    broker: KafkaBroker,
    reads: Sequence[Read],
    max_records: int,
    max_bytes: int,
    wait: float,
    *,
    local: bool = False,
    abandoned: Callable[[], bool] = bool,
    watchful: bool = True,
) -> None:
    """Fill in `reads`, waiting up to `wait` seconds until one has records or an error. The limits are totals.

    Consumers see only what lies below the high watermark. A `local` read sees this broker's whole replica.
    The wait also ends if it is `abandoned`, which is asked at every wake-up, and a few times a second if `watchful`.
    """
    wait_until, deadline = after(wait), after(REQUEST_SECONDS)
    if not _read_all(broker, reads, max_records, max_bytes, local, deadline) and wait > 0:
        poll = threading.Event()
        with broker.replica_manager.watching(poll, [read.replica for read in reads if read.replica], as_follower=False):
            while True:
                poll.clear()  # before reading, so that a write in between is not missed
                if _read_all(broker, reads, max_records, max_bytes, local, max(deadline, wait_until)):
                    break
                if broker.stopping.is_set() or not remaining(wait_until) or abandoned():
                    break
                # A replica's log grows without its watermark moving, so a local read must look for itself.
                poll.wait(min(remaining(wait_until), _HANG_UP_CHECK if watchful or local else wait))
    broker.metrics.add(records_out=sum(read.count for read in reads))


def readable_replica(broker: KafkaBroker, topic: str, partition: int, local: bool, deadline: float) -> Partition:
    if local:
        return broker.local_replica(topic, partition, deadline)
    replica = broker.leader_replica(topic, partition, deadline)
    if not replica.knows_high_watermark():
        with replica.changed:
            patience = min(remaining(deadline), broker.config.timing.election_min)
            replica.changed.wait_for(lambda: replica.knows_high_watermark() or not replica.leadership, patience)
        if not replica.knows_high_watermark():
            raise MiniKafkaError(
                "NO_LEADER",
                f"this broker has only just become the leader of {replica.name}, and must hear from its in-sync "
                f"followers to know what is committed; try again, or read its replica with local=true",
            )
    return replica


def bounds(replica: Partition) -> Bounds:
    assert replica.log is not None
    start = replica.log.log_start  # in this order, since all three only rise
    high_watermark = max(start, replica.high_watermark)
    return Bounds(start, high_watermark, replica.log.synced_end)


def offset_for_time(replica: Partition, timestamp: int, end: int) -> tuple[int, int] | None:
    """The offset and timestamp of the first record before `end` that is stamped `timestamp` or later."""
    assert replica.log is not None
    try:
        found = replica.log.offset_for_time(timestamp)
    except (CorruptLogError, StorageError) as problem:
        raise _refusal(replica, problem) from None
    return found if found is not None and found[0] < end else None


def _read_all(
    broker: KafkaBroker, reads: Sequence[Read], max_records: int, max_bytes: int, local: bool, deadline: float
) -> bool:
    """Whether there is anything to report."""
    news, unknown = False, None
    for read in reads:
        if unknown is not None and read.topic not in broker.metadata.topics:
            read.error = MiniKafkaError(unknown.code, f"this broker knows no topic {quoted(read.topic)} either")
            continue  # looking for similar names, thousands of times over, would take seconds
        try:
            read.replica = readable_replica(broker, read.topic, read.partition, local, deadline)
            _read_one(read, read.replica, max_records, max_bytes, local)
        except MiniKafkaError as error:
            read.error, news = error.detached(), True
            if error.code in ("UNKNOWN_TOPIC", "NO_CONTROLLER"):
                unknown = error
            deadline = min(deadline, after(0))  # the other partitions do not each get to wait as long
        if read.batches:
            news = True
            max_records -= read.count
            max_bytes -= sum(len(batch.data) for batch in read.batches)
    return news


def _read_one(read: Read, replica: Partition, max_records: int, max_bytes: int, local: bool) -> None:
    assert replica.log is not None
    start, read.high_watermark, log_end = bounds(replica)
    end = log_end if local else read.high_watermark
    if isinstance(read.offset, str):
        read.offset = start if read.offset == "earliest" else end  # once: a long poll must not chase "latest"
    read.next_offset = read.offset
    try:
        # Between the watermark and the log end is in range: an acks=1 producer has been told of those offsets.
        if not start <= read.offset <= log_end:
            raise OffsetOutOfRangeError
        if read.offset < end and max_records > 0 and max_bytes > 0:
            read.batches = replica.log.read_batches(read.offset, end, max_records, max_bytes, whole=read.whole)
            read.next_offset = read.batches[-1].next_offset if read.batches else end
    except OffsetOutOfRangeError:
        start = replica.log.log_start
        raise MiniKafkaError(
            "OFFSET_OUT_OF_RANGE",
            f"{replica.name} can be read from offset {start} up to {end}, not {read.offset}; try earliest or latest",
            log_start=start,
            high_watermark=read.high_watermark,
        ) from None
    except (CorruptLogError, StorageError) as problem:
        raise _refusal(replica, problem) from None


def _refusal(replica: Partition, problem: CorruptLogError | StorageError) -> MiniKafkaError:
    if replica.state is None:
        return MiniKafkaError("NO_LEADER", f"{replica.name} has just been closed on this broker; try again")
    if isinstance(problem, CorruptLogError):
        replica.note_problem(problem)
        if replica.leadership is not None and len(replica.leadership.state.isr) > 1:
            message = f"this broker's copy of {replica.name} is damaged, and another replica is taking over; try again"
            return MiniKafkaError("NO_LEADER", message)
    return storage_refusal(problem)
