"""Logs that have never been written: nothing of them is synced until the first record."""

import errno
import io
import shutil
from types import SimpleNamespace

import pytest

from broker import BrokerConfig
from broker.metadata.model import Topic, TopicConfig
from broker.metadata.view import ClusterMetadata
from broker.replication.log_manager import LogManager
from broker.runtime.fair_lock import FairLock
from storage import CorruptLogError, StorageError
from storage.events import EventLog
from storage.partition_metadata import METADATA_FILE, read_partition_metadata
from tests.storage.logs import AFTERMATHS, crashes, fill
from tests.support.disks import FaultyDisk

TOPIC = Topic("orders", "its-id", TopicConfig(replicas=3, min_isr=2, format="binary"), [])
PEERS = {node: ("127.0.0.1", 9090 + node) for node in (1, 2, 3)}


def manager_of(path, disk, peers=PEERS):
    data = SimpleNamespace(path=path, own_path=path / "__broker", disk=disk, cluster_id="cluster")
    return LogManager(BrokerConfig(data_dir=path, node_id=1, peers=peers), data, FairLock(), EventLog("test"))


def write_one_record(manager):
    manager.make_directories(TOPIC.name, [0])
    with manager.open(TOPIC, 0, {}) as log:
        fill(log, 1)
        return log.log_end


@pytest.mark.parametrize("aftermath", AFTERMATHS)
def test_after_a_crash_anywhere_the_log_opens_and_what_it_then_stores_is_durable(tmp_path, aftermath):
    disk, directory = FaultyDisk(), tmp_path / "orders"
    for finished in crashes(
        disk, directory, io.BytesIO, lambda _: write_one_record(manager_of(tmp_path, disk)), aftermath
    ):
        restarted = manager_of(tmp_path, disk)
        with restarted.open(TOPIC, 0, {}) as log:
            restarted.before_registering()
            fill(log, 1)
            end = log.log_end
        assert end == 2 if finished else end in (1, 2)
        disk.power_cut()
        assert read_partition_metadata(disk, directory / "partition-0") == ("cluster", "its-id", "binary")
        assert write_one_record(manager_of(tmp_path, disk)) == end + 1


def test_only_an_empty_segment_without_its_metadata_file_is_taken_for_ours(tmp_path):
    manager, directory = manager_of(tmp_path, FaultyDisk()), tmp_path / "orders" / "partition-0"
    directory.mkdir(parents=True)
    (directory / "0000000000.log").write_bytes(b"somebody's")
    with pytest.raises(StorageError, match="not this topic's"):
        write_one_record(manager)
    assert not (directory / METADATA_FILE).exists()
    (directory / "0000000000.log").write_bytes(b"")
    assert write_one_record(manager) == 1


def test_a_hundred_new_logs_take_two_fsyncs_and_opening_them_again_takes_none(tmp_path):
    disk = FaultyDisk()
    manager = manager_of(tmp_path, disk)
    manager.make_directories(TOPIC.name, list(range(100)))
    for number in [*range(100), *range(100)]:
        with manager.open(TOPIC, number, {}) as log:
            log.check_files()
    assert disk.syncs == {tmp_path: 1, tmp_path / "orders": 1}


def test_a_new_log_opens_again_on_a_full_disk(tmp_path):
    disk = FaultyDisk()
    manager_of(tmp_path, disk).open(TOPIC, 0, {}).close()
    disk.full = True
    with manager_of(tmp_path, disk).open(TOPIC, 0, {}) as log:
        assert log.log_end == 0


@pytest.mark.parametrize("aftermath", AFTERMATHS)
def test_a_new_follower_that_starts_over_further_on_still_knows_its_topic_after_a_crash(tmp_path, aftermath):
    disk = FaultyDisk()
    manager = manager_of(tmp_path, disk)
    for finished in crashes(
        disk, tmp_path / "orders", lambda: manager.open(TOPIC, 0, {}), lambda log: log.restart_at(70), aftermath
    ):
        with manager.open(TOPIC, 0, {}) as log:
            assert log.log_end == 70 if finished else log.log_end in (0, 70)


@pytest.mark.parametrize("failing", [METADATA_FILE, "partition-0"])
def test_a_failed_fsync_of_a_new_logs_files_ends_writes_to_it(tmp_path, failing):
    disk = FaultyDisk()
    with manager_of(tmp_path, disk).open(TOPIC, 0, {}) as log:
        for disk.fail_sync in (lambda path: path.name == failing, lambda path: False):
            with pytest.raises(StorageError, match="takes no more writes, because an fsync failed"):
                log.append(b"x")
        assert log.log_end == 0


def test_a_first_write_that_cannot_open_a_file_may_be_tried_again(tmp_path, monkeypatch):
    def refuse(path):
        raise OSError(errno.EMFILE, "Too many open files", str(path))

    disk = FaultyDisk()
    with manager_of(tmp_path, disk).open(TOPIC, 0, {}) as log:
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="Too many open files"):
            patch.setattr(disk, "open_append", refuse)
            log.append(b"x")
        assert log.append(b"x") == 0


