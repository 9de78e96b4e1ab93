"""KafkaBroker: the parts of a broker put together, started and stopped, and the way from a name to a log."""

import functools
import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from broker.cluster.backups import BackupDetector
from broker.cluster.controller_client import ControllerClient
from broker.cluster.controller_server import ControllerServer
from broker.cluster.faults import Faults
from broker.cluster.group_coordinator import GroupCoordinator
from broker.cluster.host import run
from broker.cluster.identity import Identity
from broker.cluster.lifecycle import BrokerLifecycle, LocalLogs
from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.cluster.thread_host import ThreadHost
from broker.cluster.transport import TcpTransport
from broker.config import BrokerConfig, show_address
from broker.metadata.model import Fields, Topic
from broker.metadata.view import ClusterMetadata
from broker.replication.log_manager import LogManager
from broker.replication.partition import Partition
from broker.replication.replica_fetcher import ReplicaFetcher
from broker.replication.replica_manager import ReplicaManager
from broker.replication.upkeep import Cleaning, send_proposals
from broker.runtime.fair_lock import FairLock
from broker.runtime.metrics import Metrics
from broker.runtime.threads import Background, after
from client.errors import MiniKafkaError
from raft import RaftNode, RaftRecord, RaftStatus
from raft.errors import VotersChangedError
from raft.store import become_sole_voter
from storage import CorruptLogError, StorageError
from storage.data_directory import DataDirectory
from storage.disk import Disk
from storage.events import EventLog

log = logging.getLogger("broker")

_CLEAN_EVERY = 1.0


