"""`python3 -m storage dump|verify|repair`."""

import io
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from storage import CorruptLogError
from storage.__main__ import main
from storage.cleaning.cleaner import Cleaner
from storage.data_directory import DataDirectory
from storage.disk import Disk
from storage.partition_metadata import REPAIRED_FILE, PartitionMetadata, write_partition_metadata
from storage.record import Origin
from storage.tools import progress
from storage.tools.progress import Progress
from storage.tools.repair import Repair
from tests.storage.logs import (
    NOW,
    WAIT,
    everything,
    fill,
    flipped,
    offsets,
    put,
    segment_files,
    snapshot,
    values,
)
from tests.storage.test_formats import mutated
from tests.support.disks import Crash

ROOT = Path(__file__).parents[2]
only_json = pytest.mark.parametrize("log_format", ["json"])


@pytest.fixture
def tool(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def paths(open_log, directory):
    """The segments of a stopped log: offsets 0 to 2, 3 to 5, and 6 to 8."""
    with open_log(index_interval=2) as log:
        for _ in range(3):
            log.roll()
            fill(log, 3)
    return segment_files(directory)


def parsed(output):
    return [json.loads(line) for line in output.splitlines()]


def spoil(path, value):
    data = path.read_bytes()
    path.write_bytes(flipped(data, data.index(value)))


def test_dump_and_verify_take_any_level_and_change_nothing(tool, paths, directory, tmp_path):
    before = snapshot(tmp_path)
    for path, wanted in [
        (tmp_path, range(9)),
        (directory.parent, range(9)),
        (directory, range(9)),
        (paths[1], (3, 4, 5)),
    ]:
        status, output, _ = tool("dump", path)
        assert status == 0
        assert parsed(output) == [{"offset": n, "timestamp": NOW, "key": None, "value": f"value {n}"} for n in wanted]
        status, output, _ = tool("verify", path)
        assert status == 0 and output.startswith("no damage") and f"read: {len(wanted)})" in output
    assert tool("repair", tmp_path)[:2] == (0, f"{directory}: nothing to repair\n")
    assert snapshot(tmp_path) == before


def test_dump_shows_batches_indexes_and_state(tool, paths):
    batches = parsed(tool("dump", "--batches", paths[1])[1])
    assert [(batch["offset"], batch["count"]) for batch in batches] == [(3, 1), (4, 1), (5, 1)]
    assert parsed(tool("dump", paths[1].with_suffix(".index"))[1]) == [
        {"offset": batch["offset"], "position": batch["position"]} for batch in batches[::2]
    ]
    [state] = parsed(tool("dump", paths[1].with_suffix(".state"))[1])
    assert (state["next_offset"], state["epochs"]) == (6, [{"epoch": 0, "offset": 0}])


def test_dump_of_several_partitions_says_which_each_record_is_from(tool, open_log, tmp_path):
    for number in (10, 2):
        put(open_log(tmp_path / "orders" / f"partition-{number}"), b"\x1b[2J", b"\xff", origin=Origin(7, 0, 0))
    output = tool("dump", tmp_path)[1]
    assert [row["partition"] for row in parsed(output)] == ["orders/partition-2"] * 2 + ["orders/partition-10"] * 2
    assert "\x1b" not in output and parsed(output)[1]["value_b64"] == "/w=="


@pytest.mark.parametrize("offset", [0, 4, 8])
def test_damage_is_found_dumped_around_and_repaired(tool, open_log, paths, directory, offset):
    path, good = paths[offset // 3], [other for other in range(9) if other != offset]
    spoil(path, b"value %d" % offset)
    damaged = path.read_bytes()
    status, output, _ = tool("verify", directory)
    assert status == 1 and f"DAMAGED: {path}: at byte" in output and "storage repair" in output
    status, output, errors = tool("dump", directory)
    assert (status, [row["offset"] for row in parsed(output)]) == (1, good)
    assert f"{path} is damaged" in errors
    status, output, _ = tool("repair", path)
    assert status == 0 and output.count("dropped ") == 1
    assert (f"after offset {offset - 1}" if offset else "at the start") in output
    assert path.with_name(path.name + ".1.damaged").read_bytes() == damaged
    assert (directory / REPAIRED_FILE).exists()
    assert tool("verify", directory)[0] == 0
    assert [(row.offset, row.value) for row in everything(open_log())] == [(n, b"value %d" % n) for n in good]
    assert tool("dump", path.with_name(path.name + ".1.damaged"))[0] == 1


def test_torn_tails_and_stale_files_are_harmless_and_repair_tidies_them(tool, open_log, paths, directory):
    paths[2].write_bytes(paths[2].read_bytes()[:-9])
    paths[0].with_suffix(".index").write_bytes(b"12345678")
    paths[1].with_suffix(".state").write_bytes(b"junk")
    for name in ("0000000099.index", "0000000000.log.tmp", "7.log"):
        (directory / name).touch()
    status, output, _ = tool("verify", directory)
    kinds = sorted(line.split(":")[0] for line in output.splitlines()[:-1])
    assert (status, kinds) == (0, ["ignored", "stale", "stale", "stale", "stale", "torn tail"])
    assert tool("dump", directory)[0] == 0
    assert "stale" in tool("verify", paths[0].with_suffix(".index"))[1]
    assert "no record lost" in tool("repair", directory)[1]
    assert len(tool("verify", directory)[1].splitlines()) == 2
    assert not (directory / REPAIRED_FILE).exists()
    assert offsets(open_log()) == list(range(8))


@pytest.mark.parametrize("loss", ["unlink", "empty"])
def test_a_lost_segment_is_damage_until_repair_accepts_the_gap(tool, open_log, paths, directory, loss):
    paths[1].unlink() if loss == "unlink" else paths[1].write_bytes(b"")
    status, output, _ = tool("verify", directory)
    assert status == 1 and f"LOST: {paths[1]}" in output
    assert "to 5" in tool("repair", directory)[1]
    assert (directory / REPAIRED_FILE).exists()
    assert offsets(open_log()) == [0, 1, 2, 6, 7, 8]


def test_repair_moves_records_to_the_segment_they_belong_in(tool, open_log, paths, directory):
    first, second, third = (path.read_bytes() for path in paths)
    for path in directory.iterdir():
        path.unlink()
    paths[1].write_bytes(third + first)
    paths[2].write_bytes(second)
    assert "no record lost" in tool("repair", directory)[1]
    assert values(open_log()) == [b"value %d" % offset for offset in range(9)]


@only_json
def test_repair_sorts_a_mistyped_offset_and_names_a_doubled_one(tool, open_log, directory):
    directory.mkdir(parents=True)
    lines = [f'{{"offset":{offset},"value":"line {row}"}}\n' for row, offset in enumerate([0, 500, 2, 2, 3])]
    (directory / "0000000000.log").write_text("".join(lines))
    assert "dropped a second record with offset 2" in tool("repair", directory)[1]
    assert values(open_log()) == [b"line 0", b"line 2", b"line 4", b"line 1"]


@only_json
@pytest.mark.parametrize(
    ("spoiled", "left"),
    [
        (lambda data: data.decode().encode("utf-16"), [0, 1, 2]),
        (lambda data: data.decode().encode("utf-16-be")[:-9], [0, 1]),
        (lambda data: data.replace(b"\n", b"\r"), [0, 1, 2]),
        (lambda data: data.replace(b"\n", b"*", 1), [0, 1, 2]),
        (lambda data: data.replace(b"value 1", b"value 7"), [0, 2]),
    ],
    ids=["UTF-16", "UTF-16 cut short", "CR", "lost newline", "one line of a batch"],
)
def test_repair_keeps_every_good_line(tool, open_log, directory, spoiled, left):
    with open_log() as log:
        fill(log, 1, each=3)
    path = directory / "0000000000.log"
    path.write_bytes(spoiled(path.read_bytes()))
    assert (tool("verify", path)[0], tool("repair", path)[0]) == (1, 0)
    assert values(open_log()) == [b"value %d" % offset for offset in left]


@only_json
@pytest.mark.parametrize("row", [1, 4])
def test_a_line_that_is_missing_from_a_batch_counts_as_dropped(tool, open_log, directory, row):
    with open_log() as log:
        fill(log, 2, each=3)
    path = directory / "0000000000.log"
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:row] + lines[row + 1 :]))
    assert "fewer lines" in tool("repair", directory)[1]
    assert (directory / REPAIRED_FILE).exists()
    assert offsets(open_log()) == [offset for offset in range(6) if offset != row]


