"""A simulated broker's replicas. This mirrors replication/replica_set.py, fetcher.py and upkeep.py, and the paths of
writes.py and reads.py. Whatever touches a Partition calls the checker before it next waits."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import cast

from broker.groups.assignors import TopicPartition
from broker.metadata.model import PartitionState, Topic
from broker.replication.partition import FollowerPosition, LeaderAnswer, Partition
from broker.sim.broker_process import BrokerProcess
from broker.sim.check_records import show
from broker.sim.log import Batch, MemoryLog
from broker.sim.tasks import Signal, Task
from client.errors import MiniKafkaError
from raft.sim import Violation
from storage import CorruptLogError, PartitionLog, StorageError
from storage.batch import NewBatch

_SHORT_POLL = 0.1
_WRITE_PATIENCE = 2.0
_LATEST_ECHO = 4.0


class Partitions:
    def __init__(self, broker: BrokerProcess) -> None:
        self._broker, self._world, self._timing, self._disk = broker, broker.world, broker.timing, broker.disk
        self._checker = broker.cluster.record_checker
        self.replicas = self._disk.replicas
        self._layout = 0
        self._roles = Signal(self._world)
        self._synced = Signal(self._world)  # or roles have changed
        self._committed = Signal(self._world)

    # Roles and upkeep

    def open_all(self) -> dict[str, list[int]]:
        lost: dict[str, list[int]] = {}
        for topic, number, state in self._hosted():
            place = (topic.name, number)
            readable = self._open(topic, number).log is not None
            noted = self._disk.checkpoints.get(place)
            whole = readable and noted is not None and noted[0] <= self._disk.logs[place].log_end
            if len(state.replicas) > 1 and (self._disk.unclean or not whole):
                lost.setdefault(topic.topic_id, []).append(number)
        return lost

    def start(self) -> None:
        self._reconcile()
        self._broker.spawn(self._follow_metadata())
        self._broker.spawn(self._keep_up())
        for node in self._broker.cluster.voters:
            if node != self._broker.node_id:
                self._broker.spawn(self._fetch_from(node))

    def _hosted(self) -> list[tuple[Topic, int, PartitionState]]:
        return [entry for entry in self._broker.metadata.partitions() if self._broker.node_id in entry[2].replicas]

    def _open(self, topic: Topic, number: int) -> Partition:
        place = (topic.name, number)
        log = self._disk.logs[place]
        # Start-up lists every segment, but reads only the last.
        unreadable = log.is_damaged() and (log.lacks_segment or self._world.random.random() < 0.5)

        def save_checkpoint(synced: int, committed: int) -> None:
            self._disk.checkpoints[place] = (synced, committed)

        replica = self.replicas[place] = Partition(
            self._broker.node_id, topic, number, None if unreadable else cast(PartitionLog, log),
            self._timing.replica_lag, save_checkpoint, self._disk.checkpoints.get(place, (0, 0))[1],
        )  # fmt: skip
        if unreadable:
            replica.note_problem(log.damage())
        replica.followers.add(cast(threading.Event, self._synced))
        replica.consumers.add(cast(threading.Event, self._committed))
        return replica

    def _follow_metadata(self) -> Task[None]:
        broker = self._broker
        while True:
            yield from broker.applied.wait_for(lambda: broker.metadata.partitions_index > self._layout, 1.0)
            yield broker.sleep(0, self._world.random.choice([0.005, 0.005, 0.005, 0.4]))  # a thread can be late
            self._reconcile()

    def _reconcile(self) -> None:
        for topic, number, state in self._hosted():
            place = (topic.name, number)
            replica = self.replicas.get(place) or self._open(topic, number)
            if state is not replica.state:
                replica.update(state, self._world.now)
                self._checker.check(place)
            if replica.problem is not None and replica.may_start_over():
                self._say(place, "sets its damaged log aside")
                self._disk.logs[place] = MemoryLog()
                self._disk.checkpoints.pop(place, None)
                self._open(topic, number).update(state, self._world.now)
                self._checker.check(place)
        self._layout = self._broker.metadata.partitions_index
        self._roles.set()
        self._synced.set()

    def _keep_up(self) -> Task[None]:
        """Apply retention, for which a record counts as one byte, and send the replicas' proposals."""
        while True:
            yield self._broker.sleep(self._timing.beat)
            alive, changes = self._broker.metadata.alive, []
            for place, replica in self.replicas.items():
                kept = replica.topic.config.retention_bytes
                if kept is not None and replica.problem is None and self._world.random.random() < 0.3:
                    log = self._disk.logs[place]
                    log.drop_before(min(replica.high_watermark, log.log_end - kept))
                replica.checkpoint()
                changes += replica.proposals(alive, self._world.now)
            if changes:
                with contextlib.suppress(MiniKafkaError):
                    yield from self._broker.change("change_partitions", {"changes": changes})

    # Following

    def _fetch_from(self, leader: int) -> Task[None]:
        broker = self._broker
        while True:
            asked = {place: at for place, replica in self.replicas.items() if (at := replica.position(leader))}
            if not asked:
                yield from self._roles.wait_for(functools.partial(self._has_moved_on, self._layout), 60)
                continue
            peer, replicas = broker.cluster.broker(leader), dict(self.replicas)
            request = functools.partial(peer.partitions.answer_fetch, broker.node_id, self._layout, asked)
            if self._world.random.random() < broker.cluster.echoes:
                self._world.after(self._world.random.uniform(0, _LATEST_ECHO), functools.partial(_echo, peer, request))
            try:
                answers = yield from broker.call(peer, request, self._timing.replica_lag)
            except MiniKafkaError:
                yield broker.sleep(self._timing.heartbeat)
                continue
            while self._disk.stalled_until > self._world.now:
                yield broker.sleep(0.05, 0.5)
            for place, answer in answers.items():
                if replicas[place] is self.replicas[place]:
                    self._follow(place, asked[place], answer)

    def _has_moved_on(self, layout: int) -> bool:
        return self._layout != layout

    def _follow(self, place: TopicPartition, asked: FollowerPosition, answer: LeaderAnswer) -> None:
        log = self._disk.logs[place]
        start, end = log.log_start, log.log_end
        with contextlib.suppress(StorageError):
            self.replicas[place].follow(asked, answer)
        if self.replicas[place].has_refused_a_cut:
            raise Violation("Replicas Agree", f"broker {self._broker.node_id} is told to cut committed records")
        if log.log_start != start:
            self._say(place, f"starts over at offset {log.log_start}, where its leader's log starts")
            self._checker.forgot(place, log.log_start)
        elif log.log_end < end:
            self._say(place, f"cuts back from offset {end} to {log.log_end}")
        self._checker.check(place)

    # Leading

    def answer_fetch(
        self, follower: int, layout: int, asked: dict[TopicPartition, FollowerPosition]
    ) -> Task[dict[TopicPartition, LeaderAnswer]]:
        answers: dict[TopicPartition, LeaderAnswer] = {}
        readable: list[tuple[TopicPartition, Partition, FollowerPosition]] = []
        for place, position in asked.items():
            replica = self.replicas.get(place)
            if replica is not None and replica.leads_in(position.epoch):
                before = replica.high_watermark
                if (correction := replica.note_fetch(follower, position, self._world.now)) is not None:
                    answers[place] = correction
                else:
                    readable.append((place, replica, position))
                if replica.high_watermark != before:
                    self._checker.check(place)
        own_layout = self._layout

        def news() -> bool:
            more = any(replica.problem is None and replica.has_more_for(at) for _, replica, at in readable)
            return more or self._layout != own_layout

        if not answers:
            yield from self._synced.wait_for(news, self._timing.follower_poll if layout == own_layout else _SHORT_POLL)
        for place, replica, position in readable:
            if replica.has_more_for(position) or replica.high_watermark != position.high_watermark:
                try:
                    if answer := replica.read_for_follower(position, self._world.random.choice([2, 100, 100])):
                        answers[place] = answer
                except CorruptLogError as problem:
                    self._note_damage(place, replica, problem)
        return answers

    def write(self, place: TopicPartition, batch: NewBatch, acks: str) -> Task[int]:
        replica = self._leader_replica(place)
        if acks == "all" and replica.topic.config.min_isr > 1 and not replica.has_enough_replicas(self._world.now):
            raise MiniKafkaError("NOT_ENOUGH_REPLICAS", "too few replicas are keeping up")
        tenure, [offset] = replica.append([batch], 0)
        if not isinstance(offset, int):
            raise MiniKafkaError("STORAGE_ERROR" if isinstance(offset, StorageError) else "OUT_OF_ORDER_SEQUENCE", "")
        yield self._broker.sleep(0.001, 0.03)  # the fsync
        try:
            replica.sync()
        except StorageError as error:
            raise MiniKafkaError("OUTCOME_UNKNOWN", str(error)) from None
        self._checker.check(place)
        if acks == "all":
            committed = functools.partial(replica.is_committed, offset + len(batch.records), tenure)
            yield from self._committed.wait_for(lambda: committed() or replica.tenure != tenure, _WRITE_PATIENCE)
            if not committed():
                raise MiniKafkaError("OUTCOME_UNKNOWN", "the write may or may not survive")
            self._checker.acknowledged(place, offset, batch)
        return offset

    def read(self, place: TopicPartition, offset: int) -> Task[list[Batch]]:
        """A consumer's fetch. One from before the log's start begins there."""
        yield from ()
        replica, log = self._leader_replica(place), self._disk.logs[place]
        if not replica.knows_high_watermark():
            raise MiniKafkaError("NO_LEADER", "this broker has only just become the leader")
        try:
            offset = min(max(offset, log.log_start), log.log_end)
            return log.read_batches(offset, replica.high_watermark, 100, 100, whole=True)
        except CorruptLogError as problem:
            self._note_damage(place, replica, problem)
            raise MiniKafkaError("CORRUPT_LOG", str(problem)) from None

    def _leader_replica(self, place: TopicPartition) -> Partition:
        replica = self.replicas.get(place)
        if replica is None or replica.leadership is None:
            raise MiniKafkaError("NOT_LEADER", f"this broker does not lead {show(place)}")
        return replica

    def _note_damage(self, place: TopicPartition, replica: Partition, problem: CorruptLogError) -> None:
        if replica.problem is None:
            self._say(place, "finds that its log is damaged")
        replica.note_problem(problem)

    def _say(self, place: TopicPartition, what: str) -> None:
        self._world.say(f"{show(place)}: broker {self._broker.node_id} {what}")


def _echo(leader: BrokerProcess, request: Callable[[], Task[object]]) -> None:
    """A fetch arrives once more, perhaps from a process that has since died. Nobody hears the answer."""
    leader.spawn(request())
