"""The rules put together: one object that takes messages and the time, and says what to save, send and apply.

Whoever drives a RaftCore repeats this turn:

    1. Hand it what has happened: any number of `receive`, `propose`, `begin_read` and `forget_peer`.
    2. Call `tick`. Do so at the latest at `deadline()`.
    3. Call `take_output`, and save its vote, then its snapshot, then its records, with fsync.
       If the disk refuses, throw the output away and call `roll_back`.
    4. Only now emit its events, send its messages, restore its snapshot, apply its committed records, and ask
       `read_index`.

Between two turns it may save a snapshot of the state machine, and then call `compact`.
"""

import random
from collections.abc import Iterable
from typing import Any, NamedTuple

from raft.election import Election
from raft.errors import NotLeaderError
from raft.log import DurableState, RaftRecord, Snapshot, Vote
from raft.messages import AppendEntries, AppendReply, InstallSnapshot, Message, RequestVote, SnapshotReply, VoteReply
from raft.replication import Replication
from raft.state import RaftLimits, RaftState, RaftStatus, RaftTiming
from storage.events import Event

DEFAULT_TIMING = RaftTiming()
DEFAULT_LIMITS = RaftLimits()


class Output(NamedTuple):
    """What one turn asks of whoever drives the rules. The first four fields must be on disk before the rest is used."""

    vote: Vote | None  # to save, if it has changed
    snapshot: Snapshot | None  # from the leader: to save in place of the whole log, and to restore
    records_from: int | None  # if not None, save `records` in place of everything from this index on
    records: list[RaftRecord]
    messages: list[tuple[int, Message]]  # each with its addressee
    committed: list[RaftRecord]  # to apply, in order
    events: list[Event]  # for the log, or the simulator's trace


class PendingRead(NamedTuple):
    """A read may proceed once a majority has answered a message of this term with this serial or a later one."""

    term: int
    serial: int


