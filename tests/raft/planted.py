"""Well-known ways to get Raft wrong. Each overrides one method of the real rules, and names what should catch it."""

from raft.core import RaftCore
from raft.log import Vote
from raft.state import RaftState


class VoteNotStored(RaftCore):
    breaks = {"Election Safety"}

    def vote_to_save(self):
        vote = super().vote_to_save()
        return vote and Vote(vote.term, None)


class VotesTwice(RaftCore):
    breaks = {"Election Safety"}

    def is_free_to_vote_for(self, candidate):
        return True


class CountsVotesOfOtherRounds(RaftCore):
    breaks = {"Election Safety", "Log Matching", "Leader Completeness"}

    def is_for_this_round(self, reply):
        return self.state is RaftState.CANDIDATE


class NoUpToDateCheck(RaftCore):
    breaks = {"Leader Completeness"}

    def is_up_to_date(self, request):
        return True


class LongestLogWins(RaftCore):
    breaks = {"Leader Completeness"}

    def is_up_to_date(self, request):
        return request.last_index >= self.log.last_index


class CommitsOldTermByCounting(RaftCore):
    breaks = {"Leader Completeness"}

    def may_commit_by_counting(self, index):
        return True


class CommitsWithoutMajority(RaftCore):
    breaks = {"Leader Completeness"}

    def advance_commit(self):
        self.commit_index = self.log.last_index


class TruncatesWithoutConflict(RaftCore):
    breaks = {"Leader Completeness", "State Machine Safety", "Progress"}

    def store_records(self, request):
        super().store_records(request)
        self.log.truncate_from(max(request.previous_index + len(request.records), self.commit_index) + 1)


class NoPreviousTermCheck(RaftCore):
    breaks = {"Log Matching", "State Machine Safety", "Leader Completeness"}

    def has_previous_record(self, request):
        return request.previous_index <= self.log.last_index


class FollowerCommitsUncheckedRecords(RaftCore):
    breaks = {"State Machine Safety"}

    def follow_commit(self, leader_commit, match_index):
        super().follow_commit(leader_commit, self.log.last_index)


class LeaderOverwritesItsLog(RaftCore):
    breaks = {"Leader Append-Only", "Log Matching", "Leader Completeness"}

    def propose(self, type, data):
        if self.state is RaftState.LEADER:
            self.log.truncate_from(self.commit_index + 1)
        return super().propose(type, data)


class ReadsWithoutConfirming(RaftCore):
    breaks = {"Linearizable Reads"}

    def is_confirmed(self, read):
        return True


class TakesSnapshotPiecesInAnyOrder(RaftCore):
    breaks = {"State Machine Safety"}

    def gather_pieces(self, request):
        super().gather_pieces(request._replace(offset=len(self.incoming_pieces)))


class NeverBacksUp(RaftCore):
    breaks = {"Progress"}

    def back_up(self, progress, reply):
        pass


PLANTED = [bug for bug in RaftCore.__subclasses__() if bug.__module__ == __name__]
