"""A torn tail is cut and kept. Damage is refused by name, and left as it is."""

import random

import pytest

from storage import CorruptLogError, LogSegment, recovery
from storage.cleaning.cleaner import Cleaner
from storage.disk import Disk
from storage.segment import UnreadableTail
from tests.storage.logs import NOW, fill, flipped, offsets, put, segment_files, snapshot, stored_batches, values


class OneFile(Disk):
    """A segment in memory, so that thousands of cases take no longer than a few on disk."""

    def __init__(self, data):
        self.data = data

    def identity(self, path):
        return 0, len(self.data)

    def read(self, path, position=0, size=-1):
        return self.data[position:][: None if size < 0 else size]


def verdict(log, data):
    """What recovery makes of `data` as the active segment: "whole", "torn" or "damaged", and the next offset."""
    segment, end = LogSegment(OneFile(data), log.directory, 0, log.config.batch_type), 0
    try:
        for _, batch in segment.batches():
            end = batch.next_offset
    except CorruptLogError as error:
        return "torn" if isinstance(error, UnreadableTail) and recovery.is_torn(
            segment, error.damage
        ) else "damaged", end
    return "whole", end


def written(log, *batches):
    """The bytes of a segment with these batches, and for each size at which one ends, the offset at which it does."""
    path, ends = segment_files(log.directory)[0], {0: 0}
    for batch in batches:
        put(log, *batch)
        ends[path.stat().st_size] = log.log_end
    log.close()
    return path.read_bytes(), ends


BATCHES = [[b"one"], ["é 2".encode(), b'"3"}\n', bytes(9)]]


@pytest.mark.parametrize("zero_filled", [False, True])
@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.slow)])
def test_a_cut_log_opens_keeps_the_cut_bytes_and_goes_on(open_log, disk, directory, zero_filled, step):
    data, ends = written(open_log(), *BATCHES)
    path, kept = directory / "0000000000.log", directory / "0000000000.log.1.torn"
    for size in range(0, len(data) - 1, step):
        left = data[:size].ljust(len(data) if zero_filled else 0, b"\0")
        path.write_bytes(left)
        with open_log() as log:
            assert log.log_end == (1 if size >= sorted(ends)[1] else 0) or size == sorted(ends)[1] - 1
            assert (path.read_bytes() + (kept.read_bytes() if kept.exists() else b"")) in (left, left + b"\n")
            end = log.append(b"next")
        with open_log() as log:
            assert values(log) == [b"one"][:end] + [b"next"]
        kept.unlink(missing_ok=True)


@pytest.mark.parametrize("zeros", [0, 1, 5000])
def test_a_tail_cut_at_any_byte_loses_only_the_batch_that_was_cut(open_log, log_format, zeros):
    log = open_log()
    data, ends = written(log, *BATCHES)
    for size in range(len(data) + 1):
        whole = size + (log_format == "json" and not zeros)  # a line may lack its newline, as an editor's may
        expected = max(end for boundary, end in ends.items() if boundary <= whole)
        intact = not zeros and (size in ends or whole in ends)
        assert verdict(log, data[:size] + bytes(zeros)) == ("whole" if intact else "torn", expected), size