class RaftCore(Election, Replication):
    """One node's rules. It has no lock: only one thread may call it, which in a RaftNode is the Raft thread.

    When it is made, the state machine must already hold `durable.snapshot`.
    """

    def __init__(
        self,
        node_id: int,
        voters: Iterable[int],
        durable: DurableState,
        now: float,
        randomness: random.Random,
        timing: RaftTiming = DEFAULT_TIMING,
        limits: RaftLimits = DEFAULT_LIMITS,
    ) -> None:
        super().__init__(node_id, voters, durable, now, randomness, timing, limits)
        self.saved_vote = durable.vote
        self.delivered_index = self.snapshot.last_index  # all up to here has been put out to be applied
        self._delivered_before = self.delivered_index  # ...and up to here, before the latest output

    # In.

    def receive(self, message: Message, now: float) -> None:
        self.now = now
        # A pre-vote speaks of a term that has not begun, and may never.
        hypothetical = (
            isinstance(message, RequestVote | VoteReply)
            and message.pre_vote
            and (isinstance(message, RequestVote) or message.granted)
        )
        if message.term > self.term and not hypothetical:
            self.adopt_term(message.term)

        match message:
            case RequestVote(pre_vote=True):
                self.on_request_pre_vote(message)
            case RequestVote():
                self.on_request_vote(message)
            case VoteReply():
                self.on_vote_reply(message)
            case AppendEntries() | InstallSnapshot():
                self._receive_from_leader(message)
            case AppendReply() | SnapshotReply():
                self._receive_from_follower(message)

    def _receive_from_leader(self, request: AppendEntries | InstallSnapshot) -> None:
        if request.term < self.term:
            # Tell it that it is deposed. Echo no serial: it may since have won our term, and would take that as fresh.
            self.send(request.sender, AppendReply(self.node_id, self.term, serial=0, success=False))
            return
        self.follow(request.sender)
        if isinstance(request, AppendEntries):
            self.on_append_entries(request)
        else:
            self.on_install_snapshot(request)

    def _receive_from_follower(self, reply: AppendReply | SnapshotReply) -> None:
        if self.state is not RaftState.LEADER or reply.term < self.term:
            return
        progress = self.progress[reply.sender]
        if not progress.first_serial <= reply.serial <= self.serial:
            return
        progress.heard_at = self.now
        progress.answered = max(progress.answered, reply.serial)
        if isinstance(reply, SnapshotReply):
            self.on_snapshot_reply(reply)
        elif reply.match_index <= self.log.last_index:
            self.on_append_reply(reply)

    def deadline(self) -> float:
        """When `tick` next has work to do. Infinity for a leader with nobody to lead."""
        return self.heartbeat_deadline if self.state is RaftState.LEADER else self.election_deadline

    def tick(self, now: float) -> None:
        """Deadlines are set from `now`, so after a long pause a node acts once, not once for each that it missed."""
        self.now = now
        if now < self.deadline():
            return
        if self.state is RaftState.LEADER:
            self.heartbeat_deadline = now + self.timing.heartbeat
            self.heartbeat_due = True
            self.check_quorum()
        else:
            self.start_pre_vote()

    def propose(self, type: str, data: dict[str, Any]) -> RaftRecord:
        """Append a record. It has succeeded when a record with the same index and term comes out as committed."""
        self._require_leadership(self.term)
        return self.append_own(type, data)

    def forget_peer(self, peer: int) -> None:
        """`peer` has lost its disk, so what it once confirmed is no longer true. Find out afresh what it has."""
        if peer in self.progress:
            self.progress[peer] = self.fresh_progress()
            self.heartbeat_due = True

    # Reads that write nothing (section 8; thesis 6.4).

    def begin_read(self) -> PendingRead:
        """Start a round of heartbeats: a leader may have been replaced without knowing, and would read old state."""
        self._require_leadership(self.term)
        self.heartbeat_due = True
        return PendingRead(self.term, self.serial + 1)

    def read_index(self, read: PendingRead) -> int | None:
        """An index that covers every record committed before the read began, or None if it is too soon to say."""
        self._require_leadership(read.term)
        knows_all_commits = self.log.term_at(self.commit_index) == self.term
        return self.commit_index if knows_all_commits and self.is_confirmed(read) else None

    def is_confirmed(self, read: PendingRead) -> bool:
        """A majority still followed us after the read began, so no later leader had been elected by then."""
        return 1 + sum(peer.answered >= read.serial for peer in self.progress.values()) >= self.majority

    def _require_leadership(self, term: int) -> None:
        if self.state is not RaftState.LEADER or self.term != term:
            raise NotLeaderError(self.leader)

    # Out.

    def take_output(self) -> Output:
        """All that has piled up since the last call. So many proposals make one write, and one message a follower."""
        if self.state is RaftState.LEADER:
            self.advance_commit()
            self.replicate()

        records_from = self.log.unsaved_from
        self.log.unsaved_from = None
        records = [] if records_from is None else self.log.between(records_from, self.log.last_index)
        snapshot = self.snapshot if self.snapshot.last_index > self.delivered_index else None
        committed = self.log.between(max(self.delivered_index, self.snapshot.last_index) + 1, self.commit_index)
        self._delivered_before = self.delivered_index
        self.delivered_index = self.commit_index

        output = Output(self.vote_to_save(), snapshot, records_from, records, self.outbox, committed, self.events)
        self.outbox = []
        self.events = []
        return output

    def vote_to_save(self) -> Vote | None:
        """Term and vote go to disk whenever either changes, or a restart could vote twice in one term (Figure 2)."""
        vote = Vote(self.term, self.voted_for)
        if vote == self.saved_vote:
            return None
        self.saved_vote = vote
        return vote

    def roll_back(self, durable: DurableState) -> None:
        """The latest output could not be saved. Nobody has seen any of it, so carry on from what is on disk."""
        leader = self.leader if durable.vote.term == self.term else None
        self.saved_vote = durable.vote
        self.term, self.voted_for = durable.vote
        self.snapshot = durable.snapshot
        self.log = durable.log.copy()
        self.delivered_index = self._delivered_before
        self.commit_index = max(self.delivered_index, self.snapshot.last_index)

        was_leader = leader == self.node_id and self.log.last_term == self.term
        if was_leader and not self.peers:
            return  # nobody could do better, and a leader that cannot write can still read
        if was_leader:
            self.emit(f"steps down as leader of term {self.term}: it cannot write to its disk")
        self.become_follower()
        self.leader = None if leader == self.node_id else leader
        self.reset_election_timer()
        if self.peers:
            self.election_deadline += self.timing.election_max  # let a node with a working disk go first

    def compact(self, snapshot: Snapshot) -> None:
        """A snapshot of our own state machine is on disk, so the records that it covers can go (section 7)."""
        if snapshot.last_index > self.snapshot.last_index:
            self.snapshot = snapshot
            self.log = self.log.compacted(snapshot, self.limits.keep_records)

    def status(self) -> RaftStatus:
        """As it will be once the latest output has been applied."""
        return RaftStatus(
            node_id=self.node_id,
            state=self.state,
            term=self.term,
            leader=self.leader,
            commit_index=self.commit_index,
            applied_index=self.delivered_index,
            first_index=self.log.base_index + 1,
            last_index=self.log.last_index,
            snapshot_index=self.snapshot.last_index,
            ready=self.state is RaftState.LEADER and self.log.term_at(self.delivered_index) == self.term,
            problem=None,
        )
