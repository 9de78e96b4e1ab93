"""The checks of the recovery lab. Run them with: python3 scripts/lab.py check"""

import contextlib
import itertools
import logging

from common.batches import new, offsets_in, stored
from common.disks import FailingDisk, FullDisk, PowerDisk, WatchedDisk
from labkit import Broken, check

from storage import CorruptLogError, LogConfig, LogSegment, PartitionLog
from storage.batch import Damage, NewBatch
from storage.events import EventKind, EventLog
from storage.formats.json_format import JsonBatch
from storage.record import Records
from storage.recovery import cut_tail, is_torn, recover_active
from storage.segment import MAX_UNSYNCED

SEGMENT = "0000000000.log"
FORMATS = ("json", "binary")

# For checks that call is_torn alone: a damaged line of 100 bytes, and some places in the file for it to start at.
LINE = b"x" * 100
STARTS = (0, 37, 1003, MAX_UNSYNCED + 777)


def segment_with(t, data):
    directory = t.directory()
    (directory / SEGMENT).write_bytes(data)
    return directory


def batches(format, count=3, size=0):
    """The bytes of `count` batches of two records each."""
    return [stored(2 * number, 2, format=format, size=size).data for number in range(count)]


def zeroed(data, start, length):
    return data[:start] + bytes(length) + data[start + length :]


def flipped(data, position, bit=1):
    return data[:position] + bytes([data[position] ^ bit]) + data[position + 1 :]


def expect_cut(t, format, data, whole, records):
    """Recovery must keep `whole` bytes, which hold `records` records, set the rest aside, and take appends."""
    directory = segment_with(t, data)
    try:
        log = PartitionLog(directory, LogConfig(format), disk=WatchedDisk())
    except CorruptLogError as error:
        raise Broken(f"a crash explains this, but it was refused as damage at byte {error.position}") from None
    with log:
        t.equal("the segment's size after recovery", (directory / SEGMENT).stat().st_size, whole)
        kept = [path.read_bytes() for path in directory.glob("*.torn")]
        t.equal("what the .torn files hold", kept, [data[whole:]] if data[whole:] else [])
        t.equal("the offset of the next append", log.append_batches([new(records)], epoch=0), [records])
        log.sync()
        t.equal("the list of offsets in the log", offsets_in(log), list(range(records + 1)))


def expect_refusal(t, format, data):
    directory = segment_with(t, data)
    with t.raises(CorruptLogError, "opening the log"):
        PartitionLog(directory, LogConfig(format), disk=WatchedDisk()).close()
    t.require((directory / SEGMENT).read_bytes() == data, "the damaged segment was changed")


def damaged_file(t, start, line, after=b"", zeros=0, last=b""):
    """The directory and the Damage of a segment that ends in `line`, `after`, so many `zeros`, and `last`."""
    directory = t.directory()
    with open(directory / SEGMENT, "wb") as file:
        file.seek(start)
        file.write(line + after)
        file.seek(start + len(line + after) + zeros)
        file.write(last)
        size = file.truncate()
    t.case(f"SMALLEST_HOLE is 8, and a file of {size} bytes has a damaged line from {start} up to {start + len(line)}")
    return directory, Damage(start, start + len(line), "it does not match its checksum")


def expect_verdict(t, torn, what, line, after=b"", *, zeros=0, last=b"", has_other_cause=False):
    """Ask is_torn alone about such a file."""

    class Format(JsonBatch):
        @classmethod
        def has_other_cause(cls, damaged):
            t.equal("what has_other_cause is given", bytes(damaged), line)
            return has_other_cause

    for start in STARTS:
        directory, damage = damaged_file(t, start, line, after, zeros, last)
        t.say(what)
        t.equal("is_torn", bool(is_torn(LogSegment(WatchedDisk(), directory, 0, Format), damage)), torn)


def recover(directory, disk, heard):
    """Call recover_active alone. Each event that it emits is added to the list `heard`."""
    recover_active(LogSegment(disk, directory, 0, JsonBatch), 0, EventLog("storage", [heard.append]))


def warnings_in(heard):
    return [event for event in heard if event.kind is EventKind.RECOVERY and event.level >= logging.WARNING]


