"""Replicas that lose data, and disks that fail."""

import errno
import shutil
import time

import pytest

from broker.replication import replica_fetcher
from storage.__main__ import main as storage_tool
from tests.broker.cluster.helpers import NODES, others
from tests.support.brokers import wait_until

VALUES = ["alpha", "bravo", "charlie"]


def corrupt(directory):
    segment = directory / "0000000000.log"
    segment.write_bytes(segment.read_bytes().replace(b"bravo", b"brave"))


def truncate(directory):
    segment = directory / "0000000000.log"
    segment.write_bytes(segment.read_bytes()[:-5])


def repair(directory):
    corrupt(directory)
    storage_tool(["repair", str(directory)])
    assert (directory / "repaired").exists()


DAMAGE = {"corrupt": corrupt, "truncated": truncate, "repaired": repair, "missing": shutil.rmtree}


def damaged_topics(cluster, formats):
    """One topic for each kind of damage and format, with the values written. Returns the damage by topic."""
    topics = {f"{kind}-{stored_as}": DAMAGE[kind] for kind in DAMAGE for stored_as in formats}
    for topic in topics:
        cluster.create(topic, f"format={topic.split('-')[1]}")
        cluster.write(topic, *VALUES)
    return topics


def test_a_damaged_replica_is_copied_again_from_the_leader(cluster):
    topics = damaged_topics(cluster, ["json", "binary"])
    victim = others(cluster.controller())[0]
    cluster.stop(victim)
    for topic, damage in topics.items():
        damage(cluster.log_dir(topic, victim))
    cluster.start(victim)
    for topic in topics:
        cluster.wait_until_alike(topic)
        assert cluster.local(topic, victim) == VALUES
    assert b"brave" in (cluster.log_dir("corrupt-json", victim) / "damaged-1" / "0000000000.log").read_bytes()


@pytest.mark.slow
def test_after_the_whole_cluster_dies_damaged_replicas_wait_for_the_whole_one(cluster):
    topics = damaged_topics(cluster, ["json", "binary"])
    cluster.stop()
    for topic, damage in topics.items():
        for node in (1, 2):
            damage(cluster.log_dir(topic, node))
    cluster.start(1, 2)
    wait_until(lambda: not cluster.ok("DESCRIBE_CLUSTER")["brokers"][2]["alive"])
    for topic in topics:
        state = cluster.partition(topic)
        assert (state["leader"], state["isr"]) == (None, [3])
    cluster.start(3)
    for topic in topics:
        cluster.wait_until_alike(topic)
        assert cluster.read(topic) == VALUES


@pytest.mark.slow
def test_when_every_replica_has_lost_its_end_the_longest_leads(cluster):
    *_, last = cluster.create("orders")
    cluster.write("orders", *VALUES)
    cluster.stop()
    for node in NODES:
        [segment] = cluster.segments("orders", node)
        segment.write_bytes(b"".join(segment.read_bytes().splitlines(keepends=True)[: 2 if node == last else 1]))
    cluster.start()
    assert cluster.leader("orders") == last
    cluster.wait_until_alike("orders")
    assert cluster.read("orders") == VALUES[:2]


@pytest.mark.slow
def test_a_leader_that_finds_damage_as_it_reads_gives_way(cluster):
    leader, second, _ = cluster.create("orders")
    cluster.write("orders", *VALUES)
    corrupt(cluster.log_dir("orders", leader))
    refusal = cluster.ask("FETCH orders 0 1", leader)
    assert refusal.code == "NO_LEADER" and "is damaged" in refusal["message"]  # a code that clients retry
    assert cluster.leader("orders", other_than=leader) == second
    assert cluster.read("orders") == VALUES
    wait_until(lambda: cluster.local("orders", leader) == VALUES)
    cluster.wait_until_alike("orders")


@pytest.mark.slow
def test_with_fsync_never_a_power_cut_on_some_nodes_loses_nothing(make_cluster):
    cluster = make_cluster(faulty=True, fsync=False)
    first, second, whole = cluster.create("orders")
    cluster.write("orders", *VALUES)
    for node in NODES:  # or stopping would sync the logs
        cluster.disks[node].fail_sync = lambda path: path.suffix == ".log"
    cluster.stop()
    for node in NODES:
        cluster.disks[node].fail_sync = lambda path: False
    for node in (first, second):
        cluster.disks[node].power_cut()
        assert b"alpha" not in b"".join(path.read_bytes() for path in cluster.segments("orders", node))
    cluster.start(first, second)
    wait_until(lambda: cluster.partition("orders")["leader"] is None)
    cluster.start(whole)
    assert cluster.read("orders") == VALUES
    cluster.wait_until_alike("orders")


@pytest.mark.slow
def test_with_fsync_never_a_clean_stop_leaves_no_doubt(make_cluster):
    cluster = make_cluster(fsync=False)
    cluster.create("orders")
    cluster.write("orders", *VALUES)
    cluster.stop()
    cluster.start(1, 2)
    assert cluster.read("orders") == VALUES


def cut_all_power_and_start_again(cluster, **how):
    for disk in cluster.disks.values():
        disk.fail_sync = lambda path: True
    cluster.stop()
    for disk in cluster.disks.values():
        disk.fail_sync = lambda path: False
        disk.power_cut(**how)
    cluster.start()


