"""The checks of the election lab. Run them with: python3 scripts/lab.py check"""

from common.raft_stage import TIMING, Node
from common.simulator import simulated_raft
from labkit import check

from raft.messages import AppendEntries, AppendReply, RequestVote, VoteReply


def candidate(t, size):
    """Node 1, which has won its pre-vote and stands in term 2."""
    node = Node(t, 1, size=size)
    node.time_out()
    for peer in range(2, size // 2 + 2):
        node.hear(VoteReply(peer, 2, True, pre_vote=True))
    t.equal("node 1's role and term", (node.role, node.core.term), ("candidate", 2))
    return node


@check(10)
def a_higher_term_makes_a_follower(t):
    """A node that sees a higher term moves to it, as a follower that has not yet voted (section 5.1)."""
    node = Node(t, 1)
    node.become_leader()
    node.hear(AppendReply(2, 5, serial=0, success=False))
    t.equal("its role, term and vote", (node.role, node.core.term, node.core.voted_for), ("follower", 5, None))
    t.equal("the leader that it knows of", node.core.leader, None)


@check(15)
def one_vote_a_term(t):
    """A node votes for one candidate in a term, repeats that vote if asked, and gives none in an old term (5.2)."""
    node = Node(t, term=3)
    t.equal("the reply", node.answer(RequestVote(2, 2, 0, 0)), VoteReply(1, 3, False))
    t.equal("the reply", node.answer(RequestVote(2, 3, 0, 0)), VoteReply(1, 3, True))
    t.equal("the reply", node.answer(RequestVote(3, 3, 0, 0)), VoteReply(1, 3, False))
    t.equal("the reply", node.answer(RequestVote(2, 3, 0, 0)), VoteReply(1, 3, True))
    t.equal("the reply", node.answer(RequestVote(3, 4, 0, 0)), VoteReply(1, 4, True))
    t.equal("voted_for", node.core.voted_for, 3)


@check(15)
def votes_go_to_up_to_date_logs(t):
    """A vote goes only to a log that ends in a later term, or in the same term and is no shorter (5.4.1)."""
    for last_index, last_term, granted in [(3, 2, True), (4, 2, True), (2, 2, False), (9, 1, False), (1, 3, True)]:
        node = Node(t, 1, 2, 2, term=4)
        t.equal("granted", node.answer(RequestVote(2, 4, last_index, last_term)).granted, granted)
        t.equal("voted_for", node.core.voted_for, 2 if granted else None)


@check(5)
def only_a_granted_vote_resets_the_timer(t):
    """Granting a vote puts off a node's own election. Refusing one does not, even in a higher term (5.2)."""
    node = Node(t, 1, 1)
    deadline = node.core.election_deadline
    node.answer(RequestVote(2, 2, 0, 0), at=0.7)
    t.equal("election_deadline after a refusal", node.core.election_deadline, deadline)
    node.answer(RequestVote(3, 2, 2, 1), at=0.74)
    t.require(node.core.election_deadline >= 0.74 + TIMING.election_min, "the granted vote did not reset the timer")


@check(15)
def a_majority_elects(t):
    """A majority of pre-votes starts an election in the next term, and a majority of votes wins it (5.2)."""
    node = Node(t, 1, size=5)
    node.time_out()
    node.hear(VoteReply(2, 2, True, pre_vote=True))
    t.equal("the term, with two pre-votes of five,", node.core.term, 1)
    sent = node.hear(VoteReply(3, 2, True, pre_vote=True))
    t.equal("what it sends", sorted(sent), [(peer, RequestVote(1, 2, 1, 1)) for peer in (2, 3, 4, 5)])
    t.equal("its term and vote", (node.core.term, node.core.voted_for), (2, 1))
    node.hear(VoteReply(4, 2, True))
    node.hear(VoteReply(2, 2, False))
    t.equal("its role, with two votes of five,", node.role, "candidate")
    node.hear(VoteReply(5, 2, True))
    t.equal("its role, with three votes of five,", node.role, "leader")
    alone = Node(t, size=1)
    alone.time_out()
    t.equal("the role and term of a lone voter", (alone.role, alone.core.term), ("leader", 1))


@check(10)
def stray_votes_do_not_count(t):
    """A vote counts once, only for a candidate, and only in its own round. A pre-vote is not a vote."""
    node = candidate(t, 5)
    node.hear(VoteReply(2, 2, True))
    for stray in (VoteReply(2, 2, True), VoteReply(3, 1, True), VoteReply(4, 2, True, pre_vote=True)):
        node.hear(stray)
        t.equal("its role and term", (node.role, node.core.term), ("candidate", 2))
    node.hear(AppendEntries(5, 2, 1, 1, 1, (), 0))
    node.hear(VoteReply(3, 2, True))
    t.equal("its role, once another has won,", node.role, "follower")
    node = candidate(t, 3)
    node.hear(VoteReply(2, 2, True))
    node.hear(VoteReply(3, 2, True))
    t.equal("the terms in its log, after becoming leader once,", node.terms, [1, 2])


@check(10)
def a_pre_vote_changes_nothing(t):
    """A pre-vote is granted for a later term and an up-to-date log, unless a leader is alive. It leaves the voter's
    term, vote and timer alone (thesis 9.6)."""
    node = Node(t, 1, 1, voted_for=3)
    yes, no = VoteReply(1, 2, True, pre_vote=True), VoteReply(1, 1, False, pre_vote=True)

    def ask(term, last_index, at, expected):
        before = node.core.term, node.core.voted_for, node.core.election_deadline
        t.equal("the reply", node.answer(RequestVote(2, term, last_index, 1, pre_vote=True), at), expected)
        t.equal("its term, vote and timer", (node.core.term, node.core.voted_for, node.core.election_deadline), before)

    ask(2, 2, 0.1, yes)
    ask(2, 1, 0.1, no)
    ask(1, 2, 0.1, no)
    node.hear(AppendEntries(3, 1, 1, 2, 1, (), 0), at=0.2)
    ask(2, 2, 0.2 + TIMING.election_min - 0.05, no)
    ask(2, 2, 0.2 + TIMING.election_min + 0.05, yes)
    node.become_leader()
    t.equal("a leader's answer", node.answer(RequestVote(2, 3, 9, 2, pre_vote=True)).granted, False)


@check(5)
def an_unheard_leader_steps_down(t):
    """A leader stays while a majority, itself included, has answered within election_max. Else it steps down, and
    keeps its term and vote (thesis 6.2)."""
    node = Node(t, size=5)
    node.become_leader()
    for answering, until in [((2, 3), 3.0), ((2,), 6.0)]:
        while node.role == "leader" and node.core.now < until:
            for to, request in node.time_out():
                if to in answering:
                    node.hear(AppendReply(to, 1, request.serial, True, 1))
        t.equal(
            f"its role, with {len(answering)} followers answering,", node.role, "leader" if until == 3 else "follower"
        )
    silence = node.core.now - 3.0
    t.require(0 < silence - TIMING.election_max < 0.3, f"it stepped down after {silence:.2f} s without a majority")
    t.equal("its term and vote", (node.core.term, node.core.voted_for), (1, 1))


@check(15, seeds=20)
def the_cluster_survives_the_simulator(t):
    """Under crashes, pauses and lost, late and repeated messages, Raft stays safe, and then makes progress."""
    simulated_raft(t, nodes=3)
    simulated_raft(t, nodes=5)
