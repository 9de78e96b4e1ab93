"""A simulated broker's partitions.

Every decision is the broker's own, from broker/replication/. This file stands in only for the threads that drive those
rules, and for the disk. Whatever touches a Partition calls the checker before it next waits.
"""

import contextlib
import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import cast

from broker.cluster.host import Host
from broker.groups.assignors import TopicPartition
from broker.metadata.model import Fields, Proposal, Topic
from broker.replication import follower
from broker.replication.fetch_session import Key
from broker.replication.followed_partitions import FollowedPartitions
from broker.replication.log_manager import LogManager
from broker.replication.messages import FollowerPosition, FollowerRequest, LeaderAnswer, Write
from broker.replication.partition import Partition
from broker.replication.replica_fetch import Answers
from broker.replication.replica_manager import ReplicaManager
from broker.replication.watch import Change
from broker.sim import check_sessions
from broker.sim.check_records import Disk, RecordChecker, show
from broker.sim.log import Batch, MemoryLog
from broker.sim.tasks import Process, Request, Signal, Task, ignoring_errors
from client.errors import MiniKafkaError
from raft.sim import Violation, World
from storage import StorageError
from storage.batch import NewBatch
from storage.cleaning.tombstones import TombstoneClock
from storage.events import Event, EventLog

_SHORT_POLL = 0.1
_WRITE_TIMEOUT = 2.0
_SESSION_IDS = itertools.count(1)  # they need only differ, so they take nothing from the run's random numbers
_ECHO_CHANCE = 0.3  # on a network that repeats messages, that a follower's fetch arrives a second time
_LATEST_ECHO = 4.0


class MemoryLogManager:
    """As much of a LogManager as ReplicaManager and BrokerLifecycle need, on a simulated disk."""

    def __init__(self, disk: Disk, world: World) -> None:
        self._disk = disk
        self._world = world

    @property
    def stopped_uncleanly(self) -> bool:
        return self._disk.unclean

    def topics_to_adopt(self, metadata: object) -> list[Proposal]:
        return []

    def before_registering(self) -> None:
        """A real broker notes here that it runs without fsync. In a run, a fault sets `unclean` instead."""

    def after_registering(self) -> None:
        """The broker has told the controller of every loss that it suspects."""
        self._disk.unclean = self._disk.loss_untold = False

    def exists(self, topic: str, number: int) -> bool:
        return True

    def was_repaired(self, topic: str, number: int) -> bool:
        return False

    def open(self, topic: Topic, number: int, deleted: dict[str, str]) -> MemoryLog:
        """Start-up lists every segment, but reads only the last. So it may or may not meet a damaged record."""
        log = self._disk.logs[topic.name, number]
        log.configure(topic.config.log_config(fsync=True))
        if log.is_damaged() and (log.lacks_segment or self._world.random.random() < 0.5):
            raise log.damage()
        return log

    def make_directories(self, topic: str, numbers: list[int]) -> None:
        """A run has no directories."""

    def read_checkpoint(self, topic: str, number: int) -> tuple[int | None, int]:
        return self._disk.checkpoints.get((topic, number), (None, 0))

    def checkpoint_saver(self, topic: str, number: int) -> Callable[[int, int], None]:
        return lambda synced, committed: self._disk.checkpoints.update({(topic, number): (synced, committed)})

    def set_aside(self, topic: str, number: int) -> Path:
        self._disk.logs[topic, number] = MemoryLog()
        self._disk.checkpoints.pop((topic, number), None)
        self._disk.replicas.pop((topic, number), None)
        return Path("damaged")


