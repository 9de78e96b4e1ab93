"""The crash tests prove only as much as the disk that they run on forgets."""

import pytest

from tests.support.disks import Crash, FaultyDisk


def write(disk, path, data, sync):
    with disk.open_append(path) as file:
        file.write(data)
        if sync:
            file.sync()


@pytest.mark.parametrize(("zeros", "left"), [(False, b"old kept"), (True, b"old kept\0\0\0\0\0")])
def test_a_power_cut_drops_unsynced_bytes(tmp_path, zeros, left):
    disk, path = FaultyDisk(), tmp_path / "file"
    path.write_bytes(b"old")
    write(disk, path, b" kept", sync=True)
    write(disk, path, b" lost", sync=False)
    disk.power_cut(zeros=zeros)
    assert path.read_bytes() == left


@pytest.mark.parametrize(("keep_names", "left"), [(False, {"a": b"A", "b": b"B"}), (True, {"b": b"", "c": b"C"})])
def test_a_power_cut_undoes_names_whose_directory_was_not_synced(tmp_path, keep_names, left):
    disk = FaultyDisk()
    (tmp_path / "a").write_bytes(b"A")
    (tmp_path / "b").write_bytes(b"B")
    disk.remove(tmp_path / "a")
    disk.write_atomically(tmp_path / "b", b"new", sync=False)
    write(disk, tmp_path / "c", b"C", sync=True)
    disk.power_cut(keep_names=keep_names)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == left


def test_a_renamed_directory_goes_back_with_its_files(tmp_path):
    disk = FaultyDisk()
    disk.make_directory(tmp_path / "old")
    disk.write_atomically(tmp_path / "old" / "file", b"data")
    disk.rename(tmp_path / "old", tmp_path / "new")
    disk.power_cut()
    assert [path.read_bytes() for path in tmp_path.glob("*/*")] == [b"data"]
    assert disk.names(tmp_path) == ["old"]


def test_a_crash_tears_its_write_and_lets_nothing_follow(tmp_path):
    disk, path = FaultyDisk(), tmp_path / "file"
    disk.crash_at(2)
    for _ in range(2):
        with pytest.raises(Crash):
            write(disk, path, b"abcd", sync=True)
    assert path.read_bytes() == b"ab"


def test_a_full_disk_takes_part_of_a_write_and_then_refuses(tmp_path):
    disk, path = FaultyDisk(), tmp_path / "file"
    path.touch()
    disk.full = True
    with pytest.raises(OSError, match="space"):
        write(disk, path, b"abcd", sync=False)
    assert path.read_bytes() == b"ab"
