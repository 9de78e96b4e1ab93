"""One simulated broker. `Machine` outlives a crash. `SimBroker` is one run of the program on it, and mirrors
cluster/store.py, link.py and registration.py."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from broker.cluster.backups import BackupDetector
from broker.cluster.identity import Identity
from broker.config import BrokerConfig, Timing
from broker.metadata import records, snapshot
from broker.metadata.model import Fields
from broker.metadata.view import ClusterMetadata
from broker.sim.check_metadata import MetadataChecker
from broker.sim.check_records import Disk, RecordChecker
from broker.sim.controller_server import Office
from broker.sim.log import MemoryLog
from broker.sim.partitions import Partitions
from broker.sim.tasks import Process, Signal, Task
from client.errors import MiniKafkaError
from raft import RaftRecord
from raft.core import Output
from raft.messages import Message
from raft.sim import Network, SafetyChecker, SimNode, Violation, World
from raft.state import RaftLimits
from storage.data_directory import DataDirectory

PATIENCE = 1.0  # for one request. A real broker waits longer; giving up early leaves more requests adrift


class Cluster:
    """The machines, what lies between them, and the checkers that watch them."""

    def __init__(self, world: World, size: int, timing: Timing, snapshot_every: int) -> None:
        self.world, self.timing, self.snapshot_every = world, timing, snapshot_every
        self.network = Network(world)
        self.echoes = 0.0  # the chance that a follower's fetch arrives a second time, seconds later
        self.voters = list(range(1, size + 1))
        self.raft_checker = SafetyChecker()
        self.metadata_checker = MetadataChecker(world)
        self.record_checker = RecordChecker(self.metadata_checker)
        self.machines = {node: Machine(self, node) for node in self.voters}

    def broker(self, node: int) -> "SimBroker":
        """Its latest run, which may be dead."""
        return self.machines[node].broker

    def any_broker(self) -> "SimBroker":
        return self.broker(self.world.random.choice(self.voters))


@dataclass
class Directory:
    """As much of a DataDirectory, and of its Disk, as Identity and BackupDetector need."""

    directory_id: str
    cluster_id: str | None = None
    notes: dict[str, Fields] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    restored: bool = False  # from a backup, and nobody has noticed yet
    path = own_path = Path("simulated")

    @property
    def disk(self) -> "Directory":
        return self

    def read(self, path: Path) -> bytes:
        return self.files.get(path.name, b"")

    def overwrite(self, path: Path, data: bytes) -> None:
        self.files[path.name] = data

    def renew_directory_id(self) -> None:
        if not self.restored:
            raise Violation("Backups Recognised", f"{self.directory_id} is taken for a backup, and is none")
        self.directory_id, self.cluster_id, self.restored = f"{self.directory_id}-restored", None, False

    def read_json(self, name: str) -> Fields | None:
        return self.notes.get(name)

    def write_json(self, name: str, note: Fields) -> None:
        self.notes[name] = note


class Machine:
    broker: "SimBroker"

    def __init__(self, cluster: Cluster, node_id: int) -> None:
        self.cluster, self.node_id = cluster, node_id
        self.runs = 0
        self.raft = SimNode(
            node_id, cluster.voters, cluster.world, cluster.raft_checker, self._send, lambda: self.broker,
            timing=cluster.timing.raft, limits=RaftLimits(keep_records=2), snapshot_every=cluster.snapshot_every,
            on_turn=self._on_turn,
        )  # fmt: skip
        self.replace_disk()

    def replace_disk(self) -> None:
        self.directory = Directory(f"disk-{self.node_id}.{self.runs}")
        self.disk = self.cluster.record_checker.disks[self.node_id] = Disk(defaultdict(MemoryLog))

    def start(self) -> None:
        self.runs += 1
        self.broker = SimBroker(self)
        self.raft.start()
        for peer in self.reachable_peers():
            self._greet(peer)
        if self.directory.restored:
            raise Violation("Backups Recognised", f"broker {self.node_id} starts from a backup, and nobody notices")
        self.broker.spawn(self.broker.controller_server.tick())
        self.broker.spawn(self.broker.live())

    def crash(self) -> None:
        """Of what was written and not synced, any part may have reached the disk."""
        self.broker.dead = True
        self.raft.crash()
        self.disk.replicas = {}
        for log in self.disk.logs.values():
            log.recover(self.cluster.world.random.randint(log.synced_end, log.log_end))

    def reachable_peers(self) -> list["Machine"]:
        cuts, peers = self.cluster.network.cuts, []
        for node, peer in self.cluster.machines.items():
            is_cut = (self.node_id, node) in cuts or (node, self.node_id) in cuts
            if peer is not self and peer.runs and not (is_cut or peer.broker.dead or peer.broker.paused):
                peers.append(peer)
        return peers

    def _greet(self, peer: "Machine") -> None:
        ours, theirs = self.broker.backups, peer.broker.backups
        shares_history = theirs.check_greeting(self.node_id, ours.greeting(peer.node_id))
        if not (shares_history and ours.check_greeting(peer.node_id, theirs.greeting(self.node_id))):
            _report_fork(f"brokers {self.node_id} and {peer.node_id} take their histories for two")

    def _on_turn(self, output: Output) -> None:
        if output.committed:
            self.raft.disk.commit_index = output.committed[-1].index
        self.broker.controller_server.on_raft_change()

    def _send(self, to: int, message: Message) -> None:
        claim, papers, peer = self.broker.identity.claim(), self.broker.backups.papers(), self.cluster.machines[to]

        def deliver() -> None:
            if not peer.broker.dead and peer.broker.identity.accepts(self.node_id, claim):
                if not peer.broker.backups.accepts(self.node_id, claim.directory_id, papers):
                    _report_fork(f"brokers {self.node_id} and {to} take their histories for two")
                peer.raft.receive(message)

        self.cluster.network.send(self.node_id, to, deliver)


class SimBroker(Process):
    def __init__(self, machine: Machine) -> None:
        cluster = self.cluster = machine.cluster
        super().__init__(cluster.world, cluster.network, machine.node_id)
        self.node_id, self.raft, self.timing = machine.node_id, machine.raft, cluster.timing
        self.directory, self.disk = machine.directory, machine.disk
        self.subject = {"node_id": self.node_id, "incarnation": f"run-{machine.runs}"}
        config, data = _config(self.node_id, len(cluster.voters)), cast(DataDirectory, self.directory)
        self.identity = Identity(config, data, self.raft.forget_peer)
        self.backups = BackupDetector(config, data, self.identity, self.raft.disk.saved_state, _report_fork)
        self.metadata = ClusterMetadata()
        self.applied = Signal(self.world)
        self.ready = self.leaving = False
        self.controller_server = Office(self)
        self.partitions = Partitions(self)

    # Raft's state machine

    def apply(self, record: RaftRecord) -> object:
        refusal = records.apply_record(self.metadata, record.index, record.type, record.data)
        if self.cluster.metadata_checker.applied(self.node_id, self.metadata, record, refusal is None):
            self.cluster.record_checker.check_all()
        self._on_applied()
        return refusal

    def snapshot(self) -> dict[str, bytes]:
        return snapshot.take_snapshot(self.metadata)

    def restore(self, index: int, files: dict[str, bytes]) -> None:
        self.metadata = snapshot.load_snapshot(index, files)
        self.cluster.metadata_checker.compare(self.node_id, self.metadata)
        self._on_applied()

    def _on_applied(self) -> None:
        self.backups.note_applied(self.metadata)
        for node, directory in self.metadata.directories.items():
            self.identity.learn(node, directory)
        self.applied.set()

    # The way to the controller

    def ask(self, operation: Callable[..., Task[int]], *arguments: Any) -> Task[int]:
        """One try at a method of Office. When it returns, this broker's own metadata shows the outcome."""
        status = self.raft.status()
        if status is None or status.leader is None:
            raise MiniKafkaError("NO_CONTROLLER", "no controller is known")
        controller = self.cluster.broker(status.leader)
        if controller is self:
            index = yield from operation(self.controller_server, *arguments)
        else:
            index = yield from self.call(
                controller, lambda: operation(controller.controller_server, *arguments), PATIENCE
            )
        if not (yield from self.applied.wait_for(lambda: self.metadata.applied_index >= index, PATIENCE)):
            raise MiniKafkaError("OUTCOME_UNKNOWN", "this broker has not yet seen the result")
        return index

    def change(self, record_type: str, data: Fields) -> Task[int]:
        return self.ask(Office.change, record_type, data)

    def insist(self, operation: Callable[..., Task[int]], *arguments: Any) -> Task[int]:
        while True:
            with contextlib.suppress(MiniKafkaError):
                return (yield from self.ask(operation, *arguments))
            yield self.sleep(self.timing.heartbeat)

    # A broker's life

    def live(self) -> Task[None]:
        yield from self._introduce()
        addresses = {**self.subject, "host": "simulated", "port": self.node_id, "admin_port": None, "unverified": True}
        yield from self.insist(Office.change, "register_broker", {**addresses, "lost": self.partitions.open_all()})
        self.disk.unclean = self.disk.loss_untold = False
        self.partitions.start()
        self.ready = True
        while not self.leaving:
            with contextlib.suppress(MiniKafkaError):
                if self.metadata.brokers[self.node_id].incarnation != self.subject["incarnation"]:
                    yield from self.change("register_broker", {**addresses, "lost": {}})  # our last run's came late
                else:
                    self.spawn(self._beat())
            yield self.sleep(self.timing.beat)

    def leave(self) -> Task[None]:
        with contextlib.suppress(MiniKafkaError):
            yield from self.change("broker_down", {**self.subject, "reason": "it was stopped"})

    def _beat(self) -> Task[None]:
        with contextlib.suppress(MiniKafkaError):
            yield from self.ask(Office.beat, self.node_id, self.subject["incarnation"])

    def _introduce(self) -> Task[None]:
        if self.directory.cluster_id is None:
            admission = {"node_id": self.node_id, "directory_id": self.directory.directory_id}
            yield from self.insist(Office.change, "admit_directory", admission)
        yield from self.insist(Office.catch_up)
        if self.metadata.cluster_id is None:
            yield from self.insist(Office.change, "create_cluster", {"cluster_id": f"made-by-{self.node_id}"})
        self.directory.cluster_id = self.metadata.cluster_id


@functools.cache
def _config(node_id: int, size: int) -> BrokerConfig:
    return BrokerConfig(node_id=node_id, peers={node: ("simulated", node) for node in range(1, size + 1)})


def _report_fork(detail: str) -> None:
    """No run forks the metadata, so a broker that sees a fork is wrong."""
    raise Violation("Same Metadata", detail)
