"""The checks of the index lab. Run them with: python3 scripts/lab.py check"""

import sys
import tracemalloc

from common.batches import new, offsets_in, stored
from common.disks import FailingDisk, WatchedDisk
from labkit import check

from storage import LogConfig, LogSegment, PartitionLog, StorageError
from storage.formats.json_format import JsonBatch
from storage.index import MAX_RELATIVE, OffsetIndex
from storage.segment import MAX_SCAN, find_segment


def index_of(t, base_offset, entries):
    t.say(f"the index of the segment that starts at {base_offset} holds (offset, position): {entries[:8]}")
    numbers = [number for offset, position in entries for number in (offset - base_offset, position)]
    return OffsetIndex(base_offset, b"".join(number.to_bytes(4, "big") for number in numbers))


def entries_of(index):
    return [index.entry(number) for number in range(len(index))]


def empty_segment(t, base_offset, interval):
    directory = t.directory()
    (directory / f"{base_offset:010d}.log").touch()
    return LogSegment(WatchedDisk(), directory, base_offset, JsonBatch, index_interval=interval)


def built(t, interval, *batches):
    """Each batch is (position, first offset, records)."""
    segment = empty_segment(t, batches[0][1], interval)
    t.case(f"an entry is wanted every {interval} records")
    for position, first, count in batches:
        t.say(f"track: offsets {first} to {first + count - 1} are at byte {position}")
        segment.track(position, stored(first, count))
    return segment


def written(t, segment_bytes, first_name, *calls):
    """Append each list of batches to a log that has one empty segment. Returns the names of its segments, and the
    number of writes."""
    directory, disk = t.directory(), WatchedDisk()
    (directory / f"{first_name:010d}.log").touch()
    t.case(f"a log with segment_bytes={segment_bytes} has one empty segment, which starts at {first_name}")
    with PartitionLog(directory, LogConfig(segment_bytes=segment_bytes), disk=disk) as log:
        for call in calls:
            t.say(f"in one call, as (first offset, bytes): {[(batch.offsets[0], len(batch.data)) for batch in call]}")
            log.append_replicated(call)
        log.sync()
        offsets = [offset for call in calls for batch in call for offset in batch.offsets]
        t.equal("the list of offsets in the log", offsets_in(log), offsets)
        with log.segments() as segments:
            return [segment.base_offset for segment in segments.all], disk.writes


def segments_in(directory):
    """Each segment's name as a number, and its size."""
    return {int(path.stem): path.stat().st_size for path in sorted(directory.glob("*.log"))}


@check(10)
def entries_are_eight_bytes(t):
    """An entry is the offset less the segment's first, then the position, each a big-endian u32.

    An entry that does not fit is left out.
    """
    index = OffsetIndex(1000)
    t.say("in the segment that starts at 1000: add(1000, 0), add(1258, 70000)")
    index.add(1000, 0)
    index.add(1258, 70_000)
    t.equal("index.data", index.data.hex(" ", 4), "00000000 00000000 00000102 00011170")
    t.equal("entry(1)", index.entry(1), (1258, 70_000))
    t.say("add(1300, 2**32), add(1000 + 2**32, 80000), add(1000 + MAX_RELATIVE, 90000)")
    index.add(1300, 2**32)
    index.add(1000 + 2**32, 80_000)
    index.add(1000 + MAX_RELATIVE, 90_000)
    t.equal("the list of entries after the first two", entries_of(index)[2:], [(1000 + MAX_RELATIVE, 90_000)])
    index = OffsetIndex(10**12 + 7)
    t.case("the segment starts at 10**12 + 7")
    for offset, position in [(10**12 + 10, MAX_RELATIVE), (10**12 + 11, 10**10), (10**13, 5)]:
        t.say(f"add({offset}, {position})")
        index.add(offset, position)
    t.equal("the list of entries", entries_of(index), [(10**12 + 10, MAX_RELATIVE)])


@check(15)
def floor_and_higher_bracket_an_offset(t):
    """floor gives the last entry at or before an offset, and higher the first after it; None if there is none."""
    first, second, third = entries = [(502, 0), (510, 800), (530, 2100)]
    index = index_of(t, 500, entries)
    for offset, floor, higher in [
        (509, first, second), (510, second, third), (511, second, third), (502, first, second),
        (530, third, None), (10**12, third, None), (501, None, first), (3, None, first),
    ]:  # fmt: skip
        t.equal(f"floor({offset})", index.floor(offset), floor)
        t.equal(f"higher({offset})", index.higher(offset), higher)
    empty = index_of(t, 500, [])
    t.equal("floor(500) and higher(500)", (empty.floor(500), empty.higher(500)), (None, None))
    for size in (1, 2, 4, 300):
        entries = [(1000 + 2 * number, 50 * number) for number in range(size)]
        t.case(f"an index has {size} entries, at every second offset")
        index = index_of(t, 1000, entries)
        for floor, higher in zip(entries, [*entries[1:], None]):
            for offset in (floor[0], floor[0] + 1):
                t.equal(f"floor({offset})", index.floor(offset), floor)
                t.equal(f"higher({offset})", index.higher(offset), higher)


