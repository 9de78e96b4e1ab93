# ruff: noqa: F821
"""Solutions that test this lab's checks. This file is never imported: see docs/writing-labs.md."""


class alternative:
    """Finds holes with a regular expression, and replaces the segment instead of truncating it."""

    def recover_active(segment, start, events):
        batches = segment.batches(start)
        while True:
            try:
                segment.track(*next(batches))
            except StopIteration:
                break
            except UnreadableTail as rest:
                if is_torn(segment, rest.damage):
                    events.warning(EventKind.RECOVERY, f"moved a torn tail to {cut_tail(segment, rest.whole_up_to)}")
                    break
                raise
        _sync_recovered(segment)

    def is_torn(segment, damage):
        import re

        if not damage:
            return True
        rest, length = segment.disk.read(segment.path, damage.start), damage.end - damage.start
        hole = len(rest.rstrip(b"\0")) < length or any(
            (run.start() == 0 or len(run[0]) >= segment.batch_type.SMALLEST_HOLE)
            and run.start() < length
            and len(rest) - run.start() <= MAX_UNSYNCED
            for run in re.finditer(b"\0+", rest)
        )
        return hole and not segment.batch_type.has_other_cause(rest[:length])

    def cut_tail(segment, position):
        data, copy = segment.disk.read(segment.path), spare_name(segment, ".torn")
        with segment.disk.open_append(copy) as file:
            file.write(data[position:])
            file.sync()
        segment.disk.sync_directory(copy.parent)
        segment.disk.write_atomically(segment.path, data[:position])
        segment.size = position
        return copy


class another_right_answer:
    """Asks `has_other_cause` first, walks through the line byte by byte, and warns before it cuts."""

    def recover_active(segment, start, events):
        try:
            for found in segment.batches(start):
                segment.track(*found)
        except UnreadableTail as rest:
            if not is_torn(segment, rest.damage):
                raise rest
            events.warning(EventKind.RECOVERY, f"cutting {segment.path} at {rest.whole_up_to}")
            cut_tail(segment, rest.whole_up_to)
        _sync_recovered(segment)

    def is_torn(segment, damage):
        if damage is None:
            return True
        data = segment.disk.read(segment.path)
        if segment.batch_type.has_other_cause(data[damage.start : damage.end]):
            return False
        for position in range(max(damage.start, len(data) - MAX_UNSYNCED), damage.end):
            length = 1 if position == damage.start else segment.batch_type.SMALLEST_HOLE
            if data.startswith(bytes(length), position):
                return True
        return data.count(0, damage.end - 1) == len(data) - damage.end + 1


class cuts_at_any_error:
    loses = ["damage_is_never_cut", "not_every_zero_is_a_hole"]

    def is_torn(segment, damage):
        return True


class knows_no_holes:
    loses = ["holes_near_the_end_are_torn"]

    def is_torn(segment, damage):
        return damage is None


class takes_eight_zeros_anywhere_for_a_hole:
    loses = ["holes_near_the_end_are_torn", "damage_is_never_cut", "not_every_zero_is_a_hole"]

    def is_torn(segment, damage):
        return damage is None or bytes(8) in segment.disk.read(segment.path, damage.start, damage.end - damage.start)


class cuts_before_it_copies:
    loses = ["a_second_crash_loses_nothing", "a_failing_disk_is_not_hidden"]

    def cut_tail(segment, position):
        torn, kept = segment.disk.read(segment.path, position), spare_name(segment, ".torn")
        with segment.disk.open_append(segment.path) as file:
            file.truncate(position)
            file.sync()
        segment.disk.write_atomically(kept, torn)
        segment.size = position
        return kept


class forgets_to_sync_the_directory:
    loses = ["a_second_crash_loses_nothing"]

    def cut_tail(segment, position):
        kept = spare_name(segment, ".torn")
        with segment.disk.open_append(kept) as file:
            file.write(segment.disk.read(segment.path, position))
            file.sync()
        with segment.disk.open_append(segment.path) as file:
            file.truncate(position)
            file.sync()
        segment.size = position
        return kept


class reads_from_zero_and_never_syncs:
    loses = ["recovery_resumes_where_it_is_told_to", "what_is_recovered_is_synced"]

    def recover_active(segment, start, events):
        try:
            for position, batch in segment.batches():
                segment.track(position, batch)
        except UnreadableTail as rest:
            if not is_torn(segment, rest.damage):
                raise
            cut_tail(segment, rest.whole_up_to)
            events.warning(EventKind.RECOVERY, "cut a torn tail")


class cuts_at_the_damaged_line:
    """And so keeps the first lines of a batch without the rest."""

    loses = ["holes_near_the_end_are_torn"]

    def recover_active(segment, start, events):
        try:
            for position, batch in segment.batches(start):
                segment.track(position, batch)
        except UnreadableTail as rest:
            if not is_torn(segment, rest.damage):
                raise
            cut_tail(segment, rest.damage.start if rest.damage else rest.whole_up_to)
            events.warning(EventKind.RECOVERY, "cut a torn tail")
        _sync_recovered(segment)


class takes_a_later_hole_for_the_cause:
    """A crash then excuses older damage, and acknowledged batches are cut."""

    loses = ["not_every_zero_is_a_hole"]

    def is_torn(segment, damage):
        if damage is None:
            return True
        rest, length = segment.disk.read(segment.path, damage.start), damage.end - damage.start
        starts_with_one = rest[0] == 0 and len(rest) <= MAX_UNSYNCED
        has_one = bytes(segment.batch_type.SMALLEST_HOLE) in rest[-MAX_UNSYNCED:]
        hole = starts_with_one or has_one or not any(rest[length - 1 :])
        return hole and not segment.batch_type.has_other_cause(rest[:length])


class swallows_every_other_error:
    """A batch out of order, or a failed fsync, then passes for the end of the log."""

    loses = ["damage_is_never_cut", "a_failing_disk_is_not_hidden"]

    def recover_active(segment, start, events):
        try:
            for position, batch in segment.batches(start):
                segment.track(position, batch)
        except UnreadableTail as rest:
            if not is_torn(segment, rest.damage):
                raise
            events.warning(EventKind.RECOVERY, f"kept a torn tail as {cut_tail(segment, rest.whole_up_to)}")
        except Exception:
            pass
        _sync_recovered(segment)
