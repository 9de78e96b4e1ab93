"""A cluster of plain RaftCores in which nothing happens unless the test says so: no timer fires, no message moves."""

import random

from raft.core import RaftCore
from raft.log import DurableState, RaftLog, RaftRecord, Snapshot, Vote
from raft.messages import RequestVote, VoteReply
from raft.sim import SafetyChecker
from raft.sim.describe import describe, describe_records
from raft.state import RaftLimits, RaftState, RaftTiming

TIMING = RaftTiming()


def records(*terms, first=1):
    return tuple(RaftRecord(index, term, "x", {}) for index, term in enumerate(terms, first))


def durable_with(*terms, term=None, voted_for=None):
    """A disk whose log has one record of each of these terms."""
    vote = Vote(max(terms, default=0) if term is None else term, voted_for)
    return DurableState(vote, log=RaftLog(records=records(*terms)))


def core_with(*terms, term=None, voted_for=None, node_id=1, size=3, **limits):
    durable = durable_with(*terms, term=term, voted_for=voted_for)
    return RaftCore(node_id, range(1, size + 1), durable, 0.0, random.Random(1), TIMING, RaftLimits(**limits))


def leader_with(*terms, size=3, **options):
    """Node 1, just elected for the next term. Its no-op is on its way to the followers."""
    core = core_with(*terms, size=size, **options)
    core.tick(core.deadline())
    for pre_vote in (True, False):
        term = core.campaign_term()
        for peer in core.peers[: core.majority - 1]:
            core.receive(VoteReply(peer, term, True, pre_vote), core.now)
    core.take_output()
    assert core.state is RaftState.LEADER
    return core


def answer(core, message, now=None):
    """The one message with which `core` answers `message`."""
    core.receive(message, core.now if now is None else now)
    [(to, reply)] = core.take_output().messages
    assert to == message.sender
    return reply


def terms_of(core):
    return [record.term for record in core.log.records]


class Cluster:
    """Each public method is also a command in traces/*.txt."""

    def __init__(self, size, rules=RaftCore, disks=None, **limits):
        self.now = 0.0
        self.lines = []
        self.in_flight = []
        self.checker = SafetyChecker()
        self.disks = disks or {node: DurableState() for node in range(1, size + 1)}
        self.cores = {}
        self._rules = rules
        self._limits = RaftLimits(**limits)
        self.restart(*self.disks)

    def restart(self, *nodes):
        for node in nodes:
            disk = self.disks[node]
            self.cores[node] = self._rules(node, self.disks, disk, self.now, random.Random(node), TIMING, self._limits)
            self.checker.started(node, disk)

    def crash(self, node):
        """What it has sent and what was sent to it are lost too."""
        del self.cores[node]
        self.in_flight = [(to, message) for to, message in self.in_flight if node not in (to, message.sender)]

    def timeout(self, *nodes):
        """Enough time passes for any timer, but only these nodes notice."""
        self.now += 2 * TIMING.election_max
        for node in nodes:
            self.cores[node].tick(self.now)
            self._turn(node)

    def heartbeat(self, node):
        self.cores[node].heartbeat_due = True
        self._turn(node)

    def propose(self, node, count=1):
        for _ in range(count):
            self.cores[node].propose("x", {})
        self._turn(node)

    def snapshot(self, node):
        core, disk = self.cores[node], self.disks[node]
        state = f"the state after record {core.commit_index}".encode()
        disk.snapshot = Snapshot(core.commit_index, core.log.term_at(core.commit_index), {"state.txt": state})
        disk.log = disk.log.compacted(disk.snapshot, self._limits.keep_records)
        self.checker.snapshot_taken(disk.snapshot)
        core.compact(disk.snapshot)

    def deliver(self, *routes):
        """For each route in turn, such as "1->2", deliver what is now in flight on it."""
        for route in routes:
            self._deliver(lambda to, message, route=route: route == f"{message.sender}->{to}")

    def drop(self):
        self.in_flight = []

    def deliver_all(self, *nodes):
        """Deliver all messages among these nodes (default: all that are up) until they fall silent. Drop the rest."""
        nodes = set(nodes or self.cores)
        for _ in range(1000):
            if not self._deliver(lambda to, message: {to, message.sender} <= nodes):
                return self.drop()
        raise AssertionError("the nodes never fall silent")

    def elect(self, node, *voters):
        """`node` times out until it wins, and only `voters` hear it. Its first appends are left in flight."""
        nodes = {node, *(voters or self.cores)}

        def is_ballot(to, message):
            return isinstance(message, RequestVote | VoteReply) and {to, message.sender} <= nodes

        for _ in range(3):
            self.drop()
            self.timeout(node)
            while self._deliver(is_ballot):
                pass
            if self.cores[node].state is RaftState.LEADER:
                self.in_flight = [item for item in self.in_flight if not isinstance(item[1], RequestVote)]
                return
        raise AssertionError(f"node {node} cannot win")

    def show(self):
        for node, disk in self.disks.items():
            core = self.cores.get(node)
            role, commit = ("down", "-") if core is None else (core.state.name.lower(), core.commit_index)
            base = f"snapshot {disk.snapshot.last_index}@{disk.snapshot.last_term} " if disk.snapshot.last_index else ""
            log = describe_records(disk.log.records)
            self.lines.append(f"node {node}: {role:9} term {disk.vote.term}  commit {commit}  {base}{log}")

    def _deliver(self, wanted):
        chosen = [item for item in self.in_flight if wanted(*item)]
        self.in_flight = [item for item in self.in_flight if not wanted(*item)]
        for to, message in chosen:
            if to in self.cores:
                self.lines.append(describe(to, message))
                self.cores[to].receive(message, self.now)
                self._turn(to)
        return bool(chosen)

    def _turn(self, node):
        core, disk = self.cores[node], self.disks[node]
        output = core.take_output()
        disk.vote = output.vote or disk.vote
        if output.snapshot is not None:
            disk.snapshot, disk.log = output.snapshot, disk.log.compacted(output.snapshot, 0)
        if output.records_from is not None:
            disk.log = disk.log.replaced_from(output.records_from, output.records)
        self.checker.turn_saved(core, output)
        self.in_flight += output.messages
        self.lines += [f"  {event.text}" for event in output.events]
        if output.committed:
            self.lines.append(f"  node {node} applies {describe_records(output.committed)}")


def play(script, rules=RaftCore):
    """Run the lines that start with "> ", and return the script with each one's actual trace beneath it."""
    cluster, played = None, []
    for line in script.splitlines():
        if not line or line.startswith(("#", "> ")):
            played.append(line)
        if not line.startswith("> "):
            continue
        quietly = line.startswith("> quietly ")
        command, *words = line.split()[1 + quietly :]
        arguments = [int(word) if word.isdigit() else word for word in words if "=" not in word]
        options = {name: int(value) for name, value in (word.split("=") for word in words if "=" in word)}
        if command == "cluster":
            cluster = Cluster(*arguments, rules=rules, **options)
        else:
            getattr(cluster, command)(*arguments)
        played += [] if quietly else cluster.lines
        cluster.lines = []
    return "\n".join(played) + "\n"