@pytest.mark.slow
def test_a_power_cut_on_every_node_loses_no_acknowledged_record_or_commit(make_cluster):
    cluster = make_cluster(faulty=True)
    cluster.create("orders")
    cluster.write("orders", *VALUES)
    cluster.ok("COMMIT_OFFSET g orders 0 2")
    cut_all_power_and_start_again(cluster)
    assert cluster.read("orders") == VALUES
    assert cluster.ok("FETCH_OFFSET g orders 0")["next_offset"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("keep_names", [False, True])
def test_after_a_power_cut_on_every_node_partitions_that_were_never_written_serve(make_cluster, keep_names):
    cluster = make_cluster(faulty=True)
    cluster.create("orders")
    cut_all_power_and_start_again(cluster, zeros=True, keep_names=keep_names)
    cluster.wait_for_isr("orders", [1, 2, 3])
    cluster.write("orders", *VALUES)
    assert cluster.read("orders") == VALUES


@pytest.mark.parametrize("role", ["leader", pytest.param("follower", marks=pytest.mark.slow)])
def test_a_replica_whose_fsync_fails_drops_out_until_it_is_restarted(make_cluster, role):
    cluster = make_cluster(faulty=True)
    leader, follower, _ = cluster.create("orders")
    failing = leader if role == "leader" else follower
    cluster.disks[failing].fail_sync = lambda path: path.suffix == ".log"
    line = 'PRODUCE_BATCH orders 0 producer=1 sequence=0 [{"value":"a"}]'
    assert cluster.ask(line, leader).code == ("OUTCOME_UNKNOWN" if role == "leader" else "OK")
    cluster.wait_for_isr("orders", others(failing))
    assert cluster.ok("STATS", failing)["damaged"] == ["orders/0"]
    cluster.insist(line, cluster.leader("orders", other_than=failing))
    cluster.disks[failing].fail_sync = lambda path: False
    cluster.restart(failing)
    cluster.wait_until_alike("orders")
    assert cluster.read("orders") == ["a"]


@pytest.mark.slow
def test_a_controller_whose_fsync_fails_is_replaced_and_its_partitions_move(make_cluster):
    cluster = make_cluster(faulty=True)
    cluster.create("orders", "3")
    failing = cluster.controller()
    cluster.disks[failing].fail_sync = lambda path: "raft" in path.parts
    assert cluster.ask("CREATE_TOPIC unsure", others(failing)[0]).code == "OUTCOME_UNKNOWN"
    cluster.insist("CREATE_TOPIC after", others(failing)[0])
    for number in range(3):
        cluster.insist(f"PRODUCE orders {number} x", cluster.leader("orders", number, other_than=failing))
    refusal = cluster.ask("CREATE_TOPIC here", failing)
    assert refusal.code == "NO_CONTROLLER" and "stopped taking part" in refusal["message"]


@pytest.mark.slow
@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_replica_on_a_full_disk_writes_nothing_and_recovers_by_itself(make_cluster, role):
    cluster = make_cluster(faulty=True)
    leader, follower, _ = cluster.create("orders")
    full = leader if role == "leader" else follower
    cluster.disks[full].full = True
    if role == "leader":
        assert cluster.ask("PRODUCE orders 0 refused", leader).code == "STORAGE_ERROR"
    else:
        cluster.write("orders", "a")
        assert full not in cluster.partition("orders")["isr"]
    cluster.disks[full].full = False
    cluster.write("orders", "b")
    cluster.wait_until_alike("orders")
    assert cluster.read("orders") == (["b"] if role == "leader" else ["a", "b"])


@pytest.mark.slow
def test_a_controller_on_a_full_disk_steps_down_and_gives_up_its_partitions(make_cluster):
    cluster = make_cluster(faulty=True)
    cluster.create("orders", "3")
    full = cluster.controller()
    cluster.disks[full].full = True
    cluster.ok("CREATE_TOPIC after", others(full)[0])
    for number in range(3):
        cluster.insist(f"PRODUCE orders {number} x", cluster.leader("orders", number, other_than=full))
    cluster.disks[full].full = False
    cluster.insist("DESCRIBE_TOPIC after", full)
    cluster.wait_until_alike("orders")


@pytest.mark.slow
def test_a_fetch_of_a_log_that_cannot_be_read_waits_like_any_other(make_cluster, monkeypatch):
    """Or else the follower would ask again at once, for ever."""
    cluster = make_cluster(faulty=True)
    leader, follower, _ = cluster.create("orders")
    cluster.write("orders", "a")
    cluster.stop(follower)

    def unreadable(*arguments):
        raise OSError(errno.EIO, "I/O error")

    replicas = cluster.broker(leader).replica_manager
    [replica] = replicas.all()
    position = [replica.topic.topic_id, 0, replica.state.epoch, -1, 0, 0]
    monkeypatch.setattr(replica.log.disk, "read", unreadable)
    started = time.monotonic()
    body = {"layout": -1, "wait": 1, "session_id": 1, "session_epoch": 0, "positions": [position], "forgotten": []}
    assert replica_fetcher.answer_fetch(replicas, follower, body).fields == {"answers": []}
    assert time.monotonic() - started >= 0.02
