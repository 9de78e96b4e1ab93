"""A producer's connection to one broker, carrying the lanes that this broker leads.

Whichever thread cares drives the link, one at a time: a sender whose batch is full writes it, and a caller of
`result()` writes its batch and reads the answer. Handing that work to another thread would cost a wake-up each way and,
under the GIL, up to 5 ms at every system call. The link's own thread sends what nobody is waiting for, and does all
that can take long: connecting, finding new leaders and giving up.
"""

import threading
import time
from collections import OrderedDict, deque
from typing import TYPE_CHECKING

from client.cluster import LONG_PATIENCE, LONGEST_REQUEST, QUICK_PATIENCE, RETRY_SECONDS, TopicView, unknown_partition
from client.commands import KafkaCommand
from client.connection import Connection
from client.errors import MiniKafkaError, timed_out
from client.lane import Batch, Lane

if TYPE_CHECKING:
    from client.outbox import Outbox

WAIT_SLICE = 0.05  # the longest that a driver listens before it looks for new batches
_STALL_SECONDS = 0.5  # after this much silence, ask whether the leader is still the leader
_IDLE_SECONDS = 1.0
_METADATA_SECONDS = 5.0  # how often a busy producer looks for new partitions
_MOST_IN_FLIGHT = 200  # their replies must fit the socket's buffer, or both ends would wait to write


