"""A replica's files are put back from an old copy, and it cannot tell."""

import itertools

import pytest

from broker import Timing
from broker.metadata.controller import Controller
from broker.replication import follower
from broker.replication.follower import ForkedLogError
from broker.replication.proposals import may_start_over
from tests.broker.rules.scripted import Partition
from tests.broker.rules.test_groups import first_verdict
from tests.broker.rules.test_replication import committed, drop_from_isr


def with_old_copy(node, size=3, min_isr=2):
    """`a` and `b` are committed, and `node` has been given a copy that holds only `a`."""
    p = committed("a", size=size, min_isr=min_isr)
    backup = p.back_up(node)
    p.write(1, "b")
    p.catch_up(*p.nodes[1:])
    p.replicas[1].checkpoint(p.log(1).synced_end)
    p.put_back(node, backup)
    return p


def settle(p, *nodes):
    for _ in range(4):
        p.propose(*nodes)
        if p.state.leader is not None:
            for node in set(nodes) - {p.state.leader}:
                for _ in range(3):
                    if follower.position(p.replicas[node], p.state.leader):
                        p.fetch(node)


@pytest.mark.parametrize("old", [1, 2, 3])
@pytest.mark.parametrize("order", list(itertools.permutations([1, 2, 3])))
def test_after_a_restart_of_all_in_any_order_the_old_copy_catches_up(order, old):
    p = with_old_copy(old)
    for node in order:
        p.restart(node)
    assert (p.state.leader, p.state.unverified) == (None, (1, 2, 3))
    p.propose(*order)
    assert p.state.leader != old
    assert f"broker {old}'s at 1" in next(line for line in p.lines if "the logs end at different offsets" in line)
    settle(p, 1, 2, 3)
    assert [p.values(node) for node in p.nodes] == ["a@0 b@0"] * 3
    assert (p.state.isr, p.state.unverified) == ((1, 2, 3), ())


def test_two_of_three_compare_their_logs_without_waiting():
    p = with_old_copy(1)
    p.restart(1)
    p.restart(2)
    p.down(3)
    p.propose(1, 2)
    assert p.state.leader == 2


def test_a_restarted_follower_does_not_lead_if_its_leader_dies_before_it_has_fetched():
    p = with_old_copy(2, size=2)
    p.restart(2)
    p.down(1)
    p.propose(2)
    assert p.state.leader is None


def test_a_restarted_follower_that_has_caught_up_may_lead_at_once():
    p = committed("a", size=2)
    p.restart(2)
    p.fetch(2)
    p.propose(1)
    p.down(1)
    assert p.state.leader == 2


def test_a_restarted_replica_leads_alone_only_after_the_wait():
    p = committed("a", size=2)
    p.down(1)
    p.restart(2)
    p.propose(2)
    when, data = first_verdict(p, Controller(2, Timing(), 0.0), "change_partitions")
    assert (when, p.state.leader) == (Timing().restart_wait, None)
    p.apply("change_partitions", **data)
    assert p.state.leader == 2


def test_after_the_wait_a_replica_outside_the_isr_leads_if_it_surely_has_more():
    p = with_old_copy(2)
    p.down(3)
    p.restart(2)
    p.restart(3)
    p.down(1)
    p.propose(2, 3)
    p.stop_waiting()
    assert (p.state.leader, p.state.isr) == (3, (1, 2, 3))


def test_after_the_wait_an_old_copy_yields_to_a_replica_that_knows_of_later_commits():
    p = committed("a")
    backup = p.back_up(2)
    p.restart(3)
    p.write(1, "b")
    p.catch_up(2, 3)
    p.down(3)
    p.put_back(2, backup)
    p.restart(2)
    p.restart(3)
    p.down(1)
    p.propose(2, 3)
    p.stop_waiting()
    assert (p.state.leader, p.values(3)) == (3, "a@0 b@1")


def old_copy_leads_alone(p):
    p.down(1)
    p.restart(2)
    p.propose(*sorted(p.metadata.alive))
    p.stop_waiting()
    assert p.state.leader == 2


def test_a_follower_refuses_to_cut_what_it_knows_was_committed_even_after_a_restart():
    p = with_old_copy(2, size=2)
    old_copy_leads_alone(p)
    p.restart(1)
    assert p.fetch(1).diverging == (0, 1)
    assert (p.values(1), follower.position(p.replicas[1], 2)) == ("a@0 b@0", None)
    settle(p, 1, 2)
    assert (p.state.leader, p.values(2)) == (1, "a@0 b@0")


def test_with_min_isr_1_a_follower_outside_the_isr_brings_back_what_the_only_member_lost():
    p = with_old_copy(1, size=2, min_isr=1)
    p.records.check = lambda partition: None  # more is lost than min_isr=1 promises to survive
    p.down(2)
    p.restart(1)
    p.propose(1)
    p.up(2)
    p.propose(2)
    settle(p, 1, 2)
    assert (p.state.leader, p.values(1), p.values(2)) == (2, "a@0 b@0", "a@0 b@0")


def test_if_the_old_copy_has_committed_other_records_the_follower_sets_its_own_aside_whole():
    p = with_old_copy(2, size=2, min_isr=1)
    p.records.check = lambda partition: None
    old_copy_leads_alone(p)
    p.write(2, "x")
    p.up(1)
    p.fetch(1)
    assert isinstance(p.replicas[1].problem, ForkedLogError) and p.values(1) == "a@0 b@0"
    p.propose(1)
    assert (p.state.leader, may_start_over(p.replicas[1])) == (2, True)


def test_an_old_copy_does_not_win_by_the_length_of_a_tail_that_was_never_committed():
    p = Partition()
    p.write(1, "x", "y", "z")
    backup = p.back_up(1)
    p.stall(1)
    p.write(2, "a")
    settle(p, 1, 2, 3)
    drop_from_isr(p, 3)
    p.put_back(1, backup)
    p.restart(1)
    p.restart(2, suspect=True)
    p.propose(1, 2, 3)
    assert p.values(p.state.leader) == "a@1"
