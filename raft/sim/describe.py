"""A message as one short line. `4@2` is record 4, of term 2."""

from collections.abc import Sequence

from raft.log import RaftRecord
from raft.messages import AppendEntries, AppendReply, InstallSnapshot, Message, RequestVote, SnapshotReply, VoteReply


def describe_records(records: Sequence[RaftRecord]) -> str:
    return "[" + " ".join(f"{record.index}@{record.term}" for record in records) + "]"


def describe_commit(node: int, first: int, last: int) -> str:
    return f"node {node} commits " + (f"record {last}" if first == last else f"records {first}-{last}")


def describe(to: int, message: Message) -> str:
    return f"{message.sender}->{to} {describe_content(message)}"


def describe_content(message: Message) -> str:
    return f"term {message.term}: {_body(message)}"


def _body(message: Message) -> str:
    match message:
        case RequestVote():
            ask = "would you vote for me?" if message.pre_vote else "vote for me;"
            return f"{ask} my log ends at {message.last_index}@{message.last_term}"
        case VoteReply(pre_vote=True):
            return "I would" if message.granted else "I would not"
        case VoteReply():
            return "vote granted" if message.granted else "vote refused"
        case AppendEntries():
            what = f"append {describe_records(message.records)}" if message.records else "heartbeat"
            return f"{what} after {message.previous_index}@{message.previous_term}, commit {message.commit_index}"
        case AppendReply(success=True):
            return f"stored up to {message.match_index}"
        case AppendReply(serial=0):
            return "refused; your term is over"
        case AppendReply(conflict_term=0):
            return f"refused; my log ends at {message.conflict_index - 1}"
        case AppendReply():
            return f"refused; I have term {message.conflict_term} there, from record {message.conflict_index} on"
        case InstallSnapshot():
            what = f"piece {message.offset + 1} of {message.total}" if message.pieces else "how much do you have?"
            return f"snapshot up to {message.last_index}@{message.last_term}, {what}"
        case SnapshotReply():
            return f"pieces received: {message.received}"
