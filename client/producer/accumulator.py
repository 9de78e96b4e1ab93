"""Everything that a producer has accepted and no broker has yet confirmed.

Callers' threads work in here, so a signal handler can find the accumulator in the middle of any change (see
client/process.py). Three rules make that safe:

1. Every change can be abandoned at any call, as it is after Ctrl-C, and another thread can go on from there.
2. A `send` that interrupts a change touches no queue. It makes a batch of its own and leaves it in `arrivals`.
3. A call that must wait for the broker, such as `flush`, cannot wait for the call that it interrupts. It treats that
   one as abandoned, sends all that is queued, and stops this accumulator for good (`SenderPool.shut_down`). The
   interrupted call then wakes to a stopped accumulator, where it can do no harm. The producer goes on with a new one.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from client.errors import MiniKafkaError
from client.process import BackgroundWorker, SafeCondition, held_here, log
from client.producer.partition_queue import PartitionQueue, ProducerBatch
from storage.record import Headers

RECORD_OVERHEAD = 64  # about what Python spends on a record besides its bytes, so that empty ones fill the buffer too


@dataclass(frozen=True, slots=True)
class ProducerConfig:
    """The options of MiniKafkaProducer that its parts need. docs/library.md explains them."""

    acks: str
    linger: float
    batch_records: int
    batch_bytes: int
    buffer_bytes: int


class RecordAccumulator:
    """Collects records into batches, with a PartitionQueue for each partition.

    A record that has been accepted is in exactly one batch, and that batch is in `arrivals` or in its queue until it is
    done. Every queue that has batches belongs to a Sender: `assign_sender` is called when a queue gets its first.

    `lock` guards this, the queues, their batches and the senders. Callers' threads and the senders' threads all take
    it, and none holds it while waiting for the network.
    """

    def __init__(self, config: ProducerConfig, assign_sender: Callable[[PartitionQueue], None]) -> None:
        self.config = config
        self.assign_sender = assign_sender
        self.lock = threading.RLock()
        self.changed = SafeCondition(self.lock)  # notified when a batch is done, or a sender is free
        self.queues: dict[tuple[str, int], PartitionQueue] = {}
        self.arrivals: deque[ProducerBatch] = deque()  # new batches, until `enqueue_arrivals` moves them on
        self.failed: list[ProducerBatch] = []  # for the next `flush` to raise
        self.buffered_bytes = 0  # of the sealed batches that are not yet done
        self.accepting = True  # False once shutting down has begun
        self.stopped = False  # True once it is over, and nothing more is sent
        self.background = BackgroundWorker()

    def queue(self, topic: str, partition: int, topic_id: object) -> PartitionQueue:
        return self.queues.setdefault((topic, partition), PartitionQueue(topic, partition, topic_id, self._batch_done))

    def append(
        self, queue: PartitionQueue, items: list[bytes | None], size: int, headers: Headers, timestamp: int | None
    ) -> tuple[ProducerBatch, int, bool] | None:
        """Put records into the queue's open batch, or else into a new one. One larger than any batch gets its own.

        `items` is key, value, key, value... and `size` is their bytes. `headers` and `timestamp` are the first's.
        Returns the batch, the records' first row in it, and whether some batch has just become ready to send.
        Returns None, having added nothing, if this accumulator takes no more.
        """
        interrupting = held_here(self.lock)
        count = len(items) // 2
        with self.lock:
            batch = None
            if not interrupting:  # rule 2
                self.enqueue_arrivals()  # they were sent before these records, so they go first
                batch = queue.open
            new_batches = []
            if batch is None or size > batch.room or batch.count + count > self.config.batch_records:
                batch = ProducerBatch(queue, time.monotonic(), self.config.batch_bytes)
                new_batches = [batch]
            row = batch.count
            headers_by_row = {row: headers} if headers else {}
            timestamps_by_row = {} if timestamp is None else {row: timestamp}
            if self.accepting:  # in one step, since a handler may shut down at any moment
                batch.items += items
                batch.count += count
                batch.room -= size
                batch.headers |= headers_by_row
                batch.timestamps |= timestamps_by_row
                self.arrivals += new_batches
            else:
                return None
            if interrupting:
                return batch, row, False
            self.enqueue_arrivals()
            full = batch.count >= self.config.batch_records
            if full:
                self.seal(queue)
            sealed_the_one_before = bool(new_batches) and len(queue.batches) > 1
            return batch, row, full or sealed_the_one_before

    def enqueue_arrivals(self) -> None:
        """With the lock held: make each batch that has arrived the open one of its queue."""
        for batch in list(self.arrivals):
            queue = batch.queue
            self.seal(queue)
            if not queue.batches:
                self.assign_sender(queue)
            just_this = [batch]
            if not self.stopped:  # in one step, which is why it is `+=` and not a call of `append`
                queue.batches += just_this
                queue.open = batch
                del self.arrivals[0]

    def seal(self, queue: PartitionQueue) -> None:
        """With the lock held: let the queue's open batch take no more records, and count it against the buffer."""
        if (batch := queue.open) is not None:  # in one step
            queue.open = None
            batch.size = self.config.batch_bytes - batch.room + RECORD_OVERHEAD * batch.count
            self.buffered_bytes += batch.size

    def batch_of_each_queue(self, index: int) -> list[ProducerBatch]:
        """From every queue that has any: its oldest batch for an index of 0, or its newest for -1."""
        with self.lock:
            self.enqueue_arrivals()
            return [queue.batches[index] for queue in list(self.queues.values()) if queue.batches]

    def _batch_done(self, batch: ProducerBatch) -> None:
        self.buffered_bytes -= batch.size
        batch.size = 0  # after Ctrl-C this may be called again
        if batch.error is not None:
            self.failed = [failed for failed in self.failed[:1000] if not failed.reported] + [batch]
            if not batch.urgent:  # nobody is waiting, and a program that never flushes would never hear of it
                # Not in this thread: a logging handler may send, or be locked by a thread that waits for this one.
                warning = "%d record(s) could not be sent: %s"
                self.background.submit(lambda: log.warning(warning, batch.count, batch.error))

    def raise_failures(self) -> None:
        """Raise the first error that no Receipt has raised, and forget the others."""
        with self.lock:
            failed = [batch for batch in self.failed if not batch.reported]
            self.failed = []
        if failed and (error := failed[0].error):
            count = sum(batch.count for batch in failed)
            raise MiniKafkaError(error.code, f"{count} record(s) failed: {error.message}", **error.fields)

    def leave_to_parent(self) -> None:
        """In a forked child. The parent sends these records, and the child cannot learn what becomes of them."""
        error = MiniKafkaError("OUTCOME_UNKNOWN", "this record was sent before the fork; ask in the parent process")
        queued = [batch for queue in self.queues.values() for batch in queue.batches]
        for batch in [*queued, *self.arrivals]:
            batch.error = error
            batch.done = True
        self.lock = threading.RLock()  # a thread that the child does not have may hold the old one
        self.accepting = False
        self.stopped = True
        self.arrivals = deque()
        self.failed = []
        self.queues = {}
