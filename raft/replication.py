"""How the leader's records reach the followers, and when they are committed (sections 5.3 and 5.4.2).

The leader keeps one batch of records in flight to each follower. Heartbeats go out meanwhile, with no records, so a
dead follower costs little. If a heartbeat is answered and the batch before it was not, the batch is sent again.
"""

import json

from raft.errors import ForkedHistoryError
from raft.log import RaftRecord
from raft.messages import AppendEntries, AppendReply
from raft.state import Progress
from raft.transfer import SnapshotTransfer


class Replication(SnapshotTransfer):
    """The part of RaftCore that copies and commits records.

    It keeps Log Matching: two logs that have a record with the same index and term are equal up to that record.
    """

    # The leader sends.

    def replicate(self) -> None:
        """Send each follower what it lacks, if no batch is in flight; else a heartbeat if one is due (section 5.3)."""
        for peer, progress in self.progress.items():
            send_more = progress.awaited is None and self.is_behind(progress)
            if not send_more and not self.heartbeat_due:
                continue
            if progress.next_index <= self.log.base_index:  # the records that it needs are gone
                self.send_snapshot(peer, heartbeat_only=not send_more)
            else:
                self.send_append(peer, self.next_batch(progress) if send_more else ())
        self.heartbeat_due = False

    def is_behind(self, progress: Progress) -> bool:
        """The follower lacks some of our records, or has not been told our commit index."""
        return progress.next_index <= self.log.last_index or progress.told_commit < self.commit_index

    def next_batch(self, progress: Progress) -> tuple[RaftRecord, ...]:
        """The records from `next_index` on: as many as the limits allow, and at least one if there is one."""
        batch: list[RaftRecord] = []
        size = 0
        for record in self.log.between(progress.next_index, progress.next_index + self.limits.append_records - 1):
            size += len(record.type) + len(json.dumps(record.data))
            if batch and size > self.limits.append_bytes:
                break
            batch.append(record)
        return tuple(batch)

    def send_append(self, peer: int, records: tuple[RaftRecord, ...]) -> None:
        """Send `records` with the index and term of the record before `next_index`, and await them (section 5.3).

        `told_commit` becomes what the follower can learn from this message: no more than the index at which it ends.
        """
        progress = self.progress[peer]
        previous_index = progress.next_index - 1
        previous_term = self.log.term_at(previous_index)
        assert previous_term is not None
        serial = self.next_serial()
        self.send(
            peer,
            AppendEntries(self.node_id, self.term, serial, previous_index, previous_term, records, self.commit_index),
        )
        progress.told_commit = min(self.commit_index, previous_index + len(records))
        if records:
            progress.awaited = serial

    # The follower stores. The request is of the current term, and its sender has been accepted as leader.

    def on_append_entries(self, request: AppendEntries) -> None:
        """Refuse unless the logs meet; else store the records, follow the commit index, and confirm (section 5.3)."""
        if not self.has_previous_record(request):
            self.send(request.sender, self.refusal_of(request))
            return
        self.store_records(request)
        match_index = request.previous_index + len(request.records)
        self.follow_commit(request.commit_index, match_index)
        self.send(request.sender, AppendReply(self.node_id, self.term, request.serial, True, match_index))

    def has_previous_record(self, request: AppendEntries) -> bool:
        """The consistency check: two logs with the same term at one index are equal up to there (section 5.3).

        What lies before our base is committed, so it agrees with every leader.
        """
        if request.previous_index < self.log.base_index:
            return True
        return self.log.term_at(request.previous_index) == request.previous_term

    def refusal_of(self, request: AppendEntries) -> AppendReply:
        """Say where our log ends or where the conflicting term starts, to save a round trip a record (section 5.3)."""
        term = self.log.term_at(request.previous_index)
        if term is None:
            index, term = self.log.last_index + 1, 0
        else:
            index = min(self.log.indexes_of_term(term), default=request.previous_index)
        return AppendReply(self.node_id, self.term, request.serial, False, conflict_index=index, conflict_term=term)

    def store_records(self, request: AppendEntries) -> None:
        """Append what is new. Truncate only at a conflict: the same index with another term (section 5.3).

        The request may be an old one that arrives late. Cutting the log at its end would remove records that we have
        since confirmed, and that the leader has counted.
        """
        for record in request.records:
            if record.index <= self.log.base_index or self.log.term_at(record.index) == record.term:
                continue
            if record.index <= self.commit_index:
                raise ForkedHistoryError(f"node {request.sender} contradicts record {record.index}, which is committed")
            self.log.truncate_from(record.index)
            self.log.append(record)

    def follow_commit(self, leader_commit: int, match_index: int) -> None:
        """Commit what the leader has, but only as far as this request showed our logs equal; never less (Figure 2).

        Beyond `match_index` we may still hold a deposed leader's records.
        """
        self.commit_index = max(self.commit_index, min(leader_commit, match_index))

    # The leader learns. The reply is of the current term.

    def on_append_reply(self, reply: AppendReply) -> None:
        """Move the follower's indexes on after a success, or back up after a refusal (section 5.3).

        A success also ends the wait for the records in flight, if it answers them or a later message.
        """
        progress = self.progress[reply.sender]
        if reply.success:
            self.record_match(progress, reply.match_index)
            self.stop_awaiting(progress, reply.serial)
        else:
            self.back_up(progress, reply)

    def record_match(self, progress: Progress, match_index: int) -> None:
        """The follower has our log up to `match_index`. A late reply never moves an index back (Figure 2)."""
        progress.match_index = max(progress.match_index, match_index)
        progress.next_index = max(progress.next_index, match_index + 1)

    def back_up(self, progress: Progress, reply: AppendReply) -> None:
        """Try next after our last record of the conflicting term; if we have none, at `conflict_index` (section 5.3).

        Never go forward, nor below what is known to match. Send again at once only if `next_index` has moved: the same
        request would get the same refusal, at the full speed of the network.
        """
        shared = self.log.indexes_of_term(reply.conflict_term)
        next_index = max(shared[-1] + 1 if shared else reply.conflict_index, progress.match_index + 1)
        if next_index < progress.next_index:
            progress.next_index = next_index
            progress.awaited = None

    def advance_commit(self) -> None:
        """Commit up to the highest index that a majority has stored, if counting may commit it (section 5.3).

        The leader counts its whole log, because nothing is sent or applied before that log is on disk.
        """
        stored = sorted([self.log.last_index, *(peer.match_index for peer in self.progress.values())], reverse=True)
        index = stored[self.majority - 1]
        if index > self.commit_index and self.may_commit_by_counting(index):
            self.commit_index = index

    def may_commit_by_counting(self, index: int) -> bool:
        """Only a record of the leader's own term. Older ones commit along with it (section 5.4.2).

        An older record can be on a majority and still be overwritten, as Figure 8 shows.
        """
        return self.log.term_at(index) == self.term
