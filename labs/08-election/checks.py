"""The checks of the election lab. Run them with: python3 scripts/lab.py check"""

from common.raft_stage import MAJORITY_OF, TIMING, Node
from common.simulator import simulated_raft
from labkit import check

from raft.messages import AppendEntries, AppendReply, RequestVote, VoteReply
from raft.state import RaftState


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
    for role in ("leader", "candidate", "follower"):
        node = Node(t, 1, voted_for=3 if role == "follower" else 1)
        if role == "leader":
            node.become_leader()
        elif role == "candidate":
            t.say("node 1 is a candidate")
            node.core.state = RaftState.CANDIDATE
        else:
            node.hear(AppendEntries(3, 1, 1, 1, 1, (), 0))
        node.hear(AppendReply(2, 5, serial=0, success=False))
        t.equal("its role, term and vote", (node.role, node.core.term, node.core.voted_for), ("follower", 5, None))
        t.equal("the leader that it knows of", node.core.leader, None)


@check(15)
def one_vote_a_term(t):
    """A node votes for one candidate in a term, repeats that vote if asked, and gives none in an old term (5.2)."""
    for term, first_id in [(3, 0), (3000, 1001)]:
        ann, voter, bob = range(first_id, first_id + 3)
        node = Node(t, term=term, node_id=voter, first_id=first_id)
        for sender, asked, reply, voted_for in [
            (ann, term - 1, VoteReply(voter, term, False), None),
            (ann, term, VoteReply(voter, term, True), ann),
            (bob, term, VoteReply(voter, term, False), ann),
            (ann, term, VoteReply(voter, term, True), ann),
            (ann, term - 1, VoteReply(voter, term, False), ann),
            (bob, term + 1, VoteReply(voter, term + 1, True), bob),
            (ann, term + 1, VoteReply(voter, term + 1, False), bob),
        ]:
            t.equal("the reply", node.answer(RequestVote(sender, asked, 0, 0)), reply)
            t.equal("voted_for", node.core.voted_for, voted_for)
    node = Node(t, term=3, voted_for=1)
    t.equal("the reply", node.answer(RequestVote(2, 3, 0, 0)), VoteReply(1, 3, False))


