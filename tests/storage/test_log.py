"""Appending, reading, rolling, indexing and truncating, on a disk that behaves."""

import random
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from storage import CorruptLogError, KafkaRecord, LogSegment, OffsetOutOfRangeError, PartitionLog, StorageError, segment
from storage.batch import NewBatch
from storage.config import FORMATS
from storage.errors import InvalidRecordError
from storage.events import EventKind, EventLog
from storage.index import OffsetIndex
from storage.record import ANONYMOUS, MAX_BATCH_RECORDS, Origin, Records
from storage.tools.inspect import MAX_SHOWN, locate, segment_table
from tests.storage.logs import (
    NOW,
    batch,
    everything,
    fill,
    flipped,
    offsets,
    put,
    remove_derived,
    segment_files,
    snapshot,
    stored_batches,
    values,
)


def test_records_come_back_after_a_restart_and_offsets_go_on(open_log):
    with open_log() as log:
        assert put(log, b"tea", None, b"", keys=[b"alice", b"", None], epoch=2) == 0
    log = open_log()
    assert log.read(0) == [
        KafkaRecord(0, NOW, b"alice", b"tea", (), 2),
        KafkaRecord(1, NOW, b"", None, (), 2),
        KafkaRecord(2, NOW, None, b"", (), 2),
    ]
    assert log.append(b"next") == 3


def test_a_record_larger_than_a_segment_or_a_read_comes_back_whole(open_log):
    big = bytes(range(256)) * 4096
    with open_log(segment_bytes=1000) as log:
        for value in (b"before", big, b"after"):
            put(log, value)
    assert values(open_log()) == [b"before", big, b"after"]


def test_reads_stop_at_the_end_and_refuse_what_lies_outside(open_log):
    log = open_log()
    fill(log, 2)
    put(log, b"unsynced", sync=False)
    assert (offsets(log), log.read(3)) == ([0, 1], [])
    for offset in (-1, 4):
        with pytest.raises(OffsetOutOfRangeError):
            log.read(offset)


def test_a_closed_log_refuses_everything(open_log):
    log = open_log()
    log.close()
    for action in (lambda: log.append(b"x"), lambda: log.read(0), lambda: log.restart_at(4)):
        with pytest.raises(StorageError, match="closed"):
            action()


@pytest.mark.parametrize(
    ("bad", "epoch"),
    [
        (batch(), 0),
        (batch(*[b""] * (MAX_BATCH_RECORDS + 1)), 0),
        (batch(b"x"), -1),
        (batch(b"x", timestamps=[-2]), 0),
        (batch(b"x", origin=Origin(7, -1, 0)), 0),
        (batch(b"x", origin=Origin(2**63, 0, 0)), 0),
    ],
)
def test_what_could_not_be_read_back_is_not_written(open_log, bad, epoch):
    log = open_log()
    with pytest.raises(InvalidRecordError):
        log.append_batches([batch(b"good"), bad], epoch)
    assert log.log_end == 0


def test_segments_roll_between_batches_and_are_named_for_their_first_offset(open_log, directory):
    log = open_log(segment_bytes=700)
    assert log.append_batches([batch(b"a", b"b", b"c")] * 20, 0) == list(range(0, 60, 3))
    paths = segment_files(directory)
    assert len(paths) > 2
    for path in paths:
        assert path.stat().st_size <= 700
        assert log.config.batch_type.parse(path.read_bytes(), True).batches[0][1].offsets[0] == int(path.stem)
    assert segment_table(log) == [
        {"file": path.name, "base_offset": int(path.stem), "size": path.stat().st_size} for path in paths
    ]