@check(10)
def a_whole_log_is_read_and_left_alone(t):
    """After a clean stop every record is found again, and nothing is cut."""
    for format in FORMATS:
        for count in (0, 3):
            t.case(f"a {format} segment holds {count} whole batches of two records")
            data = b"".join(batches(format, count))
            expect_cut(t, format, data, len(data), 2 * count)


@check(5)
def recovery_resumes_where_it_is_told_to(t):
    """Recovery reads from `start`. After a truncation that is not 0, and all before it has been seen already."""
    disk = WatchedDisk()
    with PartitionLog(t.directory(), LogConfig("binary"), disk=disk) as log:
        t.say("a follower's log of 40 records, each of 100 kB, is cut back to offset 35")
        log.append_replicated([stored(offset, format="binary", size=100_000) for offset in range(40)])
        disk.bytes_read.clear()
        log.truncate(35)
        t.equal("the log's end", log.log_end, 35)
        t.require(disk.bytes_read.total() < 3_000_000, f"that read {disk.bytes_read.total()} bytes")


@check(10)
def cut_bytes_are_kept(t):
    """cut_tail moves the bytes into a new .torn file, shortens the segment and `segment.size`, and returns the file."""
    directory = segment_with(t, b"whole|first tear|second tear")
    segment = LogSegment(WatchedDisk(), directory, 0, JsonBatch)
    for number, (position, torn) in enumerate([(16, b"|second tear"), (5, b"|first tear")], 1):
        t.say(f"cut_tail(segment, {position}) on {segment.path.read_bytes()}")
        kept = cut_tail(segment, position)
        t.equal("its result", kept, directory / f"{SEGMENT}.{number}.torn")
        t.equal("what that file holds", kept.read_bytes(), torn)
        t.equal("the file's size and segment.size", (segment.path.stat().st_size, segment.size), (position, position))


@check(15)
def a_second_crash_loses_nothing(t):
    """The copy and its name are durable before the segment is cut, and the cut is durable when cut_tail returns."""
    directory = segment_with(t, b"whole|torn")

    def before_change(path):
        if path.name == SEGMENT:
            t.say(
                f"the segment is about to be cut; the .torn files that would survive a power cut: {copies() or 'none'}"
            )
            problem = "the torn bytes would be lost. First sync the copy, and then its directory, through segment.disk"
            t.require(b"|torn" in copies().values(), problem)

    def copies():
        return {name: data for name, data in disk.survivors().items() if name.endswith(".torn")}

    disk = PowerDisk(directory, before_change)
    cut_tail(LogSegment(disk, directory, 0, JsonBatch), 5)
    t.require(disk.survivors().get(SEGMENT) == b"whole", "the cut segment was not synced through segment.disk")


@check(10)
def a_write_may_stop_at_any_byte(t):
    """Wherever a write stopped, the log is cut back to its last whole batch, and goes on from there."""
    for format in FORMATS:
        first, second = batches(format, 2)
        first_line = second.find(b"\n") + 1
        for length in sorted({*range(1, len(second) - 1, 9), first_line, len(second) - 2} - {len(second)}):
            t.case(f"{format}: a whole batch of {len(first)} bytes, then {length} of the next one's {len(second)}")
            expect_cut(t, format, first + second[:length], len(first), 2)


