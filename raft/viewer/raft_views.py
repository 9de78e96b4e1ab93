"""What a Raft node and a Raft message look like. These functions report facts, and judge nothing."""

import json
from typing import NamedTuple, cast

from raft.core import RaftCore
from raft.log import RaftRecord
from raft.messages import AppendEntries, AppendReply, InstallSnapshot, Message, RequestVote, SnapshotReply, VoteReply
from raft.sim.describe import describe_content
from raft.sim.node import SimNode
from raft.sim.world import Network
from raft.viewer.recording import Cell, LogView, MessageView, NodeView
from raft.viewer.witness import summaries

RAFT_LOG = "Raft"


def raft_rules(rules: type[RaftCore] = RaftCore) -> dict[str, str]:
    """The rules that answer yes or no, and so explain a decision."""
    voting = ("is_free_to_vote_for", "is_up_to_date", "has_live_leader", "is_for_this_round")
    return summaries(rules, *voting, "has_previous_record", "may_commit_by_counting", "needs_snapshot")


class RaftLogView(NamedTuple):
    """A LogView of Raft's own log."""

    first: int
    records: tuple[RaftRecord, ...]
    commit_index: int | None  # None while the node is down: Raft does not store it
    name: str = RAFT_LOG

    @property
    def committed_end(self) -> int:
        return max(self.first, (self.commit_index or 0) + 1)

    def facts(self) -> list[str]:
        return [] if self.commit_index is None else [f"commit {self.commit_index}"]

    def cells(self) -> list[Cell]:
        return [Cell(f"{record.index}@{record.term}", record.term, _record_text(record)) for record in self.records]


def _record_text(record: RaftRecord) -> str:
    data = json.dumps(record.data, ensure_ascii=False, default=repr) if record.data else ""
    return f"record {record.index}, of term {record.term}: {record.type} {data:.300}".rstrip()


def view_node(node: SimNode, network: Network, more_logs: tuple[LogView, ...] = ()) -> NodeView:
    core = node.core
    log = node.disk.log if core is None else core.log
    term, voted_for = node.disk.vote if core is None else (core.term, core.voted_for)
    log_view = RaftLogView(log.base_index + 1, tuple(log.records), None if core is None else core.commit_index)
    return NodeView(node.node_id, _role(core), term, voted_for, _troubles(node, network), (log_view, *more_logs))


def _role(core: RaftCore | None) -> str:
    if core is None:
        return "down"
    role = core.state.name.lower()
    return "pre-candidate" if role == "candidate" and core.pre_voting else role


def _troubles(node: SimNode, network: Network) -> tuple[str, ...]:
    troubles = []
    if node.paused:
        troubles.append("paused")
    if node.disk_full:
        troubles.append("disk full")
    if unreachable := sorted(to for sender, to in network.cuts if sender == node.node_id):
        troubles.append(f"cut to {' '.join(map(str, unreachable))}")
    return tuple(troubles)


def view_message(content: object) -> MessageView:
    message = cast(Message, content)
    is_heartbeat = is_refusal = False
    match message:
        case RequestVote():
            label = "pre-vote?" if message.pre_vote else "vote?"
        case VoteReply():
            label = "pre-vote" if message.pre_vote else "vote"
            label = f"✓ {label}" if message.granted else label
            is_refusal = not message.granted
        case AppendEntries():
            label = "append" if message.records else "heartbeat"
            is_heartbeat = not message.records
        case AppendReply():
            label = "✓ stored" if message.success else "refused"
            is_heartbeat = message.success  # the page shows it all the same if it answers more than a heartbeat
            is_refusal = not message.success
        case InstallSnapshot():
            label = "snapshot"
            is_heartbeat = not message.pieces
        case SnapshotReply():
            label = "✓ pieces"
            is_heartbeat = True
    fields = {name: value for name, value in message._asdict().items() if name != "sender"}
    if isinstance(message, AppendEntries):
        fields["records"] = [f"{record.index}@{record.term}" for record in message.records]
    text = describe_content(message)
    return MessageView(type(message).__name__, label, text, fields, (RAFT_LOG,), is_heartbeat, is_refusal)


def state_facing(core: RaftCore, content: object, now: float) -> list[str]:
    """What a node is about to compare a message with."""
    message = cast(Message, content)
    if message.term == core.term:
        age = "like the message"
    else:
        age = f"{'ahead of' if core.term > message.term else 'behind'} the message"
    facts = [f"{_role(core)} in term {core.term}, {age}"]
    log_end = f"log ends at {core.log.last_index}@{core.log.last_term}"
    if isinstance(message, RequestVote):
        if not message.pre_vote:
            facts.append("no vote" if core.voted_for is None else f"voted for {core.voted_for}")
        elif core.leader not in (None, core.node_id):
            facts.append(f"heard its leader {now - core.leader_heard_at:.2f} s ago")
        facts.append(log_end)
    elif isinstance(message, AppendEntries):
        index = message.previous_index
        term = core.log.term_at(index)
        facts.append(log_end if term is None or index == 0 else f"has {index}@{term}")
    elif isinstance(message, VoteReply) and _role(core).endswith("candidate"):
        facts.append(f"has the votes of {sorted(core.votes)}, and needs {core.majority}")
    return facts
