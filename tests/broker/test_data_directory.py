"""What a broker makes of the data directory that it finds, and of a disk that misbehaves."""

import contextlib
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker import KafkaServer, StartError
from broker.kafka.errors import Code
from client.cluster.connection import Connection
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from storage.__main__ import main as storage_tool
from storage.guarded_disk import RESERVE_BYTES
from storage.partition_metadata import read_partition_metadata
from tests.broker.kafka.wire import Wire
from tests.storage.logs import snapshot
from tests.support.brokers import Brokers, wait_until
from tests.support.disks import FaultyDisk


def segment(brokers, topic="orders", partition=0):
    return brokers.data_dir() / topic / f"partition-{partition}" / "0000000000.log"


def test_a_log_written_in_an_editor_is_adopted_above_its_highest_epoch(tmp_path):
    brokers = Brokers(tmp_path)
    path = segment(brokers, "prepared", 1)
    path.parent.mkdir(parents=True)
    path.write_bytes(
        b'\xef\xbb\xbf{"offset": 0, "value": "caf\xc3\xa9"}\r\n\r\n{"offset": 1, "epoch": 7, "value": "b"}'
    )
    (brokers.data_dir() / "lost+found").mkdir()
    (brokers.data_dir() / ".DS_Store").write_bytes(b"\0")
    with brokers:
        assert brokers.ok("LIST_TOPICS")["topics"] == ["prepared"]
        assert brokers.ok("PRODUCE prepared 1 c")["offset"] == 2
        brokers.restart()
        records = brokers.ok("FETCH prepared 1 0").records
        assert [record["value"] for record in records] == ["café", "b", "c"] and records[2]["epoch"] > 7
        assert brokers.ok("FETCH prepared 0 0")["lines"] == 0


def test_losing_the_metadata_loses_no_record(single, talk):
    talk.ok("CREATE_TOPIC packed format=binary")
    talk.ok("PRODUCE packed 0 kept")
    single.stop()
    shutil.rmtree(single.data_dir() / "__broker" / "raft")
    single.start()
    assert single.ok("FETCH packed 0 0").values == ["kept"]
    assert len(single.ok("DESCRIBE_TOPIC orders")["partitions"]) == 2


def test_an_interrupted_deletion_is_finished_but_a_copy_is_not_deleted(single, talk, tmp_path):
    talk.ok("PRODUCE orders 0 precious")
    shutil.copytree(single.data_dir() / "orders", tmp_path / "copy")
    talk.ok("DELETE_TOPIC orders")
    single.stop()
    for name in ("orders", "backup"):
        shutil.copytree(tmp_path / "copy", single.data_dir() / name)
    single.start()
    assert not (single.data_dir() / "orders").exists()
    assert single.ok("LIST_TOPICS")["topics"] == ["backup"]
    assert single.ok("FETCH backup 0 0").values == ["precious"]


def test_a_log_that_is_opened_over_a_deleted_topics_starts_empty(single, talk, tmp_path):
    topic = single.data_dir() / "orders"
    talk.ok("PRODUCE orders 0 deleted")
    shutil.copytree(topic / "partition-0", tmp_path / "copy")
    talk.ok("DELETE_TOPIC orders")
    shutil.copytree(tmp_path / "copy", topic / "partition-0")  # as if its deletion had failed
    talk.ok("CREATE_TOPIC orders 2")
    assert [talk.ok(f"PRODUCE orders {number} new")["offset"] for number in (0, 1)] == [0, 0]


def test_a_torn_tail_is_cut_kept_and_logged(single, talk, caplog):
    talk.ok("PRODUCE orders 0 whole")
    single.stop()
    with segment(single).open("ab") as file:
        file.write(b'{"offset":1,"timest')
    single.start()
    assert single.ok("PRODUCE orders 0 next")["offset"] == 1
    assert [path.read_bytes() for path in segment(single).parent.glob("*.torn")] == [b'{"offset":1,"timest']
    assert "cut a torn tail of 19 bytes" in caplog.text


def test_damage_stops_one_partition_and_says_how_to_keep_an_edit(single, talk):
    for line in ("PRODUCE orders 0 one", "PRODUCE orders 0 two", "PRODUCE orders 1 fine"):
        talk.ok(line)
    single.stop()
    first, second = segment(single).read_bytes().splitlines(keepends=True)
    segment(single).write_bytes(first.replace(b"one", b"ONE") + second)
    single.start()
    for line in ("FETCH orders 0 0", "PRODUCE orders 0 three", "OFFSETS orders 0 local=true"):
        refusal = single.ask(line)
        assert refusal.code == "CORRUPT_LOG"
        assert "0000000000.log is damaged at byte 0" in refusal["message"] and 'remove its "crc"' in refusal["message"]
    assert single.ok("FETCH orders 1 0").values == ["fine"]
    assert single.ok("STATS")["damaged"] == ["orders/0"]
    single.stop()
    edited = {name: value for name, value in json.loads(first.replace(b"one", b"ONE")).items() if name != "crc"}
    segment(single).write_bytes(json.dumps(edited).encode() + b"\n" + second)
    single.start()
    assert single.ok("FETCH orders 0 0").values == ["ONE", "two"]


