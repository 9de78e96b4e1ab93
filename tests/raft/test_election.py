"""One test for each rule of election. Sections are the Raft paper's."""

import math

import pytest

from raft import RaftState, RaftTiming
from raft.log import Vote
from raft.messages import AppendEntries, AppendReply, InstallSnapshot, RequestVote, SnapshotReply, VoteReply
from tests.raft.scripted import TIMING, Cluster, answer, core_with, leader_with


def heartbeat(sender, term):
    return AppendEntries(sender, term, 1, 0, 0, (), 0)


def candidate(size=3):
    core = core_with(size=size)
    core.start_election()
    core.take_output()
    return core


def test_a_node_starts_as_a_silent_follower():
    core = core_with(1, 1)
    core.tick(TIMING.election_min - 0.01)
    assert (core.state, core.leader, core.take_output().messages) == (RaftState.FOLLOWER, None, [])


def test_timeouts_are_spread_between_the_two_limits():
    core, timeouts = core_with(), []
    for _ in range(200):
        core.reset_election_timer()
        timeouts.append(core.deadline())
    assert TIMING.election_min <= min(timeouts) < 0.8 < 1.2 < max(timeouts) <= TIMING.election_max


@pytest.mark.parametrize(
    "values", [(0, 1, 2), (1, 1, 2), (0.1, 2, 1), (0.1, 1, 1), (0.1, 1, math.inf), (math.nan, 1, 2)]
)
def test_timing_that_could_not_keep_a_leader_is_refused(values):
    with pytest.raises(ValueError, match="heartbeat <"):
        RaftTiming(*values)


def test_a_timeout_asks_for_pre_votes_and_changes_nothing_durable():
    core = core_with(1, 2)
    core.tick(core.deadline())
    output = core.take_output()
    assert output.messages == [(peer, RequestVote(1, 3, 2, 2, pre_vote=True)) for peer in (2, 3)]
    assert (core.term, output.vote) == (2, None)


def test_a_majority_of_pre_votes_starts_a_term_whose_vote_is_saved_with_the_requests():
    core = core_with(1, 2)
    core.tick(core.deadline())
    core.take_output()
    core.receive(VoteReply(2, 3, True, pre_vote=True), core.now)
    output = core.take_output()
    assert output.vote == Vote(3, 1)
    assert output.messages == [(peer, RequestVote(1, 3, 2, 2)) for peer in (2, 3)]


@pytest.mark.parametrize("size, needed", [(2, 1), (3, 1), (4, 2), (5, 2)])
def test_it_takes_a_majority_to_win(size, needed):
    core = candidate(size)
    for voter in range(2, 2 + needed):
        assert core.state is RaftState.CANDIDATE
        core.receive(VoteReply(voter, 1, True), 0)
    assert core.state is RaftState.LEADER


def test_repeated_refused_stale_and_pre_votes_do_not_count():
    core = candidate(size=5)
    replies = [VoteReply(2, 1, True)] * 2 + [VoteReply(3, 1, False), VoteReply(4, 0, True), VoteReply(5, 1, True, True)]
    for reply in replies:
        core.receive(reply, 0)
    assert (core.state, core.votes) == (RaftState.CANDIDATE, {1, 2})


def test_a_new_leader_appends_a_no_op_and_sends_it_at_once():
    core = candidate()
    core.receive(VoteReply(2, 1, True), 0)
    output = core.take_output()
    assert output.records == [(1, 1, "no_op", {})]
    assert [(to, list(message.records)) for to, message in output.messages] == [
        (2, output.records),
        (3, output.records),
    ]


def test_a_lone_voter_elects_itself_at_once_and_then_has_no_deadline():
    core = core_with(size=1)
    core.tick(0.0)
    output = core.take_output()
    assert (output.vote, output.committed) == (Vote(1, 1), [(1, 1, "no_op", {})])
    assert (core.state, core.deadline()) == (RaftState.LEADER, math.inf)


def test_a_candidate_yields_to_a_leader_of_its_own_term_and_keeps_its_vote():
    core = candidate()
    assert answer(core, heartbeat(2, 1)).success
    assert (core.state, core.leader, core.voted_for) == (RaftState.FOLLOWER, 2, 1)