def test_any_read_gives_what_slicing_a_list_would(open_log):
    rng = random.Random(1)
    log = open_log(segment_bytes=1500, index_interval=4)
    for _ in range(30):
        fill(log, 1, each=rng.randint(1, 7))
    for _ in range(300):
        start, end = sorted(rng.choices(range(log.log_end + 1), k=2))
        max_records, max_bytes = rng.randint(1, 40), rng.choice([1, 300, 10**6])
        found = [row.value for part in log.read_batches(start, end, max_records, max_bytes) for row in part.records()]
        expected = [b"value %d" % offset for offset in range(start, end)][:max_records]
        assert found == (expected if max_bytes == 10**6 else expected[: max(1, len(found))])
        assert max_bytes > 1 or len(found) <= 1


def test_concurrent_writers_get_each_offset_once(open_log):
    log = open_log(segment_bytes=3000)
    with ThreadPoolExecutor(8) as pool:
        given = list(pool.map(log.append, (b"%d" % number for number in range(200))))
    assert {record.offset: int(record.value) for record in everything(log)} == dict(zip(given, range(200)))
    assert sorted(given) == list(range(200))


def test_the_synced_end_never_runs_ahead_of_what_can_be_read(open_log, monkeypatch):
    log, track, seen = open_log(fsync=False), LogSegment.track, []
    monkeypatch.setattr(LogSegment, "track", lambda *args: (seen.append(log.synced_end), track(*args)))
    fill(log, 2)
    assert seen == [0, 1]


def test_a_segment_appends_and_reads_by_itself(disk, tmp_path, log_format):
    (tmp_path / "0000000005.log").touch()
    alone = LogSegment(disk, tmp_path, 5, FORMATS[log_format], index_interval=2)
    batches = [alone.batch_type.encode(Records([None], [b"x"]), [offset], 0, ANONYMOUS, NOW) for offset in range(5, 9)]
    alone.append(batches)
    alone.close_file()
    assert alone.path.read_bytes() == b"".join(one.data for one in batches)
    assert [one.data for _, one in alone.read(6, 8, 1000)] == [one.data for one in batches[1:]]
    assert (alone.next_offset, alone.index.floor(8)) == (9, (7, 2 * len(batches[0].data)))


def test_what_a_log_does_is_told_as_typed_events(directory):
    heard = []
    events = EventLog("storage", [heard.append])
    with PartitionLog(directory, events=events) as log:
        fill(log, 2)
        log.roll()
        log.truncate(1)
    with segment_files(directory)[-1].open("ab") as file:
        file.write(b'{"offs')
    PartitionLog(directory, events=events).close()
    assert [event.kind for event in heard] == [EventKind.ROLL, EventKind.NOTE, EventKind.RECOVERY]


# The index


def test_binary_search_finds_what_a_linear_scan_would():
    for seed in range(30):
        rng = random.Random(seed)
        entries = [(offset, 10 * offset) for offset in sorted(rng.sample(range(100, 160), rng.randrange(20)))]
        searched = OffsetIndex(100)
        for entry in entries:
            searched.add(*entry)
        for offset in range(98, 163):
            assert searched.floor(offset) == max((entry for entry in entries if entry[0] <= offset), default=None)
            assert searched.higher(offset) == min((entry for entry in entries if entry[0] > offset), default=None)


def test_the_index_file_has_an_entry_for_every_nth_record(open_log, directory):
    log = open_log(index_interval=3)
    log.restart_at(50)
    fill(log, 8)
    positions = [position for position, _ in log.config.batch_type.parse(active_bytes(directory), True).batches]
    entries = list(struct.iter_unpack(">II", (directory / "0000000050.index").read_bytes()))
    assert entries == [(relative, positions[relative]) for relative in (0, 3, 6)]


def active_bytes(directory):
    return segment_files(directory)[-1].read_bytes()


def test_a_read_scans_only_from_one_index_entry_to_the_next(open_log, disk, directory):
    log = open_log(index_interval=5)
    log.append_batches([batch(b"x" * 100)] * 500, 0)
    log.sync()
    disk.bytes_read.clear()
    assert [part.offsets[0] for part in log.read_batches(333, 500, 1, 10**6)] == [333]
    assert disk.bytes_read.total() <= len(active_bytes(directory)) / 99


