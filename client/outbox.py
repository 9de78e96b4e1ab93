"""Everything that a producer has accepted and no broker has yet confirmed."""

import logging
import math
import threading
import time
from dataclasses import dataclass

from client.cluster import Cluster, no_leader
from client.errors import MiniKafkaError, closed_error
from client.lane import NO_BATCH, Batch, Lane
from client.leader_link import WAIT_SLICE, LeaderLink

RECORD_OVERHEAD = 64  # about what Python spends on a record besides its bytes, so that empty ones fill the buffer too

log = logging.getLogger("minikafka.client")


@dataclass(frozen=True, slots=True)
class Settings:
    acks: str
    linger: float
    batch_records: int
    batch_bytes: int
    buffer_bytes: int


class Outbox:
    """One lock guards the lanes, their batches and the links' bookkeeping. It is never held across network I/O."""

    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self.cluster = cluster
        self.settings = settings
        self.lock = threading.Lock()
        self.changed = threading.Condition(self.lock)  # a batch is done, or a link is free to be driven
        self.accepting = True
        self.stopped = False
        self._buffered = 0
        self._lanes: dict[tuple[str, int], Lane] = {}
        self._failed: list[Batch] = []
        self._links = {node: LeaderLink(self, node) for node in cluster.brokers}

    def lane(self, topic: str, partition: int, topic_id: object) -> Lane:
        with self.lock:
            if (topic, partition) not in self._lanes:
                self._lanes[topic, partition] = Lane(topic, partition, topic_id, self._batch_done)
            return self._lanes[topic, partition]

    # With the lock held

    def open_batch(self, lane: Lane) -> Batch:
        if not self.accepting:
            raise closed_error()
        self.seal(lane)
        batch = Batch(time.monotonic(), self.settings.batch_bytes)
        lane.batches.append(batch)
        if len(lane.batches) == 1:
            self.route(lane)
        lane.open = batch
        return batch

    def seal(self, lane: Lane) -> None:
        batch, lane.open = lane.open, NO_BATCH
        if batch is not NO_BATCH:
            batch.count = len(batch.items) // 2
            batch.size = self.settings.batch_bytes - batch.room + RECORD_OVERHEAD * batch.count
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
        if batch.error is not None:
            self._failed = [failed for failed in self._failed[:1000] if not failed.reported] + [batch]
            if not batch.urgent:  # nobody is waiting, and a program that never flushes would never hear of it
                log.warning("%d record(s) could not be sent: %s", batch.count, batch.error)

    # Without the lock

    def push(self, lane: Lane) -> None:
        """Send what is ready now, in this thread, without waiting for an answer."""
        self._links[lane.leader].exchange(0.0)

    def wait_for(self, lane: Lane, batch: Batch, deadline: float = math.inf) -> bool:
        """Do the link's work in this thread until the batch is done. False if the deadline comes first."""
        batch.urgent = True
        while not batch.done:
            remaining = deadline - time.monotonic()
            self._links[lane.leader].exchange(max(0.0, min(remaining, WAIT_SLICE)), batch)
            if remaining <= 0:
                break
        return batch.done

    def wait_for_room(self) -> None:
        while self._buffered >= self.settings.buffer_bytes:
            with self.lock:
                oldest = [(lane, lane.batches[0]) for lane in self._lanes.values() if lane.batches]
            if not oldest:
                return
            lane, batch = min(oldest, key=lambda pair: pair[1].opened_at)
            self.wait_for(lane, batch, time.monotonic() + WAIT_SLICE)

    def flush(self, timeout: float | None) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with self.lock:  # a lane finishes its batches in order, so it is enough to wait for the newest
            newest = [(lane, lane.batches[-1]) for lane in self._lanes.values() if lane.batches]
        for _, batch in newest:
            batch.urgent = True
        if len(newest) > 1:
            for link in list(self._links.values()):
                link.exchange(0.0)  # let all the leaders work at the same time
        if not all(self.wait_for(lane, batch, deadline) for lane, batch in newest):
            raise MiniKafkaError("TIMEOUT", f"some records were not confirmed within {timeout:g} s")
        self._raise_failures()

    def _raise_failures(self) -> None:
        with self.lock:
            failed, self._failed = [batch for batch in self._failed if not batch.reported], []
        if failed and (error := failed[0].error):
            count = sum(batch.count for batch in failed)
            raise MiniKafkaError(error.code, f"{count} record(s) failed: {error.message}", **error.fields)

    def stop_accepting(self) -> bool:
        """False if that had been done already."""
        with self.lock:
            was_accepting, self.accepting = self.accepting, False
            for lane in self._lanes.values():
                self.seal(lane)
        return was_accepting

    def stop(self) -> None:
        """End the links. Whatever is still here fails, so that nobody waits for it forever."""
        with self.lock:
            self.stopped = True
            for link in self._links.values():
                link.wake.notify()
        self.cluster.pool.close()
        for link in list(self._links.values()):
            link.thread.join()
        with self.lock:
            self.changed.wait_for(lambda: not any(link.driven for link in self._links.values()), WAIT_SLICE * 20)
            for lane in self._lanes.values():
                while lane.batches:
                    lane.fail_oldest(MiniKafkaError("CLOSED", "the producer was closed before a broker confirmed"))
            self.changed.notify_all()
