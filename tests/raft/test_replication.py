"""One test for each rule of replication and commitment. Sections are the Raft paper's."""

import pytest

from raft import NotLeaderError
from raft.log import DurableState
from raft.messages import AppendEntries, AppendReply
from tests.raft.scripted import TIMING, Cluster, answer, core_with, durable_with, leader_with, records, terms_of


def append(previous_index, previous_term, *terms, commit=0):
    return AppendEntries(2, 9, 1, previous_index, previous_term, records(*terms, first=previous_index + 1), commit)


def confirm(leader, peer, match_index):
    leader.receive(AppendReply(peer, leader.term, leader.serial, True, match_index), leader.now)
    return leader.take_output()


def test_a_follower_refuses_a_proposal_and_names_the_leader():
    core = core_with()
    answer(core, append(0, 0))
    with pytest.raises(NotLeaderError, match="ask node 2") as caught:
        core.propose("x", {})
    assert (caught.value.leader, core.log.last_index) == (2, 0)


@pytest.mark.parametrize("previous, hint", [((6, 3), (5, 0)), ((4, 3), (2, 2))])
def test_an_append_that_does_not_meet_the_log_is_refused_with_a_hint(previous, hint):
    core = core_with(1, 2, 2, 2)
    reply = answer(core, append(*previous, 9, commit=4))
    assert (reply.success, reply.conflict_index, reply.conflict_term) == (False, *hint)
    assert (terms_of(core), core.commit_index) == ([1, 2, 2, 2], 0)


def test_a_conflict_removes_that_record_and_all_after_it():
    core = core_with(1, 2, 2, 2)
    core.receive(append(1, 1, 2, 3), 0)
    output = core.take_output()
    assert (terms_of(core), output.records_from, output.records) == ([1, 2, 3], 3, list(records(3, first=3)))


@pytest.mark.parametrize("late", [append(1, 1), append(0, 0, 1, 2)])
def test_a_late_append_truncates_nothing_and_confirms_only_what_it_covers(late):
    core = core_with(1, 2, 2, 2)
    assert answer(core, late).match_index == late.previous_index + len(late.records)
    assert terms_of(core) == [1, 2, 2, 2]


def test_a_follower_commits_no_further_than_was_checked_and_never_less():
    core = core_with(1, 1, 1)
    answer(core, append(2, 1, commit=3))
    assert core.commit_index == 2
    answer(core, append(1, 1, commit=3))
    assert core.commit_index == 2


def test_a_follower_stops_rather_than_overwrite_a_committed_record():
    core = core_with(1, 1)
    answer(core, append(2, 1, commit=2))
    with pytest.raises(AssertionError, match="committed"):
        core.receive(append(1, 1, 9), 0)
    assert terms_of(core) == [1, 1]


def test_a_record_commits_when_a_majority_has_it_and_is_applied_once():
    leader = leader_with(size=5)
    assert confirm(leader, 2, 1).committed == []
    assert confirm(leader, 2, 1).committed == []
    assert [record.index for record in confirm(leader, 3, 1).committed] == [1]
    assert confirm(leader, 4, 1).committed == []


def test_an_older_term_commits_only_along_with_the_current_one():
    leader = leader_with(1, 1)
    assert confirm(leader, 2, 2).committed == confirm(leader, 3, 2).committed == []
    assert [record.term for record in confirm(leader, 2, 3).committed] == [1, 1, 2]


def test_once_its_own_record_is_on_a_majority_the_rival_of_figure_8_cannot_win():
    logs = {1: (1, 2), 2: (1, 2), 3: (1,), 4: (1,), 5: (1, 3)}
    cluster = Cluster(5, disks={node: durable_with(*terms, term=3) for node, terms in logs.items()})
    cluster.elect(1, 2, 3)
    cluster.deliver_all(1, 2, 3)
    cluster.crash(1)
    with pytest.raises(AssertionError, match="cannot win"):
        cluster.elect(5)


def test_late_replies_move_no_index_back():
    leader = leader_with(1, 1)
    confirm(leader, 2, 3)
    for late in (AppendReply(2, 2, 1, True, 1), AppendReply(2, 2, 1, False, conflict_index=1)):
        leader.receive(late, leader.now)
        assert (leader.progress[2].match_index, leader.progress[2].next_index) == (3, 4)


@pytest.mark.parametrize(
    "reply", [AppendReply(2, 1, 1, True, 3), AppendReply(2, 2, 1, True, 99), AppendReply(2, 2, 99, True, 3)]
)
def test_a_reply_from_an_older_term_or_to_nothing_we_sent_counts_for_nothing(reply):
    leader = leader_with(1, 1)
    leader.receive(reply, leader.now)
    assert (leader.take_output().committed, leader.progress[2].match_index) == ([], 0)


