# ruff: noqa: F821
"""Solutions that test this lab's checks. This file is never imported: see docs/writing-labs.md."""


class alternative:
    """Early returns for conjunctions, and the time at which a majority was last heard for a count."""

    class Election:
        def adopt_term(self, term):
            self.term, self.voted_for = term, None
            self.become_follower()

        def start_election(self):
            self.term, self.voted_for, self.pre_voting = self.campaign_term(), self.node_id, False
            self.ask_for_votes()

        def on_vote_reply(self, reply):
            if self.is_for_this_round(reply) and reply.granted:
                self.count_vote(reply.sender)

        def is_for_this_round(self, reply):
            wanted = (True, self.term + 1) if self.pre_voting else (False, self.term)
            return self.state == RaftState.CANDIDATE and (reply.pre_vote, reply.term) == wanted

        def count_vote(self, voter):
            self.votes = self.votes | {voter}
            if 2 * len(self.votes) > len(self.peers) + 1:
                (self.start_election if self.pre_voting else self.become_leader)()

        def on_request_vote(self, request):
            if request.term < self.term or not self.is_up_to_date(request):
                return self.send(request.sender, VoteReply(self.node_id, self.term, False))
            if self.is_free_to_vote_for(request.sender):
                self.voted_for = request.sender
                self.reset_election_timer()
            self.send(request.sender, VoteReply(self.node_id, self.term, self.voted_for == request.sender))

        def on_request_pre_vote(self, request):
            if self.has_live_leader() or request.term <= self.term or not self.is_up_to_date(request):
                return self.send(request.sender, VoteReply(self.node_id, self.term, False, True))
            self.send(request.sender, VoteReply(self.node_id, request.term, True, True))

        def is_free_to_vote_for(self, candidate):
            return self.voted_for is None or self.voted_for == candidate

        def is_up_to_date(self, request):
            if request.last_term != self.log.last_term:
                return request.last_term > self.log.last_term
            return request.last_index >= self.log.last_index

        def has_live_leader(self):
            recent = self.now <= self.leader_heard_at + self.timing.election_min
            return self.leader == self.node_id or (self.leader is not None and recent)

        def check_quorum(self):
            heard = sorted([self.now] + [progress.heard_at for progress in self.progress.values()])
            if heard[-self.majority] + self.timing.election_max < self.now:
                self.become_follower()


class another_right_answer:
    """Counts the silent followers, acts when the count is exactly a majority, and sets a follower's fields itself."""

    class Election:
        def adopt_term(self, term):
            if self.state is RaftState.LEADER:
                self.reset_election_timer()
            self.state, self.leader, self.pre_voting, self.progress = RaftState.FOLLOWER, None, False, {}
            self.term, self.voted_for, self.votes = term, None, set()

        def count_vote(self, voter):
            is_new = voter not in self.votes
            self.votes.add(voter)
            if is_new and len(self.votes) == self.majority:
                return self.start_election() if self.pre_voting else self.become_leader()

        def check_quorum(self):
            silent = [one for one in self.progress.values() if one.heard_at <= self.now - self.timing.election_max]
            if len(silent) > len(self.peers) // 2:
                self.become_follower()


class votes_twice:
    loses = ["one_vote_a_term", "the_cluster_survives_the_simulator"]

    class Election:
        def is_free_to_vote_for(self, candidate):
            return True


class the_longest_log_wins:
    loses = ["votes_go_to_up_to_date_logs", "the_cluster_survives_the_simulator"]

    class Election:
        def is_up_to_date(self, request):
            return request.last_index >= self.log.last_index


class counts_votes_of_other_rounds:
    loses = ["stray_votes_do_not_count", "the_cluster_survives_the_simulator"]

    class Election:
        def is_for_this_round(self, reply):
            return self.state is RaftState.CANDIDATE


class resets_the_timer_at_every_new_term:
    loses = ["only_a_granted_vote_resets_the_timer"]

    class Election:
        def adopt_term(self, term):
            self.become_follower()
            self.term, self.voted_for = term, None
            self.reset_election_timer()


class pre_votes_against_a_live_leader:
    loses = ["a_pre_vote_changes_nothing"]

    class Election:
        def has_live_leader(self):
            return self.state is RaftState.LEADER


class leaves_itself_out_of_the_quorum:
    loses = ["an_unheard_leader_steps_down"]

    class Election:
        def check_quorum(self):
            recent = [peer for peer in self.progress.values() if self.now - peer.heard_at <= self.timing.election_max]
            if len(recent) < self.majority:
                self.become_follower()


class counts_a_majority_of_the_peers:
    """That is right for three nodes and for five. Of four, two can each elect a leader."""

    loses = ["a_majority_elects"]

    class Election:
        def count_vote(self, voter):
            self.votes.add(voter)
            if len(self.votes) > len(self.peers) // 2:
                (self.start_election if self.pre_voting else self.become_leader)()


class compares_terms_with_is:
    """That works up to term 256."""

    loses = ["a_majority_elects"]

    class Election:
        def is_for_this_round(self, reply):
            same_round = reply.pre_vote is self.pre_voting and reply.term is self.campaign_term()
            return self.state is RaftState.CANDIDATE and same_round