def test_lookup_by_time_finds_what_a_linear_scan_would(open_log, monkeypatch):
    monkeypatch.setattr(segment, "MAX_SCAN", 300)
    rng = random.Random(2)
    with open_log(segment_bytes=1500) as log:
        assert log.offset_for_time(0) is None
        for number in range(30):
            put(log, b"a", b"b", timestamps=[3 * number + rng.randrange(20) for _ in range(2)])
    log = open_log()
    stamps = [(record.offset, record.timestamp) for record in everything(log)]
    for timestamp in range(112):
        assert log.offset_for_time(timestamp) == next((pair for pair in stamps if pair[1] >= timestamp), None)


def test_locate_shows_the_index_entry_and_the_stored_bytes(open_log, directory, log_format):
    log = open_log(index_interval=4)
    fill(log, 5, each=2)
    put(log, b"x" * 2 * MAX_SHOWN)
    data, found = active_bytes(directory), locate(log, 7)
    batches = log.config.batch_type.parse(data, True).batches
    assert (found["file"], found["index_entry"]) == ("0000000000.log", {"offset": 4, "position": batches[2][0]})
    assert (found["position"], found["size"]) == (batches[3][0], len(batches[3][1].data))
    assert found["stored"] == (data.decode().splitlines(True)[7] if log_format == "json" else batches[3][1].data.hex())
    assert not found["truncated"]
    assert locate(log, 10)["truncated"] and len(locate(log, 10)["stored"]) <= 2 * MAX_SHOWN
    for offset in (-1, 11):
        with pytest.raises(OffsetOutOfRangeError):
            locate(log, offset)


# Derived files


def test_start_up_reads_only_the_active_segment_and_one_state_file(open_log, disk, directory):
    with open_log(segment_bytes=1000) as log:
        fill(log, 60)
    disk.bytes_read.clear()
    open_log()
    *_, closed, active = segment_files(directory)
    manifest = directory / "manifest-60.txt"
    assert set(disk.bytes_read) == {active, active.with_suffix(".index"), closed.with_suffix(".state"), manifest}
    assert disk.bytes_read[active] <= active.stat().st_size + 1