@pytest.mark.parametrize("log_format", ["binary"])
def test_repair_converts_a_segment_in_the_wrong_format(tool, open_log, directory):
    write_partition_metadata(Disk(), directory, PartitionMetadata("cluster", "topic", "binary"))
    (directory / "0000000000.log").write_text('{"offset":0,"value":"typed"}\n')
    assert "it is json, but its partition's format is binary" in tool("verify", directory)[1]
    tool("repair", directory)
    assert values(open_log()) == [b"typed"]


@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 400), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_verify_agrees_with_the_broker_and_after_repair_the_log_opens(tool, open_log, paths, disk, log_format, seeds):
    directory = paths[0].parent
    write_partition_metadata(Disk(), directory, PartitionMetadata("cluster", "topic", log_format))
    original = snapshot(directory)
    for seed in seeds:
        rng, files = random.Random(seed), dict(original)
        for name in rng.sample(sorted(name for name in files if name.suffix != ".json"), 3):
            files[name] = mutated(rng, files[name])
            if rng.random() < 0.15:
                del files[name]
        disk.power_cut()
        copies = [directory.with_name(f"partition-{number}") for number in (1, 2)]
        for copy in copies:
            shutil.rmtree(copy, ignore_errors=True)
            copy.mkdir()
            for name, data in files.items():
                (copy / name).write_bytes(data)
        try:
            with open_log(copies[0]) as log:
                everything(log)
        except CorruptLogError:
            assert tool("verify", copies[1])[0] == 1, seed
        else:
            assert tool("verify", copies[1])[0] == 0, seed
        assert tool("dump", copies[1])[0] in (0, 1), seed
        assert tool("repair", copies[1])[0] == 0, seed
        assert tool("verify", copies[1])[1].startswith("no damage"), seed
        with open_log(copies[1]) as log:
            kept = {record.offset: record.value for record in everything(log)}
        for path in paths:
            if files.get(Path(path.name)) == original[Path(path.name)]:
                assert all(kept[n] == b"value %d" % n for n in range(int(path.stem), int(path.stem) + 3)), seed


