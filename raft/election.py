"""Who becomes leader (sections 5.1, 5.2 and 5.4.1; thesis 6.2 and 9.6).

    follower --timeout--> candidate, asking for pre-votes --majority--> candidate, in a new term --majority--> leader

A candidate that times out asks for pre-votes again. Any node that sees a higher term becomes a follower.
"""

from raft.messages import RequestVote, VoteReply
from raft.state import NodeState, RaftState


class Election(NodeState):
    """The part of RaftCore that elects. It keeps Election Safety: a term has at most one leader."""

    def adopt_term(self, term: int) -> None:
        """A node that sees a higher term moves to it, as a follower that has not yet voted (section 5.1)."""
        if self.state is RaftState.LEADER:
            self.emit(f"steps down as leader of term {self.term}: it has seen term {term}")
        self.become_follower()
        self.term = term
        self.voted_for = None

    # The candidate's side.

    def start_pre_vote(self) -> None:
        """On a timeout, first ask whether an election could be won, leaving term and vote alone (thesis 9.6).

        Otherwise a node that is cut off raises its term again and again, and deposes a healthy leader on its return.
        """
        if self.peers and not self.pre_voting:
            self.emit(f"hears from no leader, and asks whether it could win term {self.term + 1}")
        self.state = RaftState.CANDIDATE
        self.leader = None
        self.pre_voting = True
        self.ask_for_votes()

    def start_election(self) -> None:
        """Begin the next term, vote for yourself, and ask the others (section 5.2)."""
        self.state = RaftState.CANDIDATE
        self.pre_voting = False
        self.term += 1
        self.voted_for = self.node_id
        self.emit(f"stands for election in term {self.term}")
        self.ask_for_votes()

    def campaign_term(self) -> int:
        """The term that this candidate asks about: the next one in a pre-vote, else its own."""
        return self.term + 1 if self.pre_voting else self.term

    def ask_for_votes(self) -> None:
        """Start a round: a new timeout, a request to every peer, and a count that holds only this node's own vote."""
        self.reset_election_timer()
        request = RequestVote(
            self.node_id, self.campaign_term(), self.log.last_index, self.log.last_term, self.pre_voting
        )
        for peer in self.peers:
            self.send(peer, request)
        self.votes = set()
        self.count_vote(self.node_id)

    def on_vote_reply(self, reply: VoteReply) -> None:
        """Count a granted vote, if it belongs to the round in progress."""
        if reply.granted and self.is_for_this_round(reply):
            self.count_vote(reply.sender)

    def is_for_this_round(self, reply: VoteReply) -> bool:
        """A vote counts only for a candidate, and only in its own term. A pre-vote is no vote: it binds nobody."""
        return (
            self.state is RaftState.CANDIDATE
            and reply.pre_vote == self.pre_voting
            and reply.term == self.campaign_term()
        )

    def count_vote(self, voter: int) -> None:
        """Each voter counts once. A majority of pre-votes starts the election, and of votes wins it (section 5.2)."""
        self.votes.add(voter)
        if len(self.votes) < self.majority:
            return
        if self.pre_voting:
            self.start_election()
        else:
            self.become_leader()

    # The voter's side. A higher term in a real request has been adopted before these are called.

    def on_request_vote(self, request: RequestVote) -> None:
        """Grant the vote if it is free in this term and the candidate's log is up to date (sections 5.2 and 5.4.1).

        Only a granted vote puts off this node's own election, or a hopeless candidate could hold back a good one.
        """
        granted = request.term == self.term and self.is_free_to_vote_for(request.sender) and self.is_up_to_date(request)
        if granted:
            if self.voted_for is None:
                self.emit(f"votes for node {request.sender} in term {self.term}", candidate=request.sender)
            self.voted_for = request.sender
            self.reset_election_timer()
        self.send(request.sender, VoteReply(self.node_id, self.term, granted))

    def on_request_pre_vote(self, request: RequestVote) -> None:
        """Say yes to a later term and an up-to-date log, unless a leader is alive. Change nothing (thesis 9.6)."""
        granted = request.term > self.term and self.is_up_to_date(request) and not self.has_live_leader()
        term = request.term if granted else self.term
        self.send(request.sender, VoteReply(self.node_id, term, granted, pre_vote=True))

    def is_free_to_vote_for(self, candidate: int) -> bool:
        """One vote a term, so that two candidates cannot both have a majority. It may be repeated (section 5.2)."""
        return self.voted_for in (None, candidate)

    def is_up_to_date(self, request: RequestVote) -> bool:
        """The candidate's log ends in a later term than ours, or in the same and is no shorter (section 5.4.1).

        A committed record is on a majority, so whoever passes this test at a majority has that record.
        """
        return (request.last_term, request.last_index) >= (self.log.last_term, self.log.last_index)

    def has_live_leader(self) -> bool:
        """This node leads, or has heard from its leader within the shortest election timeout (thesis 9.6)."""
        if self.state is RaftState.LEADER:
            return True
        return self.leader is not None and self.now - self.leader_heard_at < self.timing.election_min

    # The leader's side.

    def check_quorum(self) -> None:
        """A leader steps down if no majority has answered it within the longest election timeout (thesis 6.2).

        If it can send but not receive, it commits nothing, while its heartbeats keep the others from replacing it.
        """
        answering = sum(self.now - peer.heard_at <= self.timing.election_max for peer in self.progress.values())
        if 1 + answering < self.majority:
            self.emit(f"steps down as leader of term {self.term}: a majority no longer answers")
            self.become_follower()
