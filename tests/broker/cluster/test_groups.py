"""Groups while brokers come and go."""

import pytest

from tests.broker.cluster.helpers import others
from tests.support.brokers import wait_until


def test_a_group_outlives_its_controller_but_a_member_not_its_connection(cluster):
    cluster.create("orders", "2")
    controller = cluster.controller()
    ann, bob = cluster.talk(others(controller)[0]), cluster.talk(controller)
    ann.ok("JOIN_GROUP billing ann orders")
    bob.ok("JOIN_GROUP billing bob orders")
    ann.ok("HEARTBEAT billing ann")
    view = bob.ok("HEARTBEAT billing bob")
    [bobs] = view["assignment"]["orders"]
    bob.ok(f"COMMIT_OFFSET billing orders {bobs} 5")
    cluster.crash(controller)
    # Ann says nothing meanwhile: her broker keeps her alive at the new controller.
    wait_until(lambda: cluster.insist("DESCRIBE_GROUP billing", others(controller)[1])["members"] == ["ann"])
    assert ann.ok("HEARTBEAT billing ann")["assignment"] == {"orders": [0, 1]}
    assert ann.ok(f"FETCH_OFFSET billing orders {bobs}")["next_offset"] == 5
    assert ann.ask(f"COMMIT_OFFSET billing orders {bobs} 1 member=bob").code == "UNKNOWN_MEMBER"


@pytest.mark.slow
def test_a_long_heartbeat_keeps_a_member_alive_through_an_election(cluster):
    cluster.create("orders")
    controller = cluster.controller()
    ann = cluster.talk(others(controller)[0])
    view = ann.ok("JOIN_GROUP billing ann orders session_ms=1000")
    ann.send("HEARTBEAT billing ann wait_ms=3500")
    cluster.crash(controller)
    assert ann.read() == view
    wait_until(lambda: cluster.insist("DESCRIBE_GROUP billing", others(controller)[1])["members"] == [])


@pytest.mark.slow
def test_a_restarted_broker_drops_the_members_of_its_old_connections_at_once(make_cluster):
    cluster = make_cluster(timing={"broker_timeout": 600})
    cluster.create("orders")
    node = others(cluster.controller())[0]
    cluster.talk(node).ok("JOIN_GROUP billing ann orders")
    cluster.talk(node).ok("JOIN_GROUP billing bob orders session_ms=600000")
    cluster.crash(node)
    cluster.start(node)
    assert cluster.ok("DESCRIBE_GROUP billing", node)["members"] == ["bob"]


@pytest.mark.slow
def test_a_member_at_an_isolated_broker_is_replaced_and_cannot_commit(cluster):
    cluster.create("orders")
    lonely, healthy = others(cluster.controller())
    ann, bob = cluster.talk(lonely), cluster.talk(healthy)
    ann.ok("JOIN_GROUP billing ann orders")
    bob.ok("JOIN_GROUP billing bob orders")
    cluster.isolate(lonely)
    assert ann.ask("COMMIT_OFFSET billing orders 0 9").code == "NO_CONTROLLER"
    wait_until(lambda: bob.ok("HEARTBEAT billing bob")["assignment"] == {"orders": [0]})
    cluster.heal()
    cluster.insist("LIST_GROUPS", lonely)
    assert ann.ask("COMMIT_OFFSET billing orders 0 9").code == "UNKNOWN_MEMBER"
    assert bob.ok("FETCH_OFFSET billing orders 0")["next_offset"] is None