@check(15)
def holes_near_the_end_are_torn(t):
    """Zeros where the file grew but the data never arrived are a torn tail, even if good batches follow them."""
    for format, smallest in zip(FORMATS, (8, 512)):
        first, second, third = batches(format, size=1000)
        for what, rest in [
            ("4096 zeros", bytes(4096)),
            ("a batch that starts with 3 zeros, and a whole one", zeroed(second, 0, 3) + third),
            (f"a batch with {smallest} zeros in it, and a whole one", zeroed(second, 200, smallest) + third),
            ("a batch whose last 3 bytes are zeros", zeroed(second, len(second) - 3, 3)),
            ("half a batch, then more than MAX_UNSYNCED zeros", second[:900] + bytes(MAX_UNSYNCED + 5000)),
        ]:
            t.case(f"{format}: a whole batch of {len(first)} bytes, then {what}")
            expect_cut(t, format, first + rest, len(first), 2)
    first, second, third = batches("json", size=1000)
    t.case("json: a whole batch, then a batch whose first line is whole, and whose second has 8 zeros in it")
    expect_cut(t, "json", first + zeroed(second, len(second) - 200, 8) + third, len(first), 2)
    first, second, third = batches("binary", size=1000)
    t.case("binary: a whole batch, then a hole of 512 zeros that starts 100 bytes before the end of the next")
    expect_cut(t, "binary", first + zeroed(second + third, len(second) - 100, 512), len(first), 2)
    for what, line, after in [
        ("the line starts with one zero", zeroed(LINE, 0, 1), LINE),
        ("8 zeros start at the line's second byte", zeroed(LINE, 1, 8), LINE),
        ("8 zeros start at the line's last byte", zeroed(LINE, 99, 1), bytes(7) + LINE),
        ("the line's last byte is zero, and ends the file", zeroed(LINE, 99, 1), b""),
        ("the line's last byte is zero, and so are the 3 that are left", zeroed(LINE, 99, 1), bytes(3)),
    ]:
        expect_verdict(t, True, what, line, after)
    for hole in (0, 43):
        what = f"8 zeros start {hole} bytes into the line, which is exactly MAX_UNSYNCED from the end"
        expect_verdict(t, True, what, zeroed(LINE, hole, 8), LINE, zeros=MAX_UNSYNCED + hole - 201, last=b"x")
    what = "the line's last byte is zero, and so are the more than MAX_UNSYNCED that are left"
    expect_verdict(t, True, what, zeroed(LINE, 99, 1), zeros=MAX_UNSYNCED + 50)


@check(15, seeds=20)
def damage_is_never_cut(t):
    """A flipped bit is not a crash's work, even in the last batch, and nor is a batch out of order: raise
    CorruptLogError and change nothing."""
    format = t.random.choice(FORMATS)
    parts = batches(format)
    victim = t.random.choice([0, 1, 2, 2])
    position = sum(map(len, parts[:victim])) + parts[victim].index(b"record") + t.random.randrange(6)
    t.say(f"{format}: of three batches, number {victim + 1} has a bit flipped, at byte {position} of the file")
    expect_refusal(t, format, flipped(b"".join(parts), position, 1 << t.random.randrange(5)))
    t.case(f"{format}: three whole batches, and then number {victim + 1} again")
    expect_refusal(t, format, b"".join(parts) + parts[victim])


@check(5)
def not_every_zero_is_a_hole(t):
    """Zeros explain nothing if they are too few, start after the damaged line or frame, lie further than MAX_UNSYNCED
    from the end, or have another cause."""
    data = b"".join(batches("json"))
    t.case("json: one flipped bit has turned a space into a zero")
    expect_refusal(t, "json", flipped(data, data.rindex(b" "), 0x20))
    t.case("json: the first of three batches has a flipped bit, and 4096 zeros follow the last")
    expect_refusal(t, "json", flipped(data, data.index(b"record")) + bytes(4096))
    data = b"".join(batches("binary", 6, size=500_000))
    for where, start in [("in", 8192), ("at the very start of", 0)]:
        t.case(f"binary: 4096 zeros {where} the first batch, and 5 MB of good batches after it")
        expect_refusal(t, "binary", zeroed(data, start, 4096))
    t.case("binary: a value of 2000 zeros, as its producer sent it, has one bit flipped")
    directory = t.directory()
    with PartitionLog(directory, LogConfig("binary"), disk=WatchedDisk()) as log:
        log.append_batches([NewBatch(Records([None], [bytes(2000)]))], epoch=0)
    data = flipped((directory / SEGMENT).read_bytes(), 1500)
    expect_refusal(t, "binary", data)
    t.say("the same, with a good batch after it, which is no part of the damaged frame")
    expect_refusal(t, "binary", data + stored(1, format="binary").data)
    for what, line, after in [
        ("the line has no zeros, and ends the file", LINE, b""),
        ("the line has only 7 zeros", zeroed(LINE, 1, 7), LINE),
        ("only 7 zeros start at the line's last byte", zeroed(LINE, 99, 1), bytes(6) + LINE),
        ("8 zeros start just after the line", LINE, bytes(8) + LINE),
        ("zeros start just after the line, and fill the rest of the file", LINE, bytes(50)),
        ("the line's last byte is zero, and so is all the rest but for its first byte", zeroed(LINE, 99, 1), b"x\0\0"),
    ]:
        expect_verdict(t, False, what, line, after)
    for hole in (0, 43):
        what = f"8 zeros start {hole} bytes into the line, which is MAX_UNSYNCED + 1 from the end"
        expect_verdict(t, False, what, zeroed(LINE, hole, 8), LINE, zeros=MAX_UNSYNCED + hole - 200, last=b"x")
    for zeros in (MAX_UNSYNCED - 1, MAX_UNSYNCED, MAX_UNSYNCED + 50):
        what = f"the line's last byte is zero, and so are the next {zeros}, but the file's last byte is not"
        expect_verdict(t, False, what, zeroed(LINE, 99, 1), zeros=zeros, last=b"x")
    for line, zeros in [(zeroed(LINE, 0, 1), 0), (zeroed(LINE, 43, 8), 0), (zeroed(LINE, 99, 1), MAX_UNSYNCED + 50)]:
        what = "its zeros would be a hole, but has_other_cause says that they are not"
        expect_verdict(t, False, what, line, zeros=zeros, has_other_cause=True)


