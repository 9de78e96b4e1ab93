"""A producer's senders, and all that takes more than one of them: choosing one, waiting, flushing and shutting down."""

import math
import threading
import time

from client.cluster.metadata import Metadata, no_leader
from client.errors import MiniKafkaError
from client.process import cancel_close_at_exit, close_at_exit, deadline_after, held_here, join_all, log
from client.producer.accumulator import ProducerConfig, RecordAccumulator
from client.producer.partition_queue import PartitionQueue, ProducerBatch
from client.producer.sender import WAIT_SLICE, Sender

_GRACE_SECONDS = 1.0  # how long to wait for a thread that should end at once


class SenderPool:
    """An accumulator, and a Sender for each broker to empty it. This is the running part of a producer.

    Every batch that the accumulator accepts becomes done: stored, or failed, at the latest when the pool shuts down. So
    nobody waits for ever. A pool shuts down only once. If the producer is still open then, it makes a new pool.

    Callers' threads run these methods, and the accumulator's lock guards `_senders`. Nothing here refers to the
    MiniKafkaProducer, so that can be garbage collected while the senders' threads are running.
    """

    def __init__(self, metadata: Metadata, config: ProducerConfig) -> None:
        self.metadata = metadata
        self.accumulator = RecordAccumulator(config, self._assign_sender)
        self.closed = False  # the producer has been closed, so no new pool follows this one
        self._senders = {node: Sender(self.accumulator, metadata, node) for node in metadata.network.brokers}
        close_at_exit(self.close)

    def _assign_sender(self, queue: PartitionQueue) -> None:
        """With the lock held: give a queue that has nothing in flight to its leader's sender."""
        leader = self.metadata.leader_of(queue.topic, queue.partition)
        if leader is None:  # any sender will do: it sees the error, and keeps asking who leads
            queue.error = no_leader(queue.topic, queue.partition)
            leader = queue.leader if queue.leader in self._senders else min(self._senders)
        if leader not in self._senders:
            self._senders[leader] = Sender(self.accumulator, self.metadata, leader)
        if queue.leader != leader and queue.leader in self._senders:
            self._senders[queue.leader].queues.pop(queue, None)
        queue.leader = leader
        self._senders[leader].assign(queue)

    def _sender_of(self, queue: PartitionQueue) -> Sender:
        """A queue whose first batch is still in `arrivals` has none yet. Polling any sender gets it one."""
        return self._senders.get(queue.leader) or self._senders[min(self._senders)]

    def _interrupting(self) -> bool:
        """Whether this call, by a signal handler or a `__del__`, runs on top of work that it would have to wait for."""
        sending = [sender.active_thread for sender in list(self._senders.values())]
        return held_here(self.accumulator.lock) or threading.get_ident() in sending or self._in_sender_thread()

    def _in_sender_thread(self) -> bool:
        """The garbage collector calls a `__del__` in any thread. Nothing can be waited for in one of these."""
        return threading.current_thread() in [sender.thread for sender in list(self._senders.values())]

    # Sending and waiting

    def send_ready(self, queue: PartitionQueue) -> None:
        """Send what is ready now, in this thread, without waiting for an answer."""
        if not self._interrupting():
            self._sender_of(queue).poll(0.0)

    def wait_for(self, batch: ProducerBatch, deadline: float) -> bool:
        """False if the deadline comes before the batch is done."""
        if self._interrupting():
            self.shut_down(deadline)  # rule 3 in accumulator.py
            return batch.done
        return self._poll_until_done(batch, deadline)

    def _poll_until_done(self, batch: ProducerBatch, deadline: float) -> bool:
        batch.urgent = True
        while not batch.done:
            remaining = deadline - time.monotonic()
            self._sender_of(batch.queue).poll(max(0.0, min(remaining, WAIT_SLICE)), batch)
            if remaining <= 0:
                break
        return batch.done

    def wait_for_room(self) -> None:
        """Block while the buffer is full. Every batch ends within the delivery timeout, so this does too."""
        accumulator = self.accumulator
        while accumulator.buffered_bytes >= accumulator.config.buffer_bytes and not self._interrupting():
            oldest = min(accumulator.batch_of_each_queue(0), key=lambda batch: batch.opened_at, default=None)
            if oldest is None:
                return
            self._poll_until_done(oldest, time.monotonic() + WAIT_SLICE)

    def flush(self, timeout: float | None) -> None:
        deadline = deadline_after(timeout)
        in_time = self.shut_down(deadline) if self._interrupting() else self._send_all(deadline)
        if not in_time:
            raise not_confirmed("some records were", timeout)
        self.accumulator.raise_failures()

    def _send_all(self, deadline: float) -> bool:
        """Wait for every batch that there is now. A queue finishes its batches in order, so its newest is enough."""
        newest = self.accumulator.batch_of_each_queue(-1)
        for batch in newest:
            batch.urgent = True
        if len(newest) > 1:
            for sender in list(self._senders.values()):
                sender.poll(0.0)  # let all the leaders work at the same time
        return all(self._poll_until_done(batch, deadline) for batch in newest)

    # Shutting down

    def close(self, timeout: float | None = None) -> None:
        """Shut down, for good. Only the first call raises what went wrong."""
        was_closed, self.closed = self.closed, True
        if self._in_sender_thread():
            self.accumulator.background.submit(self._shut_down_and_log)
            return
        in_time = self.shut_down(deadline_after(timeout))
        if not was_closed:
            if not in_time:
                raise not_confirmed("some records were", timeout)
            self.accumulator.raise_failures()

    def abandon(self) -> None:
        """The producer has been dropped. Deliver its records, but do not hold the program up for long."""
        if not self.accumulator.stopped:
            self.accumulator.background.submit(self._shut_down_and_log)
            if not self._interrupting():
                self.accumulator.background.join(_GRACE_SECONDS)

    def _shut_down_and_log(self) -> None:
        """In the background, where there is no caller to raise an error to."""
        try:
            self.shut_down(math.inf)
            self.accumulator.raise_failures()
        except MiniKafkaError as error:
            log.warning("a producer that was not closed could not send all its records: %s", error)

    def shut_down(self, deadline: float) -> bool:
        """Take no more records, send the rest, and stop. False if the deadline came first, which fails the rest."""
        accumulator = self.accumulator
        if accumulator.stopped:
            return True
        if self._in_sender_thread():
            return False
        try:
            for sender in list(self._senders.values()):
                sender.take_from_interrupted_call()
            with accumulator.lock:
                accumulator.accepting = False
                accumulator.enqueue_arrivals()
                for queue in list(accumulator.queues.values()):
                    accumulator.seal(queue)
            return self._send_all(deadline)
        finally:
            self._stop()

    def _stop(self) -> None:
        """End the threads and the connections. Whatever is still here fails, so that nobody waits for it forever."""
        accumulator = self.accumulator
        with accumulator.lock:
            accumulator.accepting = False  # again, since Ctrl-C may have cut `shut_down` short
            accumulator.enqueue_arrivals()
            accumulator.stopped = True
            senders = list(self._senders.values())
            for sender in senders:
                sender.wake.notify()
            self.metadata.network.pool.close()
            accumulator.changed.wait_for(lambda: not any(sender.active_thread for sender in senders), _GRACE_SECONDS)
            for queue in list(accumulator.queues.values()):
                while queue.batches:
                    queue.fail_oldest(MiniKafkaError("CLOSED", "the producer was closed before a broker confirmed"))
            accumulator.changed.notify_all()
        cancel_close_at_exit(self.close)
        accumulator.background.stop()
        join_all([sender.thread for sender in senders], _GRACE_SECONDS, accumulator.changed)
        accumulator.background.join(_GRACE_SECONDS)

    def leave_to_parent(self) -> None:
        """In a forked child, which has none of the senders' threads."""
        self.accumulator.leave_to_parent()
        self._senders = {}


def not_confirmed(subject: str, timeout: float | None) -> MiniKafkaError:
    """The error of a wait that ended too soon. With no timeout, that happens only in a sender's own thread."""
    when = "yet, and a __del__ cannot wait for that here" if timeout is None else f"within {timeout:g} s"
    return MiniKafkaError("TIMEOUT", f"{subject} not confirmed {when}")
