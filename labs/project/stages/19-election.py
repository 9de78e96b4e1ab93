import time
from functools import partial

from labkit.project import Cluster, Status, Trial


def watch(t: Trial, cluster: Cluster) -> Cluster:
    """Hold every status that is seen from now on to rules 3 and 5."""
    leaders: dict[int, int] = {}
    latest: dict[int, Status] = {}

    def on_status(node: int, status: Status) -> None:
        if status.state == "LEADER" and leaders.setdefault(status.term, node) != node:
            t.rule(3)
            t.fail(f"nodes {leaders[status.term]} and {node} have both led term {status.term}")
        before, latest[node] = latest.get(node, status), status
        if status.term < before.term:
            t.rule(5)
            t.fail(f"node {node} was in term {before.term}, and is now in term {status.term}")
        if status.term == before.term and before.voted_for not in (None, status.voted_for):
            t.rule(5)
            now = "nobody" if status.voted_for is None else f"node {status.voted_for}"
            t.fail(f"in term {status.term}, node {node} had voted for node {before.voted_for}, and now for {now}")

    cluster.on_status = on_status
    return cluster


def wait_for_calm(t: Trial, cluster: Cluster, among: list[int], seconds: float) -> Status:
    """The leader's status, once all have agreed on it for so long."""
    agreed, since = None, 0.0

    def attempt() -> Status | None:
        nonlocal agreed, since
        if (now := cluster.agreement(among)) != agreed:
            agreed, since = now, time.monotonic()
        return agreed if time.monotonic() - since >= seconds else None

    return t.eventually(attempt, f"nodes {among} have not agreed on one leader for {seconds:g} s on end")


def expect_no_leader(t: Trial, cluster: Cluster, among: list[int], seconds: float) -> None:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        for node in among:
            t.require(cluster.status(node).state != "LEADER", f"node {node} leads, and cannot reach a majority")
        t.pause(0.05)


def run(t: Trial) -> None:
    three_nodes(t, watch(t, Cluster(t, 3)))
    five_nodes(t, watch(t, Cluster(t, 5, first_id=4)))


def three_nodes(t: Trial, cluster: Cluster) -> None:
    t.rule(1)
    cluster.start()
    for node in cluster.ids:
        cluster.status(node)

    t.rule(2)
    leading = wait_for_calm(t, cluster, cluster.ids, 1.5)

    t.rule(3)
    statuses = [cluster.status(node) for node in cluster.ids]
    if all(status.term == leading.term for status in statuses):
        votes = sum(status.voted_for == leading.controller for status in statuses)
        t.require(votes >= 2, f"node {leading.controller} leads term {leading.term}, with the votes of {votes} of 3")

    t.rule(4)
    for fault in t.random.sample(["kill", "cut"], 2):
        leader = cluster.controller()
        if fault == "kill":
            cluster.kill(leader)
        else:
            cluster.cut([leader])
        cluster.controller(cluster.others(leader))
        cluster.mend()
    cluster.controller()

    def restart_and_ask(node: int) -> None:  # at once, before the node's own timer moves it to the next term
        cluster.nodes[node].start()
        cluster.status(node)

    t.rule(5)
    cluster.kill(*cluster.ids)
    for node in cluster.ids[:2]:
        cluster.cut([node])
    t.together([partial(restart_and_ask, node) for node in cluster.ids])
    t.rule(6)
    expect_no_leader(t, cluster, cluster.ids, 1.5)
    t.rule(4)
    cluster.heal()
    cluster.controller()
    cluster.kill(*cluster.ids)


def five_nodes(t: Trial, cluster: Cluster) -> None:
    t.rule(6)
    few = sorted(t.random.sample(cluster.ids, 2))
    cluster.cut(few)
    cluster.start()
    expect_no_leader(t, cluster, few, 2.5)
    cluster.controller(cluster.others(*few))
    expect_no_leader(t, cluster, few, 0.1)
    cluster.heal()
    leader = wait_for_calm(t, cluster, cluster.ids, 1.0).controller
    assert leader is not None
    dead = [leader, t.random.choice(cluster.others(leader))]
    cluster.kill(*dead)
    cluster.controller(cluster.others(*dead))