class KafkaBroker:
    """Everything but the listening socket. The constructor locks the data directory, or raises StorageError."""

    def __init__(self, config: BrokerConfig, disk: Disk | None = None) -> None:
        self.config = config
        self.events = EventLog("broker")
        self.background = Background()
        self.stopping = stopping = self.background.stopping
        self.ready = threading.Event()  # registered, with every log open and in its role
        self.failure: str | None = None  # why this broker has halted
        self.on_halt: Callable[[], None] = lambda: None
        self.crowded_until = 0.0  # set when a client is turned away for lack of a connection slot
        self.fair_lock = FairLock()
        self.metrics = Metrics()
        self.turns: dict[str, Iterator[int]] = {}  # by topic id: whose turn it is for a record without a key
        self.faults = Faults(set(config.voters) - {config.node_id}, self.events)
        self.data = DataDirectory(Path(config.data_dir), config.node_id, disk or Disk(), self.halt)
        try:
            self.identity = Identity(config, self.data, lambda node: self.raft.forget_peer(node), self.events)
            self.backups = BackupDetector(config, self.data, self.identity, lambda: self.raft.saved_state(), self.halt)
            self.peers = Peers(config, self.identity, self.backups, self.faults, stopping)
            self.transport = TcpTransport(config, self.peers, self.identity, self.backups, self.faults, self.background)
            self.metadata_cache = MetadataCache(stopping, self._on_applied, self.events)
            if config.sole_survivor:
                become_sole_voter(self.data.raft_path, config.node_id, self.data.disk)
            self.raft: RaftNode = RaftNode(
                config.node_id, config.voters, self.data.raft_path, self.transport, self.metadata_cache,
                timing=config.timing.raft, disk=self.data.disk, snapshot_every=config.snapshot_every,
                on_change=self._on_raft_change, may_use_reserve=_may_use_reserve,
            )  # fmt: skip
        except BaseException as error:
            self.data.close()
            if isinstance(error, VotersChangedError) and not config.clustered:
                raise StorageError(f"{error}. If the other nodes are lost for good, add --sole-survivor") from None
            raise
        host = ThreadHost(config, self.events, self.metadata_cache, self.raft, self.peers)
        self.controller_server = ControllerServer(host)
        self.controller = ControllerClient(host, self.controller_server)
        self.directories = LogManager(config, self.data, self.fair_lock)
        self.replica_manager = ReplicaManager(config, self.metadata_cache, self.directories, stopping)
        self.groups = GroupCoordinator(host, self.controller)
        logs = LocalLogs(
            topics_to_adopt=lambda: self.directories.topics_to_adopt(self.metadata_cache),
            open_all=self.replica_manager.open_all,
            epochs_to_raise=self.replica_manager.epochs_to_raise,
            before_registering=self.directories.note_running,
            after_registering=self.directories.note_registered,
        )
        self._lifecycle = BrokerLifecycle(host, self.controller, self.data, self.identity, logs)

    @property
    def metadata(self) -> ClusterMetadata:
        return self.metadata_cache.metadata

    # Starting and stopping

    def start(self, host: str, port: int, admin_port: int | None) -> None:
        """Begin to join the cluster, telling it these addresses. `wait_until_ready` says when that is done."""
        self.raft.start()
        timing = self.config.timing
        self.background.repeat(
            "controller", lambda: run(self.controller_server.tick_task()), min(timing.heartbeat, timing.beat)
        )
        self.background.start("start-up", lambda: self._join(host, port, admin_port))

    def wait_until_ready(self, deadline: float) -> bool:
        self.metadata_cache.wait_for(self.ready.is_set, deadline)
        return self.ready.is_set()

    def halt(self, reason: str) -> None:
        """Stop for good, because going on could lose or fork data. Any thread may call this, and it does not wait."""
        if self.failure is None:
            self.failure = reason
            self.stopping.set()
            self.on_halt()

    def begin_stop(self) -> None:
        """Hand over, and wake everything that waits."""
        if self.ready.is_set() and self.config.clustered:
            run(self._lifecycle.leave_task())
        self.stopping.set()
        self.metadata_cache.wake()
        self.replica_manager.wake_all()
        self.transport.stop()

    def finish_stop(self) -> None:
        """Call this when no request is running any more."""
        self.raft.stop()
        self.background.join(timeout=30)
        self.peers.close()
        if self.replica_manager.close():
            self.directories.note_all_synced()
        self.data.close()

    def _join(self, host: str, port: int, admin_port: int | None) -> None:
        background, timing = self.background, self.config.timing
        known_committed = self.raft.status().commit_index  # peers are shown this history, so apply it first
        self.metadata_cache.wait_for(lambda: self.metadata_cache.metadata.applied_index >= known_committed, after(60))
        self.peers.greet_all()
        self.transport.start(self.raft.receive)
        try:
            if not run(self._lifecycle.join_task(host, port, admin_port)):
                return
        except (MiniKafkaError, StorageError, OSError) as error:
            self.halt(f"cannot start in {self.data.path}: {getattr(error, 'message', error)}")
            return
        self.metadata_cache.announce = True
        background.repeat(
            "heartbeat", lambda: run(self._lifecycle.heartbeat_task(self.groups.open_connections())), timing.beat
        )
        self.replica_manager.reconcile()
        background.repeat("reconcile", self.replica_manager.follow_metadata)
        background.repeat("cleaner", Cleaning(self.replica_manager, self.stopping).clean_all, _CLEAN_EVERY)
        for node in sorted(set(self.config.voters) - {self.config.node_id}):
            fetcher = ReplicaFetcher(node, self.config, self.replica_manager, self.peers, self.fair_lock, self.stopping)
            background.repeat(f"fetch-from-{node}", fetcher.fetch_once)
        if self.config.clustered:
            propose = functools.partial(
                send_proposals, self.replica_manager, self.metadata_cache, self.controller, timing.beat
            )
            background.repeat("isr", propose, timing.beat / 20)
        self.data.look_after()
        background.repeat("disk", self.data.look_after, _CLEAN_EVERY)
        self.ready.set()
        self.metadata_cache.wake()

    def _on_raft_change(self, status: RaftStatus) -> None:
        self.backups.has_had_leader |= status.leader is not None
        if self.raft.contradicted:
            self.backups.halt_for_fork()
        self.controller_server.on_raft_change(status)

    def _on_applied(self, metadata: ClusterMetadata) -> None:
        if metadata.partitions_index == metadata.applied_index:
            for topic_id in metadata.deleted_topics.keys() & list(self.turns):
                del self.turns[topic_id]
        if self.config.clustered:
            self.backups.on_applied(metadata)
            for node, directory in metadata.directories.items():
                self.identity.learn(node, directory)

    # Topics and partitions

    def check_ready(self, deadline: float) -> None:
        if self.failure is not None:
            raise MiniKafkaError("NO_CONTROLLER", f"this broker has halted: {self.failure}")
        if not self.ready.is_set() and not self.wait_until_ready(
            min(deadline, after(4 * self.config.timing.election_max))
        ):
            raise MiniKafkaError(
                "NO_CONTROLLER",
                "this broker is still starting: it needs a controller, and then reads its logs; try again",
            )

    def change_topics(self, record_type: str, data: Fields, deadline: float) -> None:
        """Commit a change, and wait until this broker's own logs have been created or removed."""
        self.controller.change(record_type, data, deadline)
        topic, node = self.metadata_cache.metadata.topics.get(data["topic"]), self.config.node_id
        ours = [number for number, state in enumerate(topic.partitions) if node in state.replicas] if topic else []

        def opened() -> bool:  # they are opened in order
            return bool(topic and ours and (last := self.replica_manager.get(topic.topic_id, ours[-1])) and last.state)

        self.replica_manager.wait_for_layout(self.metadata_cache.metadata.partitions_index, deadline, or_until=opened)

    def topic(self, name: str, deadline: float, partition: int = 0) -> Topic:
        """Raises UNKNOWN_TOPIC or UNKNOWN_PARTITION, but only when sure: it may have just been made at another
        broker."""
        topic = self.metadata_cache.metadata.topics.get(name)
        if topic is None or not 0 <= partition < len(topic.partitions):
            if self.config.clustered:
                self.controller.catch_up(deadline)
            topic = self.metadata_cache.metadata.topic(name)
            topic.partition(partition)
        return topic

    def leader_replica(self, name: str, partition: int, deadline: float) -> Partition:
        """This broker's replica if it leads the partition, or else the error that says who does."""
        for last_try in (False, True):
            topic = self.topic(name, deadline, partition)
            leader = topic.partitions[partition].leader
            if leader != self.config.node_id:
                raise self._not_leader(f"{name}/{partition}", leader)
            replica = self.replica_manager.get(topic.topic_id, partition)
            if replica is not None and replica.leadership is not None:
                return replica
            if not last_try:  # the metadata is a moment ahead of the logs
                leading = functools.partial(self._leads, topic.topic_id, partition)
                self.replica_manager.wait_for_layout(
                    self.metadata_cache.metadata.partitions_index, deadline, or_until=leading
                )
        if replica is not None and replica.problem is not None:
            raise storage_refusal(replica.problem)
        raise MiniKafkaError("NO_LEADER", f"this broker is still opening its log of {name}/{partition}; try again")

    def local_replica(self, name: str, partition: int, deadline: float) -> Partition:
        """This broker's replica, whatever its role."""
        topic = self.topic(name, deadline, partition)
        state = topic.partitions[partition]
        if self.config.node_id not in state.replicas:
            refusal = self._not_leader(f"{name}/{partition}", state.leader)
            message = f"this broker has no replica of {name}/{partition}; brokers {list(state.replicas)} do"
            raise MiniKafkaError(refusal.code, message, **refusal.fields)
        if self.replica_manager.get(topic.topic_id, partition) is None:
            self.replica_manager.wait_for_layout(self.metadata_cache.metadata.partitions_index, deadline)
        replica = self.replica_manager.get(topic.topic_id, partition)
        if replica is None:
            raise MiniKafkaError("NO_LEADER", f"this broker is still creating {name}/{partition}; try again")
        if replica.log is None and replica.problem is not None:
            raise storage_refusal(replica.problem)
        return replica

    def _leads(self, topic_id: str, partition: int) -> bool:
        replica = self.replica_manager.get(topic_id, partition)
        return replica is not None and replica.leadership is not None

    def _not_leader(self, partition: str, leader: int | None) -> MiniKafkaError:
        if leader is None:
            message = f"none of the in-sync replicas of {partition} is alive; start one (DESCRIBE_TOPIC lists them)"
            return MiniKafkaError("NO_LEADER", message)
        broker = self.metadata_cache.metadata.brokers[leader]
        address = show_address(broker.host, broker.port)
        message = f"broker {leader} leads {partition}; send this to {address}"
        return MiniKafkaError("NOT_LEADER", message, leader=leader, address=address)


def storage_refusal(problem: CorruptLogError | StorageError) -> MiniKafkaError:
    return MiniKafkaError("STORAGE_ERROR" if isinstance(problem, StorageError) else "CORRUPT_LOG", str(problem))


def _may_use_reserve(record: RaftRecord) -> bool:
    """On a full disk, the room that was held back is for starting, for choosing leaders, and for making more room."""
    if record.type == "no_op":
        return not record.data  # a new controller's; one with a ticket is a client's
    starting = ("admit_directory", "create_cluster", "keep_one_broker", "register_broker")
    return record.type in (*starting, "broker_down", "change_partitions", "delete_topic")
