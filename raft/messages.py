"""What nodes say to each other. Any message may be lost, late, repeated or overtaken by a later one.

A leader numbers its messages, and a reply echoes that `serial`. So the leader can tell a late reply from a fresh one,
and knows that the follower still accepted it at some time after that message was sent.
"""

from typing import NamedTuple

from raft.log import RaftRecord


class RequestVote(NamedTuple):
    """With `pre_vote`, only a question: would you vote for me, if I started `term`?"""

    sender: int
    term: int
    last_index: int
    last_term: int
    pre_vote: bool = False


class VoteReply(NamedTuple):
    """`term` is the voter's own, except that a granted pre-vote repeats the term that was asked about."""

    sender: int
    term: int
    granted: bool
    pre_vote: bool = False


class AppendEntries(NamedTuple):
    """Store `records`, provided that your record at `previous_index` is of `previous_term`. A heartbeat has none."""

    sender: int
    term: int
    serial: int
    previous_index: int
    previous_term: int
    records: tuple[RaftRecord, ...]
    commit_index: int


class AppendReply(NamedTuple):
    """On success, the follower's log equals the leader's up to `match_index`.

    On refusal, `conflict_term` is the term that the follower has at `previous_index`, and `conflict_index` is where
    that term starts in its log. If its log is too short, they are 0 and the first index that it lacks.
    """

    sender: int
    term: int
    serial: int
    success: bool
    match_index: int = 0
    conflict_index: int = 0
    conflict_term: int = 0


class Piece(NamedTuple):
    """A run of text from one file of a snapshot."""

    name: str
    text: str


class InstallSnapshot(NamedTuple):
    """The snapshot has `total` pieces, and these start at number `offset`. A heartbeat has none."""

    sender: int
    term: int
    serial: int
    last_index: int
    last_term: int
    offset: int
    total: int
    pieces: tuple[Piece, ...]


class SnapshotReply(NamedTuple):
    """The follower has the first `received` pieces. Once it has them all, it sends an AppendReply instead."""

    sender: int
    term: int
    serial: int
    last_index: int
    received: int


Message = RequestVote | VoteReply | AppendEntries | AppendReply | InstallSnapshot | SnapshotReply