@pytest.mark.parametrize("make", [core_with, candidate, leader_with])
@pytest.mark.parametrize(
    "message",
    [
        RequestVote(2, 9, 0, 0),
        VoteReply(2, 9, False),
        VoteReply(2, 9, False, pre_vote=True),
        heartbeat(2, 9),
        AppendReply(2, 9, 0, False),
        InstallSnapshot(2, 9, 1, 5, 1, 0, 1, ()),
        SnapshotReply(2, 9, 1, 5, 0),
    ],
)
def test_any_message_of_a_higher_term_makes_a_follower_and_is_saved(make, message):
    core = make()
    core.receive(message, core.now)
    assert (core.state, core.take_output().vote.term) == (RaftState.FOLLOWER, 9)


def test_requests_of_an_older_term_are_refused_with_the_current_one():
    core = core_with(term=5)
    assert answer(core, RequestVote(2, 4, 9, 4)) == VoteReply(1, 5, False)
    assert answer(core, heartbeat(2, 4)) == AppendReply(1, 5, 0, False)
    assert core.leader is None


def test_a_node_votes_for_one_candidate_a_term():
    core = core_with()
    asked = [(2, 1), (3, 1), (2, 1), (3, 2)]
    assert [answer(core, RequestVote(node, term, 0, 0)).granted for node, term in asked] == [True, False, True, True]


def test_a_vote_is_saved_with_its_reply_and_binds_after_a_restart():
    core = core_with(term=1)
    core.receive(RequestVote(2, 1, 0, 0), 0)
    output = core.take_output()
    assert (output.vote, output.messages) == (Vote(1, 2), [(2, VoteReply(1, 1, True))])
    assert not answer(core_with(term=1, voted_for=2), RequestVote(3, 1, 0, 0)).granted


@pytest.mark.parametrize("pre_vote", [False, True])
@pytest.mark.parametrize(
    "index, term, granted", [(3, 2, True), (4, 2, True), (1, 3, True), (2, 2, False), (9, 1, False)]
)
def test_only_a_log_at_least_as_up_to_date_gets_the_vote(pre_vote, index, term, granted):
    assert answer(core_with(1, 2, 2), RequestVote(2, 4, index, term, pre_vote)).granted is granted


def test_a_heartbeat_or_a_granted_vote_puts_off_the_election_and_a_refused_one_does_not():
    core = core_with(1)
    deadline = core.deadline()
    answer(core, RequestVote(2, 2, 0, 0), now=0.7)
    assert core.deadline() == deadline
    answer(core, RequestVote(3, 2, 1, 1), now=0.7)
    assert core.deadline() >= 0.7 + TIMING.election_min
    answer(core, heartbeat(3, 2), now=1.4)
    assert core.deadline() >= 1.4 + TIMING.election_min


def test_a_pre_vote_is_refused_while_the_leader_is_heard_and_never_binds():
    core = core_with()
    answer(core, heartbeat(2, 1), now=1.0)
    assert not answer(core, RequestVote(3, 2, 0, 0, True), now=1.5).granted
    assert answer(core, RequestVote(3, 2, 0, 0, True), now=1.0 + TIMING.election_min).granted
    assert (core.term, core.voted_for) == (1, None)
    assert not answer(leader_with(), RequestVote(3, 9, 9, 8, True)).granted


def test_a_node_that_was_cut_off_does_not_depose_the_leader():
    cluster = Cluster(3)
    cluster.elect(1)
    cluster.deliver_all()
    for _ in range(5):
        cluster.timeout(3)
        cluster.heartbeat(1)
        cluster.deliver("1->2", "3->2", "3->1", "2->3")  # half connected: it cannot hear the leader
        cluster.deliver_all(1, 2)
    cluster.heartbeat(1)
    cluster.deliver_all()
    assert [(core.term, core.leader) for core in cluster.cores.values()] == [(1, 1)] * 3


@pytest.mark.parametrize(
    "answering, state", [([], RaftState.FOLLOWER), ([2], RaftState.FOLLOWER), ([2, 3], RaftState.LEADER)]
)
def test_a_leader_stays_only_while_a_majority_answers(answering, state):
    core = leader_with(size=5)
    end = core.now + TIMING.election_max + 2 * TIMING.heartbeat
    while core.now < end and core.state is RaftState.LEADER:
        core.tick(core.deadline())
        for to, message in core.take_output().messages:
            if to in answering:
                core.receive(AppendReply(to, 1, message.serial, True, 1), core.now)
    assert (core.state, core.term) == (state, 1)


@pytest.mark.parametrize("make", [core_with, candidate, leader_with])
def test_after_an_hour_asleep_a_node_acts_once_and_claims_nothing(make):
    core = make()
    term = core.term
    core.tick(3600.0)
    assert len(core.take_output().messages) <= 2
    assert core.state is not RaftState.LEADER and core.term == term and core.deadline() > 3600.0
