"""ReplicaManager: keeps a broker's dict of partitions in step with the metadata."""

import contextlib
import functools
import threading
from collections.abc import Callable

from broker.cluster.host import Host
from broker.metadata.model import Fields, PartitionState, Topic
from broker.replication.log_manager import LogManager
from broker.replication.messages import FollowerRequest
from broker.replication.partition import Partition
from broker.replication.proposals import is_settled, may_start_over, proposals
from broker.replication.replica_fetch import ReplicaFetchSession
from broker.replication.watch import Change, Watch
from broker.runtime.threads import remaining
from client.errors import MiniKafkaError
from storage import CorruptLogError, StorageError
from storage.events import EventKind, EventLog
from storage.partition_metadata import REPAIRED_FILE

Partitions = dict[tuple[str, int], Partition]  # by topic id and partition number

_OPENED_TOGETHER = 100  # new logs, between two looks at whether the metadata has changed again


class ReplicaManager:
    """Opens, closes and deletes the logs that the metadata puts on this broker, and gives each its role.

    Invariant: every partition in the dict has taken its role from the metadata at `applied_index`, or a later one.

    Only the start-up thread changes the dict, and then `reconcile`. Any thread may look things up.
    `lock` guards the dict, the watches and the sessions, and no disk is touched under it. Only `wait_until_applied`
    ever waits, so the simulator drives the rest as it is, with its own `host` and `logs`.
    """

    def __init__(
        self,
        host: Host,
        partitions: Partitions,
        lock: threading.Condition,
        logs: LogManager,
        events: EventLog,
        stopping: threading.Event,
    ) -> None:
        self._host = host
        self._partitions = partitions
        self.lock = lock
        self.logs = logs
        self._events = events
        self.stopping = stopping
        self._to_delete: set[tuple[str, int]] = set()  # by topic name and partition number
        self.applied_index = 0
        self.long_polls: set[threading.Event] = set()  # every waiting fetch, to be woken when roles change
        self._watches: list[Watch[Partition]] = []  # those that every partition has
        self._follower_sessions: dict[int, ReplicaFetchSession] = {}  # one for each other broker, at most
        self._unsettled = self.watch_all() if host.config.clustered else Watch()  # they may have something to propose

    def get(self, topic_id: str, number: int) -> Partition | None:
        with self.lock:
            return self._partitions.get((topic_id, number))

    def all(self) -> list[Partition]:
        with self.lock:
            return list(self._partitions.values())

    def watch_all(self, wake_on: Change | None = None) -> Watch[Partition]:
        """A watch on every partition, those to come included. At first they all count as changed."""
        watch: Watch[Partition] = Watch(wake_on)
        with self.lock:
            self._watches.append(watch)
            for partition in self._partitions.values():
                _add_watch(partition, watch)
        return watch

    def wait_until_applied(self, index: int, deadline: float, or_until: Callable[[], object] = bool) -> None:
        """`or_until` is for a caller that needs only some of the partitions. It is asked after each group opens."""
        with self.lock:
            self.lock.wait_for(
                lambda: self.applied_index >= index or self.stopping.is_set() or or_until(), remaining(deadline)
            )

    def wake_all(self) -> None:
        with self.lock:
            self.lock.notify_all()
            for poll in self.long_polls:
                poll.set()

    # Starting and stopping

    def open_all(self) -> dict[str, list[int]]:
        """Recover every log that the metadata puts here. Returns, by topic id, those that may have lost data."""
        lost: dict[str, list[int]] = {}
        for topic, number, state in self._hosted()[1]:
            if self.stopping.is_set():
                break
            if len(state.replicas) == 1 and not self.logs.exists(topic.name, number):
                text = f"{topic.name}/{number} has no directory, and starts empty. To remove a topic, use DELETE_TOPIC"
                self._events.warning(EventKind.RECOVERY, f"recovery: {text}")
            partition = self._open(topic, number)
            if len(state.replicas) > 1 and not self._looks_whole(partition):
                lost.setdefault(topic.topic_id, []).append(number)
        if logs := [partition.log for partition in self.all() if partition.log]:
            offsets = sum(log.log_end - log.log_start for log in logs)
            text = f"recovery: opened {len(logs)} partition(s), spanning {offsets} offset(s)"
            self._events.info(EventKind.RECOVERY, text, opened=len(logs))
        self._warn_of_commits_past_the_end()
        return lost

    def epochs_to_raise(self) -> list[Fields]:
        """An adopted log may hold epochs above its partition's, and epochs must never fall along a log."""
        changes = []
        for topic, number, state in self._hosted()[1]:
            partition = self.get(topic.topic_id, number)
            if partition is not None and partition.log is not None and partition.log.last_epoch > state.epoch:
                changes.append({**topic.subject(number), "change": "raise_epoch", "epoch": partition.log.last_epoch})
        return changes

    def close(self) -> bool:
        """Close every log, whatever fails. Returns whether all of them are now wholly on disk."""
        closed_cleanly = [self._close(partition) for partition in self.all()]
        return all(closed_cleanly)

    # Keeping in step

    def has_work(self) -> bool:
        """Whether the metadata is ahead of us, or something that failed should be tried again."""
        is_behind = self._host.metadata.partitions_index > self.applied_index
        return is_behind or bool(self._to_delete) or any(partition.problem for partition in self.all())

    def reconcile(self) -> None:
        """Make the dict match the metadata. Roles come first: a failover must not wait for a thousand new logs."""
        index, hosted = self._hosted()
        self._update_roles({(topic.topic_id, number): (topic, state) for topic, number, state in hosted})
        self._delete_directories()
        with self.lock:
            self.lock.notify_all()
        missing: dict[tuple[str, int], list[tuple[Topic, int, PartitionState]]] = {}  # in groups, each of one topic
        for topic, number, state in sorted(hosted, key=lambda entry: len(entry[0].partitions)):  # small topics first
            current = self.get(topic.topic_id, number)
            if current is None:
                missing.setdefault((topic.topic_id, number // _OPENED_TOGETHER), []).append((topic, number, state))
            elif current.problem is not None and self._clear_problem(current, state):
                self._open(topic, number, current).update(state, self._host.now())
        for group in missing.values():
            if self.stopping.is_set():
                return
            self._open_together(group)
            if self._host.metadata.partitions_index != index:
                return  # the change may be a failover, so begin again with the roles
        if index != self.applied_index:
            self.applied_index = index
            self.wake_all()

    def proposals(self) -> list[Fields]:
        """What the partitions ask of the controller. Call this often: it also brings the checkpoints up to date."""
        with self._host.metadata_lock:
            alive = self._host.metadata.alive
        now, changes = self._host.now(), []
        for session in self._silent_sessions(now):
            self._end_session(session)
        for partition in self._unsettled.take():
            if partition.leadership is not None and partition.log is not None:
                with partition.role_lock:  # a leader's high watermark moves after its last write
                    partition.checkpoint(partition.log.synced_end)
            if not is_settled(partition):
                changes += proposals(partition, alive, now)
                self._unsettled.note(partition, Change.OTHER)
        return changes

    # Followers' fetch sessions

    def follower_session(self, node: int, request: FollowerRequest) -> ReplicaFetchSession:
        """The session that a request belongs to. One in epoch 0 starts a new one, in place of that follower's last."""
        with self.lock:
            session = self._follower_sessions.get(node)
            if request.session_epoch == 0:
                if session is not None:
                    self._end_session(session)
                session = ReplicaFetchSession(self.get, node, request.session_id, self._host.now())
                self._follower_sessions[node] = session
        if session is None or not session.is_next(request.session_id, request.session_epoch):
            raise MiniKafkaError("INVALID_FETCH_SESSION", "that is not the next request of this follower's session")
        return session

    def _silent_sessions(self, now: float) -> list[ReplicaFetchSession]:
        lag_limit = self._host.config.timing.replica_lag
        with self.lock:
            return [one for one in self._follower_sessions.values() if one.is_open and now - one.fetched_at > lag_limit]

    def _end_session(self, session: ReplicaFetchSession) -> None:
        """It no longer keeps its follower caught up anywhere, so each partition has to watch that one's lag again."""
        session.close()
        for partition in self.all():
            self._unsettled.note(partition, Change.OTHER)

    # Inside

    def _hosted(self) -> tuple[int, list[tuple[Topic, int, PartitionState]]]:
        """The partitions that have a replica here, and the index of the metadata that says so."""
        with self._host.metadata_lock:
            metadata = self._host.metadata
            return metadata.partitions_index, metadata.partitions_on(self._host.config.node_id)

    def _update_roles(self, hosted: dict[tuple[str, int], tuple[Topic, PartitionState]]) -> None:
        for partition in self.all():
            key = partition.key
            if key not in hosted:  # its topic is deleted
                with self.lock:
                    del self._partitions[key]
                self._close(partition)
                self._to_delete.add((partition.topic.name, partition.number))
                continue
            topic, state = hosted[key]
            if topic is not partition.topic:
                partition.configure(topic)
            if state is not partition.state:
                partition.update(state, self._host.now())

    def _open_together(self, missing: list[tuple[Topic, int, PartitionState]]) -> None:
        """They are all of one topic."""
        self.logs.make_directories(missing[0][0].name, [number for _, number, _ in missing])
        for topic, number, state in missing:
            self._open(topic, number).update(state, self._host.now())
        with self.lock:
            self.lock.notify_all()

    def _open(self, topic: Topic, number: int, before: Partition | None = None) -> Partition:
        """A log that will not open gets a Partition too, which holds the reason."""
        make = functools.partial(Partition, self._host.config.node_id, topic, number)
        lag_limit, name = self._host.config.timing.replica_lag, topic.name
        try:
            log = self.logs.open(topic, number, self._host.metadata.deleted_topics)
        except (StorageError, CorruptLogError) as problem:
            if before is not None and before.log is None and str(before.problem) == str(problem):
                return before
            partition = make(None, lag_limit, self._events)
            partition.set_problem(problem)
        else:
            if topic.config.replicas == 1:
                partition = make(log, lag_limit, self._events)
            else:
                _, committed = self.logs.read_checkpoint(name, number)
                partition = make(log, lag_limit, self._events, self.logs.checkpoint_saver(name, number), committed)
                if self.logs.was_repaired(name, number):
                    reason = "a repair dropped records that another replica may still have"
                    partition.set_problem(CorruptLogError(log.directory / REPAIRED_FILE, 0, reason))
        with self.lock:
            self._partitions[partition.key] = partition
            for watch in self._watches:
                _add_watch(partition, watch)
        if before is not None:
            with before.changed:
                before.state = None  # or it would go on reporting its problem to the controller
                before.announce(Change.OTHER)  # or fetch sessions would go on watching it, and miss the new one
        return partition

    def _looks_whole(self, partition: Partition) -> bool:
        """Whether a replicated log, just opened, still has all that its own files say it acknowledged."""
        log = partition.log
        synced, _ = self.logs.read_checkpoint(partition.topic.name, partition.number)
        if log is None or partition.problem is not None or synced is None:
            return False
        if synced > log.log_end:
            self._events.error(f"{log.directory} was synced up to offset {synced}, but now ends at {log.log_end}")
        return synced <= log.log_end and not self.logs.stopped_uncleanly

    def _warn_of_commits_past_the_end(self) -> None:
        ends = {
            (partition.topic.name, partition.number): partition.log.log_end
            for partition in self.all()
            if partition.log and partition.topic.config.replicas == 1
        }
        with self._host.metadata_lock:
            offsets = {name: dict(group.offsets) for name, group in self._host.metadata.groups.items()}
        for group, committed in offsets.items():
            for (topic, number), offset in committed.items():
                if offset > (end := ends.get((topic, number), offset)):
                    self._events.warning(
                        EventKind.RECOVERY,
                        f"recovery: group {group} has committed offset {offset} of {topic}/{number}, which ends at "
                        f"{end}. It will skip records unless you run: python3 -m client groups reset",
                    )

    def _clear_problem(self, partition: Partition, state: PartitionState) -> bool:
        """Do what can be done for a partition in trouble. True if it should now be opened again."""
        name, number = partition.topic.name, partition.number
        if may_start_over(partition):
            self._close(partition)
            try:
                aside = self.logs.set_aside(name, number)
                text = f"{partition.name}: moved the damaged log to {aside}, and will copy the leader's"
                self._events.warning(EventKind.RECOVERY, text)
            except OSError as error:
                self._events.error(f"{partition.name}: cannot move the damaged log aside: {error}")
            return True
        if partition.log and state.isr == (self._host.config.node_id,) and self.logs.was_repaired(name, number):
            self.logs.accept_repair(name, number)  # no replica has better, so this is now the log
            self._close(partition)
            return True
        return partition.log is None and isinstance(partition.problem, StorageError)  # the disk may have room by now

    def _delete_directories(self) -> None:
        for name, number in sorted(self._to_delete):
            with contextlib.suppress(OSError):  # it is tried again in a moment
                self.logs.finish_deletion(name, number, self._host.metadata.deleted_topics)
                self._to_delete.remove((name, number))

    def _close(self, partition: Partition) -> bool:
        partition.update(None, self._host.now())
        if partition.log is None:
            return True
        try:
            partition.log.close()
        except StorageError as error:
            self._events.error(f"{partition.name}: {error}")
            return False
        return not partition.log.failure


def _add_watch(partition: Partition, watch: Watch[Partition]) -> None:
    with partition.changed:
        partition.watches.append(watch)
    watch.note(partition, Change.OTHER)