@check(10)
def a_lookup_is_a_binary_search(t):
    """A lookup in 50,000 entries looks at a few dozen of them, and copies none of the rest."""
    index = index_of(t, 0, [(10 * number, 700 * number) for number in range(50_000)])
    index.floor(0), index.higher(0)  # a solution may prepare something on its first use
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += 1
        t.require(steps < 5000, "two lookups ran over 5,000 lines of Python")
        return count

    tracemalloc.start()
    sys.settrace(count)
    try:
        found = index.floor(250_005), index.higher(250_005)
    finally:
        sys.settrace(None)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    t.equal("the offsets of floor(250005) and higher(250005)", [entry[0] for entry in found], [250_000, 250_010])
    t.require(peak < 100_000, f"two lookups took {peak} bytes of memory; is the whole index being unpacked?")


@check(15)
def the_index_is_sparse(t):
    """A batch gets an entry if it is the first, or if `interval` records or MAX_SCAN bytes have gone by since the
    start of the last batch that got one."""
    singles = built(t, 3, *((100 * number, 40 + number, 1) for number in range(7)))
    t.equal("the index", entries_of(singles.index), [(40, 0), (43, 300), (46, 600)])
    mixed = built(t, 4, (0, 0, 3), (30, 3, 9), (120, 12, 1), (130, 13, 2), (150, 15, 1), (160, 16, 1))
    t.equal("the index", entries_of(mixed.index), [(0, 0), (12, 120), (16, 160)])
    gaps = built(t, 3, (0, 0, 1), (10, 50, 1), (20, 90, 1), (30, 95, 1))
    t.equal("the index (count records: compaction leaves gaps in offsets)", entries_of(gaps.index), [(0, 0), (95, 30)])
    large = built(t, 100, (0, 0, 1), (MAX_SCAN - 1, 1, 1), (MAX_SCAN, 2, 1), (MAX_SCAN + 50, 3, 1))
    t.equal("the index", entries_of(large.index), [(0, 0), (2, MAX_SCAN)])
    last = 1000 + MAX_SCAN
    both = built(
        t, 500,
        (0, 0, 500), (1000, 500, 499), (last - 1, 999, 1), (last, 1000, 300), (2 * last, 1300, 300),
        (2 * last + 10, 1600, 1), (2 * last + MAX_SCAN - 1, 1601, 1), (2 * last + MAX_SCAN, 1602, 1),
    )  # fmt: skip
    expected = [(0, 0), (500, 1000), (1000, last), (1300, 2 * last), (1602, 2 * last + MAX_SCAN)]
    t.equal("the index", entries_of(both.index), expected)


@check(5)
def an_append_writes_its_entries_to_the_index_file(t):
    """The entries that `append` gets from `_index_batch` point at the starts of batches in the file."""
    segment, batches = empty_segment(t, 10, 4), [stored(10, 3), stored(13, 2), stored(15, 1)]
    t.say("with an entry wanted every 4 records, offsets 10 to 12, 13 to 14, and 15 are appended in one call")
    segment.append(batches)
    segment.close_file()
    third = len(batches[0].data) + len(batches[1].data)
    t.require(segment.index_path.exists(), "no entry was added to the index")
    t.equal("the index file", entries_of(OffsetIndex(10, segment.index_path.read_bytes())), [(10, 0), (15, third)])


@check(10)
def a_segment_is_found_by_its_name(t):
    """find_segment gives the last segment that starts at or before an offset, or the first if none does."""
    directory = t.directory()
    for first in (1000, 1010, 1020):
        (directory / f"{first:010d}.log").write_bytes(stored(first, 10).data)
    t.say("three segments start at 1000, 1010 and 1020")
    with PartitionLog(directory, disk=WatchedDisk()) as log, log.segments() as segments:
        for offset, number in [(1005, 0), (1009, 0), (1010, 1), (1019, 1), (1020, 2), (9999, 2), (1000, 0), (999, 0)]:
            t.equal(f"find_segment(segments, {offset})", find_segment(segments.all, offset), number)
            t.equal(f"find_segment(segments[:1], {offset})", find_segment(segments.all[:1], offset), 0)


