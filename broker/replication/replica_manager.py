"""The broker's locked dict of partition logs, and the thread that keeps it in step with the metadata."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from broker.cluster.metadata_cache import MetadataCache
from broker.config import BrokerConfig
from broker.metadata.model import Fields, PartitionState, Topic
from broker.replication.log_manager import LogManager
from broker.replication.partition import Partition
from broker.runtime.threads import after, remaining
from storage import CorruptLogError, StorageError
from storage.marks import REPAIRED_FILE

log = logging.getLogger("broker")

_RETRY_SECONDS = 1.0  # for a log that would not open, a directory that would not go, or a damaged replica


class ReplicaManager:
    """The lock guards lookups only: no disk is touched under it. One thread at a time opens, closes and updates
    replicas."""

    def __init__(
        self, config: BrokerConfig, store: MetadataCache, directories: LogManager, stopping: threading.Event
    ) -> None:
        self._config, self._store, self._directories, self._stopping = config, store, directories, stopping
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._replicas: dict[tuple[str, int], Partition] = {}  # by topic id and partition
        self._to_delete: set[tuple[str, int]] = set()  # by topic name and partition
        self.layout_index = 0  # the metadata that every replica has now taken its role from
        self.polls: set[threading.Event] = set()  # long polls to end when that changes

    def get(self, topic_id: str, number: int) -> Partition | None:
        with self._lock:
            return self._replicas.get((topic_id, number))

    def all(self) -> list[Partition]:
        with self._lock:
            return list(self._replicas.values())

    def wait_for_layout(self, index: int, deadline: float, or_until: Callable[[], object] = bool) -> None:
        """`or_until` is for a caller that needs only some of the replicas, and is asked whenever those may have
        changed."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.layout_index >= index or self._stopping.is_set() or or_until(), remaining(deadline)
            )

    @contextlib.contextmanager
    def watching(self, poll: threading.Event, replicas: list[Partition], as_follower: bool) -> Iterator[None]:
        """Have `poll` set when there may be more to read from one of `replicas`, or when roles change."""
        with self._changed:
            self.polls.add(poll)
        for replica in replicas:
            with replica.changed:
                (replica.followers if as_follower else replica.consumers).add(poll)
        try:
            yield
        finally:
            with self._changed:
                self.polls.discard(poll)
            for replica in replicas:
                with replica.changed:
                    (replica.followers if as_follower else replica.consumers).discard(poll)

    def wake_all(self) -> None:
        with self._changed:
            self._changed.notify_all()
            for poll in self.polls:
                poll.set()

    # Starting and stopping

    def open_all(self) -> dict[str, list[int]]:
        """Recover every log that the metadata puts here. Returns, by topic id, those that may have lost data."""
        lost: dict[str, list[int]] = {}
        for topic, number, state in self._hosted()[1]:
            if self._stopping.is_set():
                break
            if not self._directories.exists(topic.name, number) and len(state.replicas) == 1:
                log.warning("recovery: %s/%d has no directory, and starts empty. To remove a topic, use DELETE_TOPIC",
                            topic.name, number)  # fmt: skip
            replica = self._open(topic, number)
            whole = replica.log is not None and replica.problem is None
            if len(state.replicas) > 1 and not (whole and replica.log and self._directories.is_whole(replica.log)):
                lost.setdefault(topic.topic_id, []).append(number)
        if logs := [replica.log for replica in self.all() if replica.log]:
            records = sum(each.log_end - each.log_start for each in logs)
            log.info("recovery: opened %d partition(s), spanning %d offset(s)", len(logs), records)
        self._warn_of_commits_past_the_end()
        return lost

    def _warn_of_commits_past_the_end(self) -> None:
        logs = {(r.topic.name, r.number): r.log for r in self.all() if r.log and r.topic.config.replicas == 1}
        with self._store.changed:
            commits = [
                (group.name, *commit)
                for group in self._store.metadata.groups.values()
                for commit in group.offsets.items()
            ]
        for group, partition, offset in commits:
            if partition in logs and offset > logs[partition].log_end:
                log.warning("recovery: group %s has committed offset %d of %s/%d, which ends at %d. It will skip "
                            "records unless you run: python3 -m client groups reset", group, offset, *partition,
                            logs[partition].log_end)  # fmt: skip

    def epochs_to_raise(self) -> list[Fields]:
        """An adopted log may hold epochs above its partition's, and epochs must never fall along a log."""
        changes = []
        for topic, number, state in self._hosted()[1]:
            replica = self.get(topic.topic_id, number)
            if replica is not None and replica.log is not None and replica.log.last_epoch > state.epoch:
                partition = {"topic": topic.name, "topic_id": topic.topic_id, "partition": number}
                changes.append({**partition, "change": "raise_epoch", "epoch": replica.log.last_epoch})
        return changes

    def close(self) -> bool:
        """Whether every log is now wholly on disk."""
        return all([self._close(replica) for replica in self.all()])  # noqa: C419 (close them all, whatever fails)

    # Keeping in step

    def follow_metadata(self) -> None:
        news = self._store.wait_for(
            lambda: self._store.metadata.partitions_index > self.layout_index, after(_RETRY_SECONDS)
        )
        if news or self._to_delete or any(replica.problem for replica in self.all()):
            self.reconcile()

    def reconcile(self) -> None:
        index, hosted = self._hosted()
        wanted = {(topic.topic_id, number): state for topic, number, state in hosted}
        for replica in self.all():  # roles first: a failover must not wait for a thousand new directories
            state = wanted.get((replica.topic.topic_id, replica.number))
            if state is None:
                self._retire(replica)
            elif state is not replica.state:
                replica.update(state, time.monotonic())
        self._delete_directories()
        with self._changed:
            self._changed.notify_all()
        for topic, number, state in sorted(hosted, key=lambda entry: len(entry[0].partitions)):  # small topics first
            current = self.get(topic.topic_id, number)
            if current is None or (current.problem is not None and self._clear_problem(current, state)):
                if self._stopping.is_set():
                    return
                self._open(topic, number, current).update(state, time.monotonic())
                with self._changed:
                    self._changed.notify_all()
                if current is None and self._store.metadata.partitions_index != index:
                    return  # the news may be a failover, so begin again with the roles
        if index != self.layout_index:
            self.layout_index = index
            self.wake_all()

    def _hosted(self) -> tuple[int, list[tuple[Topic, int, PartitionState]]]:
        with self._store.changed:
            metadata, node = self._store.metadata, self._config.node_id
            return metadata.partitions_index, [entry for entry in metadata.partitions() if node in entry[2].replicas]

    def _open(self, topic: Topic, number: int, before: Partition | None = None) -> Partition:
        node, lag_limit = self._config.node_id, self._config.timing.replica_lag
        try:
            opened = self._directories.open(topic, number, self._store.metadata.deleted_topics)
        except (StorageError, CorruptLogError) as problem:
            if before is not None and before.log is None and str(before.problem) == str(problem):
                return before
            replica = Partition(node, topic, number, None, lag_limit)
            replica.note_problem(problem)
        else:
            if topic.config.replicas == 1:
                replica = Partition(node, topic, number, opened, lag_limit)
            else:
                save = self._directories.checkpoint_saver(opened.directory)
                _, committed = self._directories.read_checkpoint(opened.directory)
                replica = Partition(node, topic, number, opened, lag_limit, save, committed)
                if self._directories.was_repaired(opened):
                    reason = "a repair dropped records that another replica may still have"
                    replica.note_problem(CorruptLogError(opened.directory / REPAIRED_FILE, 0, reason))
        with self._changed:
            self._replicas[topic.topic_id, number] = replica
        return replica

    def _clear_problem(self, replica: Partition, state: PartitionState) -> bool:
        """Do what can be done for a replica in trouble. True if it should now be opened again."""
        if replica.may_start_over():
            self._close(replica)
            try:
                aside = self._directories.set_aside(replica.topic.name, replica.number)
                log.warning("%s: moved the damaged log to %s, and will copy the leader's", replica.name, aside)
            except OSError as error:
                log.error("%s: cannot move the damaged log aside: %s", replica.name, error)
            return True
        if replica.log and state.isr == (self._config.node_id,) and self._directories.was_repaired(replica.log):
            self._directories.accept_repair(replica.log)  # no replica has better, so this is now the log
            self._close(replica)
            return True
        return replica.log is None and isinstance(replica.problem, StorageError)  # perhaps the disk has room by now

    def _retire(self, replica: Partition) -> None:
        with self._changed:
            del self._replicas[replica.topic.topic_id, replica.number]
        self._close(replica)
        self._to_delete.add((replica.topic.name, replica.number))

    def _delete_directories(self) -> None:
        for name, number in sorted(self._to_delete):
            with contextlib.suppress(OSError):  # on Windows, a file that someone has open; tried again in a moment
                self._directories.finish_deletion(name, number, self._store.metadata.deleted_topics)
                self._to_delete.remove((name, number))

    def _close(self, replica: Partition) -> bool:
        replica.update(None, time.monotonic())
        try:
            if replica.log is not None:
                replica.log.close()
        except StorageError as error:
            log.error("%s: %s", replica.name, error)
            return False
        return replica.log is None or not replica.log.failure
