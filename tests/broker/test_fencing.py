"""Two programs under one member name: the newer takes over, and the older stays out."""

import pytest

from broker.groups.group import FENCED_REMEMBERED
from broker.metadata.snapshot import load_snapshot, take_snapshot
from tests.broker.rules.scripted import GROUP, Billing
from tests.support.brokers import Brokers, wait_until

FROM_THE_OLDER = [
    "HEARTBEAT g m instance=old",
    "COMMIT_OFFSET g orders 0 9 member=m instance=old",
    "COMMIT_OFFSETS g orders:0:9 member=m instance=old",
    "LEAVE_GROUP g m instance=old",
    "JOIN_GROUP g m orders session_ms=60000 instance=old",
    "JOIN_GROUP g m orders session_ms=60000 instance=old rejoin=true",
]


def take_over(brokers):
    brokers.ok("CREATE_TOPIC orders")
    for instance in ("old", "new"):
        view = brokers.ok(f"JOIN_GROUP g m orders session_ms=60000 instance={instance}")
        assert view["assignment"] == {"orders": [0]}
    return view["generation"]


def check_fenced(brokers, generation, node=1):
    wait_until(lambda: brokers.ask("COMMIT_OFFSET g orders 0 1 member=m instance=new", node).code == "OK")
    assert {brokers.ask(line, node).code for line in FROM_THE_OLDER} == {"FENCED_INSTANCE_ID"}
    assert brokers.ok("JOIN_GROUP g m orders session_ms=60000 instance=new", node)["generation"] == generation
    assert brokers.ok("FETCH_OFFSET g orders 0", node)["next_offset"] == 1


def test_the_older_stays_out_after_a_crash_a_snapshot_and_the_newers_leaving(tmp_path):
    with Brokers(tmp_path) as broker:
        generation = take_over(broker)
        check_fenced(broker, generation)
        broker.crash(1)
        broker.start(1)
        check_fenced(broker, generation)
        broker.restart(1)  # a clean stop takes a snapshot
        check_fenced(broker, generation)
        broker.ok("LEAVE_GROUP g m instance=new")
        assert {broker.ask(line).code for line in FROM_THE_OLDER} == {"FENCED_INSTANCE_ID"}


@pytest.mark.slow
def test_the_older_stays_out_under_a_new_controller(tmp_path):
    with Brokers(tmp_path, 3) as cluster:
        generation = take_over(cluster)
        lost = cluster.controller()
        cluster.crash(lost)
        check_fenced(cluster, generation, lost % 3 + 1)


def test_people_who_name_no_instance_neither_fence_nor_are_fenced(tmp_path):
    with Brokers(tmp_path) as broker, broker.talk() as first, broker.talk() as second:
        take_over(broker)
        for line in ("JOIN_GROUP g m orders", "HEARTBEAT g m", "COMMIT_OFFSET g orders 0 1"):
            first.ok(line)
            second.ok(line)
        first.ok("HEARTBEAT g m instance=new")


def test_a_group_remembers_a_bounded_number_of_instances_also_in_a_snapshot():
    b = Billing()
    join = {"group": GROUP, "member": "m", "topics": ["orders"], "session_ms": 1000, "connection": None}
    for number in range(FENCED_REMEMBERED + 5):
        assert b.apply("join_group", **join, assignor=None, instance=f"run-{number}") is None
    assert len(b.group.fenced) == FENCED_REMEMBERED
    assert load_snapshot(1, take_snapshot(b.metadata)).groups == b.metadata.groups
    assert b.apply("join_group", **join, assignor=None, instance="run-0", rejoin=True).code == "FENCED_INSTANCE_ID"