@check(15)
def the_log_rolls_before_a_segment_overflows(t):
    """The log rolls before a batch that would take the segment past segment_bytes, or that starts more than
    MAX_RELATIVE offsets after it, unless the segment is empty."""
    size = len(stored(10).data)
    for together in (False, True):
        directory = t.directory()
        how = "in one call" if together else "one at a time"
        t.case(f"a new log with segment_bytes={3 * size} gets offsets 10 to 17, of {size} bytes each, {how}")
        (directory / "0000000010.log").touch()
        with PartitionLog(directory, LogConfig(segment_bytes=3 * size), disk=WatchedDisk()) as log:
            batches = [stored(offset) for offset in range(10, 18)]
            for call in [batches] if together else [[batch] for batch in batches]:
                log.append_replicated(call)
        t.equal("the size of each segment", segments_in(directory), {10: 3 * size, 13: 3 * size, 16: 2 * size})
    small = [stored(offset) for offset in range(1000, 1006)]
    size = len(small[0].data)
    far = 1000 + MAX_RELATIVE
    for segment_bytes, first_name, calls, names in [
        (10, 0, [[stored(0, 5), stored(5, 2)]], [0, 5]),
        (10, 1000, [[stored(1000, 5)], [stored(1007, 2)]], [1000, 1007]),
        (3 * size - 1, 1000, [small], [1000, 1002, 1004]),
        (3 * size, 1000, [small[:2], small[2:]], [1000, 1003]),
        (3 * size, 1000, [[small[0], stored(1001, size=1000), *small[2:4]]], [1000, 1001, 1002]),
        (10_000, 0, [[stored(0), stored(2**32)]], [0, 2**32]),
        (10_000, 1000, [[small[0], stored(far, 2), stored(far + 2), stored(far + 3)]], [1000, far + 2]),
        (10_000, 1000, [small[:1], [stored(far + 1)], [stored(far + 2)]], [1000, far + 1]),
        (10_000, 0, [[stored(0), stored(2**32, 2), stored(2**33)]], [0, 2**32, 2**33]),
        (10_000, 1000, [[stored(far + 1)]], [1000]),
    ]:
        t.equal("the list of segments", written(t, segment_bytes, first_name, *calls)[0], names)


@check(5)
def neighbours_share_a_write(t):
    """Batches that arrive together and go to one segment are written with one system call."""
    disk = WatchedDisk()
    with PartitionLog(t.directory(), disk=disk) as log:
        t.say("50 batches are appended in one call")
        log.append_batches([new(offset) for offset in range(50)], epoch=0)
        t.equal("the log's end", log.log_end, 50)
    t.equal("the number of writes", disk.writes, 1)
    batches = [stored(offset) for offset in range(10, 18)]
    names, writes = written(t, 3 * len(batches[0].data), 10, batches)
    t.equal(f"the number of writes to {len(names)} segments", writes, len(names))


@check(5)
def a_failed_write_is_not_hidden(t):
    """If a write or a roll fails, its error leaves `_write`, and no later batch is written."""
    batches = [stored(offset) for offset in range(10, 18)]
    config = LogConfig(segment_bytes=3 * len(batches[0].data))
    for step, name, log_end in [("write", 10, 10), ("open", 13, 13), ("write", 13, 13), ("write", 16, 16)]:
        directory, disk = t.directory(), FailingDisk()
        (directory / "0000000010.log").touch()
        t.case(f"offsets 10 to 17 come in one call, three to a segment; the disk fails to {step} {name:010d}.log")
        with PartitionLog(directory, config, disk=disk) as log:
            disk.fail(step, f"{name:010d}.log")
            with t.raises(StorageError, "the append"):
                log.append_replicated(batches)
            t.equal("the log's end", log.log_end, log_end)


@check(10, seeds=4)
def any_record_is_a_short_read_away(t):
    """Every record is read back from its offset, after a restart too, without reading a whole segment."""
    directory, disk = t.directory(), WatchedDisk()
    config = LogConfig(t.random.choice(["json", "binary"]), segment_bytes=12_000, index_interval=t.random.randint(1, 6))
    with PartitionLog(directory, config, disk=disk) as log:
        for _ in range(300):
            log.append_batches([new(log.log_end, t.random.randint(1, 4))], epoch=0)
        end = log.log_end
    t.say(f"{end} records in {config.format}, index_interval={config.index_interval}: {segments_in(directory)}")
    t.require(len(segments_in(directory)) > 1, "the log never rolled")
    with PartitionLog(directory, config, disk=disk) as log:
        t.equal("the list of offsets after a restart", offsets_in(log), list(range(end)))
        for offset in t.random.sample(range(end), 40):
            disk.bytes_read.clear()
            t.equal(f"read({offset})", [record.value for record in log.read(offset, 1)], [b"record %d" % offset])
            t.require(disk.bytes_read.total() < 3000, f"read({offset}) took these bytes: {dict(disk.bytes_read)}")