class LeaderLink:
    def __init__(self, outbox: "Outbox", node: int) -> None:
        self.lanes: OrderedDict[Lane, None] = OrderedDict()  # an ordered set: those that have batches
        self.driver: int | None = None  # the thread that is driving
        self.wake = threading.Condition(outbox.lock)
        self._outbox = outbox
        self._cluster = outbox.cluster
        self._node = node
        self._address = self._cluster.brokers[node]
        self._connection: Connection | None = None
        self._in_flight: deque[tuple[Lane, Batch]] = deque()
        self._asleep = False
        self._relieved = False  # the thread has nothing to send until the caller who is driving has finished
        self._heard_at = self._checked_at = self._retried_at = self._caller_at = self._used_at = 0.0
        self._refreshed_at = time.monotonic()
        self.thread = threading.Thread(target=self._run, name=f"minikafka-producer-{node}", daemon=True)
        self.thread.start()

    def take_on(self, lane: Lane) -> None:
        """With the lock held."""
        self.lanes[lane] = None
        self._used_at = time.monotonic()
        if self._asleep or self._relieved or self._connection is None:
            self.wake.notify()  # otherwise the thread looks in soon enough by itself

    # Driving: any thread

    def exchange(self, wait: float, awaited: Batch | None = None) -> None:
        """Write what is ready, and take the answers that come within `wait`, or wait for whoever is doing so."""
        self._caller_at = time.monotonic()
        me = threading.get_ident()
        if self.driver == me:  # a signal handler has interrupted the driving
            return
        try:
            with self._outbox.lock:
                self._outbox.admit()
                connection = self._claim()
                if connection is None:
                    if awaited is not None and not awaited.done:
                        self._outbox.changed.wait(wait)
                    return
            self._drive(connection, wait)
        except LookupError:
            if not self._outbox.stopped:  # if it is, a signal handler has drained the batches from under this call
                raise
        finally:
            if self.driver == me:
                self.driver = None  # before any call, where Ctrl-C could leave the link taken for ever
                self._announce_free()

    def _claim(self) -> Connection | None:
        if self.driver or self._connection is None:
            return None
        if not (self._in_flight or any(map(self._ready, list(self.lanes)))):
            return None
        self.driver = threading.get_ident()
        return self._connection

    def _announce_free(self) -> None:
        with self._outbox.lock:
            self._outbox.changed.notify_all()
            if self._relieved and self.lanes:
                self.wake.notify()

    def take_from_interrupted_call(self) -> None:
        """If this thread was driving, hang up. The batches go out again, under the same sequence numbers."""
        if self.driver == threading.get_ident():
            self._break(MiniKafkaError("CONNECTION_FAILED", "interrupted by a signal handler"))
            self.driver = None

    def _ready(self, lane: Lane) -> Batch | None:
        batch = lane.next_to_send()
        if batch is lane.open and not batch.urgent:
            return batch if time.monotonic() - batch.opened_at >= self._outbox.settings.linger else None
        return batch

    def _drive(self, connection: Connection, wait: float) -> None:
        try:
            if connection.closed:
                raise ConnectionError("the connection was closed")
            if not self._in_flight and time.monotonic() - self._heard_at > _IDLE_SECONDS and connection.is_stale():
                raise ConnectionError("the connection was closed by the broker")
            while not wait and self._in_flight and self._read(connection, 0.0):
                pass
            self._write(connection)
            if wait and self._in_flight:
                self._read(connection, wait)
        except OSError as error:
            self._break(self._cluster.pool.failure(self._address, error, sent=True))
        except BaseException as error:  # such as Ctrl-C: there is no knowing how much was written or read
            self._break(MiniKafkaError("CONNECTION_FAILED", f"interrupted by {error!r}"))
            raise

    def _write(self, connection: Connection) -> None:
        due = []
        with self._outbox.lock:
            if not self._in_flight:
                self._heard_at = time.monotonic()
            for lane in list(self.lanes):
                while len(self._in_flight) < _MOST_IN_FLIGHT and (batch := self._ready(lane)):
                    if batch is lane.open:
                        self._outbox.seal(lane)
                    lane.mark_sent(batch)
                    self._in_flight.append((lane, batch))
                    due.append((lane, batch))
                    self.lanes.move_to_end(lane)
        for lane, batch in due:
            records, sequence = batch.records(), batch.sequence
            if batch.done:  # a signal handler has drained the outbox meanwhile
                return
            connection.send(
                KafkaCommand.PRODUCE_BATCH,
                topic=lane.topic,
                partition=lane.partition,
                acks=self._outbox.settings.acks,
                producer=lane.producer,
                sequence=sequence,
                records=records,
            )

    def _read(self, connection: Connection, wait: float) -> bool:
        """Take one answer, if it comes in time."""
        try:
            answer = connection.next_answer(wait)
        except TimeoutError:
            return False
        with self._outbox.lock:
            self._heard_at = time.monotonic()
            lane, batch = self._in_flight.popleft()
            if isinstance(answer, MiniKafkaError):
                lane.refused(batch, answer)
            else:
                lane.acknowledged(batch, answer.fields["offset"])
            if not lane.batches:
                self.lanes.pop(lane, None)
        return True

    def _break(self, error: MiniKafkaError) -> None:
        with self._outbox.lock:
            if self._connection is not None:
                self._connection.close()
            for lane in list(self.lanes):
                lane.link_broke(error)
            self._in_flight.clear()
            self._connection = None  # last, so that if this is interrupted the next driver does it again

    # Looking after the link: its own thread

    def _run(self) -> None:
        tick = min(max(self._outbox.settings.linger, 0.001), WAIT_SLICE)
        while not self._outbox.stopped:
            self._look_after()
            with self._outbox.lock:
                self._outbox.admit()
                connection = self._claim() if time.monotonic() - self._caller_at > tick else None
                if connection is None:
                    # While in use, look in by the clock, so that `send` need not wake a thread for every batch.
                    self._asleep = not self.lanes and time.monotonic() - self._used_at > _IDLE_SECONDS
                    self._relieved = bool(self.driver)  # many producers' idle ticks would crowd out their callers
                    if not self._outbox.stopped:
                        self.wake.wait(_IDLE_SECONDS if self._asleep else 2 * WAIT_SLICE if self._relieved else tick)
                    self._asleep = self._relieved = False
                    continue
            self._drive(connection, WAIT_SLICE)
            self.driver = None
            self._announce_free()

    def _look_after(self) -> None:
        now = time.monotonic()
        with self._outbox.lock:
            lanes = list(self.lanes)
            held = [lane for lane in lanes if lane.trouble and not lane.in_flight]
        if held and now - self._retried_at >= RETRY_SECONDS:
            self._retry(held)
            self._retried_at = time.monotonic()
        if self._connection is None:
            self._connect()
        elif self._in_flight and now - max(self._heard_at, self._checked_at) > _STALL_SECONDS:
            self._check_silent_leader(lanes)
            self._checked_at = time.monotonic()
        elif lanes and now - self._refreshed_at > _METADATA_SECONDS:
            self._refresh(lanes)

    def _connect(self) -> None:
        with self._outbox.lock:
            if self.driver or all(lane.trouble for lane in self.lanes):
                return
        self._address = self._cluster.brokers.get(self._node, self._address)
        pool = self._cluster.pool
        try:
            connection = pool.borrow(self._address, LONG_PATIENCE if pool.is_suspect(self._address) else QUICK_PATIENCE)
        except MiniKafkaError as error:
            self._break(error)
            return
        with self._outbox.lock:
            self._connection = connection
            self._outbox.changed.notify_all()

    def _refresh(self, lanes: list[Lane]) -> dict[str, TopicView | MiniKafkaError]:
        answers: dict[str, TopicView | MiniKafkaError] = {}
        for topic in {lane.topic for lane in lanes}:
            try:
                answers[topic] = self._cluster.refresh(topic)
            except MiniKafkaError as error:
                answers[topic] = error
        self._refreshed_at = time.monotonic()
        return answers

    def _check_silent_leader(self, lanes: list[Lane]) -> None:
        """A frozen or cut-off leader breaks no connection. Hang up on it once another leads, or time is up."""
        if len(self._cluster.brokers) > 1:
            self._refresh(lanes)
        with self._outbox.lock:
            now = time.monotonic()
            hopeless = any(
                self._cluster.leader_of(lane.topic, lane.partition) != self._node
                or now - self._heard_at > min(LONGEST_REQUEST, self._cluster.retry_timeout)
                for lane, _ in self._in_flight
            )
            if hopeless and self._connection is not None:
                self._connection.close()  # whoever drives next finds it broken

    def _retry(self, held: list[Lane]) -> None:
        answers = self._refresh(held)
        with self._outbox.lock:
            for lane in held:
                self._resume(lane, answers[lane.topic])
                if lane.batches:
                    self._outbox.route(lane)
                else:
                    self.lanes.pop(lane, None)
            self._outbox.changed.notify_all()

    def _resume(self, lane: Lane, answer: TopicView | MiniKafkaError) -> None:
        trouble = lane.trouble
        assert trouble is not None
        if isinstance(answer, TopicView) and lane.partition >= len(answer.partitions):
            answer = unknown_partition(lane.topic, lane.partition, answer)
        if isinstance(answer, MiniKafkaError) and not answer.retriable:
            while lane.batches:
                lane.fail_oldest(answer)
        lane.resume(answer.topic_id if isinstance(answer, TopicView) else lane.topic_id, self._outbox.settings.acks)
        limit = self._cluster.retry_timeout
        while lane.batches and time.monotonic() - lane.batches[0].opened_at > limit:
            lane.fail_oldest(timed_out(f"sending to partition {lane.partition} of {lane.topic!r}", limit, trouble))
