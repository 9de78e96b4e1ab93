"""What no stage can see in the small broker: its syncs, a tear at every byte, and Raft's rarer orders of events."""

import os
import sys

import pytest

from tests.project.kit import MINIBROKER

sys.path.append(str(MINIBROKER))

import disk
from consumer_group import ConsumerGroup
from errors import KafkaError
from kafka_apis import KafkaApis
from kafka_broker import KafkaBroker
from kafka_command import parse
from partition_log import PartitionLog
from raft_log import RaftLog
from raft_node import RaftNode, RaftState


def batch(*values):
    return [{"timestamp": 0, "key": None, "value": value} for value in values]


@pytest.fixture
def unsynced(tmp_path, monkeypatch):
    """A function that lists what a power cut could lose: each file or directory that has changed since its fsync."""
    synced = {}

    def content(path):
        return (
            sorted(name for name in os.listdir(path) if not name.endswith(".index"))
            if path.is_dir()
            else path.read_bytes()
        )

    def paths():
        return [path for path in (tmp_path, *tmp_path.rglob("*")) if path.suffix != ".index"]

    def fsync(descriptor):
        inode = os.fstat(descriptor).st_ino
        synced.update((inode, content(path)) for path in paths() if path.stat().st_ino == inode)

    monkeypatch.setattr(os, "fsync", fsync)
    return lambda: [path for path in paths() if content(path) and synced.get(path.stat().st_ino) != content(path)]


@pytest.mark.skipif(sys.platform == "win32", reason="directories cannot be synced there")
def test_every_change_and_every_promise_is_synced_before_it_returns(tmp_path, unsynced):
    apis = KafkaApis(KafkaBroker(tmp_path, node_id=1), port=0)
    for request in [
        "CREATE_TOPIC t segment_bytes=200",
        "ADD_PARTITIONS t 2",
        *["PRODUCE t 0 a"] * 5,
        "COMMIT_OFFSET g t 0 1",
        "DELETE_TOPIC t",
    ]:
        apis.handle(*parse(request))
        assert unsynced() == [], request
    log = RaftLog(tmp_path)
    for step in (lambda: log.save_vote(2, 1), lambda: log.write(1, entries(1, 1)), lambda: log.write(2, entries(2))):
        step()
        assert unsynced() == []


def test_a_failed_write_stops_the_broker(tmp_path, monkeypatch):
    def full(path, data):
        raise OSError("no space left")

    apis = KafkaApis(KafkaBroker(tmp_path, node_id=1), port=0)
    apis.handle(*parse("CREATE_TOPIC t"))
    monkeypatch.setattr(disk, "append", full)
    monkeypatch.setattr(os, "_exit", sys.exit)
    with pytest.raises(SystemExit):
        apis.handle(*parse("PRODUCE t 0 a"))


def test_a_tear_at_any_byte_leaves_whole_batches_and_the_retry_is_stored_once(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    log = PartitionLog(tmp_path)
    log.append(batch("a"), producer=1, sequence=0)
    first = log.segments[0].size
    log.append(batch("é", "c"), producer=1, sequence=1)
    path = log.segments[0].path
    whole = path.read_bytes()
    for size in range(first, len(whole) + 1):
        path.write_bytes(whole[:size])
        log = PartitionLog(tmp_path)
        assert log.end_offset == (3 if size == len(whole) else 1)
        assert log.append(batch("é", "c"), producer=1, sequence=1) == 1
        assert path.read_bytes() == whole


def test_a_member_with_an_old_generation_keeps_its_partition_and_a_late_commit_is_refused():
    group, partitions = ConsumerGroup(), [("t", 0), ("t", 1)]

    def then_rebalance(step, *arguments):
        step(*arguments)
        group.rebalance(partitions, now=0)
        return group.generation

    alone = then_rebalance(group.join, "ann", ["t"], 1000, 0)
    shared = then_rebalance(group.join, "bob", ["t"], 1000, 0)
    then_rebalance(group.heartbeat, "ann", alone, 0)
    assert group.view("ann")["revoking"] == group.view("bob")["pending"] == {"t": [1]}
    then_rebalance(group.heartbeat, "ann", shared, 0)
    assert group.view("bob")["assignment"] == {"t": [1]}
    then_rebalance(group.leave, "bob")
    group.check_commit("ann", ("t", 1), group.generation)
    with pytest.raises(KafkaError, match="only since generation"):
        group.check_commit("ann", ("t", 1), alone)


def entries(*terms):
    return [{"term": term, "change": None} for term in terms]


def node_with(directory, term, *terms):
    """Node 1 of three. Its threads are not started, so it does only what a test tells it."""
    log = RaftLog(directory)
    log.save_vote(term, None)
    log.write(1, entries(*terms))
    return RaftNode(1, dict.fromkeys((1, 2, 3), ("127.0.0.1", 0)), log, lambda change: {})


def terms_on_disk(directory):
    return [entry["term"] for entry in RaftLog(directory).entries[1:]]


def append(node, term, previous, new, commit=0):
    request = {"type": "append_entries", "from": 2, "to": 1, "term": term, "entries": new, "commit_index": commit}
    return node.receive(request | {"previous_index": previous[0], "previous_term": previous[1]})["ok"]


def elect(node):
    with node.lock:
        node._stand_for_election()
        node._on_reply(2, node._request_for(2), {"term": node.log.term, "ok": True})
    assert node.state is RaftState.LEADER


def test_a_follower_cuts_its_log_at_a_conflict_and_not_for_a_late_request(tmp_path):
    node = node_with(tmp_path, 2, 1, 1, 2, 2)
    assert append(node, 3, (1, 1), entries(1), commit=4)
    assert (terms_on_disk(tmp_path), node.commit_index) == ([1, 1, 2, 2], 2)
    assert not append(node, 3, (3, 3), entries(3))
    assert append(node, 3, (2, 1), entries(3))
    assert not append(node, 2, (2, 1), entries(2))
    with open(tmp_path / "raft.log", "ab") as file:
        file.write(b'{"term":3,"cha')
    assert terms_on_disk(tmp_path) == [1, 1, 3]


def test_an_entry_of_an_earlier_term_is_not_committed_by_counting(tmp_path):
    node = node_with(tmp_path, 3, 1, 2)
    elect(node)
    with node.lock:
        request = {"type": "append_entries", "term": 4, "previous_index": 1}
        node._on_reply(2, request | {"entries": entries(2)}, {"term": 4, "ok": True})
        assert node.commit_index == 0
        with pytest.raises(KafkaError, match="election"):
            node.require_leader()
        node._on_reply(2, request | {"entries": entries(2, 4)}, {"term": 4, "ok": True})
    assert node.commit_index == 3


def test_a_vote_from_an_earlier_term_does_not_count_and_a_restart_frees_no_vote(tmp_path):
    node = node_with(tmp_path, 0)
    with node.lock:
        node._stand_for_election()
        old = node._request_for(2)
        node._stand_for_election()
        node._on_reply(2, old, {"term": 1, "ok": True})
    assert node.state is RaftState.CANDIDATE
    restarted = RaftNode(1, node.nodes, RaftLog(tmp_path), node.apply)
    request = {"type": "request_vote", "from": 3, "to": 1, "last_term": 0, "last_index": 0}
    assert [restarted.receive(request | {"term": term})["ok"] for term in (2, 3)] == [False, True]