def test_a_copy_of_the_new_log_that_is_put_back_over_its_records_is_noticed(tmp_path):
    manager = manager_of(tmp_path, FaultyDisk())
    manager.open(TOPIC, 0, {}).close()
    shutil.copytree(tmp_path / "orders", tmp_path / "backup")
    write_one_record(manager)
    shutil.copytree(tmp_path / "backup", tmp_path / "orders", dirs_exist_ok=True)
    with pytest.raises(CorruptLogError, match="overwritten by an older copy, which lacks offsets 0 to 0"):
        manager.open(TOPIC, 0, {})


def test_another_topics_checkpoint_does_not_vouch_for_a_new_log(tmp_path):
    manager = manager_of(tmp_path, FaultyDisk())
    manager.open(TOPIC, 0, {}).close()
    manager.checkpoint_saver("orders", 0)(0, 0)
    manager.open(TOPIC, 0, {}).close()
    assert manager.read_checkpoint("orders", 0) == (0, 0)
    manager.open(Topic("orders", "another-id", TOPIC.config, []), 0, {}).close()
    assert manager.read_checkpoint("orders", 0) == (None, 0)


@pytest.mark.parametrize("zeros", [False, True])
def test_a_power_cut_does_not_bring_back_a_topic_that_was_deleted_before_its_first_record(tmp_path, zeros):
    disk, metadata = FaultyDisk(), ClusterMetadata()
    manager = manager_of(tmp_path, disk, peers={})
    manager.open(TOPIC, 0, {}).close()
    metadata.deleted_topics[TOPIC.topic_id] = TOPIC.name
    disk.power_cut(zeros=zeros, keep_names=True)
    assert read_partition_metadata(disk, tmp_path / "orders" / "partition-0") is None
    assert manager.topics_to_adopt(metadata) == []
    assert not (tmp_path / "orders").exists()


@pytest.mark.parametrize("cause", ["set aside", "stray file"])
def test_a_new_log_that_is_opened_again_among_other_files_still_knows_its_topic_after_a_power_cut(tmp_path, cause):
    disk = FaultyDisk()
    manager = manager_of(tmp_path, disk)
    manager.open(TOPIC, 0, {}).close()
    if cause == "set aside":
        manager.set_aside("orders", 0)
    else:
        (manager.path("orders", 0) / ".DS_Store").touch()
    write_one_record(manager)
    disk.power_cut()
    with manager.open(TOPIC, 0, {}) as log:
        assert log.log_end == 1


def test_a_metadata_file_whose_fsync_failed_is_written_again(tmp_path, monkeypatch):
    """The system may have dropped its bytes, and a second fsync would report success all the same."""
    disk, written = FaultyDisk(), []
    manager = manager_of(tmp_path, disk)
    disk.fail_sync = lambda path: path.name == METADATA_FILE
    with pytest.raises(StorageError, match="an fsync failed"):
        write_one_record(manager)
    disk.fail_sync, write_some = lambda path: False, disk.write_some
    monkeypatch.setattr(disk, "write_some", lambda path, *rest: written.append(path.name) or write_some(path, *rest))
    assert write_one_record(manager) == 1
    assert METADATA_FILE in written


def test_a_topic_that_is_deleted_to_make_room_after_a_power_cut_does_not_come_back(tmp_path):
    disk, metadata = FaultyDisk(), ClusterMetadata()
    manager = manager_of(tmp_path, disk, peers={})
    manager.open(TOPIC, 0, {}).close()
    disk.power_cut(keep_names=True)
    disk.full = True
    with pytest.raises(StorageError, match="No space"):
        manager.open(TOPIC, 0, {})
    metadata.deleted_topics[TOPIC.topic_id] = TOPIC.name
    manager.finish_deletion("orders", 0, metadata.deleted_topics)
    assert manager.topics_to_adopt(metadata) == []


def test_a_topic_that_is_deleted_after_its_first_fsync_failed_does_not_come_back(tmp_path):
    disk, metadata = FaultyDisk(), ClusterMetadata()
    manager = manager_of(tmp_path, disk, peers={})
    disk.fail_sync = lambda path: path.name == METADATA_FILE
    with pytest.raises(StorageError, match="an fsync failed"):
        write_one_record(manager)
    metadata.deleted_topics[TOPIC.topic_id] = TOPIC.name
    assert manager.topics_to_adopt(metadata) == []
    assert not (tmp_path / "orders").exists()


def test_an_empty_segment_made_by_hand_is_adopted_under_a_deleted_topics_name(tmp_path):
    manager, metadata = manager_of(tmp_path, FaultyDisk(), peers={}), ClusterMetadata()
    metadata.deleted_topics[TOPIC.topic_id] = TOPIC.name
    manager.path("orders", 0).mkdir(parents=True)
    (manager.path("orders", 0) / "0000000000.log").touch()
    assert [kind for kind, _ in manager.topics_to_adopt(metadata)] == ["create_topic"]


def test_a_torn_new_log_does_not_decide_the_format_of_a_topic_that_is_adopted(tmp_path):
    disk = FaultyDisk()
    manager = manager_of(tmp_path, disk, peers={})
    manager.open(TOPIC, 0, {}).close()
    with manager.open(TOPIC, 1, {}) as log:
        fill(log, 1)
    disk.power_cut(keep_names=True)
    [(_, topic)] = manager.topics_to_adopt(ClusterMetadata())  # as after removing __broker
    assert topic == {"topic": "orders", "partitions": 2, "options": {"format": "binary"}}
