"""The five safety properties of the paper's Figure 3, checked from outside after every turn of every node.

Each check looks only at what that turn changed. Two are also checked ahead of time, since a run seldom has the bad
luck to turn a fault into a disaster: a second vote in one term, and a committed record that an electable node lacks.
"""

from raft.core import Output, RaftCore
from raft.log import DurableState, RaftLog, RaftRecord, Snapshot
from raft.messages import RequestVote, VoteReply
from raft.sim.world import Violation
from raft.state import RaftState


class SafetyChecker:
    """Sees every node's disk and output, as no real node could, and raises Violation when a property breaks."""

    def __init__(self) -> None:
        self.committed: list[RaftRecord] = []  # the one true history: record i is at position i - 1
        self.leaders: dict[int, int] = {}  # by term
        self._commit_terms: list[int] = []  # the term in which each was first seen to be committed
        self._disks: dict[int, DurableState] = {}
        self._wiped: set[int] = set()
        self._votes: dict[tuple[int, int], int] = {}  # by voter and term
        self._leading: dict[int, tuple[int, int]] = {}  # by node: its term and last index, while it leads
        self._seen: dict[tuple[int, int], tuple[RaftRecord, int | None]] = {}  # by index and term, with the term before
        self._snapshots: list[Snapshot] = []
        self._applied: dict[int, int] = {}  # by node

    def started(self, node: int, disk: DurableState) -> None:
        """A node starts, or restarts, from `disk`, which it will go on changing in place."""
        self._disks[node] = disk
        self._leading.pop(node, None)
        self._applied[node] = disk.snapshot.last_index

    def wiped(self, node: int) -> None:
        """Raft assumes that disks are kept. Whoever wipes one answers for when that node may vote again."""
        self._wiped.add(node)
        self._leading.pop(node, None)

    def snapshot_taken(self, snapshot: Snapshot) -> None:
        self._snapshots.append(snapshot)

    def turn_saved(self, core: RaftCore, output: Output) -> None:
        """Call when `output` is on disk, and before any of it is sent or applied."""
        self._check_votes(core.node_id, output)
        self._check_log_matching(core, output)
        if core.state is RaftState.LEADER:
            self._check_leader(core, output)
        else:
            self._leading.pop(core.node_id, None)
        self._check_state_machine_safety(core, output)

    def _check_votes(self, node: int, output: Output) -> None:
        for to, message in output.messages:
            if isinstance(message, RequestVote) and not message.pre_vote:
                choice = node
            elif isinstance(message, VoteReply) and message.granted and not message.pre_vote:
                choice = to
            else:
                continue
            earlier = self._votes.setdefault((node, message.term), choice)
            if earlier != choice and node not in self._wiped:
                detail = f"node {node} voted for both node {earlier} and node {choice} in term {message.term}"
                raise Violation("Election Safety", detail)

    def _check_leader(self, core: RaftCore, output: Output) -> None:
        node, term = core.node_id, core.term
        if self.leaders.setdefault(term, node) != node:
            raise Violation("Election Safety", f"nodes {self.leaders[term]} and {node} both lead term {term}")
        term_before, last_before = self._leading.get(node, (None, 0))
        self._leading[node] = (term, core.log.last_index)
        if term_before != term:
            self._check_leader_completeness(node, term)
        elif output.records_from is not None and output.records_from <= last_before:
            raise Violation("Leader Append-Only", f"node {node} overwrote record {output.records_from} while leading")

    def _check_log_matching(self, core: RaftCore, output: Output) -> None:
        """If an index and a term always name one record, after one term, then by induction they name one whole log."""
        for record in output.records:
            found = (record, core.log.term_at(record.index - 1))
            if self._seen.setdefault((record.index, record.term), found) != found:
                detail = f"node {core.node_id} shares record {record.index} of term {record.term} with another log"
                raise Violation("Log Matching", f"{detail}, but the two differ at or before it")

    def _check_leader_completeness(self, node: int, term: int) -> None:
        """Given Log Matching, it is enough to look for the last record that was committed in an earlier term."""
        for record, commit_term in zip(reversed(self.committed), reversed(self._commit_terms)):
            if commit_term < term:
                if not _holds(self._disks[node].log, record):
                    detail = f"node {node} leads term {term} without record {record.index}, which is committed"
                    raise Violation("Leader Completeness", detail)
                return

    def _check_electable_nodes(self, majority: int) -> None:
        record = self.committed[-1]
        logs = {node: disk.log for node, disk in self._disks.items() if node not in self._wiped}
        for node, log in logs.items():
            if _holds(log, record):
                continue
            end = (log.last_term, log.last_index)
            if sum(end >= (other.last_term, other.last_index) for other in logs.values()) >= majority:
                detail = f"record {record.index} is committed, yet node {node} lacks it and could win an election"
                raise Violation("Leader Completeness", detail)

    def _check_state_machine_safety(self, core: RaftCore, output: Output) -> None:
        node, known = core.node_id, len(self.committed)
        if output.snapshot is not None:
            if output.snapshot not in self._snapshots:
                raise Violation("State Machine Safety", f"node {node} restores a snapshot that nobody took")
            self._applied[node] = output.snapshot.last_index
        for record in output.committed:
            if record.index != self._applied[node] + 1:
                detail = f"node {node} applies record {record.index} after record {self._applied[node]}"
                raise Violation("State Machine Safety", detail)
            self._applied[node] = record.index
            if record.index > len(self.committed):
                self.committed.append(record)
                self._commit_terms.append(core.term)
            elif record != self.committed[record.index - 1]:
                detail = f"node {node} applies {record}, where another applied {self.committed[record.index - 1]}"
                raise Violation("State Machine Safety", detail)
        if len(self.committed) > known:
            for leader, (term, _) in self._leading.items():  # a deposed leader can commit after a new one has begun
                self._check_leader_completeness(leader, term)
        if self.committed and (len(self.committed) > known or output.records_from is not None):
            self._check_electable_nodes(core.majority)


def _holds(log: RaftLog, record: RaftRecord) -> bool:
    return record.index < log.base_index or log.term_at(record.index) == record.term
