"""What one node knows, and the changes of role that election and replication share."""

import enum
import logging
import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from raft.log import NO_OP, DurableState, RaftRecord
from raft.messages import Message, Piece
from storage.events import Event, EventKind


class RaftState(enum.Enum):
    """A node's role (the paper's Figure 4)."""

    FOLLOWER = "FOLLOWER"
    CANDIDATE = "CANDIDATE"  # also while it only asks for pre-votes
    LEADER = "LEADER"


@dataclass(frozen=True)
class RaftTiming:
    """In seconds. Each election timeout is drawn afresh between the two limits."""

    heartbeat: float = 0.1
    election_min: float = 0.75
    election_max: float = 1.25

    def __post_init__(self) -> None:
        if not 0 < self.heartbeat < self.election_min < self.election_max < math.inf:
            raise ValueError(
                "Raft needs 0 < heartbeat < shortest election timeout < longest election timeout, "
                f"but they are {self.heartbeat:g}, {self.election_min:g} and {self.election_max:g} seconds"
            )


class RaftLimits(NamedTuple):
    """Sizes that bound a message and the log. Raft is correct with any; the simulator makes them tiny."""

    append_records: int = 256  # in one AppendEntries
    append_bytes: int = 256 * 1024  # likewise, though one record always fits
    piece_characters: int = 256 * 1024  # in one InstallSnapshot
    keep_records: int = 300  # behind the snapshot: history to look at, and a slightly late follower needs no snapshot


class RaftStatus(NamedTuple):
    """A node as it was at the end of one turn. It never changes, so any thread may hold it."""

    node_id: int
    state: RaftState
    term: int
    leader: int | None
    commit_index: int
    applied_index: int
    first_index: int  # of the oldest record still held; last_index + 1 if there is none
    last_index: int
    snapshot_index: int
    ready: bool  # a leader that has applied its own no-op, and so everything that earlier leaders committed
    problem: str | None  # the current trouble with the disk


@dataclass
class Progress:
    """What a leader knows about one follower."""

    next_index: int  # a guess: the first record that it lacks
    heard_at: float
    first_serial: int  # replies to earlier messages may describe a disk that it has since lost
    match_index: int = 0  # a fact: it has stored our log up to here
    answered: int = 0  # the highest serial that it has replied to
    awaited: int | None = None  # the serial of the records, or the piece of snapshot, on their way to it
    told_commit: int = 0  # the highest commit index that it could learn from our messages so far
    snapshot_received: tuple[int, int] = (0, 0)  # of the snapshot with this last index, it has this many pieces


class NodeState:
    """The variables of the paper's Figure 2, and a few more.

    Always: log.base_index <= snapshot.last_index <= commit_index <= log.last_index. The term never goes back, and
    within a term the vote never changes. The rules just assign to these; `RaftCore.take_output` sees what to save.
    """

    def __init__(
        self,
        node_id: int,
        voters: Iterable[int],
        durable: DurableState,
        now: float,
        randomness: random.Random,
        timing: RaftTiming,
        limits: RaftLimits,
    ) -> None:
        self.node_id = node_id
        self.peers = sorted(set(voters) - {node_id})
        self.majority = (len(self.peers) + 1) // 2 + 1
        self.now = now
        self.randomness = randomness
        self.timing = timing
        self.limits = limits

        # Survives a crash.
        self.term, self.voted_for = durable.vote
        self.snapshot = durable.snapshot
        self.log = durable.log.copy()

        # Any node.
        self.state = RaftState.FOLLOWER
        self.leader: int | None = None
        self.leader_heard_at = -math.inf
        self.commit_index = max(self.snapshot.last_index, durable.commit_index)
        self.election_deadline = now  # a lone voter has no leader to wait for
        if self.peers:
            self.reset_election_timer()
        self.incoming_snapshot = (0, 0)  # the sender's term and the snapshot's last index
        self.incoming_pieces: list[Piece] = []

        # A candidate.
        self.pre_voting = False
        self.votes: set[int] = set()

        # A leader.
        self.progress: dict[int, Progress] = {}
        self.serial = 0
        self.heartbeat_deadline = math.inf
        self.heartbeat_due = False

        self.outbox: list[tuple[int, Message]] = []
        self.events: list[Event] = []

    def send(self, to: int, message: Message) -> None:
        """Queue a message. It leaves only after everything changed so far is on disk."""
        self.outbox.append((to, message))

    def emit(self, text: str, kind: EventKind = EventKind.ELECTION, **facts: Any) -> None:
        """Queue an event for the log or the trace. Like a message, it is dropped if this turn cannot be saved."""
        facts = {"node": self.node_id, "term": self.term, **facts}
        self.events.append(Event(kind, f"node {self.node_id} {text}", logging.INFO, facts))

    note = emit  # solutions to the election lab that began from a 1.0 starter call it by this name

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def reset_election_timer(self) -> None:
        """Timeouts are random, so that one node usually asks first and the vote is not split (section 5.2)."""
        self.election_deadline = self.now + self.randomness.uniform(self.timing.election_min, self.timing.election_max)

    def become_follower(self) -> None:
        """Stop leading or campaigning. The term and the vote stay."""
        if self.state is RaftState.LEADER:
            self.reset_election_timer()  # it has not run since the election
        self.state = RaftState.FOLLOWER
        self.leader = None
        self.pre_voting = False
        self.progress = {}

    def follow(self, leader: int) -> None:
        """The leader of the current term has spoken: accept it, and put off the next election (section 5.2)."""
        if self.leader != leader:
            self.become_follower()
            self.leader = leader
            self.emit(f"follows node {leader}, the leader of term {self.term}", leader=leader)
        self.leader_heard_at = self.now
        self.reset_election_timer()

    def become_leader(self) -> None:
        """Begin with a no-op: until a record of its own term commits, a leader can commit nothing (section 8)."""
        self.state = RaftState.LEADER
        self.leader = self.node_id
        self.progress = {peer: self.fresh_progress() for peer in self.peers}
        self.heartbeat_deadline = self.now + self.timing.heartbeat if self.peers else math.inf
        self.emit(f"is elected leader of term {self.term}, with the votes of {sorted(self.votes)}", leader=self.node_id)
        self.append_own(NO_OP, {})

    def fresh_progress(self) -> Progress:
        """Guess that the follower has everything, and know nothing (section 5.3)."""
        return Progress(next_index=self.log.last_index + 1, heard_at=self.now, first_serial=self.serial + 1)

    def append_own(self, type: str, data: dict[str, Any]) -> RaftRecord:
        record = RaftRecord(self.log.last_index + 1, self.term, type, data)
        self.log.append(record)
        return record