EDITS = {
    "saved anew": lambda path: (
        path.with_name("new").write_bytes(path.read_bytes()) and path.with_name("new").replace(path)
    ),
    "added to": lambda path: path.write_bytes(path.read_bytes() + b'{"offset":1}\n'),
    "removed": lambda path: path.unlink(),
}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows itself refuses to replace an open file")
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_no_write_is_acknowledged_into_a_segment_that_was_changed_under_the_broker(single, talk, edit):
    talk.ok("PRODUCE orders 0 a")
    edit(segment(single))
    for _ in range(2):
        refusal = talk.ask("PRODUCE orders 0 b")
        assert refusal.code == "STORAGE_ERROR" and "while the broker was running" in refusal["message"]
    talk.ok("PRODUCE orders 1 elsewhere")


def test_damage_that_a_read_finds_names_its_line_and_ends_writes(single, talk):
    talk.ok('PRODUCE_BATCH orders 0 [{"value":"one"},{"value":"two"}]')
    segment(single).write_bytes(segment(single).read_bytes().replace(b"two", b"TWO"))
    assert "see line 2" in talk.ask("FETCH orders 0 0")["message"]
    assert talk.ask("PRODUCE orders 0 three").code == "CORRUPT_LOG"


@pytest.mark.parametrize(
    ("remove", "warning"),
    [
        (lambda path: shutil.rmtree(path.parent), "orders/0 has no directory"),
        (lambda path: [file.unlink() for file in list(path.parent.iterdir())], "orders/0 has no directory"),
        (lambda path: path.write_bytes(b""), "describes records that are gone"),
    ],
)
def test_records_deleted_by_hand_are_warned_of_at_the_next_start(single, talk, caplog, remove, warning):
    talk.ok("PRODUCE orders 0 a")
    talk.ok("COMMIT_OFFSET g orders 0 1")
    single.restart()
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    single.stop()
    remove(segment(single))
    single.start()
    assert warning in caplog.text and "group g has committed offset 1 of orders/0, which ends at 0" in caplog.text