def test_a_crash_anywhere_in_repair_leaves_no_hole_that_it_does_not_admit(tool, open_log, paths, disk, directory):
    spoil(paths[1], b"value 4")
    for number in itertools.count(1):
        copy = shutil.copytree(directory, directory.with_name(f"partition-{number}"))
        disk.crash_at(number)
        try:
            Repair(disk, copy, Progress("", 0), print).run()
            break
        except Crash:
            disk.power_cut(keep_names=True)
        assert (copy / REPAIRED_FILE).exists() or tool("verify", copy)[0] == 1
        tool("repair", copy)
        assert offsets(open_log(copy)) == [0, 1, 2, 3, 5, 6, 7, 8]
    assert number > 10


def test_only_repair_is_refused_while_a_broker_runs(tool, paths, directory, tmp_path, monkeypatch):
    spoil(paths[0], b"value 1")
    broker = DataDirectory(tmp_path, 1, Disk())
    before = snapshot(directory)
    monkeypatch.chdir(directory)
    for path in (tmp_path, directory.parent, ".", paths[0].name):
        status, _, errors = tool("repair", path)
        assert status == 2 and "stop it, then repair" in errors
        assert (tool("verify", path)[0], tool("dump", path)[0]) == (1, 1)
    assert snapshot(directory) == before
    broker.close()
    assert tool("repair", tmp_path)[0] == 0


def test_a_log_that_is_being_written_and_cleaned_shows_no_damage(tool, open_log, directory):
    log = open_log(cleanup="compact", segment_bytes=500, retention_bytes=1500)
    done = threading.Event()

    def write_and_clean():
        cleaner = Cleaner(log)
        while not done.is_set():
            put(log, b"x", b"y", keys=[b"same", b"%d" % log.log_end])
            cleaner.clean(log.log_end, NOW, done.is_set)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write_and_clean)
        try:
            while log.log_end < 120 and not writing.done():
                for name in ("verify", "dump"):
                    status, output, errors = tool(name, directory)
                    assert status == 0, output + errors
        finally:
            done.set()
        writing.result(WAIT)


@pytest.mark.parametrize("name", ["dump", "verify", "repair"])
def test_any_path_gets_an_answer_and_no_traceback(tool, tmp_path, name):
    for folder in ("empty", "fresh/__broker", "odd/0000000000.log"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("notes.txt", "0000000000.index", "0000000000.state", "copy.log", "copy.state"):
        (tmp_path / file).write_bytes(b"\xff\x00junk\n")
    for path in ("nothing", "empty", "notes.txt", "notes.txt/below", "odd", "x" * 5000):
        status, output, errors = tool(name, tmp_path / path)
        assert status == 2 and output + errors
    for path in ("0000000000.index", "0000000000.state", "copy.log", "copy.state"):
        assert any(tool(name, tmp_path / path)[1:])
    status, output, errors = tool(name, tmp_path / "fresh")
    assert status == 0 and "no topics yet" in output + errors


@only_json
@pytest.mark.parametrize("name", ["dump", "verify"])
def test_a_closed_pipe_is_no_error(paths, name):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "storage", name, str(paths[0])]
    done = subprocess.run(command, cwd=ROOT, stdout=writing, stderr=subprocess.PIPE, text=True, timeout=WAIT)
    os.close(writing)
    assert done.returncode == 141
    assert "rror" not in done.stderr.replace(str(paths[0]), "")


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal_and_is_wiped(tool, paths, directory, monkeypatch, terminal):
    errors = io.StringIO()
    errors.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", errors)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    tool("verify", directory)
    assert errors.getvalue().startswith("\rverify: ") == errors.getvalue().endswith("  \r") == terminal