@check(5)
def what_is_recovered_is_synced(t):
    """After kill -9 the last records may be only in the page cache. They are synced before the log serves them."""
    data = stored(0).data
    t.say("a whole segment that was never synced, and whose last line an editor saved without its newline")
    directory = segment_with(t, data[:-1])
    disk = PowerDisk(directory)
    with PartitionLog(directory, disk=disk):
        t.equal("what a power cut would now leave of it", disk.survivors()[SEGMENT], data)


@check(5)
def a_cut_is_reported(t):
    """Whoever runs the broker gets a warning of the kind RECOVERY when something is cut, and only then."""
    first, second = batches("json", 2)
    for what, rest in [("nothing", b""), ("half a batch", second[:50])]:
        t.case(f"json: a whole batch, then {what}")
        heard = []
        recover(segment_with(t, first + rest), WatchedDisk(), heard)
        t.equal("whether there was a warning", bool(warnings_in(heard)), bool(rest))


@check(5)
def a_failing_disk_is_not_hidden(t):
    """If the disk fails, its OSError leaves recover_active, and the torn bytes are still there or in their copy. Only
    on a full disk may they be cut without a copy, and with a warning."""
    first, second, third = batches("json")
    for what, rest in [("half a batch", second[:50]), ("a batch with a hole in it", zeroed(second, 20, 8) + third)]:
        for number in itertools.count(1):
            directory, disk = segment_with(t, first + rest), FailingDisk()
            disk.fail(number=number)
            try:
                recover(directory, disk, [])
                outcome = "nothing"
            except (OSError, CorruptLogError) as error:
                outcome = "OSError" if isinstance(error, OSError) else type(error).__name__
            if disk.failed is None:
                break
            t.case(f"json: a whole batch, then {what}. At step {number}, the disk fails to {disk.failed}")
            t.equal("what recover_active raises", outcome, "OSError")
            t.require(any(file.read_bytes().endswith(rest) for file in directory.iterdir()), "the torn bytes are lost")
    directory, damage = damaged_file(t, 37, zeroed(LINE, 99, 1), zeros=MAX_UNSYNCED + 50)
    for number in (1, 2, 3):
        disk = FailingDisk()
        disk.fail("read", number=number)
        with contextlib.suppress(OSError):
            is_torn(LogSegment(disk, directory, 0, JsonBatch), damage)
            t.require(disk.failed is None, f"read number {number} failed, but is_torn gave a verdict all the same")
    first_line = second.splitlines(keepends=True)[0]
    for can_cut in (True, False):
        t.case("json: a whole batch, then half a batch. The disk is full" + ("" if can_cut else ", and fails to cut"))
        directory, disk, heard = segment_with(t, first + first_line), FullDisk(), []
        if not can_cut:
            disk.fail("truncate", SEGMENT)
        with contextlib.suppress(OSError):
            recover(directory, disk, heard)
            t.equal("the segment's size, as nothing was raised,", (directory / SEGMENT).stat().st_size, len(first))
            t.require(warnings_in(heard), "the tail was cut without a warning")
