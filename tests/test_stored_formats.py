"""Data that a release stored opens, whole, in every later one. Never regenerate a fixture: add one.

In format-1/, `single` has a snapshot and Raft records after it, `cluster` has three nodes, and `tickets` has
tickets in both its snapshot and its log; all ended by kill -9. format-2/ has the same `single` and `cluster`, each
killed twice, and with a fenced member. Its `over-time` has altered settings and deleted records, in its snapshot and
in its log, and placeholders and expired tombstones in both segment formats. Its `kafka-groups` has a group whose
leader assigns and a mixed one, once in its snapshot and once in its log. Its `many-producers` is one partition,
with state files that leave out the log's state, the one that retention keeps, and a recovery point. In its
`new-log`, one partition has never been written.
"""

import shutil

import pytest

from storage import PartitionLog
from storage.batch import NewBatch
from storage.data_directory import FORMAT_VERSION
from storage.record import Origin, Records
from tests.broker.kafka.wire import Member, Wire
from tests.support.brokers import ROOT, Brokers, wait_until

FIXTURES = ROOT / "tests" / "fixtures"
LAST_BATCH = '[{"key_b64":"/w==","value":null,"timestamp":5},{"value":"","headers":[["h","1"],["h",null]]}]'


def test_the_current_format_has_a_fixture():
    assert (FIXTURES / f"format-{FORMAT_VERSION}").is_dir()


@pytest.mark.parametrize(("kind", "nodes"), [("single", 1), ("cluster", 3)])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_each_format_opens_whole(tmp_path, version, kind, nodes):
    shutil.copytree(FIXTURES / f"format-{version}" / kind, tmp_path / "data" / ("node-1" if nodes == 1 else ""))
    with Brokers(tmp_path / "data", nodes) as brokers:

        def at_leader(topic, line):
            return wait_until(lambda: (answer := brokers.ask(line, brokers.leader(topic))).code == "OK" and answer)

        assert brokers.ok("LIST_TOPICS")["topics"] == ["binary", "compacted", "json"]
        for topic in ("json", "binary"):
            config = brokers.ok(f"DESCRIBE_TOPIC {topic}")["config"]
            assert (config["format"], config["segment_bytes"], config["replicas"]) == (topic, 400, nodes)
            fetched = at_leader(topic, f"FETCH {topic} 0 0")
            assert fetched.values == ["café 0", "café 1", "café 2", "café 3", None, ""]
            assert (fetched.records[4]["key_b64"], fetched.records[4]["timestamp"]) == ("/w==", 5)
            assert fetched.records[5]["headers"] == [["h", "1"], ["h", None]]
            assert at_leader(topic, f"PRODUCE_BATCH {topic} 0 producer=7 sequence=0 {LAST_BATCH}")["offset"] == 4
            assert at_leader(topic, f"PRODUCE {topic} 0 new")["offset"] == 6

        def compacted():  # offset 0 was replaced, and was stored only because it began an epoch
            return [record["offset"] for record in at_leader("compacted", "FETCH compacted 0 0").records]

        assert compacted() in ([0, 2, 3, 4], [2, 3, 4])
        assert brokers.ok("LIST_GROUPS")["groups"] == ["billing"]
        first = brokers.ok("DESCRIBE_GROUP billing")["offsets"][0]
        assert (first["topic"], first["owner"], first["next_offset"]) == ("json", "ann", 3)
        assert all(brokers.ok("STATS", node)["damaged"] == [] for node in brokers.ports)


def test_format_1_keeps_its_tickets(tmp_path):
    shutil.copytree(FIXTURES / "format-1" / "tickets", tmp_path / "data" / "node-1")
    with Brokers(tmp_path / "data") as broker:
        for ticket in ("admin:1", "ann:2", "grower:5", "refused:2"):
            assert broker.ask(f"DELETE_TOPIC orders ticket={ticket}").code == "OVERTAKEN"
        view = broker.ok("JOIN_GROUP billing ann orders session_ms=60000 ticket=ann:3")  # known as the same process
        assert (view["generation"], view["assignment"]) == (2, {"orders": [0, 1]})
        assert broker.ok("FETCH_OFFSET billing orders 0")["next_offset"] == 3


@pytest.mark.slow
def test_format_2_keeps_altered_settings_deleted_records_and_what_compaction_left(tmp_path):
    shutil.copytree(FIXTURES / "format-2" / "over-time", tmp_path / "data" / "node-1")
    with Brokers(tmp_path / "data") as broker:
        config = broker.ok("DESCRIBE_TOPIC trimmed")["config"]
        assert (config["max_message_bytes"], config["message_timestamp_type"]) == (50, "LogAppendTime")
        assert [broker.ok(f"FETCH trimmed {number} earliest").values for number in (0, 1)] == [["b", "c"], ["c"]]
        for topic in ("json", "binary"):
            assert [(row["offset"], row["value"]) for row in broker.ok(f"FETCH {topic} 0 0").records] == [(2, "kept")]
            assert broker.ok(f"PRODUCE_BATCH {topic} 0 producer=7 sequence=0 [{{}},{{}},{{}}]")["offset"] == 0
            assert broker.servers[1].broker.hosted_partition(topic, 0).log.horizon == 4
            assert broker.ok(f"PRODUCE {topic} 0 new")["offset"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("group", ["snapshot", "log"])
def test_format_2_keeps_kafka_clients_their_bytes_and_their_commits(tmp_path, group):
    shutil.copytree(FIXTURES / "format-2" / "kafka-groups", tmp_path / "data" / "node-1")
    with Brokers(tmp_path / "data") as broker, Wire(broker.port) as wire:
        [described] = wire.call("DescribeGroups", groups=[group])["groups"]
        [row], ann = described["members"], Member(wire, group, instance="pod 1")  # another held up a round, and is gone
        assert (described["state"], described["protocol"], row["instance"]) == ("Stable", "range", "pod 1")
        assert row["subscription"] == ann.subscription(user_data=b"\xfftasks")
        assert row["assignment"] == ann.assignment([0, 1, 2], b"\0standby")
        assert (ann.join(), ann.generation) == ([0, 1, 2], 2)
        parts = wire.call("OffsetFetch", group=group, topics=None)["topics"][0]["partitions"]
        assert [(part["offset"], part["metadata"]) for part in parts] == [(3, "café"), (-2, "café")]
        mixed = f"{group}-mixed"
        assert broker.ok(f"HEARTBEAT {mixed} typist")["pending"] == {mixed: [1]}
        assert broker.ok(f"FETCH_OFFSETS {mixed}")["offsets"] == [{"topic": group, "partition": 1, "next_offset": 2}]


def test_format_2_keeps_a_partition_that_was_never_written(tmp_path):
    shutil.copytree(FIXTURES / "format-2" / "new-log", tmp_path / "data" / "node-1")
    with Brokers(tmp_path / "data") as broker:
        assert [broker.ok(f"PRODUCE orders {number} next")["offset"] for number in (0, 1)] == [0, 1]
        assert broker.ok("FETCH orders 1 0").values == ["only", "next"]


def test_format_2_keeps_the_producers_that_few_state_files_hold(tmp_path):
    shutil.copytree(FIXTURES / "format-2" / "many-producers", tmp_path, dirs_exist_ok=True)
    with PartitionLog(tmp_path) as log:
        assert [record.value for record in log.read(log.log_start)] == [b"%d" % number for number in range(20, 46)]
        retries = [NewBatch(Records([None], [b"again"]), Origin(number, 0, 0)) for number in range(46)]
        assert log.append_batches(retries, 0) == list(range(46))
