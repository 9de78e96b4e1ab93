"""The metadata under faults: minorities, deletions, snapshots and wiped nodes."""

import shutil
import time

import pytest

from tests.broker.cluster.helpers import NODES, others
from tests.support.brokers import wait_until


def test_raft_status_shows_the_votes_that_made_the_controller(calm):
    controller = calm.controller()
    term = calm.ok("RAFT_STATUS", controller)["term"]
    votes = {node: (status["term"], status["voted_for"]) for node in NODES for status in [calm.ok("RAFT_STATUS", node)]}
    assert votes[controller] == (term, controller)
    assert list(votes.values()).count((term, controller)) >= 2


def test_a_minority_refuses_in_time_and_nothing_appears_later(cluster):
    cluster.create("kept")
    lonely = cluster.controller()
    cluster.ok(f"FAULT CUT {','.join(map(str, others(lonely)))}", lonely)
    lines = ["CREATE_TOPIC ghost", "DELETE_TOPIC kept", "ADD_PARTITIONS kept 2", "JOIN_GROUP g ann kept"]
    lines += ["COMMIT_OFFSET g kept 0 1", "HEARTBEAT g ann", "LIST_GROUPS"]
    talks, started = [cluster.talk(lonely) for _ in lines], time.monotonic()
    for talk, line in zip(talks, lines):
        talk.send(line)
    codes = [talk.read().code for talk in talks]
    assert time.monotonic() - started < 10
    assert codes == ["NO_CONTROLLER"] * 5 + ["UNKNOWN_MEMBER", "NO_CONTROLLER"]
    cluster.insist("CREATE_TOPIC real", others(lonely)[0])
    cluster.ok("FAULT HEAL", lonely)
    for node in NODES:
        assert cluster.insist("LIST_GROUPS", node)["groups"] == []
        assert cluster.ok("LIST_TOPICS", node)["topics"] == ["kept", "real"]
        assert len(cluster.ok("DESCRIBE_TOPIC kept", node)["partitions"]) == 1


def test_a_node_that_was_down_deletes_its_replicas_and_never_takes_them_for_a_new_topics(cluster):
    for topic in ("gone", "again"):
        cluster.create(topic)
        cluster.write(topic, "old")
    [down, up] = others(cluster.controller())
    cluster.stop(down)
    for line in ("DELETE_TOPIC gone", "DELETE_TOPIC again", "CREATE_TOPIC again replicas=3 format=binary"):
        cluster.ok(line, up)
    cluster.start(down)
    assert not (cluster.data_dir(down) / "gone").exists()
    assert cluster.local("again", down) == []
    cluster.write("again", "new")
    cluster.wait_until_alike("again")
    assert cluster.local("again", down) == ["new"]


@pytest.mark.slow
def test_a_node_far_behind_gets_a_snapshot_and_acts_on_what_it_missed(make_cluster):
    cluster = make_cluster(snapshot_every=20)
    cluster.create("again")
    cluster.write("again", "old")
    controller = cluster.controller()
    behind = others(controller)[0]
    last_seen = cluster.ok("RAFT_STATUS", behind)["last_index"]
    cluster.isolate(behind)
    talk = cluster.talk(controller)
    talk.ok("DELETE_TOPIC again")
    talk.ok("CREATE_TOPIC again replicas=3")
    offset = 0
    while cluster.broker(controller).raft.status().first_index <= last_seen + 10:
        talk.ok(f"COMMIT_OFFSET g again 0 {(offset := offset + 1)}")
    cluster.heal()
    assert cluster.insist("FETCH_OFFSET g again 0", behind)["next_offset"] == offset
    assert cluster.broker(behind).raft.status().first_index > last_seen + 1  # so not by replaying the log
    cluster.write("again", "new")
    cluster.wait_until_alike("again")
    assert cluster.local("again", behind) == ["new"]


def test_a_wiped_node_is_admitted_again_and_copies_everything(cluster, caplog):
    wiped, *_ = cluster.create("orders")
    cluster.write("orders", "a", "b")
    cluster.stop(wiped)
    shutil.rmtree(cluster.data_dir(wiped))
    cluster.start(wiped)
    assert f"broker {wiped} is back with a new data directory" in caplog.text
    assert cluster.read("orders") == ["a", "b"]
    cluster.wait_until_alike("orders")


