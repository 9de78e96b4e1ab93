"""Leaders and followers that die, stop or are cut off."""

import time

import pytest

from tests.broker.cluster.helpers import NODES
from tests.support.brokers import wait_until


@pytest.mark.parametrize("stored_as", ["json", pytest.param("binary", marks=pytest.mark.slow)])
def test_a_follower_takes_over_knows_the_producers_and_later_hands_back(make_cluster, stored_as):
    cluster = make_cluster(timing={"preferred_leader": 0.3})
    first, second, third = cluster.create("orders", f"format={stored_as}")
    batch = 'PRODUCE_BATCH orders 0 producer=7 sequence={} [{{"value":"a"}},{{"value":"b"}}]'.format
    cluster.ok(batch(0), first)
    cluster.crash(first)
    assert cluster.leader("orders") == second
    state = cluster.partition("orders")
    assert (state["epoch"], state["isr"]) == (1, [second, third])
    assert cluster.insist(batch(0), second)["offset"] == 0
    assert cluster.ask(batch(5), second).code == "OUT_OF_ORDER_SEQUENCE"
    assert cluster.ok(batch(2), second)["offset"] == 2
    cluster.start(first)
    assert cluster.leader("orders", other_than=second) == first
    assert cluster.insist(batch(2), first)["offset"] == 2
    assert cluster.read("orders") == ["a", "b", "a", "b"]
    cluster.wait_until_alike("orders")


def test_a_clean_stop_hands_over_without_waiting_to_be_missed(make_cluster):
    cluster = make_cluster(timing={"broker_timeout": 600})
    first, second, _ = cluster.create("orders")
    cluster.stop(first)
    assert cluster.leader("orders") == second


@pytest.mark.parametrize("stored_as", [pytest.param("json", marks=pytest.mark.slow), "binary"])
def test_what_an_isolated_leader_took_alone_is_never_shown_and_is_cut_back(cluster, stored_as):
    old, new, third = cluster.create("orders", f"format={stored_as}")
    cluster.write("orders", "safe")
    cluster.isolate(old)
    assert cluster.ok("PRODUCE orders 0 acks=1 risky", old)["offset"] == 1
    assert cluster.ask("PRODUCE orders 0 unsure", old).code == "OUTCOME_UNKNOWN"
    assert cluster.ask("PRODUCE orders 0 refused", old).code == "NOT_ENOUGH_REPLICAS"
    assert cluster.ok("FETCH orders 0 0", old).values == ["safe"]
    assert cluster.local("orders", old) == ["safe", "risky", "unsure"]
    assert cluster.leader("orders", other_than=old) == new
    cluster.write("orders", "after")
    cluster.heal()
    cluster.wait_until_alike("orders")
    assert cluster.local("orders", old) == ["safe", "after"]


@pytest.mark.slow
def test_a_follower_cut_from_its_leader_leaves_the_isr_and_comes_back(cluster):
    controller = cluster.controller()
    leader, *followers = next(nodes for n in NODES if (nodes := cluster.create(topic := f"t{n}"))[0] != controller)
    [cut] = set(followers) - {controller}  # so it stays alive, and only its lag removes it
    cluster.ok(f"FAULT CUT {cut}", leader)
    cluster.ok(f"PRODUCE {topic} 0 a", leader)
    assert set(cluster.partition(topic, 0, leader)["isr"]) == {leader, controller}
    assert cluster.local(topic, cut) == []
    assert cluster.ask(f"PRODUCE {topic} auto b", cut).code == "NO_LEADER"
    cluster.heal()
    cluster.wait_until_alike(topic)
    assert cluster.local(topic, cut) == ["a"]


@pytest.mark.slow
def test_below_min_isr_only_acks_1_is_taken_and_is_shown_once_copied(cluster):
    leader, follower, _ = cluster.create("strict", "min_isr=3")
    cluster.write("strict", "a")
    cluster.stop(follower)
    leadership = cluster.broker(leader).hosted_partition("strict", 0).leadership
    wait_until(lambda: not leadership.has_enough_replicas(time.monotonic()))
    assert cluster.ask("PRODUCE strict 0 refused", leader).code == "NOT_ENOUGH_REPLICAS"
    assert len(cluster.partition("strict")["isr"]) == 3
    cluster.ok("PRODUCE strict 0 acks=1 b", leader)
    assert cluster.read("strict") == ["a"]
    cluster.start(follower)
    wait_until(lambda: cluster.read("strict") == ["a", "b"])


@pytest.mark.slow
def test_a_replica_outside_the_isr_never_leads(cluster):
    leader, follower = cluster.create("orders", "replicas=2 min_isr=1")
    cluster.stop(follower)
    cluster.write("orders", "only on the leader")
    cluster.crash(leader)
    cluster.start(follower)
    wait_until(lambda: cluster.ask("PRODUCE orders 0 x", follower).code == "NO_LEADER")
    assert cluster.partition("orders")["leader"] is None
    cluster.start(leader)
    assert cluster.read("orders") == ["only on the leader"]


@pytest.mark.slow
def test_every_restart_of_a_replica_starts_a_new_epoch(cluster):
    leader, follower, _ = cluster.create("orders")
    cluster.restart(follower)
    state = cluster.partition("orders")
    assert (state["leader"], state["epoch"]) == (leader, 1)


@pytest.mark.slow
@pytest.mark.parametrize("stored_as", ["json", "binary"])
def test_a_follower_behind_the_start_of_the_log_starts_over_there(cluster, stored_as):
    leader, _, behind = cluster.create("brief", f"format={stored_as} segment_bytes=1024 retention_bytes=2048")
    cluster.write("brief", "first")
    cluster.stop(behind)
    cluster.write("brief", *(f"{number}{'.' * 600}" for number in range(12)))
    wait_until(lambda: cluster.ok("OFFSETS brief 0", leader)["log_start"] > 1)
    cluster.start(behind)
    cluster.wait_for_isr("brief", NODES)
    wait_until(lambda: cluster.local("brief", behind) == cluster.local("brief", leader))
    assert cluster.ok("OFFSETS brief 0 local=true", behind)["log_end"] == 13


@pytest.mark.slow
def test_a_follower_copies_a_compacted_log_with_its_gaps_and_can_lead(cluster):
    leader, behind, third = cluster.create("table", "cleanup=compact segment_bytes=1024")
    cluster.stop(behind)
    for number in range(20):
        cluster.insist(f"PRODUCE table 0 key={number % 2} {number}{'.' * 300}", leader)
    wait_until(lambda: len(cluster.local("table", leader)) < 10)
    cluster.start(behind)
    cluster.wait_for_isr("table", NODES)
    cluster.stop(leader)
    assert cluster.leader("table") == behind
    records = cluster.insist("FETCH table 0 0", behind).records
    assert len(records) < 10 and {row["key"]: row["offset"] for row in records} == {"0": 18, "1": 19}
    assert cluster.ok("PRODUCE table 0 key=0 next", behind)["offset"] == 20
