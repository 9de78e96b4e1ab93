"""One broker's copy of one partition, as leader or as follower. It has locks, but no thread and no clock."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from broker.metadata.model import DAMAGED, Fields, LogPosition, PartitionState, Topic
from broker.replication.divergence import find_divergence, truncation_point
from broker.replication.leadership import Leadership
from client.errors import MiniKafkaError
from storage import CorruptLogError, PartitionLog, StorageError
from storage.batch import NewBatch, StoredBatch
from storage.partition_log import Appended
from storage.record import MAX_BATCH_RECORDS, NO_EPOCH

log = logging.getLogger("broker")


class FollowerPosition(NamedTuple):
    """A follower's fetch. The epoch goes with it, so that neither side acts on a stale idea of who leads (KIP-320)."""

    epoch: int
    last_epoch: int
    offset: int
    high_watermark: int


@dataclass
class LeaderAnswer:
    high_watermark: int
    batches: Sequence[StoredBatch] = ()
    diverging: tuple[int, int] | None = None  # an epoch, and where it ends in the leader's log
    restart_at: int | None = None  # the leader's log start, which the follower has fallen behind


class ForkedLogError(CorruptLogError):
    """A follower and its leader hold different committed records at one offset. It is dealt with as damage is."""

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)


class Partition:
    """`_role_lock` is held while the log or the role changes. `changed` guards the bookkeeping, and is never held for
    I/O.

    `log` is None if it would not open. `save_checkpoint` stores how far the log is synced, to notice later if it
    shrinks, and how far it is known to be committed. The next run is given that second number as `committed`.
    """

    def __init__(
        self,
        node_id: int,
        topic: Topic,
        number: int,
        partition_log: PartitionLog | None,
        lag_limit: float,
        save_checkpoint: Callable[[int, int], None] = lambda synced, committed: None,
        committed: int = 0,
    ) -> None:
        self.node_id, self.topic, self.number = node_id, topic, number
        self.name = f"{topic.name}/{number}"
        self.log = partition_log
        self.state: PartitionState | None = None  # None until this run of the broker is registered, and after closing
        self.leadership: Leadership | None = None
        self.high_watermark = partition_log.log_start if partition_log else 0
        self.tenure = 0  # rises when this replica stops leading, after which its log may be cut back
        self.problem: CorruptLogError | StorageError | None = None
        self.changed = threading.Condition()
        self.consumers: set[threading.Event] = set()  # long polls, set when the high watermark moves
        self.followers: set[threading.Event] = set()  # long polls, set when more of the log is synced
        self._role_lock = threading.Lock()
        self._lag_limit = lag_limit
        self._save_checkpoint = save_checkpoint
        self._checkpointed: tuple[int, int] | None = None
        self._committed_at_start = min(committed, partition_log.log_end) if partition_log else committed
        self._refused_cut_in = NO_EPOCH
        self._tenure_start = 0
        self._problem_epoch = NO_EPOCH
        self._shrunken: set[int] = set()  # ISR members found to lack committed records

    @property
    def committed(self) -> int:
        """This replica knows that the records before this offset were committed, and holds them.

        It is kept apart from `high_watermark`, which consumers see: one read from an old file would move backwards.
        """
        return max(self._committed_at_start, self.high_watermark)

    @property
    def has_refused_a_cut(self) -> bool:
        """Whether this replica waits for another leader, because the present one lacks committed records."""
        state = self.state
        return state is not None and state.epoch == self._refused_cut_in

    def checkpoint(self) -> None:
        """A leader's high watermark moves after its last write, so call this now and then."""
        if self.log is not None and self.leadership is not None:
            with self._role_lock:
                self._checkpoint(self.log.synced_end)

    # Roles

    def update(self, state: PartitionState | None, now: float) -> None:
        """Take the role that the metadata gives. None takes no role at all."""
        with self._role_lock:
            new_epoch = self.state is None or state is None or state.epoch != self.state.epoch
            if new_epoch and self.log is not None:
                self._sync_or_note_problem()  # what the last role wrote
                self._checkpoint(self.log.synced_end)
            with self.changed:
                self.state = state
                if state is None or state.leader != self.node_id or self.log is None:
                    self.tenure += self.leadership is not None
                    self.leadership = None
                elif self.leadership is not None and not new_epoch:
                    self.leadership.update(state)
                else:
                    end = self.log.synced_end  # after a failed fsync, no follower could ever reach the log's end
                    if self.leadership is None:
                        self._tenure_start = end
                    self.high_watermark = min(self.high_watermark, end)
                    self.leadership = Leadership(
                        state, self.topic.config.min_isr, self._lag_limit, end, self.high_watermark, now
                    )
                if new_epoch:
                    self._shrunken.clear()
                if not self._advance() and new_epoch:
                    self._wake_consumers()

    def note_problem(self, problem: CorruptLogError | StorageError) -> None:
        """This log is damaged or cannot be written. It stops following, and `proposals` tells the controller."""
        with self.changed:
            if self.problem is None:
                self.problem = problem
                self._problem_epoch = self.state.epoch if self.state else NO_EPOCH
                log.error("%s: %s", self.name, problem)

    def proposals(self, alive: Collection[int], now: float) -> list[Fields]:
        """The changes to this partition that the controller should hear of. They repeat until the metadata answers."""
        if self._has_nothing_to_propose(now):
            return []
        with self.changed:
            state, changes = self.state, list[Fields]()
            if state is None:
                return []
            if state.needs_reports and self.node_id not in dict(state.reports):
                report = {"node_id": self.node_id, "epoch": state.epoch, "position": self._position_to_report()}
                changes.append({"change": "report", **report})
            lost = self._shrunken | ({self.node_id} if self._must_confess(state) else set())
            changes += [{"change": "data_loss", "node_id": node, "epoch": state.epoch} for node in sorted(lost)]
            if self.has_refused_a_cut:
                changes.append({"change": "refused_cut", "node_id": self.node_id, "epoch": state.epoch})
            if self.leadership is not None:
                if (isr := self.leadership.propose_isr(alive, now)) is not None:
                    changes.append({"change": "isr", "isr": list(isr), "version": state.version})
                verified = self.leadership.newly_verified()
                changes += [{"change": "verified", "node_id": node, "epoch": state.epoch} for node in verified]
        return [
            {"topic": self.topic.name, "topic_id": self.topic.topic_id, "partition": self.number, **change}
            for change in changes
        ]

    def may_start_over(self) -> bool:
        """Whether a damaged log can be set aside and copied afresh: nobody counts on it, and another replica leads."""
        with self.changed:
            state = self.state
            if state is None or state.leader is None or not isinstance(self.problem, CorruptLogError):
                return False
            return self.node_id not in state.isr and state.epoch > self._problem_epoch

    def _has_nothing_to_propose(self, now: float) -> bool:
        """The healthy case, without the lock: an idle broker asks this of every partition several times a second."""
        state, leadership = self.state, self.leadership
        if state is None or self.problem is not None or self._shrunken or state.suspects or not state.isr:
            return False
        if state.unverified or self.has_refused_a_cut:
            return False
        if leadership is None:
            return True
        for follower in leadership.followers.values():
            if now - follower.caught_up_at > self._lag_limit:
                return False
        return state.isr == state.replicas and leadership.proposed_isr is None

    def _position_to_report(self) -> LogPosition:
        """A damaged log claims only what it knows to be committed, so that it never beats a whole one. It does beat an
        empty one, since `repair` may yet save most of it."""
        if self.log is None or isinstance(self.problem, CorruptLogError):
            return LogPosition(DAMAGED, max(1, self.committed), max(1, self.committed))
        return LogPosition(self.log.last_epoch, self.log.synced_end, self.committed)

    def _must_confess(self, state: PartitionState) -> bool:
        """Even outside the ISR: a proposal to add this replica may be on its way, and only a new epoch voids it."""
        if self.problem is None or state.isr in ((), (self.node_id,)):
            return False  # nobody has better, so serve what can still be read
        return self.node_id in state.isr or state.epoch <= self._problem_epoch

    # As the leader, for producers and consumers

    def append(self, batches: Sequence[NewBatch], now_ms: int) -> tuple[int, list[Appended]]:
        """Write batches, unsynced. Returns the tenure to pass to `is_committed`, and a result for each batch."""
        with self._role_lock:
            if self.leadership is None or self.log is None:
                raise MiniKafkaError("NO_LEADER", f"this broker has just stopped leading {self.name}; try again")
            results = self.log.append_batches(batches, self.leadership.state.epoch, now_ms)
            return self.tenure, results

    def sync(self) -> None:
        """Make the leader's writes durable, and only then let followers and the high watermark see them."""
        assert self.log is not None
        try:
            self.log.sync()
        finally:
            if self.log.failure:
                self.note_problem(StorageError(self.log.failure))
        self._checkpoint(self.log.synced_end)
        with self.changed:
            self._advance()
            for poll in self.followers:
                poll.set()

    def is_committed(self, end: int, tenure: int) -> bool:
        """Whether what was appended up to `end` is safe. After a spell as follower, those offsets may hold other
        records."""
        with self.changed:
            return self.tenure == tenure and self.high_watermark >= end

    def has_enough_replicas(self, now: float) -> bool:
        leadership = self.leadership
        return leadership is not None and leadership.has_enough_replicas(now)

    def knows_high_watermark(self) -> bool:
        """A new leader's watermark may be behind one that the old leader has already shown to consumers (KIP-207)."""
        return self.leadership is not None and self.high_watermark >= self._tenure_start

    # As the leader, for followers

    def leads_in(self, epoch: int) -> bool:
        leadership = self.leadership
        return leadership is not None and leadership.state.epoch == epoch

    def has_more_for(self, position: FollowerPosition) -> bool:
        return self.log is not None and position.offset < self.log.synced_end

    def note_fetch(self, node: int, position: FollowerPosition, now: float) -> LeaderAnswer | None:
        """Take a follower's position as its acknowledgement. Returns an answer only if it must first change its log."""
        with self.changed:
            leadership = self.leadership
            if leadership is None or self.log is None or position.epoch != leadership.state.epoch:
                return None
            first_fetch = leadership.followers[node].log_end is None
            if first_fetch and node in leadership.state.isr and position.offset < self.committed:
                self._shrunken.add(node)
                log.warning("%s: broker %d's log ends at offset %d, though it once had all up to %d. Its files are old "
                            "or incomplete, so it copies the rest again", self.name, node, position.offset,
                            self.committed)  # fmt: skip
            diverging = find_divergence(self.log.end_of_epoch, position.last_epoch, position.offset)
            # If we once started over, we may know none of its epochs. It would cut back to nothing while still in sync.
            no_common_epoch = diverging is not None and diverging[0] == NO_EPOCH and self.log.log_start > 0
            if position.offset < self.log.log_start or no_common_epoch:
                return LeaderAnswer(self.committed, restart_at=self.log.log_start)
            if diverging is not None:
                return LeaderAnswer(self.committed, diverging=diverging)
            leadership.note_fetch(node, position.offset, self.log.synced_end, now)
            self._advance()
            return None

    def read_for_follower(self, position: FollowerPosition, max_bytes: int) -> LeaderAnswer | None:
        """The synced batches from a position that `note_fetch` accepted. None if we do not lead in its epoch."""
        leadership = self.leadership
        if leadership is None or self.log is None or position.epoch != leadership.state.epoch:
            return None
        if position.offset < self.log.log_start or find_divergence(self.log.end_of_epoch, *position[1:3]):
            return None  # the role came, or retention struck, after `note_fetch`; the next fetch gets the answer
        answer = LeaderAnswer(self.high_watermark)
        if position.offset < self.log.synced_end and max_bytes > 0:
            end = self.log.synced_end
            answer.batches = self.log.read_batches(position.offset, end, MAX_BATCH_RECORDS, max_bytes, whole=True)
        return answer if self.leadership is leadership else None  # else the log may have been cut as we read

    # As a follower

    def position(self, leader: int) -> FollowerPosition | None:
        """What to ask `leader` for, if this replica follows it. Only what is synced is reported."""
        state = self.state
        if state is None or state.leader != leader or self.log is None or self.problem is not None:
            return None
        if self.has_refused_a_cut:
            return None
        return FollowerPosition(state.epoch, self.log.last_epoch, self.log.synced_end, self.high_watermark)

    def follow(self, asked: FollowerPosition, answer: LeaderAnswer) -> None:
        """Act on the leader's answer, unless the epoch or the log has moved on since we asked. May raise
        StorageError."""
        with self._role_lock:
            if self.log is None or self.state is None or self.problem is not None:
                return
            if (self.state.epoch, self.log.last_epoch, self.log.log_end) != asked[:3]:
                return
            if self._refuses_cut(self.log, answer, asked.epoch):
                return
            try:
                self._apply(self.log, answer)
            finally:
                self._sync_or_note_problem()
            with self.changed:
                if answer.diverging is None:  # until we agree with the leader, its watermark says nothing of our log
                    self.high_watermark = max(self.high_watermark, answer.high_watermark)
                self.high_watermark = min(self.high_watermark, self.log.synced_end)
            self._checkpoint(self.log.synced_end)

    def _refuses_cut(self, partition_log: PartitionLog, answer: LeaderAnswer, epoch: int) -> bool:
        """A follower never cuts records that it knows were committed. A leader that asks for that has lost them."""
        cut = answer.restart_at
        if answer.diverging is not None:
            cut = truncation_point(partition_log.end_of_epoch, *answer.diverging)
        if cut is None or self.committed <= max(cut, partition_log.log_start):
            return False
        found = f"the leader lacks the records from offset {cut} on, which were committed up to {self.committed}"
        if answer.high_watermark > cut:
            self.note_problem(ForkedLogError(f"{found}, and has committed others in their place; ours are set aside"))
        else:
            log.error("%s: %s. This replica keeps them, and asks for another leader", self.name, found)
            self._refused_cut_in = epoch
        return True

    def _apply(self, partition_log: PartitionLog, answer: LeaderAnswer) -> None:
        if answer.diverging is not None:
            offset = truncation_point(partition_log.end_of_epoch, *answer.diverging)
            log.warning("%s: cutting back from offset %d to %d, to agree with the leader",
                        self.name, partition_log.log_end, offset)  # fmt: skip
            self._checkpoint(offset)
            partition_log.truncate(offset)
        elif answer.restart_at is not None:
            log.warning(
                "%s: the leader's log now starts at offset %d; starting over there", self.name, answer.restart_at
            )
            partition_log.restart_at(answer.restart_at)
        elif answer.batches:
            partition_log.append_replicated(answer.batches)

    # Inside

    def _checkpoint(self, synced: int) -> None:
        checkpoint = (synced, min(synced, self.committed))
        if checkpoint != self._checkpointed:
            self._checkpointed = checkpoint
            self._save_checkpoint(*checkpoint)

    def _sync_or_note_problem(self) -> None:
        assert self.log is not None
        try:
            self.log.sync()
        except StorageError as error:
            self.note_problem(error)
        if self.log.failure:
            self.note_problem(StorageError(self.log.failure))

    def _advance(self) -> bool:
        if self.leadership is None or self.log is None:
            return False
        self.leadership.advance_high_watermark(self.log.synced_end)
        if self.leadership.high_watermark == self.high_watermark:
            return False
        self.high_watermark = self.leadership.high_watermark
        self._wake_consumers()
        return True

    def _wake_consumers(self) -> None:
        self.changed.notify_all()
        for poll in self.consumers:
            poll.set()
