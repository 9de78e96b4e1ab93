# ruff: noqa: F821
"""Solutions that test this lab's checks. This file is never imported: see docs/writing-labs.md."""


class alternative:
    """Follows Figure 2 word for word where it can, and backs up to the follower's hint without searching its log."""

    class Replication:
        def send_append(self, peer, records):
            progress, serial = self.progress[peer], self.next_serial()
            before = progress.next_index - 1
            progress.awaited = serial if records else progress.awaited
            progress.told_commit = min(before + len(records), self.commit_index)
            fields = (serial, before, self.log.term_at(before), records, self.commit_index)
            self.send(peer, AppendEntries(self.node_id, self.term, *fields))

        def on_append_entries(self, request):
            if self.has_previous_record(request):
                last_new = request.records[-1].index if request.records else request.previous_index
                self.store_records(request)
                self.follow_commit(request.commit_index, last_new)
                reply = AppendReply(self.node_id, self.term, request.serial, True, match_index=last_new)
            else:
                reply = self.refusal_of(request)
            self.send(request.sender, reply)

        def has_previous_record(self, request):
            found = self.log.term_at(request.previous_index)
            return request.previous_index <= self.log.last_index and found in (None, request.previous_term)

        def refusal_of(self, request):
            refusal, index = AppendReply(self.node_id, self.term, request.serial, False), request.previous_index
            if index > self.log.last_index:
                return refusal._replace(conflict_index=self.log.last_index + 1)
            while index - 1 > self.log.base_index and self.log.term_at(index - 1) == self.log.term_at(index):
                index -= 1
            return refusal._replace(conflict_index=index, conflict_term=self.log.term_at(index))

        def store_records(self, request):
            conflicts = [r.index for r in request.records if self.log.term_at(r.index) not in (None, r.term)]
            if conflicts:
                self.log.truncate_from(conflicts[0])
            for record in request.records:
                if record.index > self.log.last_index:
                    self.log.append(record)

        def follow_commit(self, leader_commit, match_index):
            if leader_commit > self.commit_index and match_index > self.commit_index:
                self.commit_index = min(leader_commit, match_index)

        def on_append_reply(self, reply):
            if not reply.success:
                return self.back_up(self.progress[reply.sender], reply)
            self.stop_awaiting(self.progress[reply.sender], reply.serial)
            self.record_match(self.progress[reply.sender], reply.match_index)

        def record_match(self, progress, match_index):
            if match_index > progress.match_index:
                progress.match_index = match_index
            if match_index >= progress.next_index:
                progress.next_index = match_index + 1

        def back_up(self, progress, reply):
            target = max(reply.conflict_index, progress.match_index + 1)
            if target < progress.next_index:
                progress.next_index, progress.awaited = target, None

        def advance_commit(self):
            for index in range(self.commit_index + 1, self.log.last_index + 1):
                copies = 1 + sum(progress.match_index >= index for progress in self.progress.values())
                if copies >= self.majority and self.may_commit_by_counting(index):
                    self.commit_index = index

        def may_commit_by_counting(self, index):
            return self.log.between(index, index)[0].term == self.term


class another_right_answer:
    """Takes the base as matching, stores in two steps, and moves both indexes only when it learns something."""

    class Replication:
        def has_previous_record(self, request):
            index = request.previous_index
            return index <= self.log.base_index or self.log.term_at(index) == request.previous_term

        def store_records(self, request):
            new = [record for record in request.records if record.index > self.commit_index]
            while new and self.log.term_at(new[0].index) == new[0].term:
                del new[0]
            if new:
                self.log.truncate_from(new[0].index)
            for record in new:
                self.log.append(record)

        def record_match(self, progress, match_index):
            if match_index >= progress.match_index:
                progress.match_index, progress.next_index = match_index, match_index + 1

        def advance_commit(self):
            stored = sorted(progress.match_index for progress in self.progress.values()) + [self.log.last_index]
            median = stored[(len(stored) - 1) // 2]
            if self.may_commit_by_counting(median):
                self.commit_index = max(self.commit_index, median)


class commits_old_terms_by_counting:
    loses = ["old_terms_are_not_committed_by_counting", "the_cluster_survives_the_simulator"]

    class Replication:
        def may_commit_by_counting(self, index):
            return True


class truncates_at_every_request:
    loses = ["only_a_conflict_truncates", "the_cluster_survives_the_simulator"]

    class Replication:
        def store_records(self, request):
            self.log.truncate_from(max(request.previous_index, self.commit_index) + 1)
            for record in request.records:
                if record.index > self.log.last_index:
                    self.log.append(record)


class commits_to_the_end_of_its_own_log:
    loses = ["a_follower_commits_only_what_it_has_matched", "the_cluster_survives_the_simulator"]

    class Replication:
        def follow_commit(self, leader_commit, match_index):
            self.commit_index = max(self.commit_index, min(leader_commit, self.log.last_index))


class believes_late_replies:
    loses = ["a_majority_commits"]

    class Replication:
        def record_match(self, progress, match_index):
            progress.match_index, progress.next_index = match_index, match_index + 1


class backs_up_a_record_at_a_time:
    loses = ["a_stray_log_is_mended_a_term_at_a_time"]

    class Replication:
        def back_up(self, progress, reply):
            if progress.next_index > progress.match_index + 1:
                progress.next_index, progress.awaited = progress.next_index - 1, None