def test_unsynced_writes_with_any_sectors_lost_are_a_torn_tail(open_log):
    rng, log = random.Random(3), open_log()
    data, ends = written(log, *([b"x" * rng.randrange(900)] * rng.randint(1, 3) for _ in range(8)))
    for _ in range(300):
        synced, left = rng.choice(list(ends)[:-1]), bytearray(data)
        for sector in range(synced // 512 * 512, len(data), 512):
            start, end = max(sector, synced), min(sector + 512, len(data))
            if rng.random() < 0.3:
                left[start:end] = bytes(end - start)
        expected = max(end for boundary, end in ends.items() if left[:boundary] == data[:boundary])
        assert verdict(log, bytes(left)) == ("whole" if left == data else "torn", expected)


def test_a_hole_further_back_than_any_unsynced_write_is_damage(open_log, monkeypatch):
    monkeypatch.setattr(recovery, "MAX_UNSYNCED", 2000)
    log = open_log()
    data, _ = written(log, *[[b"x" * 1000]] * 4)
    assert verdict(log, data[:512] + bytes(512) + data[1024:]) == ("damaged", 0)
    assert verdict(log, data[:512] + bytes(9000)) == ("torn", 0)


@pytest.mark.parametrize("zeros", [False, True])
def test_unsynced_writes_that_a_power_cut_drops_leave_the_synced_ones(open_log, disk, zeros):
    log = open_log()
    fill(log, 2)
    fill(log, 2, sync=False)
    disk.power_cut(zeros=zeros)
    assert offsets(open_log()) == [0, 1]


def test_a_flipped_bit_anywhere_is_damage(open_log):
    log = open_log()
    data, _ = written(log, *BATCHES)
    for position in range(len(data)):
        for bit in range(8):
            found, end = verdict(log, flipped(data, position, bit))
            # The one harmless flip makes the last newline a vertical tab, which is white space too.
            assert found == "damaged" or (found, end, position, bit) == ("whole", 4, len(data) - 1, 0), (position, bit)


def test_a_flipped_bit_beside_a_value_of_zeros_is_not_taken_for_a_hole(open_log):
    log = open_log()
    data, _ = written(log, [bytes(600), b"x"], [b"acknowledged"])
    for position in range(0, len(data), 1 if len(data) < 1000 else 13):
        assert verdict(log, flipped(data, position, 1 + position % 7))[0] == "damaged", position


def test_a_torn_copy_of_a_compacted_batch_is_torn_too(open_log):
    log = open_log(cleanup="compact")
    put(log, *[b"x"] * 7, keys=[None, b"a", None, None, b"a", None, b"a"])
    log.roll()
    Cleaner(log).clean(7, NOW, lambda: False)
    assert offsets(log) == [0, 2, 3, 5, 6]
    data = b"".join(batch.data for batch in stored_batches(log))
    assert {verdict(log, data[:size])[0] for size in range(len(data))} == {"whole", "torn"}


def test_damage_in_the_active_segment_is_named_and_nothing_is_changed(open_log, directory):
    data, ends = written(open_log(), [b"one"], [b"two"], [b"three"])
    path = directory / "0000000000.log"
    path.write_bytes(data.replace(b"two", b"tw0"))
    before = snapshot(directory)
    with pytest.raises(CorruptLogError, match="python3 -m storage repair") as raised:
        open_log()
    assert (raised.value.path, raised.value.position) == (path, sorted(ends)[1])
    assert snapshot(directory) == before


def test_damage_in_a_closed_segment_stops_only_the_reads_that_reach_it(open_log, directory):
    with open_log(index_interval=1) as log:
        fill(log, 3)
        log.roll()
    path = directory / "0000000000.log"
    path.write_bytes(path.read_bytes().replace(b"value 1", b"value 9"))
    log = open_log()
    assert log.append(b"new") == 3
    assert [record.offset for record in log.read(0)] == [0]
    for _ in range(2):
        with pytest.raises(CorruptLogError, match="checksum"):
            log.read(1)
    assert [record.offset for record in log.read(2)] == [2, 3]


@pytest.mark.parametrize("lost", ["a few bytes", "a whole batch"])
def test_only_the_last_segment_can_be_torn(open_log, directory, lost):
    data, ends = written(open_log(), [b"one"], [b"two"])
    with open_log() as log:
        log.roll()
    (directory / "0000000000.log").write_bytes(data[: -5 if lost == "a few bytes" else sorted(ends)[1]])
    with pytest.raises(CorruptLogError, match="cut short|are gone"):
        open_log()


def test_each_torn_tail_is_kept_and_logged(open_log, directory, caplog):
    data, _ = written(open_log(), [b"one"])
    for size in (10, 20):
        (directory / "0000000000.log").write_bytes(data + data[:size])
        open_log().close()
    assert [path.read_bytes() for path in sorted(directory.glob("*.torn"))] == [data[:10], data[:20]]
    assert "torn tail of 20 bytes" in caplog.messages[-1]