class Partitions:
    """One run of a broker's replication threads, as tasks.

    `process` runs the tasks, and `host` has the metadata: a SimBroker is both. `change` commits a record through the
    controller, and `peer` gives the partitions of another node's latest run, which may be dead.
    """

    def __init__(
        self, process: Process, host: Host, disk: Disk, checker: RecordChecker,
        change: Callable[[str, Fields], Task[int]], peer: Callable[[int], "Partitions"],
    ) -> None:  # fmt: skip
        self.process = process
        self._host = host
        self._world = world = process.world
        self._timing = host.config.timing
        self._disk = disk
        self._checker = checker
        self._change = change
        self._peer = peer
        self._open = self._disk.replicas  # by topic name, for the checker and for clients
        self._roles_changed = Signal(world)
        self._synced = Signal(world)  # or roles have changed
        self._committed = Signal(world)
        self._partitions: dict[tuple[str, int], Partition] = {}  # by topic id
        self._tombstone_clocks = defaultdict[TopicPartition, TombstoneClock](TombstoneClock)
        self.manager = ReplicaManager(
            host,
            self._partitions,
            threading.Condition(),
            cast(LogManager, MemoryLogManager(self._disk, world)),
            EventLog("broker", [self._trace]),
            threading.Event(),
        )
        self.manager.watch_all(Change.COMMITTED).sleeper = cast(threading.Event, self._committed)

    # Starting, and keeping in step

    def start(self) -> None:
        self._reconcile()
        self.process.spawn(self._follow_metadata())
        self.process.spawn(self._clean_and_propose())
        for node in self._host.config.voters:
            if node != self.process.address:
                self.process.spawn(self._fetch_from(node))

    def _follow_metadata(self) -> Task[None]:
        host = self._host
        while True:
            yield host.wait_for(lambda: host.metadata.partitions_index > self.manager.applied_index, host.now() + 1.0)
            yield self.process.sleep(0, self._world.random.choice([0.005, 0.005, 0.005, 0.4]))  # a thread can be late
            if self.manager.has_work():
                self._reconcile()

    def _reconcile(self) -> None:
        self.manager.reconcile()
        for partition in self._partitions.values():
            self._open[partition.topic.name, partition.number] = partition
        for key in self._open:
            self._checker.check(key)
        for signal in (self._roles_changed, self._synced, self._committed):
            signal.set()

    def _clean_and_propose(self) -> Task[None]:
        """For retention, a record counts as one byte."""
        while True:
            yield self.process.sleep(self._timing.beat)
            for key, partition in self._open.items():
                kept = partition.topic.config.retention_bytes
                if kept is not None and partition.problem is None and self._world.random.random() < 0.3:
                    log = self._disk.logs[key]
                    log.drop_before(min(partition.high_watermark, log.log_end - kept))
                has_work = partition.deleted_before > 0 or partition.topic.config.cleanup == "compact"
                if has_work and partition.problem is None and self._world.random.random() < 0.5:
                    self._clean(key, partition)
            changes = self.manager.proposals()
            check_sessions.check_proposals(self.manager, changes, self._host.metadata.alive, self._world.now)
            if changes:
                yield from ignoring_errors(self._change("change_partitions", {"changes": changes}))

    def _clean(self, key: TopicPartition, partition: Partition) -> None:
        """The steps of the Cleaner, as if each batch were a segment."""
        log, clock, now = self._disk.logs[key], self._tombstone_clocks[key], self._world.now
        log.drop_before(min(partition.high_watermark, partition.deleted_before))
        if log.config.cleanup == "compact" and log.is_damaged():
            partition.set_problem(log.damage())
        elif log.config.cleanup == "compact":
            now_ms, retention_ms = int(1000 * now), log.config.delete_retention_ms
            if (tombstones_end := log.compact(partition.high_watermark)) > log.horizon:
                clock.note(tombstones_end, now_ms, retention_ms)
            if (due := clock.due(partition.copied_to(now), now_ms, retention_ms)) > log.horizon:
                log.horizon = due
                log.compact(partition.high_watermark)
        self._checker.check(key)

    def _trace(self, event: Event) -> None:
        if "opened" not in event.facts:
            text = event.text.partition(". Stop the broker")[0]
            self._world.report(event._replace(text=f"at broker {self.process.address}, {text}"))

    # Following

    def _fetch_from(self, leader: int) -> Task[None]:
        broker = self.process
        followed = FollowedPartitions(self.manager, leader, functools.partial(next, _SESSION_IDS))
        while True:
            index, fetch = self.manager.applied_index, followed.next_request(self._world.now)
            if fetch is None:
                check_sessions.check_positions(broker.address, {}, check_sessions.positions(self.manager, leader))
                yield self._roles_changed.wait_for(functools.partial(self._has_moved_on, index), 60)
                continue
            peer, meant = self._peer(leader), check_sessions.positions(self.manager, leader)
            request = functools.partial(peer.answer_fetch, broker.address, index, fetch, meant)
            names = {key: (self._partitions[key].topic.name, key[1]) for key in meant}
            asked = [(names[key], position) for key, position in meant.items()]
            about = Request("replica_fetch", {"asked": asked, "names": names, "request": fetch})
            if self._world.random.random() < (_ECHO_CHANCE if broker.network.duplication else 0):
                # It may come after we have died. Its session refuses a repeat, so only one that starts a session gets
                # through to the partitions. Any request might have been such a one.
                as_first = FollowerRequest(next(_SESSION_IDS), 0, meant, [])
                for late in (fetch, as_first):
                    task = ignoring_errors(peer.answer_fetch(broker.address, index, late, meant))
                    delay = self._world.random.uniform(0, _LATEST_ECHO)
                    broker.network.carry(
                        broker.address, leader, functools.partial(peer.process.spawn, task), about, delay
                    )
            try:
                answers = yield from broker.call(peer.process, about, request, self._timing.replica_lag)
            except MiniKafkaError as error:
                followed.session.restart()
                if error.code != "INVALID_FETCH_SESSION":
                    yield broker.sleep(self._timing.heartbeat)
                continue
            while self._disk.stalled_until > self._world.now:
                yield broker.sleep(0.05, 0.5)
            for key, answer in answers.items():
                self._follow(names[key], *followed.asked(key), answer)

    def _has_moved_on(self, index: int) -> bool:
        return self.manager.applied_index != index

    def _follow(self, key: TopicPartition, partition: Partition, asked: FollowerPosition, answer: LeaderAnswer) -> None:
        log = self._disk.logs[key]
        start = log.log_start
        with contextlib.suppress(StorageError):
            follower.follow(partition, asked, answer)
        if partition.refused_cut_in == asked.epoch or isinstance(partition.problem, follower.ForkedLogError):
            raise Violation("Replicas Agree", f"broker {self.process.address} is told to cut committed records")
        if log.log_start != start or answer.horizon is not None:
            self._checker.forgot(key, log.log_start)
        self._checker.check(key)

    # Leading

    def answer_fetch(
        self, node: int, index: int, request: FollowerRequest, meant: dict[Key, FollowerPosition]
    ) -> Task[Answers]:
        """`meant` is what a request without a session would have named. Only the checks see it."""
        own_index, max_bytes = self.manager.applied_index, self._world.random.choice([2, 100, 100])
        watermarks = {key: partition.high_watermark for key, partition in self._open.items()}
        session = self.manager.follower_session(node, request)
        answers = session.begin_fetch(request, max_bytes, self._world.now)
        for key, before in watermarks.items():
            if self._open[key].high_watermark != before:
                self._checker.check(key)
        check_sessions.check_fetch(self.manager, session, meant, self._world.now)
        if answers is not None:
            return answers
        seconds = self._timing.follower_poll if index == own_index else _SHORT_POLL
        session.watch.sleeper = cast(threading.Event, self._synced)
        yield self._synced.wait_for(lambda: session.has_news() or self._has_moved_on(own_index), seconds)
        return session.read(max_bytes)

    def write(self, key: TopicPartition, batch: NewBatch, acks: str) -> Task[int]:
        """The steps of KafkaBroker.produce, with time passing between them."""
        partition, world = self.leader_partition(key), self._world
        appended = partition.append([Write(*key, batch, acks)], world.now, 0)
        yield self.process.sleep(0.001, 0.03)  # the fsync
        appended = partition.sync(appended)
        self._checker.check(key)
        deadline, results = world.now + _WRITE_TIMEOUT, appended.results
        while not partition.is_committed(appended):
            if given_up := partition.give_up_on(appended, world.now, deadline, stopping=False):
                results = given_up
                break
            yield self._committed.wait_for(functools.partial(partition.is_committed, appended), 0.5)
        [offset] = results
        if isinstance(offset, MiniKafkaError):
            raise offset
        if acks == "all":
            self._checker.acknowledged(key, offset, batch)
        return offset

    def read(self, key: TopicPartition, offset: int) -> Task[list[Batch]]:
        """A consumer's fetch. One from outside the log begins at its nearer end."""
        yield from ()
        partition = self.leader_partition(key)
        if not partition.knows_high_watermark():
            raise MiniKafkaError("NO_LEADER", "this broker has only just become the leader")
        start, _, end = partition.bounds()
        return cast(
            list[Batch], partition.read(min(max(offset, start), end), 100, 100, local=False, whole=True).batches
        )

    def leader_partition(self, key: TopicPartition) -> Partition:
        partition = self._open.get(key)
        if partition is None or partition.leadership is None:
            raise MiniKafkaError("NOT_LEADER", f"this broker does not lead {show(key)}")
        return partition
