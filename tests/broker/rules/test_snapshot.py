"""A snapshot holds all of the metadata, and can be read by eye."""

import json

from broker.metadata.snapshot import OFFSETS_FILE, load_snapshot, take_snapshot
from broker.metadata.view import ClusterMetadata
from tests.broker.rules.scripted import Billing


def state_of(metadata):
    return {name: value for name, value in vars(metadata).items() if name != "events"}


def busy():
    """In mid-rebalance, and in mid-election after lost data."""
    b = Billing()
    b.apply("create_cluster", cluster_id="c1")
    b.apply("admit_directory", node_id=1, directory_id="d1")
    b.create("gone")
    b.apply("delete_topic", topic="gone", ticket=["z", 4])
    topic = b.create("audit", replicas=2, retention_ms=5, cleanup="compact")
    for node in topic.partitions[0].replicas:
        b.register(node, lost={topic.topic_id: [0]})
    report = {"change": "report", "node_id": node, "epoch": topic.partitions[0].epoch, "position": [0, 7]}
    b.apply("change_partitions", changes=[{"topic": "audit", "topic_id": topic.topic_id, "partition": 0, **report}])
    b.join("ann", session_ms=None, connection="1/abc")
    b.commit("ann", 2, 40, generation=1)
    b.join("bob", ticket=["a", 1])
    b.down(3)
    assert topic.partitions[0].reports and b.group.members["ann"].revoking
    assert all(state_of(b.metadata).values())
    return b.metadata


def test_a_snapshot_comes_back_as_the_same_metadata():
    for metadata in (ClusterMetadata(), busy()):
        files = take_snapshot(metadata)
        loaded = load_snapshot(metadata.applied_index, files)
        assert state_of(loaded) == state_of(metadata)
        assert take_snapshot(loaded) == files


def test_the_offsets_file_has_one_line_of_json_for_each_offset():
    rows = [json.loads(line) for line in take_snapshot(busy())[OFFSETS_FILE].splitlines()]
    assert rows == [{"group": "billing", "topic": "orders", "partition": 2, "next_offset": 40}]
