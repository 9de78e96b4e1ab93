"""Everything that a producer has accepted and no broker has yet confirmed.

Callers' threads work in here, so a signal handler can find the outbox in the middle of any change (see process.py).
Three rules make that safe:

- Every change can be abandoned at any call, as it is after Ctrl-C, and another thread can go on from there.
- A `send` that interrupts a change only leaves its batch in `arrivals`.
- A call that must wait for the broker cannot wait for the call that it interrupts. It treats that one as abandoned,
  and drains the outbox for good. The interrupted call then wakes to a stopped outbox, where it can do no harm, and
  the producer goes on with a new one.
"""

import functools
import math
import threading
import time
from collections import deque
from dataclasses import dataclass

from client.cluster import Cluster, no_leader
from client.errors import MiniKafkaError
from client.lane import NO_BATCH, Batch, Lane
from client.leader_link import WAIT_SLICE, LeaderLink
from client.process import Caretaker, Condition, close_at_exit, closed_already, held_here, join_all, log

RECORD_OVERHEAD = 64  # about what Python spends on a record besides its bytes, so that empty ones fill the buffer too
_GRACE_SECONDS = 1.0  # how long to wait for a thread that should end at once


@dataclass(frozen=True, slots=True)
class Settings:
    acks: str
    linger: float
    batch_records: int
    batch_bytes: int
    buffer_bytes: int


