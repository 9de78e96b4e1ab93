# ruff: noqa: F821
"""Solutions that test this lab's checks. This file is never imported: see docs/writing-labs.md."""


class alternative:
    """Starts from the present ISR and removes laggards one by one, the stalest first."""

    class Leadership:
        def note_fetch(self, node, offset, leader_end, now):
            old = self.followers[node]
            moments = [(old.fetched_at, old.leader_end_then), (now, leader_end)]
            caught_up_at = max([old.caught_up_at] + [time for time, end in moments if offset >= end])
            self.followers[node] = FollowerState(caught_up_at, offset, now, leader_end)

        def advance_high_watermark(self, leader_end):
            counted = set(self.state.isr).union(self.proposed_isr or []) - {self.state.leader}
            ends = [leader_end] + [self.followers[node].log_end or 0 for node in counted]
            if len(self.state.isr) >= self.min_isr and not self.state.suspects and min(ends) > self.high_watermark:
                self.high_watermark = min(ends)

        def wanted_isr(self, alive, now):
            def may_join(node):
                end = self.followers[node].log_end
                fit = node in alive and self.is_keeping_up(node, now)
                return fit and end is not None and end >= self.high_watermark and end >= self.epoch_start

            members = [node for node in self.state.replicas if node in self.state.isr or may_join(node)]
            for node in sorted(self.followers.keys() & members, key=lambda node: self.followers[node].caught_up_at):
                if len(members) > self.min_isr and not self.is_keeping_up(node, now):
                    members.remove(node)
            return tuple(members)

    def find_divergence(leader_log, follower_last_epoch, follower_end):
        empty = follower_last_epoch == -1
        epoch, end = leader_log(10**30 if empty else follower_last_epoch)
        answer = (-1 if empty else epoch, end)
        if answer[0] != follower_last_epoch or follower_end > end:
            return answer

    def truncation_point(follower_log, leader_epoch, leader_end):
        _, own_end = follower_log(leader_epoch)
        return own_end if own_end < leader_end else leader_end


class another_right_answer:
    """Takes laggards back one at a time, and finds the log's end with infinity."""

    class Leadership:
        def wanted_isr(self, alive, now):
            wanted = set()
            for node in self.state.replicas:
                end = self.followers[node].log_end if node != self.state.leader else None
                joins = node in alive and end is not None and end >= max(self.epoch_start, self.high_watermark)
                if self.is_keeping_up(node, now) and (node in self.state.isr or joins):
                    wanted.add(node)
            while len(wanted) < self.min_isr and (laggards := set(self.state.isr) - wanted):
                wanted.add(max(laggards, key=lambda node: (self.followers[node].caught_up_at, node)))
            return tuple(sorted(wanted, key=self.state.replicas.index))

    def find_divergence(leader_log, follower_last_epoch, follower_end):
        _, log_end = leader_log(float("inf"))
        answer = (-1, log_end) if follower_last_epoch == -1 else leader_log(follower_last_epoch)
        return answer if answer[0] < follower_last_epoch or answer[1] < follower_end else None


class wants_the_very_end_under_steady_writes:
    loses = ["a_follower_is_judged_by_time"]

    class Leadership:
        def note_fetch(self, node, offset, leader_end, now):
            self.followers[node].log_end = offset
            if offset >= leader_end:
                self.followers[node].caught_up_at = now


class commits_on_min_isr_copies:
    """As Raft would. But any member of the ISR may lead next, and nothing compares their logs."""

    loses = [
        "the_watermark_is_the_least_end_in_the_isr",
        "a_pending_change_counts_both_ways",
        "too_few_copies_commit_nothing",
    ]

    class Leadership:
        def advance_high_watermark(self, leader_end):
            ends = sorted([leader_end, *(follower.log_end or 0 for follower in self.followers.values())])
            self.high_watermark = max(self.high_watermark, ends[-self.min_isr])


class ignores_proposed_members:
    loses = ["a_pending_change_counts_both_ways"]

    class Leadership:
        def advance_high_watermark(self, leader_end):
            ends = [follower.log_end or 0 for node, follower in self.followers.items() if node in self.state.isr]
            if len(self.state.isr) >= self.min_isr and not self.state.suspects:
                self.high_watermark = max(self.high_watermark, min([leader_end, *ends]))


class admits_whoever_keeps_up:
    loses = ["laggards_leave_down_to_min_isr", "a_replica_rejoins_only_with_everything_committed"]

    class Leadership:
        def wanted_isr(self, alive, now):
            return tuple(node for node in self.state.replicas if self.is_keeping_up(node, now))


class cuts_where_the_leaders_epoch_ends:
    loses = ["a_follower_keeps_exactly_what_is_shared"]

    def truncation_point(follower_log, leader_epoch, leader_end):
        return leader_end


class compares_only_lengths:
    loses = ["the_leader_spots_a_log_that_is_no_prefix", "a_follower_keeps_exactly_what_is_shared"]

    def find_divergence(leader_log, follower_last_epoch, follower_end):
        epoch, end = leader_log(2**63)
        return None if follower_end <= end else (epoch, end)
