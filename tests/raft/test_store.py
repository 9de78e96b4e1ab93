import errno
import itertools
import json
import shutil
import zlib

import pytest

from raft.log import RaftRecord, Snapshot, Vote
from raft.store import RaftStore
from storage.disk import Disk
from storage.errors import StorageError, UncertainWriteError
from tests.raft.disks import Crash, FlakyDisk
from tests.raft.scripted import records

FILES = {"metadata.json": '{"é": 1}\n'.encode(), "empty.dat": b""}


def open_store(directory, disk=None, node_id=1, voters=(1, 2, 3)):
    return RaftStore(directory, node_id, voters, disk or FlakyDisk())


def filled(directory, disk=None):
    """Records 1 and 2, each written alone, and then 3 and 4 in one write."""
    store = open_store(directory, disk)
    store.save_vote(Vote(5, 2))
    for first, terms in [(1, [1]), (2, [1]), (3, [2, 2])]:
        store.save_records(first, list(records(*terms, first=first)))
    return store


def contents(store):
    durable = store.durable
    return durable.vote, durable.snapshot, durable.log.base_index, durable.log.base_term, durable.log.records


def start_error(directory, **options):
    with pytest.raises(StorageError) as caught:
        open_store(directory, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_everything_comes_back_from_a_real_disk(tmp_path):
    store = filled(tmp_path / "new" / "raft", Disk())
    store.save_records(4, [RaftRecord(4, 3, "x", {"text": "日本\n\u2028\ud800", "crc": "0"})])
    store.save_snapshot(Snapshot(3, 2, FILES), keep=1)
    assert [record.index for record in store.durable.log.records] == [3, 4]
    assert contents(open_store(tmp_path / "new" / "raft", Disk())) == contents(store)
    assert (tmp_path / "new/raft/snapshot-0000000003/metadata.json").read_bytes() == FILES["metadata.json"]


def test_each_line_is_json_that_ends_in_the_crc_of_what_precedes_it(tmp_path):
    filled(tmp_path)
    lines = (tmp_path / "log.jsonl").read_bytes().splitlines()
    assert [json.loads(line).get("index") for line in lines] == [None, 1, 2, 3, 4]
    for line in lines:
        assert int(json.loads(line)["crc"], 16) == zlib.crc32(line.rpartition(b',"crc"')[0])


@pytest.mark.parametrize("filler", [b"", b"\0"])
def test_a_tail_cut_or_zeroed_at_any_byte_keeps_every_whole_record_and_can_be_appended_to(tmp_path, filler):
    filled(tmp_path)
    path = tmp_path / "log.jsonl"
    whole = path.read_bytes()
    for size in range(whole.index(b"\n") + 1, len(whole) + 1):
        path.write_bytes(whole[:size] + filler * (len(whole) + 9 - size))
        store = open_store(tmp_path)
        count = whole[: size if filler else size + 1].count(b"\n") - 1  # a line that lacks only its newline is whole
        assert store.durable.log.records == list(records(1, 1, 2, 2)[:count])
        store.save_records(count + 1, list(records(5, first=count + 1)))
        assert contents(open_store(tmp_path)) == contents(store)


def test_a_hole_is_cut_in_the_last_write_and_refused_in_an_earlier_one(tmp_path):
    filled(tmp_path)
    path = tmp_path / "log.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b'"index":3', b"\0" * 9))
    assert open_store(tmp_path).durable.log.last_index == 2
    path.write_bytes(whole.replace(b'"index":2', b"\0" * 9))
    assert "is damaged at byte" in start_error(tmp_path)


def test_any_flipped_byte_is_refused_by_file_and_position_and_left_alone(tmp_path):
    filled(tmp_path)
    path = tmp_path / "log.jsonl"
    whole = path.read_bytes()
    for position in range(len(whole)):
        damaged = whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]
        path.write_bytes(damaged)
        line_start = whole.rfind(b"\n", 0, position) + 1
        assert f"{path} is damaged at byte {line_start}:" in start_error(tmp_path)
        assert path.read_bytes() == damaged