@pytest.mark.parametrize(
    "follower",
    [
        (1, 1, 1, 4, 4, 5, 5, 6, 6),
        (1, 1, 1, 4),
        (1, 1, 1, 4, 4, 5, 5, 6, 6, 6, 6),
        (1, 1, 1, 4, 4, 5, 5, 6, 6, 6, 7, 7),
        (1, 1, 1, 4, 4, 4, 4),
        (1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3),
    ],
)
def test_each_follower_of_figure_7_ends_with_the_leaders_log(follower):
    logs = {1: (1, 1, 1, 4, 4, 5, 5, 6, 6, 6), 2: follower, 3: ()}
    cluster = Cluster(3, disks={node: durable_with(*terms, term=7) for node, terms in logs.items()})
    cluster.elect(1, 3)
    cluster.deliver_all()
    assert terms_of(cluster.cores[2]) == [*logs[1], 8]
    assert cluster.disks[2].log.records == cluster.disks[1].log.records


def test_backing_up_takes_a_round_trip_a_term_not_a_record():
    logs = {1: [1] * 5 + [4] * 100, 2: [1] * 20 + [2] * 40 + [3] * 20, 3: []}
    cluster = Cluster(3, disks={node: durable_with(*terms, term=4) for node, terms in logs.items()})
    cluster.elect(1, 3)
    cluster.deliver_all(1, 2)
    assert sum("refused; " in line for line in cluster.lines) == 4  # too short, then terms 3, 2 and 1
    assert cluster.cores[2].commit_index == 106


@pytest.mark.parametrize("size, count", [(1, 4), (400, 2), (5000, 1)])
def test_an_append_is_bounded_in_records_and_bytes_but_never_starved(size, count):
    leader = leader_with(append_records=4, append_bytes=1000)
    for _ in range(10):
        leader.propose("x", {"text": "a" * size})
    [(_, message)] = confirm(leader, 2, 1).messages
    assert len(message.records) == count


def test_followers_learn_of_a_commit_without_waiting_for_a_heartbeat():
    cluster = Cluster(3)
    cluster.elect(1)
    cluster.propose(1, 3)
    cluster.deliver_all()
    assert [core.commit_index for core in cluster.cores.values()] == [4, 4, 4]


def test_a_silent_follower_gets_empty_heartbeats_and_the_records_again_once_it_answers():
    leader = leader_with()
    assert leader.deadline() == leader.now + TIMING.heartbeat
    leader.tick(leader.deadline())
    [(_, heartbeat), _] = leader.take_output().messages
    assert heartbeat.records == ()
    assert len(answer(leader, AppendReply(2, 1, heartbeat.serial, True, 0)).records) == 1


def test_a_repeated_reply_does_not_put_a_second_batch_in_flight():
    leader = leader_with()
    leader.propose("x", {})
    reply = AppendReply(2, 1, 1, True, 1)
    assert len(answer(leader, reply).records) == 1
    leader.receive(reply, leader.now)
    assert leader.take_output().messages == []


def test_a_wiped_follower_causes_no_storm_and_is_refilled_once_forgotten():
    cluster = Cluster(3)
    cluster.elect(1)
    cluster.propose(1, 3)
    cluster.deliver_all()
    leader = cluster.cores[1]
    from_the_old_disk = AppendReply(3, 1, leader.serial, True, 4)
    cluster.disks[3] = DurableState()
    cluster.restart(3)
    cluster.heartbeat(1)
    cluster.deliver_all()
    assert cluster.cores[3].log.last_index == 0

    leader.forget_peer(3)
    leader.receive(from_the_old_disk, cluster.now)
    assert leader.progress[3].match_index == 0
    cluster.heartbeat(1)
    cluster.deliver_all()
    assert cluster.cores[3].commit_index == 4


def test_a_read_waits_for_the_no_op_and_for_a_majority_that_answers_after_it_began():
    leader = leader_with(1)
    read = leader.begin_read()
    assert len(leader.take_output().messages) == 2
    confirm(leader, 2, 1)
    assert leader.read_index(read) is None
    confirm(leader, 2, 2)
    assert leader.read_index(read) == 2

    read = leader.begin_read()
    confirm(leader, 3, 2)  # answers a message from before the read
    assert leader.read_index(read) is None
    confirm(leader, 3, 2)
    assert leader.read_index(read) == 2


def test_a_read_fails_when_the_leader_is_deposed():
    leader = leader_with()
    read = leader.begin_read()
    leader.receive(AppendReply(2, 5, 0, False), leader.now)
    with pytest.raises(NotLeaderError):
        leader.read_index(read)
