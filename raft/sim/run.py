"""One seeded run of Raft alone: clients write and read while faults strike, then all is healed and must work again.

Each seed also draws its own limits and network. With batches of one record and a snapshot every few, the rare paths
of a real cluster are the common ones here.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from raft.core import Output, RaftCore
from raft.errors import NotLeaderError
from raft.log import RaftRecord
from raft.messages import Message
from raft.sim.checker import SafetyChecker
from raft.sim.describe import describe_commit
from raft.sim.faults import Faults
from raft.sim.node import SimNode
from raft.sim.world import Network, Violation, World, stamped
from raft.state import RaftLimits, RaftState, RaftTiming
from storage.errors import StorageError

FAULT_SECONDS = 12.0
RECOVERY_SECONDS = 30.0  # many election timeouts, since any one election may be split


class Result(NamedTuple):
    """How a run went. `failure` is None if every rule held."""

    trace: list[str]
    failure: Violation | None
    report: str  # one line; or after a failure the broken rule, a short trace and the command that replays it


class Digest:
    """A state machine whose state depends on every record so far, and on their order."""

    def __init__(self) -> None:
        self.digest = 0

    def apply(self, record: RaftRecord) -> object:
        self.digest = zlib.crc32(repr(record).encode(), self.digest)
        return self.digest

    def snapshot(self) -> dict[str, bytes]:
        return {"digest.txt": f"{self.digest:08x}".encode()}

    def restore(self, index: int, files: dict[str, bytes]) -> None:
        self.digest = int(files["digest.txt"], 16)


def simulate(seed: int, nodes: int = 3, rules: type[RaftCore] = RaftCore) -> Result:
    """Pass a subclass of RaftCore as `rules` to try a change to them."""
    return Run(seed, nodes, rules).result()


def judge(seed: int, world: World, play: Callable[[], str], replay: str) -> Result:
    """Call `play`, which returns its totals. A broken rule, or any exception, is returned and not raised."""
    try:
        return Result(world.trace, None, f"seed {seed}: every rule held; {play()}")
    except Exception as error:
        failure = as_violation(error)
    report = [f"BROKEN: {failure}", "The last steps:", *world.trace[-25:], f"Replay with: {replay}"]
    return Result(world.trace, failure, "\n".join(report))


def as_violation(error: Exception) -> Violation:
    """Any exception that comes out of the rules breaks a rule too."""
    if isinstance(error, Violation):
        return error
    failure = Violation("No Exceptions", repr(error))
    failure.__cause__ = error
    return failure


class Run:
    """One seed's cluster, faults and clients. It checks what clients see; SafetyChecker checks the nodes."""

    def __init__(self, seed: int, nodes: int, rules: type[RaftCore]) -> None:
        self.seed = seed
        self.command = f"python3 -m raft --seed {seed} --nodes {nodes}"
        self.world = World(seed)
        self.network = Network(self.world)
        self.checker = SafetyChecker()
        self.reads = 0
        self._writes = 0
        self._refused: set[int] = set()
        self._acknowledged_index = 0
        self._commit_line = (0, 0, 0)  # the latest: its number in the trace, its node, and its first record

        choose = self.world.random.choice
        timing = RaftTiming(heartbeat=0.2, election_min=0.75, election_max=choose([0.85, 1.25]))
        limits = RaftLimits(choose([1, 1, 2, 50]), piece_characters=choose([3, 100]), keep_records=choose([0, 2, 10]))
        snapshot_every = choose([4, 15, 1000])
        voters = range(1, nodes + 1)
        self.nodes = {
            node: SimNode(
                node,
                voters,
                self.world,
                self.checker,
                self._send,
                Digest,
                rules=rules,
                timing=timing,
                limits=limits,
                snapshot_every=snapshot_every,
                on_turn=functools.partial(self._on_turn, node),
            )
            for node in voters
        }
        self.faults = Faults(self.world, self.network, self.nodes)

    def result(self) -> Result:
        return judge(self.seed, self.world, self.play, self.command)

    def play(self) -> str:
        for node in self.nodes.values():
            node.start()
        self.faults.begin()
        self._use()
        self.world.run(FAULT_SECONDS)
        self.faults.end()
        self._acknowledged_index = 0
        if not self.world.run(RECOVERY_SECONDS, until=lambda: self._acknowledged_index > 0):
            raise Violation("Progress", f"no write was acknowledged in the {RECOVERY_SECONDS:g} s after healing")
        if not self.world.run(RECOVERY_SECONDS, until=self._all_caught_up):
            raise Violation("Progress", f"a node is still behind, {RECOVERY_SECONDS:g} s after writes resumed")
        self._check_end()
        records = len(self.checker.committed)
        self.world.say(f"all nodes have applied the same {records} records")
        return f"records committed: {records}, leaders: {len(self.checker.leaders)}, reads checked: {self.reads}"

    def _send(self, to: int, message: Message) -> None:
        self.network.send(message.sender, to, lambda: self.nodes[to].receive(message), message)

    def _on_turn(self, node: int, output: Output) -> None:
        core = self.nodes[node].core
        if core is not None and core.state is RaftState.LEADER and output.committed:
            self._say_committed(node, output.committed[0].index, output.committed[-1].index)
            for rival in self.faults.leaders():
                if rival.node_id != node:  # it has been deposed and does not know, so its state is now stale
                    self._read(rival)
        self.faults.on_turn(node, output)

    def _say_committed(self, node: int, first: int, last: int) -> None:
        """Commits with nothing else between them share one line."""
        follows_another = self._commit_line[:2] == (len(self.world.trace), node)
        self.world.say(describe_commit(node, first, last))
        if follows_another:
            first = self._commit_line[2]
            self.world.trace[-2:] = [stamped(self.world.now, describe_commit(node, first, last))]
        self._commit_line = (len(self.world.trace), node, first)

    # The clients.

    def _use(self) -> None:
        """Write or read at a node that believes it leads."""
        chance = self.world.random
        if self.faults.active or not self._acknowledged_index:
            self.world.after(chance.expovariate(3), self._use)
        node = self.faults.leader_or_any()
        for _ in range(chance.choice([0, 1, 1, 3])):
            self._writes += 1
            node.propose("write", {"value": self._writes}, functools.partial(self._on_written, self._writes))
        if chance.random() < 0.5:
            self._read(node)

    def _read(self, node: SimNode) -> None:
        node.read_index(functools.partial(self._on_read, node.node_id, len(self.checker.committed)))

    def _on_written(self, value: int, outcome: Any) -> None:
        if isinstance(outcome, NotLeaderError | StorageError):
            self._refused.add(value)
        elif not isinstance(outcome, Exception):
            index = self._acknowledged_index = outcome[0]
            if self.checker.committed[index - 1].data != {"value": value}:
                raise Violation(
                    "Acknowledged Writes", f"write {value} was acknowledged as record {index}, which it is not"
                )

    def _on_read(self, node: int, committed_before: int, outcome: Any) -> None:
        if not isinstance(outcome, Exception):
            self.reads += 1
            if outcome < committed_before:
                detail = f"node {node} reads at record {outcome}, though {committed_before} were committed beforehand"
                raise Violation("Linearizable Reads", detail)

    def _all_caught_up(self) -> bool:
        statuses = [node.status() for node in self.nodes.values()]
        return all(status and status.applied_index == len(self.checker.committed) for status in statuses)

    def _check_end(self) -> None:
        expected = Digest()
        for record in self.checker.committed:
            expected.apply(record)
            if record.data.get("value") in self._refused:
                raise Violation("Refused Writes", f"record {record.index} is committed, though its write was refused")
        for node in self.nodes.values():
            if node.machine.snapshot() != expected.snapshot():
                raise Violation("State Machine Safety", f"node {node.node_id}'s state is not the sum of the records")