class Outbox:
    """One lock guards the lanes, their batches and the links' bookkeeping. It is not held while a batch travels."""

    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self.cluster = cluster
        self.settings = settings
        self.lock = threading.RLock()
        self.changed = Condition(self.lock)  # a batch is done, or a link is free to be driven
        self.arrivals: deque[tuple[Lane, Batch]] = deque()  # new batches, until `admit` puts them in their lanes
        self.failed: list[Batch] = []
        self.accepting = True
        self.stopped = False
        self.closed = False  # and the producer with it, so no new outbox follows
        self._buffered = 0
        self._lanes: dict[tuple[str, int], Lane] = {}
        self._caretaker = Caretaker()
        self._links = {node: LeaderLink(self, node) for node in cluster.brokers}
        close_at_exit(self.close)

    def lane(self, topic: str, partition: int, topic_id: object) -> Lane:
        return self._lanes.setdefault((topic, partition), Lane(topic, partition, topic_id, self._batch_done))

    # With the lock held

    def admit(self) -> None:
        """Make each batch that has arrived the open one of its lane."""
        for lane, batch in list(self.arrivals):
            self.seal(lane)
            if not lane.batches:
                self.route(lane)
            newcomer = [batch]
            if not self.stopped:  # in one step
                lane.batches += newcomer
                lane.open = batch
                del self.arrivals[0]

    def seal(self, lane: Lane) -> None:
        batch = lane.open
        count = len(batch.items) // 2
        if batch is not NO_BATCH and batch is lane.open:  # in one step
            lane.open = NO_BATCH
            batch.count = count
            batch.size = self.settings.batch_bytes - batch.room + RECORD_OVERHEAD * count
            batch.room = -1
            self._buffered += batch.size

    def route(self, lane: Lane) -> None:
        """Hand a lane with nothing in flight to its leader's link. Without a leader, any link will look after it."""
        leader = self.cluster.leader_of(lane.topic, lane.partition)
        if leader is None:
            lane.trouble = no_leader(lane.topic, lane.partition)
            leader = lane.leader if lane.leader in self._links else min(self._links)
        if leader not in self._links:
            self._links[leader] = LeaderLink(self, leader)
        if lane.leader != leader and lane.leader in self._links:
            self._links[lane.leader].lanes.pop(lane, None)
        lane.leader = leader
        self._links[leader].take_on(lane)

    def _batch_done(self, batch: Batch) -> None:
        self._buffered -= batch.size
        batch.size = 0  # after Ctrl-C this may be called again
        if batch.error is not None:
            self.failed = [failed for failed in self.failed[:1000] if not failed.reported] + [batch]
            if not batch.urgent:  # nobody is waiting, and a program that never flushes would never hear of it
                # Not in this thread: a logging handler may send, or be locked by a thread that waits for this one.
                warning = "%d record(s) could not be sent: %s"
                self._caretaker.do(functools.partial(log.warning, warning, batch.count, batch.error))

    # Without the lock

    def push(self, lane: Lane) -> None:
        """Send what is ready now, in this thread, without waiting for an answer."""
        if not self._interrupting():
            self._exchange(lane, 0.0)

    def _exchange(self, lane: Lane, wait: float, awaited: Batch | None = None) -> None:
        link = self._links.get(lane.leader) or self._links[min(self._links)]  # its first batch may be in `arrivals`
        link.exchange(wait, awaited)

    def _interrupting(self) -> bool:
        """Whether a signal handler or a `__del__` makes this call, in a thread that the outbox has to wait for."""
        me = threading.get_ident()
        return held_here(self.lock) or any(me in (link.driver, link.thread.ident) for link in [*self._links.values()])

    def _in_link_thread(self) -> bool:
        """The garbage collector calls a `__del__` in any thread. Nothing can be waited for in one of these."""
        return threading.current_thread() in [link.thread for link in list(self._links.values())]

    def wait_for(self, lane: Lane, batch: Batch, deadline: float) -> bool:
        """False if the deadline comes before the batch is done."""
        if self._interrupting():
            self.drain(deadline)
            return batch.done
        return self._work_until_done(lane, batch, deadline)

    def _work_until_done(self, lane: Lane, batch: Batch, deadline: float) -> bool:
        batch.urgent = True
        while not batch.done:
            remaining = deadline - time.monotonic()
            self._exchange(lane, max(0.0, min(remaining, WAIT_SLICE)), batch)
            if remaining <= 0:
                break
        return batch.done

    def wait_for_room(self) -> None:
        """Every batch ends within the delivery timeout, so this does too."""
        while self._buffered >= self.settings.buffer_bytes and not self._interrupting():
            oldest = self._batch_of_each_lane(0)
            if not oldest:
                return
            lane, batch = min(oldest, key=lambda pair: pair[1].opened_at)
            self._work_until_done(lane, batch, time.monotonic() + WAIT_SLICE)

    def _batch_of_each_lane(self, index: int) -> list[tuple[Lane, Batch]]:
        with self.lock:
            self.admit()
            return [(lane, lane.batches[index]) for lane in list(self._lanes.values()) if lane.batches]

    def flush(self, timeout: float | None) -> None:
        deadline = deadline_after(timeout)
        if not (self.drain(deadline) if self._interrupting() else self._send_all(deadline)):
            raise not_confirmed("some records were", timeout)
        self._raise_failures()

    def _send_all(self, deadline: float) -> bool:
        newest = self._batch_of_each_lane(-1)  # a lane finishes its batches in order, so these are enough to wait for
        for _, batch in newest:
            batch.urgent = True
        if len(newest) > 1:
            for link in list(self._links.values()):
                link.exchange(0.0)  # let all the leaders work at the same time
        return all(self._work_until_done(lane, batch, deadline) for lane, batch in newest)

    def _raise_failures(self) -> None:
        with self.lock:
            failed, self.failed = [batch for batch in self.failed if not batch.reported], []
        if failed and (error := failed[0].error):
            count = sum(batch.count for batch in failed)
            raise MiniKafkaError(error.code, f"{count} record(s) failed: {error.message}", **error.fields)

    # Ending

    def close(self, timeout: float | None = None) -> None:
        was_closed, self.closed = self.closed, True
        if self._in_link_thread():
            self._caretaker.do(self._drain_unwatched)
            return
        in_time = self.drain(deadline_after(timeout))
        if not was_closed:
            if not in_time:
                raise not_confirmed("some records were", timeout)
            self._raise_failures()

    def abandon(self) -> None:
        """The producer has been dropped. Deliver its records, but do not hold the program up for long."""
        if not self.stopped:
            self._caretaker.do(self._drain_unwatched)
            if not self._interrupting():
                self._caretaker.join(_GRACE_SECONDS)

    def _drain_unwatched(self) -> None:
        try:
            self.drain(math.inf)
            self._raise_failures()
        except MiniKafkaError as error:
            log.warning("a producer that was not closed could not send all its records: %s", error)

    def drain(self, deadline: float) -> bool:
        """Take no more records, send the rest, and stop. False if the deadline came first, which fails the rest."""
        if self.stopped:
            return True
        if self._in_link_thread():
            return False
        try:
            for link in list(self._links.values()):
                link.take_from_interrupted_call()
            with self.lock:
                self.accepting = False
                self.admit()
                for lane in list(self._lanes.values()):
                    self.seal(lane)
            return self._send_all(deadline)
        finally:
            self._stop()

    def _stop(self) -> None:
        """End the links. Whatever is still here fails, so that nobody waits for it forever."""
        with self.lock:
            self.accepting = False
            self.admit()
            self.stopped = True
            links = list(self._links.values())
            for link in links:
                link.wake.notify()
            self.cluster.pool.close()
            self.changed.wait_for(lambda: not any(link.driver for link in links), _GRACE_SECONDS)
            for lane in list(self._lanes.values()):
                while lane.batches:
                    lane.fail_oldest(MiniKafkaError("CLOSED", "the producer was closed before a broker confirmed"))
            self.changed.notify_all()
        closed_already(self.close)
        self._caretaker.dismiss()
        join_all([link.thread for link in links], _GRACE_SECONDS, self.changed)
        self._caretaker.join(_GRACE_SECONDS)

    def leave_to_parent(self) -> None:
        """After a fork. The parent sends these records, and the child cannot learn what becomes of them."""
        error = MiniKafkaError("OUTCOME_UNKNOWN", "this record was sent before the fork; ask in the parent process")
        queued = [batch for lane in self._lanes.values() for batch in lane.batches]
        for batch in queued + [batch for _, batch in self.arrivals]:
            batch.error, batch.done = error, True
        self.lock = threading.RLock()
        self.accepting, self.stopped = False, True
        self.arrivals, self.failed, self._lanes, self._links = deque(), [], {}, {}


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def not_confirmed(subject: str, timeout: float | None) -> MiniKafkaError:
    when = "yet, and a __del__ cannot wait for that here" if timeout is None else f"within {timeout:g} s"
    return MiniKafkaError("TIMEOUT", f"{subject} not confirmed {when}")