@check(15)
def votes_go_to_up_to_date_logs(t):
    """A vote goes only to a log that ends in a later term, or in the same term and is no shorter (5.4.1)."""
    for terms, base in [((1, 2, 2), (0, 0)), ((500, 500), (900, 499)), ((), (900, 500))]:
        index, term = base[0] + len(terms), max((base[1], *terms))
        for last_index, last_term, granted in [
            (index, term, True),
            (index + 1, term, True),
            (index - 1, term, False),
            (index + 6, term - 1, False),
            (index - 2, term + 1, True),
        ]:
            node = Node(t, *terms, term=term + 2, base=base)
            t.equal("granted", node.answer(RequestVote(2, term + 2, last_index, last_term)).granted, granted)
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
    for request in (RequestVote(2, 2, 2, 1), RequestVote(3, 1, 2, 1)):
        deadline = node.core.election_deadline
        if not node.answer(request, at=1.4).granted:  # one_vote_a_term sees to it that these are refused
            t.equal("election_deadline after a refusal", node.core.election_deadline, deadline)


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
    for size, majority in MAJORITY_OF.items():
        node = Node(t, term=1000, size=size)
        node.time_out()
        for peer in range(2, majority + 1):
            t.equal(f"the term, with {peer - 1} of {size} pre-votes,", node.core.term, 1000)
            node.hear(VoteReply(peer, 1001, True, pre_vote=True))
        t.equal(f"the term, with {majority} of {size} pre-votes,", node.core.term, 1001)
        for peer in range(2, majority + 1):
            t.equal(f"its role, with {peer - 1} of {size} votes,", node.role, "candidate")
            node.hear(VoteReply(peer, 1001, True))
        t.equal(f"its role, with {majority} of {size} votes,", node.role, "leader")
    alone = Node(t, size=1)
    alone.time_out()
    t.equal("the role and term of a lone voter", (alone.role, alone.core.term), ("leader", 1))
    t.equal("the terms in its log, after becoming leader once,", alone.terms, [1])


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
    node = candidate(t, 5)
    for voter in (2, 2, 3):
        node.hear(VoteReply(voter, 2, True))
    t.equal("its role, with three votes of five, one of which came twice,", node.role, "leader")
    node = candidate(t, 3)
    node.hear(VoteReply(2, 2, True))
    node.hear(VoteReply(3, 2, True))
    t.equal("the terms in its log, after becoming leader once,", node.terms, [1, 2])
    node = candidate(t, 3)
    t.say("nobody wins term 2, so node 1 asks for pre-votes again")
    node.time_out()
    for term, granted, pre_vote in [(2, True, False), (2, True, True), (9, True, True), (2, False, True)]:
        node.hear(VoteReply(2, term, granted, pre_vote))
        t.equal("its role and term", (node.role, node.core.term), ("candidate", 2))
    node.hear(VoteReply(2, 3, True, pre_vote=True))
    t.equal("its role and term", (node.role, node.core.term), ("candidate", 3))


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
    ask(7, 2, 0.1, yes._replace(term=7))
    for heard_at in (0.2, 100.0):
        node.hear(AppendEntries(3, 1, 1, 2, 1, (), 0), at=heard_at)
        ask(2, 2, heard_at + TIMING.election_min - 0.05, no)
        ask(2, 2, heard_at + TIMING.election_min + 0.05, yes)
    node.hear(AppendEntries(3, 1, 2, 2, 1, (), 0), at=200.0)
    node.hear(AppendReply(2, 1000, serial=0, success=False))
    t.say("node 1 is now in term 1000, and knows of no leader there")
    ask(999, 2, 200.1, no._replace(term=1000))
    ask(1000, 2, 200.1, no._replace(term=1000))
    ask(1001, 2, 200.1, yes._replace(term=1001))
    node.become_leader()
    t.equal("a leader's answer", node.answer(RequestVote(2, 1002, 9, 1001, pre_vote=True), 201.0).granted, False)
    node = Node(t, 1, 1, first_id=0)
    node.hear(AppendEntries(0, 1, 1, 2, 1, (), 0), at=0.2)
    ask(2, 2, 0.3, no)


@check(5)
def an_unheard_leader_steps_down(t):
    """A leader stays while a majority, itself included, has answered within election_max. Else it steps down, and
    keeps its term and vote (thesis 6.2)."""

    def lead_until(node, moment, answering):
        while node.role == "leader" and node.core.now < moment:
            for to, request in node.time_out():
                if to in answering:
                    node.hear(AppendReply(to, 1, request.serial, True, 1))

    for size, majority in MAJORITY_OF.items():
        node = Node(t, size=size)
        node.become_leader()
        lead_until(node, 1.5, answering=range(2, size + 1))
        t.equal(f"its role, with all of {size} nodes answering,", node.role, "leader")
        lead_until(node, 3.0, answering=range(2, majority + 1))
        t.equal(f"its role, with {majority - 1} of its {size - 1} followers answering,", node.role, "leader")
        last_heard = node.core.now
        lead_until(node, 6.0, answering=range(2, majority))
        t.equal(f"its role, with {majority - 2} of its {size - 1} followers answering,", node.role, "follower")
        silence = node.core.now - last_heard
        t.require(0 < silence - TIMING.election_max < 0.3, f"it stepped down after {silence:.2f} s without a majority")
        t.equal("its term and vote", (node.core.term, node.core.voted_for), (1, 1))
        t.equal("the leader that it knows of", node.core.leader, None)


@check(15, seeds=20)
def the_cluster_survives_the_simulator(t):
    """Under crashes, pauses and lost, late and repeated messages, Raft stays safe, and then makes progress."""
    simulated_raft(t, nodes=3)
    simulated_raft(t, nodes=5)
