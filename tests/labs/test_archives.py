import bz2
import gzip
import io
import lzma
import shutil
import stat
import struct
import subprocess
import tarfile
import zipfile

import pytest
from labkit import starter
from labkit.catalog import ROOT
from labkit.grading.archives import LINK, LITTER, Allowance, File, gather, is_litter, unpack
from mock_lms.habits import tarred, zipped

from tests.labs.kit import python

WORK = {"storage/recovery.py": b"x = 1\n"}


def gathered(name, data, tmp_path):
    """Each file's bytes, or why it was left out."""
    starter.write({f"in/{name}": data}, tmp_path)
    (tmp_path / "scratch").mkdir()
    files = gather([File(name, tmp_path / "in" / name)], tmp_path / "scratch")
    return {file.name: file.left_out or file.path.read_bytes() for file in files}


KINDS = {
    "a.zip": zipped(WORK),
    "a.tar": tarred(WORK, ""),
    "a.tgz": tarred(WORK, "gz"),
    "a.tar-1.gz": tarred(WORK, "gz"),
    "a.tar.bz2": tarred(WORK, "bz2"),
    "a.TAR.XZ": tarred(WORK, "xz"),
    "really a tar.zip": tarred(WORK, "gz"),
    "really a zip.rar": zipped(WORK),
}


@pytest.mark.parametrize("name", KINDS)
def test_an_archive_is_opened_by_what_it_is(name, tmp_path):
    assert gathered(name, KINDS[name], tmp_path) == {f"{name}/storage/recovery.py": b"x = 1\n"}


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_one_compressed_file_is_opened(suffix, module, tmp_path):
    assert gathered(f"a.py.{suffix}", module.compress(b"x"), tmp_path) == {f"a.py.{suffix}/a.py": b"x"}


@pytest.mark.skipif(not shutil.which("bsdtar"), reason="needs bsdtar")
@pytest.mark.parametrize("name", ["a.7z", "a.tar.zst"])
def test_bsdtar_opens_the_kinds_that_python_cannot(name, tmp_path):
    starter.write(WORK, tmp_path)
    subprocess.run(["bsdtar", "-caf", name, "storage"], cwd=tmp_path, check=True)
    data = (tmp_path / name).read_bytes()
    assert gathered(name, data, tmp_path / "whole") == {f"{name}/storage/recovery.py": b"x = 1\n"}
    assert gathered(name, data[:40], tmp_path / "cut") == {name: "cannot be opened (it is damaged, or has a password)"}


@pytest.mark.skipif(not shutil.which("bsdtar"), reason="needs bsdtar")
def test_a_rar_file_is_opened(tmp_path):
    def block(body):  # of RAR 4, with the file stored as it is
        return (zipfile.crc32(body) & 0xFFFF).to_bytes(2, "little") + body

    header = struct.pack("<BHHIIBIIBBHI", 0x74, 0x8000, 36, 1, 1, 3, zipfile.crc32(b"x"), 0, 20, 0x30, 4, 0o100644)
    data = b"Rar!\x1a\x07\0" + block(b"\x73\0\0\x0d\0" + bytes(6)) + block(header + b"a.py") + b"x"
    assert gathered("a.rar", data + block(b"\x7b\0\x40\x07\0"), tmp_path) == {"a.rar/a.py": b"x"}


def test_without_bsdtar_the_reason_names_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs the program bsdtar" in gathered("a.rar", b"Rar!\x1a\x07\0", tmp_path)["a.rar"]


@pytest.mark.slow
def test_the_kit_runs_on_a_python_that_was_built_without_bz2_and_lzma():
    code = "import sys; sys.modules.update(_bz2=None, _lzma=None); from labkit.commands import main; main(['list'])"
    assert "recovery" in python("-c", code, cwd=ROOT / "scripts").stdout


def test_archives_are_opened_four_deep_and_no_deeper(tmp_path):
    data = tarred({"c.zip": zipped({"d.zip": zipped({"x.py": b"x", "e.zip": zipped(WORK)})})}, "")
    assert gathered("a.zip", zipped({"b.tar": data}), tmp_path) == {
        "a.zip/b.tar/c.zip/d.zip/x.py": b"x",
        "a.zip/b.tar/c.zip/d.zip/e.zip": "cannot be opened (it is inside 4 other archives)",
    }


