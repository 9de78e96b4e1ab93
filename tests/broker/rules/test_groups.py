"""The group's records, and the controller's timers."""

import functools

import pytest

from broker.config import Timing
from broker.metadata.controller import Controller
from broker.metadata.records import apply_record, check_record
from client.errors import MiniKafkaError
from tests.broker.rules.scripted import GROUP, Billing, Partition, Stage


def shared():
    """Ann has partitions 0 and 1, and Bob has 2 and 3, in generation 3."""
    b = Billing()
    b.join("ann")
    b.join("bob")
    b.heartbeat("ann", 2)
    return b


def test_a_commit_that_a_rebalance_overtakes_is_refused_as_it_is_applied():
    b = Billing()
    b.join("ann")
    b.join("bob")
    commit = {"group": GROUP, "member": "ann", "generation": 2, "offsets": [["orders", 3, 40]]}
    check_record(b.metadata, "commit_offsets", commit)  # the controller sees nothing wrong
    b.heartbeat("ann", 2)
    assert b.apply("commit_offsets", **commit).code == "NOT_OWNER"
    assert b.group.offsets == {}


def test_a_commit_is_refused_whole_if_one_partition_is_not_the_members():
    b = shared()
    offsets = [["orders", 0, 5], ["orders", 3, 5]]
    assert b.apply("commit_offsets", group=GROUP, member="ann", generation=3, offsets=offsets).code == "NOT_OWNER"
    assert b.group.offsets == {}


def test_a_member_that_expired_and_joined_again_cannot_speak_for_its_former_self():
    b = shared()
    b.expire("bob")
    b.join("bob")
    b.heartbeat("ann")
    assert b.commit("bob", 3, 10, generation=3) == b.heartbeat("bob", 3) == "STALE_GENERATION"


def test_a_retried_join_leaves_no_ghost_and_starts_no_rebalance():
    b = shared()
    before = b.group.view("bob")
    b.join("bob")
    assert (list(b.group.members), b.group.view("bob")) == (["ann", "bob"], before)


def test_a_late_heartbeat_does_not_let_go_of_what_was_given_back_and_taken_again():
    b = Billing()
    b.join("ann")
    b.join("bob")
    b.expire("bob")
    b.join("bob")
    b.heartbeat("ann", 2)
    assert set(b.group.owners().values()) == {"ann"}


def test_added_partitions_are_handed_out_and_no_other_moves():
    b = shared()
    before = b.group.owners()
    b.grow("orders", 6)
    assert b.group.owners() == {**before, ("orders", 4): "ann", ("orders", 5): "bob"}


def test_a_deleted_topic_takes_its_offsets_and_owners_along():
    metadata = (b := shared()).metadata
    b.commit("ann", 0, 5, generation=3)
    apply_record(metadata, metadata.applied_index + 1, "delete_topic", {"topic": "orders"})
    assert (b.group.offsets, b.group.owners()) == ({}, {})


def test_a_member_that_lives_with_its_connection_goes_when_its_broker_restarts():
    b = Billing()
    b.join("ann", session_ms=None, connection="1/abc")
    b.join("bob", session_ms=None, connection="2/abc")
    b.register(1)
    assert set(b.group.owners().values()) == set(b.group.members) == {"bob"}


def test_an_offset_cannot_be_set_from_outside_while_the_group_has_members():
    reset = {"group": GROUP, "member": None, "generation": None, "offsets": [["orders", 0, 0]]}
    with pytest.raises(MiniKafkaError, match="GROUP_NOT_EMPTY"):
        check_record(shared().metadata, "commit_offsets", reset)


# The controller


def first_verdict(stage, controller, record_type, hear=lambda now: None, start=0.0):
    """When, within 10 s, the controller first proposes such a record, and its data."""
    for tenth in range(100):
        now = start + tenth / 10
        hear(now)
        for proposed, data in controller.decide(stage.metadata, now):
            if proposed == record_type:
                return pytest.approx(now, abs=0.11), data
    return None


def test_heartbeats_alone_keep_a_member_alive():
    b, controller = shared(), Controller(1, Timing(), 0.0)
    hear_ann = functools.partial(controller.member_heard, b.metadata, GROUP, "ann")
    when, data = first_verdict(b, controller, "leave_group", hear_ann)
    assert (when, data["member"]) == (1.05, "bob")
    b.apply("leave_group", **data)
    assert first_verdict(b, controller, "leave_group", hear_ann, start=1.2) is None


def test_an_expiry_spares_a_later_member_of_the_same_name():
    b = Billing()
    b.join("ann")
    _, expiry = first_verdict(b, Controller(1, Timing(), 0.0), "leave_group")
    b.expire("ann")
    b.join("ann")
    assert b.apply("leave_group", **expiry).code == "UNKNOWN_MEMBER"


def test_a_brokers_heartbeat_keeps_its_connections_members_alive():
    b, controller = Billing(), Controller(1, Timing(), 0.0)
    b.join("ann", session_ms=None, connection="2/abc")

    def heartbeat(now):
        controller.broker_heard(b.metadata, 2, b.metadata.brokers[2].incarnation, ["2/abc"] if now <= 5 else [], now)

    assert first_verdict(b, controller, "leave_group", heartbeat)[0] == 5.05 + Timing().connection_session


def test_a_new_controller_starts_every_timer_afresh():
    assert first_verdict(shared(), Controller(1, Timing(), 500.0), "leave_group", start=500.0)[0] == 501.05


def test_a_controller_that_was_itself_paused_blames_nobody():
    b, controller = shared(), Controller(1, Timing(), 0.0)
    assert controller.decide(b.metadata, 0.1) == controller.decide(b.metadata, 60.0) == []


def test_a_verdict_on_one_run_of_a_broker_does_not_fall_on_its_next():
    stage = Stage(2)
    when, verdict = first_verdict(stage, Controller(1, Timing(), 0.0), "broker_down")
    stage.register(2)
    stage.apply("broker_down", **verdict)
    assert (when, verdict["node_id"], stage.metadata.alive) == (1.55, 2, {1, 2})


def test_leadership_returns_to_the_preferred_replica_after_a_while_in_sync():
    p = Partition(2)
    p.stall(1)
    when, data = first_verdict(p, Controller(1, Timing(), 0.0), "change_partitions")
    assert (when, p.state.leader) == (Timing().preferred_leader, 2)
    p.apply("change_partitions", **data)
    assert p.state.leader == 1
