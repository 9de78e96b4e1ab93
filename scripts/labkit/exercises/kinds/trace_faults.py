"""The rules that a trace may break. Each has a fault: the real rules, with that one left out."""

from typing import NamedTuple

from raft.core import RaftCore
from raft.messages import AppendEntries, AppendReply, Message, RequestVote, VoteReply
from raft.state import RaftState


class VotesTwice(RaftCore):
    """Forgets that it has voted."""

    def is_free_to_vote_for(self, candidate: int) -> bool:
        return True


class VotesForAnyLog(RaftCore):
    """Does not compare the candidate's log with its own."""

    def is_up_to_date(self, request: RequestVote) -> bool:
        return True


class CountsOldVotes(RaftCore):
    """Counts a vote that was granted in an earlier term."""

    def is_for_this_round(self, reply: VoteReply) -> bool:
        return self.state is RaftState.CANDIDATE


class ObeysOldLeader(RaftCore):
    """Takes an append of an earlier term for one of its own term."""

    def receive(self, message: Message, now: float) -> None:
        if isinstance(message, AppendEntries) and self.state is RaftState.FOLLOWER:
            message = message._replace(term=max(message.term, self.term))
        super().receive(message, now)


class ChecksOnlyLength(RaftCore):
    """Sees that it has a record at the previous index, and does not look at its term."""

    def has_previous_record(self, request: AppendEntries) -> bool:
        return request.previous_index <= self.log.last_index


class CutsAfterEveryAppend(RaftCore):
    """Takes the end of an append for the end of the leader's log."""

    def store_records(self, request: AppendEntries) -> None:
        super().store_records(request)
        self.log.truncate_from(max(request.previous_index + len(request.records), self.commit_index) + 1)


class CommitsItsWholeLog(RaftCore):
    """When part of its log commits, takes all of it for committed."""

    def advance_commit(self) -> None:
        before = self.commit_index
        super().advance_commit()
        if self.commit_index > before:
            self.commit_index = self.log.last_index


class CommitsOldTerms(RaftCore):
    """Commits a record of any term as soon as a follower has it, which in a cluster of three makes a majority."""

    def on_append_reply(self, reply: AppendReply) -> None:
        super().on_append_reply(reply)
        self.commit_index = max(self.commit_index, reply.match_index)


class CommitsUncheckedRecords(RaftCore):
    """Follows the leader's commit index into records that the append says nothing of."""

    def follow_commit(self, leader_commit: int, match_index: int) -> None:
        super().follow_commit(leader_commit, self.log.last_index)


class Rule(NamedTuple):
    """A rule as a sheet states it. `harm` is for the key, and `other_names` are accepted in place of `name`."""

    name: str
    other_names: list[str]
    text: str
    harm: str
    fault: type[RaftCore]


RULES = [
    Rule(
        "Single Vote",
        ["one vote", "one vote per term", "single voting"],
        "A node votes for at most one candidate in a term, itself included.",
        "Otherwise two candidates could each have a majority, and lead the same term.",
        VotesTwice,
    ),
    Rule(
        "Up To Date",
        ["uptodate", "up to date log"],
        "A node votes only for a log that ends in a later term than its own, or in the same term and is no shorter.",
        "Otherwise a node that lacks a committed record could come to lead, and overwrite it.",
        VotesForAnyLog,
    ),
    Rule(
        "Election Majority",
        ["majority election"],
        "A candidate becomes leader only when another node grants it a vote in the candidate's present term.",
        "The voter may have chosen someone else in this term, which could then have two leaders.",
        CountsOldVotes,
    ),
    Rule(
        "Stale Leader",
        [],
        "A node refuses an append from a term earlier than its own.",
        "Otherwise a leader that has been replaced could still overwrite records, or commit its own.",
        ObeysOldLeader,
    ),
    Rule(
        "Consistency Check",
        ["consistency"],
        'A node accepts an append only if it has the record named by "after", with that very term.',
        "Otherwise two logs could share a record and differ before it.",
        ChecksOnlyLength,
    ),
    Rule(
        "Cut At Conflict",
        ["cut on conflict", "cut only at a conflict"],
        "A node removes records only from an index at which the append carries a record of another term.",
        "The append may be a late one, and the leader may already have counted the records that were removed.",
        CutsAfterEveryAppend,
    ),
    Rule(
        "Commit Majority",
        ["majority commit"],
        "A leader raises its commit index only as far as another node says, in the same term, that it has stored.",
        "A record that only the leader has is lost if the leader is.",
        CommitsItsWholeLog,
    ),
    Rule(
        "Own Term",
        [],
        "A leader raises its commit index only to a record of its own term.",
        "A record of an earlier term can be on a majority and still be overwritten (the Raft paper's Figure 8).",
        CommitsOldTerms,
    ),
    Rule(
        "Follower Commit",
        [],
        "A follower raises its commit index past neither an append's commit nor the highest record that the append "
        'names, counting the one named by "after".',
        "Beyond that record, the follower may still hold what a replaced leader wrote.",
        CommitsUncheckedRecords,
    ),
]
