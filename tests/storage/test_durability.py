"""Fsyncs, and a disk that is full, slow or failing."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from storage import PartitionLog, StorageError, segment
from storage.errors import UncertainWriteError
from tests.storage.logs import AFTERMATHS, WAIT, batch, crashes, fill, offsets, put, segment_files, snapshot, values


def test_short_writes_are_finished(open_log, disk):
    disk.max_write = 7
    with open_log(segment_bytes=300) as log:
        fill(log, 5)
    assert offsets(open_log()) == [0, 1, 2, 3, 4]


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(open_log, disk, directory):
    log = open_log()
    put(log, b"before")
    before = snapshot(directory)
    disk.full = True
    for _ in range(2):
        with pytest.raises(StorageError, match="Nothing was written") as raised:
            put(log, b"refused")
        assert not isinstance(raised.value, UncertainWriteError)
    assert (values(log), snapshot(directory)) == ([b"before"], before)
    assert values(open_log()) == [b"before"]
    disk.full = False
    assert put(log, b"after") == 1
    disk.power_cut()
    assert values(open_log()) == [b"before", b"after"]


def test_wherever_the_disk_fills_each_batch_gets_a_true_answer(open_log, disk, tmp_path):
    for number in itertools.count(1):
        with open_log(tmp_path / str(number), segment_bytes=250) as log:
            disk.fill_at(number)
            results = log.append_batches([batch(b"%d" % row) for row in range(5)], 0)
            if not disk.full:
                break
            accepted = [b"%d" % row for row, result in enumerate(results) if isinstance(result, int)]
            disk.restart()
            assert put(log, b"after") == len(accepted)
        disk.power_cut()
        assert values(open_log(log.directory)) == [*accepted, b"after"]
    disk.restart()
    assert number > 10


def test_a_failed_fsync_takes_the_log_offline_and_is_not_tried_again(open_log, disk):
    log = open_log()
    put(log, b"safe")
    disk.fail_sync = lambda path: True
    with pytest.raises(UncertainWriteError, match="restart the broker"):
        put(log, b"uncertain")
    disk.fail_sync = lambda path: False
    syncs = disk.syncs.total()
    for action in (log.sync, log.roll, lambda: log.truncate(0), lambda: put(log, b"refused")):
        with pytest.raises(StorageError, match="fsync failed"):
            action()
    assert (log.synced_end, values(log), disk.syncs.total()) == (1, [b"safe"], syncs)


def test_an_fsync_that_fails_just_as_the_log_rolls_is_not_forgotten(open_log, disk, monkeypatch):
    log, close = open_log(), PartitionLog._sync_and_close_file
    put(log, b"uncertain", sync=False)

    def close_after_another_threads_failure(self):
        disk.fail_sync = lambda path: True
        with pytest.raises(UncertainWriteError):
            log.sync()
        disk.fail_sync = lambda path: False
        close(self)

    with monkeypatch.context() as patch, pytest.raises(UncertainWriteError):
        patch.setattr(PartitionLog, "_sync_and_close_file", close_after_another_threads_failure)
        log.roll()
    assert log.synced_end == 0


def test_wherever_a_cut_fails_the_log_goes_offline_and_serves_what_is_left(open_log, disk, tmp_path):
    for number in itertools.count(1):
        log, syncs = open_log(tmp_path / str(number), segment_bytes=250), itertools.count(1)
        fill(log, 6)
        disk.fail_sync = lambda path, syncs=syncs, number=number: next(syncs) == number
        with contextlib.suppress(UncertainWriteError):
            log.truncate(1)
        disk.fail_sync = lambda path: False
        assert log.read(0, 1)[0].value == b"value 0"
        assert bool(log.failure) == (log.log_end != 1)
        if next(syncs) <= number:
            break
    assert number > 5


def test_a_write_that_cannot_be_undone_is_uncertain(open_log, disk):
    log = open_log()
    put(log, b"whole")
    disk.full, disk.fail_sync = True, lambda path: True
    with pytest.raises(UncertainWriteError):
        put(log, b"half written")
    assert log.failure


def test_a_segment_whose_name_cannot_be_synced_is_not_used(open_log, disk, directory):
    log = open_log(segment_bytes=1)
    put(log, b"first")
    disk.fail_sync = lambda path: path == directory
    with pytest.raises(StorageError):
        put(log, b"refused")
    assert len(segment_files(directory)) == 1
    disk.fail_sync = lambda path: False
    assert put(log, b"second") == 1


def test_writers_that_wait_together_share_one_fsync(open_log, disk, directory):
    log = open_log()
    put(log, b"earlier")
    disk.syncs.clear()
    with ThreadPoolExecutor(11) as pool:
        with disk.stalled(directory) as stall:
            waiting = [pool.submit(put, log, b"first")]
            assert stall.reached.wait(WAIT)
            for _ in range(10):
                put(log, b"queued", sync=False)
                waiting.append(pool.submit(log.sync))
            assert log.synced_end == 1
        for future in waiting:
            future.result(WAIT)
    assert (disk.syncs.total(), log.synced_end) == (2, 12)


def test_with_fsync_off_only_a_roll_syncs_records(open_log, disk, directory):
    log = open_log(fsync=False)
    disk.syncs.clear()
    fill(log, 3)
    assert (disk.syncs, offsets(log)) == ({directory: 1}, [0, 1, 2])  # for the new log's names
    log.roll()
    fill(log, 1)
    disk.power_cut()
    assert offsets(open_log()) == [0, 1, 2]


@pytest.mark.parametrize("segment_bytes", [10**6, 1], ids=["append", "roll"])
def test_neither_reads_nor_other_partitions_wait_for_an_fsync(open_log, disk, directory, tmp_path, segment_bytes):
    log, other = open_log(segment_bytes=segment_bytes), open_log(tmp_path / "other")
    put(log, b"synced")
    with ThreadPoolExecutor() as pool, disk.stalled(directory) as stall:
        writing = pool.submit(put, log, b"stalled")
        assert stall.reached.wait(WAIT)
        assert pool.submit(values, log).result(WAIT) == [b"synced"]
        assert pool.submit(other.append, b"elsewhere").result(WAIT) == 0
        stall.release()
        assert writing.result(WAIT) == 1


def test_no_read_waits_for_a_new_logs_files_to_be_synced(open_log, disk, directory):
    log = open_log()
    with ThreadPoolExecutor() as pool, disk.stalled(directory) as stall:
        writing = pool.submit(put, log, b"first")
        assert stall.reached.wait(WAIT)
        assert pool.submit(values, log).result(WAIT) == []
        stall.release()
        assert writing.result(WAIT) == 0


def test_no_more_is_ever_unsynced_than_recovery_allows_for(open_log, disk, directory, monkeypatch):
    monkeypatch.setattr(segment, "MAX_UNSYNCED", 8192)
    log, sizes = open_log(), [0]
    disk.fail_sync = lambda path: sizes.append(path.stat().st_size)
    for size in (3000, 3000, 3000, 50_000, 10):
        put(log, b"x" * size, sync=False)
    log.sync()
    assert sizes[-1] == segment_files(directory)[0].stat().st_size
    assert max(later - earlier for earlier, later in itertools.pairwise(sizes)) <= 8192


def test_many_logs_keep_few_files_open(open_log, disk, tmp_path, monkeypatch):
    monkeypatch.setattr(segment, "_spare_descriptors", threading.BoundedSemaphore(2))
    logs = [open_log(tmp_path / str(number), segment_bytes=250) for number in range(5)]
    for log in logs:
        fill(log, 5)
    assert disk.open_files.total() == 2
    disk.power_cut()
    for log in logs:
        log.close()
        assert offsets(open_log(log.directory)) == [0, 1, 2, 3, 4]


def test_what_a_killed_broker_left_unsynced_is_synced_before_it_is_served(open_log, disk):
    put(open_log(), b"only in the page cache", sync=False)
    assert offsets(open_log()) == [0]
    disk.power_cut()
    assert offsets(open_log()) == [0]


@pytest.mark.parametrize("aftermath", AFTERMATHS)
def test_a_crash_anywhere_in_appending_and_rolling_keeps_all_that_was_acknowledged(
    open_log, disk, directory, aftermath
):
    acknowledged = []

    def append(log):
        acknowledged.clear()
        for _ in range(4):
            fill(log, 1, each=2)
            acknowledged.append(log.log_end)

    for _ in crashes(disk, directory, lambda: open_log(segment_bytes=350), append, aftermath):
        with open_log(segment_bytes=350) as log:
            end = log.log_end
            assert end >= max(acknowledged, default=0) and end % 2 == 0
            fill(log, 1)
            assert values(log) == [b"value %d" % offset for offset in range(end + 1)]
            assert not list(directory.glob("*.tmp"))


@pytest.mark.parametrize("aftermath", AFTERMATHS)
@pytest.mark.parametrize(("cut", "offset"), [("truncate", 1), ("restart_at", 9)])
def test_a_crash_anywhere_in_cutting_back_leaves_a_log_without_holes(open_log, disk, directory, aftermath, cut, offset):
    def prepare():
        log = open_log()
        for epoch in range(4):
            fill(log, 1, epoch=epoch)
            if epoch in (1, 2):
                log.roll()
        return log

    for finished in crashes(disk, directory, prepare, lambda log: getattr(log, cut)(offset), aftermath):
        with open_log() as log:
            assert offsets(log) == list(range(log.log_start, log.log_end))
            assert log.last_epoch == max(offsets(log), default=-1)
            assert log.log_end == offset if finished else log.log_end >= (cut == "truncate")
