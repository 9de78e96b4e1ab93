"""The data directory, a partition's metadata file, and what differs between systems."""

import contextlib
import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from storage import StorageError
from storage.data_directory import FORMAT_VERSION, DataDirectory
from storage.disk import Disk
from storage.partition_metadata import (
    PartitionMetadata,
    detect_format,
    read_partition_metadata,
    write_partition_metadata,
)
from tests.storage.logs import fill, flipped
from tests.support.disks import Crash

ROOT = Path(__file__).parents[2]


def test_a_data_directory_has_one_user_at_a_time(tmp_path):
    first = DataDirectory(tmp_path / "data", 1, Disk())
    with pytest.raises(StorageError, match="another broker is using"):
        DataDirectory(tmp_path / "data", 1, Disk())
    first.close()
    DataDirectory(tmp_path / "data", 1, Disk()).close()


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (json.dumps({"format_version": FORMAT_VERSION + 1}), "upgrade Mini-Kafka"),
        (json.dumps({"format_version": 1, "node_id": 3}), "start with --node-id 3"),
        ("{", "is damaged"),
    ],
)
def test_a_data_directory_that_is_not_this_nodes_is_refused_and_left_unlocked(tmp_path, text, advice):
    DataDirectory(tmp_path, 1, Disk()).close()
    (tmp_path / "__broker" / "identity.json").write_text(text)
    for _ in range(2):
        with pytest.raises(StorageError, match=advice):
            DataDirectory(tmp_path, 1, Disk())


def test_format_1_becomes_format_2_and_keeps_its_identity_wherever_a_crash_comes(tmp_path, disk):
    for number in itertools.count(1):
        path = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1" / "single", tmp_path / str(number))
        file = path / "__broker" / "identity.json"
        before = json.loads(file.read_text())
        disk.crash_at(number)
        with contextlib.suppress(Crash):
            DataDirectory(path, 1, disk).close()
        finished = not disk.crashed
        disk.power_cut()
        if not finished:
            DataDirectory(path, 1, Disk()).close()
        assert before["format_version"] == 1 and json.loads(file.read_text()) == {**before, "format_version": 2}
        if finished:
            break
    assert number > 3


def test_a_data_directory_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="choose another --data-dir"):
        DataDirectory(tmp_path / "file", 1, Disk())


def test_a_node_that_has_lost_its_raft_files_gets_a_new_directory_id(tmp_path):
    def identity():
        data = DataDirectory(tmp_path, 1, Disk())
        data.close()
        return data.directory_id

    first, votes = identity(), tmp_path / "__broker" / "raft" / "votes"
    votes.parent.mkdir()
    votes.touch()
    assert identity() == first
    votes.unlink()
    assert identity() != first


def test_the_metadata_file_survives_a_power_cut(disk, directory):
    assert read_partition_metadata(disk, directory) is None
    write_partition_metadata(disk, directory, PartitionMetadata("cluster", "topic", "binary"))
    disk.power_cut()
    assert (read_partition_metadata(disk, directory), detect_format(disk, directory)) == (
        ("cluster", "topic", "binary"),
        "binary",
    )


def test_the_format_of_a_prepared_log_shows_even_if_its_first_byte_is_damaged(open_log, disk, log_format):
    log = open_log()
    fill(log, 2)
    assert detect_format(disk, log.directory) == log_format
    path = log.directory / "0000000000.log"
    path.write_bytes(flipped(path.read_bytes(), 0))
    assert detect_format(disk, log.directory) == log_format


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout


def test_a_low_limit_on_open_files_is_raised():
    pytest.importorskip("resource")
    code = """
import resource
from storage.system import raise_open_file_limit
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 900))
print(raise_open_file_limit(5000), resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""
    assert run_python(code) == "900 900\n"


def test_macos_is_asked_for_a_full_fsync():
    pytest.importorskip("fcntl")
    code = """
import fcntl, importlib, sys
from storage import system
sys.platform, fcntl.F_FULLFSYNC, fcntl.fcntl = "darwin", "full", print
importlib.reload(system)
system.sync_file(7)
"""
    assert run_python(code) == "7 full\n"


def test_only_one_module_uses_what_windows_lacks():
    for path in (ROOT / "storage").rglob("*.py"):
        if path.name != "system.py":
            text = path.read_text(encoding="utf-8")
            assert not [name for name in ("fcntl", "pread", "mmap", "import resource", "os.fsync") if name in text]