@pytest.mark.parametrize("suffix", [".index", ".state"])
@pytest.mark.parametrize(
    "spoil",
    [None, lambda data: b"", lambda data: data[:-3], lambda data: bytes(len(data)), lambda data: flipped(data, 7)],
    ids=["missing", "empty", "short", "zeros", "flipped"],
)
def test_a_missing_or_wrong_derived_file_is_rebuilt(open_log, directory, suffix, spoil):
    with open_log(segment_bytes=800, index_interval=2) as log:
        for number in range(16):
            put(log, b"value", epoch=number // 5, origin=Origin(7, 0, number))
    before = snapshot(directory)
    for path in directory.glob("*" + suffix):
        path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    log = open_log(index_interval=2)
    assert [log.read(offset, 1)[0].offset for offset in range(16)] == list(range(16))
    assert snapshot(directory) == before


def test_unknown_files_are_ignored_and_left_alone(open_log, directory):
    (directory / "lost+found").mkdir(parents=True)
    names = [".DS_Store", "0000000005.log~", "0000000005.log.swp", "5.log", "notes.tmp", "synced"]
    for name in names:
        (directory / name).write_bytes(b"\xff not ours")
    assert open_log().append(b"first") == 0
    assert all((directory / name).exists() for name in names)


def test_a_segment_that_has_gone_missing_is_named(open_log, directory):
    with open_log(segment_bytes=1) as log:
        fill(log, 3)
    (directory / "0000000001.log").unlink()
    with pytest.raises(CorruptLogError, match=r"0000000001\.log .* missing"):
        open_log()


# Replication and truncation


def test_a_follower_copies_byte_for_byte_and_skips_what_it_has(open_log, directory, tmp_path):
    leader, follower = open_log(), open_log(tmp_path / "follower")
    fill(leader, 4, each=2, epoch=1)
    follower.append_replicated(stored_batches(leader)[:3])
    follower.append_replicated(stored_batches(leader)[1:])
    assert snapshot(follower.directory) == snapshot(directory)
    with pytest.raises(InvalidRecordError, match="must rise"):
        open_log(tmp_path / "other").append_replicated(stored_batches(leader)[::-1])


def test_a_follower_takes_either_format_and_gaps_of_any_size(open_log):
    wanted = [3, 9, 2**33, 2**33 + 1]
    with open_log() as log:
        for offset, batch_type in zip(wanted, 2 * list(FORMATS.values())):
            log.append_replicated([batch_type.encode(Records([None], [b"x"]), [offset], 0, ANONYMOUS, NOW)])
    log = open_log()
    assert (offsets(log), log.read(10, 1)[0].offset) == (wanted, 2**33)


def test_epochs_say_where_they_end(open_log, directory):
    with open_log(segment_bytes=1) as log:
        assert (log.last_epoch, log.end_of_epoch(5)) == (-1, (-1, 0))
        for epoch in (1, 1, 4, 6):
            fill(log, 1, epoch=epoch)
    remove_derived(directory)
    assert list(map(open_log().end_of_epoch, (0, 1, 3, 4, 9))) == [(-1, 0), (1, 2), (1, 2), (4, 3), (6, 4)]


@pytest.mark.parametrize(
    ("offset", "start", "end"), [(3, 3, 3), (10, 10, 10), (13, 10, 12), (14, 10, 14), (99, 10, 16)]
)
def test_truncation_drops_whole_batches(open_log, offset, start, end):
    with open_log(segment_bytes=1) as log:
        log.restart_at(10)
        fill(log, 3, each=2)
        log.truncate(offset)
        assert (log.log_start, log.synced_end, log.append(b"new")) == (start, end, end)
    assert offsets(open_log()) == list(range(start, end + 1))


@pytest.mark.parametrize("seed", range(3))
def test_truncating_from_a_savepoint_equals_reading_everything_again(open_log, directory, monkeypatch, seed):
    monkeypatch.setattr(segment, "SAVEPOINT_BYTES", 250)
    monkeypatch.setattr(segment, "MAX_SCAN", 400)
    rng = random.Random(seed)

    def memory(log):
        with log.segments() as segments:
            active = segments.active
            names = "size next_offset max_timestamp time_marks _records_since_entry"
            tracked = [getattr(active, name) for name in f"{names} _last_entry_position _last_time_position".split()]
            return tracked, active.index.data, active.state, list(active.state.producers.recent)  # its order too

    log = open_log(segment_bytes=2500, index_interval=3)
    for epoch in range(12):
        for _ in range(rng.randrange(12)):
            origin = Origin(rng.randrange(3), epoch, 0) if rng.random() < 0.5 else ANONYMOUS
            log.append_batches([NewBatch(Records([None] * 2, [b"x"] * 2), origin)], epoch, rng.randrange(1000))
        log.truncate(max(0, log.log_end - rng.randrange(14)))
        copy = shutil.copytree(directory, directory.with_name(f"copy-{epoch}"))
        assert memory(log) == memory(open_log(copy, index_interval=3))


@pytest.mark.parametrize("rolled", [False, True])
def test_truncating_near_the_end_reads_only_near_the_end(open_log, disk, monkeypatch, rolled):
    monkeypatch.setattr(segment, "SAVEPOINT_BYTES", 2000)
    log = open_log(index_interval=5)
    log.append_batches([batch(b"x" * 100)] * 1000, 0)
    if rolled:
        log.roll()
    disk.bytes_read.clear()
    log.truncate(980)
    assert log.log_end == 980
    [kept] = log.directory.glob("*.cut")
    assert disk.bytes_read.total() < 5000 + kept.stat().st_size