def test_a_missing_line_is_refused(tmp_path):
    filled(tmp_path)
    lines = (tmp_path / "log.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "log.jsonl").write_bytes(b"".join(lines[:2] + lines[3:]))
    assert "record 3 cannot follow record 1" in start_error(tmp_path)


@pytest.mark.parametrize("content", [None, b"", b"{}"])
@pytest.mark.parametrize(
    "name", ["state.json", "log.jsonl", "snapshot-0000000003/manifest.json", "snapshot-0000000003/metadata.json"]
)
def test_a_missing_or_damaged_file_is_refused_by_name(tmp_path, name, content):
    filled(tmp_path).save_snapshot(Snapshot(3, 2, FILES), keep=0)
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert str(tmp_path / name) in start_error(tmp_path)


def test_a_missing_snapshot_is_not_read_as_an_empty_one(tmp_path):
    filled(tmp_path).save_snapshot(Snapshot(3, 2, FILES), keep=0)
    shutil.rmtree(tmp_path / "snapshot-0000000003")
    assert "lacks the snapshot" in start_error(tmp_path)


def test_a_vote_older_than_the_log_is_refused(tmp_path):
    filled(tmp_path).save_vote(Vote(1))
    assert "older than the log" in start_error(tmp_path)


def test_other_voters_or_another_node_are_refused_naming_both(tmp_path):
    filled(tmp_path)
    assert "voters [1, 2, 3], not [1, 2]" in start_error(tmp_path, voters=[2, 1])
    assert "node 1, not node 2" in start_error(tmp_path, node_id=2)
    assert open_store(tmp_path, voters=[3, 2, 1]).durable.vote == Vote(5, 2)


def test_an_unusable_directory_gets_one_line(tmp_path):
    (tmp_path / "file").touch()
    assert "choose another data directory" in start_error(tmp_path / "file")
    filled(tmp_path / "raft")
    disk = FlakyDisk()
    disk.fail("open", errno.EACCES)
    assert "permissions" in start_error(tmp_path / "raft", disk=disk)


def test_unknown_files_are_left_alone(tmp_path):
    (tmp_path / "snapshot-notes").mkdir()
    filled(tmp_path).save_snapshot(Snapshot(3, 2, FILES), keep=0)
    assert open_store(tmp_path).durable.snapshot.last_index == 3 and (tmp_path / "snapshot-notes").exists()


CHANGES = {
    "vote": lambda store: store.save_vote(Vote(6, 3)),
    "append": lambda store: store.save_records(5, list(records(5, 5, first=5))),
    "conflict": lambda store: store.save_records(4, list(records(5, first=4))),
    "own snapshot": lambda store: store.save_snapshot(Snapshot(4, 2, FILES), keep=1),
    "leader's snapshot, past the log": lambda store: store.save_snapshot(Snapshot(9, 4, FILES), keep=0),
    "leader's snapshot, against the log": lambda store: store.save_snapshot(Snapshot(3, 4, FILES), keep=0),
}


def with_snapshot(directory):
    disk = FlakyDisk()
    store = filled(directory, disk)
    store.save_snapshot(Snapshot(2, 1, {"old": b"old"}), keep=0)
    return store, disk


@pytest.mark.parametrize("change", CHANGES)
def test_nothing_is_left_unsynced(tmp_path, change):
    store, disk = with_snapshot(tmp_path)
    CHANGES[change](store)
    assert disk.unsynced == set()
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("change", CHANGES)
def test_a_crash_at_any_step_leaves_the_old_state_or_the_new(tmp_path, change):
    store, _ = with_snapshot(tmp_path / "whole")
    old = contents(store)
    CHANGES[change](store)
    new = contents(store)
    allowed = [old, new] + [(*new[:2], *old[2:])] * (change == "own snapshot")  # with the log not yet shortened
    for step in itertools.count():
        store, disk = with_snapshot(tmp_path / str(step))
        disk.fail_at_step(step, Crash())
        try:
            CHANGES[change](store)
            break
        except Crash:
            assert contents(open_store(tmp_path / str(step))) in allowed
            assert len(list((tmp_path / str(step)).glob("snapshot*"))) == 1
    assert step >= 3


def test_a_crash_at_any_step_of_the_first_start_is_harmless(tmp_path):
    for step in itertools.count():
        disk = FlakyDisk()
        disk.fail_at_step(step, Crash())
        try:
            open_store(tmp_path / str(step), disk)
            break
        except Crash:
            assert open_store(tmp_path / str(step)).durable.vote == Vote()
    assert step > 10


@pytest.mark.parametrize("change", CHANGES)
def test_an_error_at_any_step_is_uncertain_only_for_a_sync_and_otherwise_can_be_retried(tmp_path, change):
    store, disk = with_snapshot(tmp_path / "whole")
    start = len(disk.history)
    CHANGES[change](store)
    for step in range(len(disk.history) - start):
        directory = tmp_path / str(step)
        store, disk = with_snapshot(directory)
        disk.fail_at_step(step, OSError(errno.EIO, "Input/output error"))
        try:
            CHANGES[change](store)
        except StorageError as error:
            was_sync = disk.history[start + step][0].startswith("sync")
            assert isinstance(error, UncertainWriteError) == was_sync
            if was_sync:
                assert not any(operation.startswith("sync") for operation, _ in disk.history[start + step + 1 :])
                continue
            shutil.copytree(directory, tmp_path / f"{step}-copy")
            assert contents(open_store(tmp_path / f"{step}-copy")) == contents(store)
            CHANGES[change](store)
        after = store.durable.log.last_index + 1
        store.save_records(after, list(records(5, first=after)))
        assert contents(open_store(directory)) == contents(store)


def test_a_write_that_runs_out_of_room_at_any_byte_is_rolled_back(tmp_path):
    store, disk = with_snapshot(tmp_path)
    before = (tmp_path / "log.jsonl").read_bytes()
    for room in range(130):
        disk.room = room
        with pytest.raises(StorageError, match="No space") as caught:
            CHANGES["append"](store)
        assert type(caught.value) is StorageError and disk.unsynced == set()
        assert (tmp_path / "log.jsonl").read_bytes() == before


def test_a_roll_back_that_fails_is_uncertain(tmp_path):
    store, disk = with_snapshot(tmp_path)
    disk.room = 100
    disk.fail("truncate")
    with pytest.raises(UncertainWriteError):
        CHANGES["append"](store)


def test_a_full_disk_does_not_stop_a_start_even_with_a_torn_tail(tmp_path):
    filled(tmp_path)
    with open(tmp_path / "log.jsonl", "ab") as file:
        file.write(b'{"index":5,')
    disk = FlakyDisk()
    disk.room = 0
    store = open_store(tmp_path, disk)
    disk.room = None
    CHANGES["append"](store)
    assert open_store(tmp_path).durable.log.last_index == 6