@pytest.mark.parametrize("stored_as", ["json", "binary"])
def test_a_missing_segment_is_reported_and_nothing_is_served_until_repair_accepts_it(single, talk, caplog, stored_as):
    talk.ok(f"CREATE_TOPIC small segment_bytes=1 format={stored_as}")
    for value in "abc":
        talk.ok(f"PRODUCE small 0 {value}")
    single.stop()
    directory = segment(single, "small").parent
    for path in list(directory.glob("0000000001.*")):
        path.unlink()
    single.start()
    assert "LOST" in caplog.text and "offsets 1 to 1" in caplog.text
    for line in ("FETCH small 0 0", "FETCH small 0 2", "PRODUCE small 0 d"):
        refusal = single.ask(line)
        assert refusal.code == "CORRUPT_LOG" and "offsets 1 to 1" in refusal["message"]
    with Connection("127.0.0.1", single.port, protocol="binary") as binary, pytest.raises(MiniKafkaError, match="LOST"):
        binary.call(KafkaCommand.FETCH, topic="small", partition=0, offset=0)
    with Wire(single.port) as kafka:
        assert kafka.fetch("small", {0: 0})[0]["error"] == Code.CORRUPT_MESSAGE
    single.stop()
    assert storage_tool(["repair", str(directory)]) == 0
    single.start()
    assert single.ok("FETCH small 0 0").values == ["a", "c"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows itself refuses to remove an open file")
@pytest.mark.parametrize("traffic", ["a read", pytest.param("none", marks=pytest.mark.slow)])
def test_a_segment_deleted_under_the_broker_is_noticed_without_a_write(single, talk, traffic):
    talk.ok("PRODUCE orders 0 a")
    segment(single).unlink()
    if traffic == "none":
        wait_until(lambda: talk.ok("STATS")["damaged"])
    refusal = talk.ask("FETCH orders 0 0")
    assert refusal.code == "STORAGE_ERROR"
    assert "0000000000.log was deleted while the broker was running" in refusal["message"]
    assert talk.ok("STATS")["damaged"] == ["orders/0"]


def copy_over(path):
    shutil.copytree(path, path.with_name("copy"))
    shutil.copytree(path.with_name("copy"), path, dirs_exist_ok=True, copy_function=shutil.copyfile)


def swap_for_a_copy(path):
    shutil.copytree(path.rename(path.with_name("moved")), path)


REMOVALS = {
    "deleted": shutil.rmtree,
    "moved": lambda path: path.rename(path.with_name("moved")),
    "only __broker": lambda path: shutil.rmtree(path / "__broker"),
    "swapped for a copy": swap_for_a_copy,
    "copied over": copy_over,
}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows itself refuses to remove an open file")
@pytest.mark.parametrize(
    "then", ["CREATE_TOPIC more", "PRODUCE orders 0 b", "stop", pytest.param("nothing", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("remove", REMOVALS.values(), ids=REMOVALS)
def test_a_broker_whose_directory_goes_away_halts_and_writes_nothing_more(single, talk, caplog, remove, then):
    talk.ok("PRODUCE orders 0 a")
    broker = single.servers[1].broker
    with broker.data.disk._reserve_lock, broker.replica_manager.all()[0].log.segments():  # no chore is in mid-write
        remove(single.data_dir())
    before = snapshot(single.directory)
    if then not in ("stop", "nothing"):
        with contextlib.suppress(ConnectionError):
            assert talk.ask(then).code != "OK"
    if then != "stop":
        wait_until(lambda: broker.failure)
    single.stop()
    [line] = [record.getMessage() for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
    assert "halts" in line and "was deleted, moved or replaced while the broker was running" in line
    assert snapshot(single.directory) == before
    single.start()
    single.ok("CREATE_TOPIC more")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows itself refuses to remove an open file")
def test_a_second_broker_at_the_same_path_is_not_written_into(single, talk):
    talk.ok("PRODUCE orders 0 first")
    shutil.rmtree(single.data_dir())
    with Brokers(single.directory) as second:
        second.ok("CREATE_TOPIC orders")
        second.ok("PRODUCE orders 0 other")
        with contextlib.suppress(ConnectionError):
            assert talk.ask("DELETE_TOPIC orders").code != "OK"
        single.stop()
        second.restart()
        assert second.ok("FETCH orders 0 0").values == ["other"]


def test_no_snapshot_is_left_where_the_other_raft_files_were_deleted(single, talk):
    talk.ok("PRODUCE orders 0 kept")
    shutil.rmtree(single.data_dir() / "__broker" / "raft")
    single.restart()
    assert single.ok("FETCH orders 0 0").values == ["kept"]


def test_a_damaged_topic_can_still_be_deleted(single, talk):
    single.stop()
    segment(single).write_bytes(b"not a record\n")
    single.start()
    single.ok("DELETE_TOPIC orders")
    assert not (single.data_dir() / "orders").exists()


def test_a_directory_is_refused_if_locked_newer_or_another_nodes(single):
    with pytest.raises(StartError, match="another broker is using"):
        KafkaServer(single.config(1, port=0))
    single.stop()
    with pytest.raises(StartError, match="belongs to node 1, not node 2"):
        KafkaServer(single.config(1, node_id=2))
    identity = single.data_dir() / "__broker" / "identity.json"
    identity.write_text(json.dumps({**json.loads(identity.read_text()), "format_version": 99}))
    with pytest.raises(StartError, match="format version 99"):
        KafkaServer(single.config(1))


@pytest.fixture
def faulty(tmp_path):
    disk = FaultyDisk()
    with Brokers(tmp_path, disks={1: disk}) as brokers:
        brokers.ok("CREATE_TOPIC orders 2")
        brokers.ok("PRODUCE orders 0 before")
        yield brokers, disk


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(faulty):
    brokers, disk = faulty
    disk.full = True
    for line in ("PRODUCE orders 0 refused", "CREATE_TOPIC more", "COMMIT_OFFSET g orders 0 1"):
        assert brokers.ask(line).code == "STORAGE_ERROR", line
    assert brokers.ok("FETCH orders 0 0").values == ["before"]
    disk.full = False
    assert brokers.ok("PRODUCE orders 0 after")["offset"] == 1
    brokers.ok("CREATE_TOPIC more")
    brokers.restart()
    assert brokers.ok("FETCH orders 0 0").values == ["before", "after"]


@pytest.mark.parametrize("keep_names", [False, True])
def test_a_power_cut_keeps_the_settings_of_a_topic_that_was_never_written(faulty, keep_names):
    brokers, disk = faulty
    brokers.ok("CREATE_TOPIC unused format=binary cleanup=compact")
    brokers.stop()
    disk.power_cut(keep_names=keep_names)
    brokers.start()
    assert brokers.ok("PRODUCE unused 0 key=k first")["offset"] == 0
    brokers.stop()
    disk.power_cut()
    brokers.start()
    assert brokers.ok("FETCH unused 0 0").values == ["first"]
    assert read_partition_metadata(disk, brokers.data_dir() / "unused" / "partition-0").format == "binary"


def fill_up(brokers):
    """Produce until refused, and then commit offsets until refused."""
    with brokers.talk() as talk:
        for size in (50_000, 1000):
            while (answer := talk.ask("PRODUCE orders 0 " + "x" * size)).code == "OK":
                pass
        assert answer.code == "STORAGE_ERROR"
        offset = 0
        while (answer := talk.ask(f"COMMIT_OFFSET g orders 0 {offset % 2}")).code == "OK":
            offset += 1
        assert answer.code == "STORAGE_ERROR"


@pytest.mark.parametrize(("killed", "starts"), [(True, 3), pytest.param(False, 160, marks=pytest.mark.slow)])
def test_a_full_disk_never_stops_a_start_a_read_or_a_deletion(tmp_path, monkeypatch, killed, starts):
    """160 starts that each used up a block of the reserve would leave none of it."""
    disk = FaultyDisk()
    disk.capacity = tmp_path, RESERVE_BYTES + 200_000
    with Brokers(tmp_path, disks={1: disk}) as brokers:
        brokers.ok("CREATE_TOPIC orders")
        brokers.ok("PRODUCE orders 0 first")
        for _ in range(starts):
            fill_up(brokers)
            if killed:  # no snapshot at the end, and a write half made
                monkeypatch.setattr(brokers.servers[1].broker.raft, "_halted", True)
            brokers.stop()
            if killed:
                with segment(brokers).open("ab") as file:
                    file.write(b'{"offset":')
            brokers.start()
            assert brokers.ok("FETCH orders 0 0 1").values == ["first"]
        fill_up(brokers)
        brokers.ok("DELETE_TOPIC orders")
        brokers.ok("CREATE_TOPIC fresh")
        brokers.ok("PRODUCE fresh 0 room")


def test_a_broker_that_finds_no_room_at_all_says_so(faulty):
    brokers, disk = faulty
    brokers.stop()
    disk.full = True
    with pytest.raises(StartError, match="No space left"):
        brokers.start()


def test_a_small_topic_does_not_wait_for_a_large_ones_directories(faulty, monkeypatch):
    """It waits only for those that are being made at that moment."""
    monkeypatch.setattr("broker.replication.replica_manager._OPENED_TOGETHER", 5)
    brokers, disk = faulty
    groups, make_directories = [], disk.make_directories
    monkeypatch.setattr(
        disk, "make_directories", lambda *group: groups.append(group[0].name) or make_directories(*group)
    )
    with ThreadPoolExecutor() as pool, disk.stalled(brokers.data_dir() / "large") as first:
        large = pool.submit(brokers.ask, "CREATE_TOPIC large 6")
        assert first.reached.wait(30)
        small = pool.submit(brokers.ask, "CREATE_TOPIC small")
        wait_until(lambda: "small" in brokers.ok("LIST_TOPICS")["topics"])
        first.release()
    assert small.result().code == large.result().code == brokers.ask("PRODUCE large 5 x").code == "OK"
    assert groups == ["large", "small", "large"]


def test_a_failed_fsync_is_never_acknowledged_and_ends_writes_to_that_log(faulty):
    brokers, disk = faulty
    disk.fail_sync = lambda path: "partition-0" in str(path)
    assert brokers.ask("PRODUCE orders 0 doubtful").code == "OUTCOME_UNKNOWN"
    disk.fail_sync = lambda path: False
    assert brokers.ask("PRODUCE orders 0 refused").code == "STORAGE_ERROR"
    assert brokers.ok("FETCH orders 0 0").values == ["before"]
    brokers.ok("PRODUCE orders 1 elsewhere")


def test_one_partitions_slow_disk_stalls_no_other_and_no_read(faulty):
    brokers, disk = faulty
    with ThreadPoolExecutor() as pool:
        with disk.stalled(segment(brokers).parent) as stall:
            slow = pool.submit(brokers.ask, "PRODUCE orders 0 slow")
            assert stall.reached.wait(30)
            brokers.ok("PRODUCE orders 1 quick")
            brokers.ok("CREATE_TOPIC more")
            assert brokers.ok("FETCH orders 0 0").values == ["before"]  # and not the record that is still unsynced
            assert not slow.done()
        assert slow.result()["offset"] == 1