@pytest.mark.parametrize("pack", [zipped, lambda files: tarred(files, "gz")], ids=["zip", "tar"])
def test_nothing_is_written_outside_the_archives_own_folder(pack, tmp_path):
    names = ["../../up.py", f"{tmp_path}/absolute.py", "..\\..\\back.py", "C:/drive.py", "a/../../../through.py"]
    assert list(gathered("a.zip", pack(dict.fromkeys(names, b"x")), tmp_path).values()) == [b"x"] * 5
    [folder] = (tmp_path / "scratch").iterdir()
    assert all(path.is_relative_to(folder) for path in tmp_path.rglob("*.py"))


def test_links_are_listed_and_never_made_or_followed(tmp_path):
    (tmp_path / "outside").mkdir()
    tar, zip_file = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        for name, kind in {"soft": tarfile.SYMTYPE, "hard": tarfile.LNKTYPE, "pipe": tarfile.FIFOTYPE}.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, str(tmp_path / "outside")
            archive.addfile(member)
        archive.addfile(tarfile.TarInfo("soft/x.py"))
    with zipfile.ZipFile(zip_file, "w") as archive:
        link = zipfile.ZipInfo("link.py")
        link.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(link, "../outside")
        archive.writestr("t.tar", tar.getvalue())
    links = dict.fromkeys(["a.zip/link.py", "a.zip/t.tar/soft", "a.zip/t.tar/hard", "a.zip/t.tar/pipe"], LINK)
    assert gathered("a.zip", zip_file.getvalue(), tmp_path) == links | {"a.zip/t.tar/soft/x.py": b""}
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize(
    ("name", "data", "kept"),
    [
        ("big.zip", zipped({"a": b"x", "big": bytes(2 << 20), "z": b"x"}), ["a", "z"]),
        ("big.tgz", tarred({"a": b"x", "big": bytes(2 << 20), "z": b"x"}, "gz"), ["a"]),
        ("big.gz", gzip.compress(b"x" * (2 << 20)), []),
        ("many.zip", zipped(dict.fromkeys("abcdefg", b"x")), ["a", "b", "c"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unpacking_stays_within_its_allowance_and_says_so(name, data, kept, tmp_path):
    (tmp_path / name).write_bytes(data)
    left_out, failure = unpack(tmp_path / name, tmp_path / "out", Allowance(1 << 20, 3), is_litter)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == kept
    assert "no more than 1 MiB and 3 files" in failure + "".join(left_out.values())


def test_a_gzip_file_whose_bytes_pass_for_a_tar_header_is_still_read_as_gzip(tmp_path):
    content = b"x" * (2 << 20)
    packed = gzip.compress(content, mtime=0)
    stamped = (packed[:4] + bytes([low, high]) + packed[6:] for high in range(256) for low in range(256))
    data = next(data for data in stamped if tarfile.is_tarfile(io.BytesIO(data)))
    assert gathered("big.gz", data, tmp_path) == {"big.gz/big": content}


def test_a_damaged_file_costs_only_itself_and_litter_is_listed_once(tmp_path):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {
            "bad.py": "spoil me",
            "good.py": "x",
            ".git/a": "",
            ".git/b": "",
            "n" * 300: "",
            "d/" * 990 + "x": "",
        }.items():
            archive.writestr(name, data)
    found = gathered("a.zip", buffer.getvalue().replace(b"spoil me", b"spoiled!"), tmp_path)
    assert (len(found), found["a.zip/good.py"], found["a.zip/.git"]) == (5, b"x", LITTER)
    assert "Bad CRC" in found["a.zip/bad.py"] and found["a.zip/" + "n" * 300].startswith("cannot be unpacked")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.zip", "a.tgz", "a.tar.bz2", "a.TAR.XZ"])
def test_an_archive_that_is_cut_anywhere_is_read_or_has_a_reason(name, tmp_path):
    for length in range(0, len(KINDS[name]), 13):
        found = gathered(name, KINDS[name][:length], tmp_path / str(length))
        assert found and all(got == b"x = 1\n" or got.startswith("cannot be") for got in found.values()), found