@pytest.mark.slow
def test_a_wiped_node_cannot_help_elect_a_node_that_lacks_committed_records(cluster, caplog):
    knows = cluster.controller()
    wiped, stale = others(knows)
    cluster.crash(stale)
    cluster.ok("CREATE_TOPIC precious", knows)  # committed on `knows` and `wiped` alone
    cluster.crash(knows, wiped)
    shutil.rmtree(cluster.data_dir(wiped))
    cluster.start(wiped, stale, wait=False)
    term = cluster.ok("RAFT_STATUS", stale)["term"]
    assert cluster.ask("CREATE_TOPIC other", stale).code == "NO_CONTROLLER"  # after several elections' time
    assert cluster.ok("RAFT_STATUS", stale)["term"] == term
    assert f"node {wiped} has a new data directory" in caplog.text
    cluster.start(knows)
    for node in NODES:
        assert cluster.servers[node].wait_until_ready(30)
        assert cluster.ok("LIST_TOPICS", node)["topics"] == ["precious"]


@pytest.mark.slow
def test_a_node_starts_when_its_snapshot_knows_of_an_admission_that_its_notes_do_not(cluster):
    wiped, witness = others(cluster.controller())
    notes = cluster.data_dir(witness) / "__broker" / "peers.json"
    old_notes = notes.read_bytes()
    cluster.stop(wiped)
    shutil.rmtree(cluster.data_dir(wiped))
    cluster.start(wiped)
    cluster.ok("LIST_GROUPS", witness)
    cluster.stop(witness)
    notes.write_bytes(old_notes)
    cluster.start(witness)
    assert cluster.broker(wiped).data.directory_id in notes.read_text()


@pytest.mark.slow
def test_a_delay_slows_peers_but_not_clients_and_heal_frees_what_it_held(cluster):
    slow = others(cluster.controller())[0]
    assert cluster.ok("FAULT DELAY 100", slow)["delay_ms"] == 100
    started = time.monotonic()
    cluster.ok("LIST_GROUPS", slow)
    assert time.monotonic() - started >= 0.2
    cluster.ok("FAULT DELAY 60000", slow)
    assert cluster.ask("CREATE_TOPIC orders", slow).code == "NO_CONTROLLER"
    cluster.ok("FAULT HEAL", slow)
    cluster.insist("CREATE_TOPIC orders", slow)  # which gives up long before the minute is over


@pytest.mark.slow
def test_a_cut_from_the_controller_alone_causes_no_election(cluster):
    controller = cluster.controller()
    cut, _ = others(controller)
    term = cluster.ok("RAFT_STATUS", controller)["term"]

    def alive():
        return [row["node_id"] for row in cluster.ok("DESCRIBE_CLUSTER", controller)["brokers"] if row["alive"]]

    cluster.ok(f"FAULT CUT {cut}", controller)
    wait_until(lambda: alive() == others(cut) and cluster.ok("RAFT_STATUS", cut)["state"] == "CANDIDATE")
    cluster.ok("FAULT HEAL", controller)
    wait_until(lambda: alive() == list(NODES))
    assert cluster.ok("RAFT_STATUS", controller)["term"] == term


@pytest.mark.slow
def test_a_survivor_is_not_drawn_into_the_cluster_that_two_wiped_nodes_form(cluster, caplog):
    """Their admissions are numbered in another log, and must not pass for later ones in the survivor's."""
    cluster.create("precious")
    known = cluster.broker(1).metadata_cache.metadata.directories
    survivor = max(known, key=lambda node: known[node].since)
    notes = cluster.data_dir(survivor) / "__broker" / "peers.json"
    cluster.crash(*others(survivor))
    wait_until(lambda: cluster.ok("RAFT_STATUS", survivor)["state"] == "CANDIDATE")
    before = notes.read_text(), cluster.ok("RAFT_LOG", survivor).lines
    for node in others(survivor):
        shutil.rmtree(cluster.data_dir(node))
    cluster.start(*others(survivor))
    wait_until(lambda: f"refuses node {survivor}: it belongs to cluster" in caplog.text)
    assert (notes.read_text(), cluster.ok("RAFT_LOG", survivor).lines) == before
    assert cluster.ok("LIST_TOPICS", survivor)["topics"] == ["precious"]
