# ruff: noqa: F821
"""Solutions that test this lab's checks. This file is never imported: see docs/writing-labs.md."""


class alternative:
    """A hand-written search, int.to_bytes for struct, and batches sorted into segments before any is written."""

    class OffsetIndex:
        def entry(self, number):
            raw = self.data[8 * number : 8 * number + 8]
            return self.base_offset + int.from_bytes(raw[:4], "big"), int.from_bytes(raw[4:], "big")

        def add(self, offset, position):
            if offset - self.base_offset < 2**32 and position < 2**32:
                self.data.extend((offset - self.base_offset).to_bytes(4, "big") + position.to_bytes(4, "big"))

        def floor(self, offset):
            low, _ = self.around(offset)
            return None if low < 0 else self.entry(low)

        def higher(self, offset):
            _, high = self.around(offset)
            return None if high == len(self) else self.entry(high)

        def around(self, offset):
            low, high = -1, len(self)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if self.entry(middle)[0] <= offset else (low, middle)
            return low, high

    class LogSegment:
        def _index_batch(self, position, batch):
            near = len(self.index) and position < self.index.entry(len(self.index) - 1)[1] + MAX_SCAN
            if near and self._records_since_entry < self._index_interval:
                self._records_since_entry += len(batch.offsets)
            else:
                self.index.add(batch.offsets[0], position)
                self._records_since_entry = len(batch.offsets)

    def find_segment(segments, offset):
        return sum(segment.base_offset <= offset for segment in segments[1:])

    class PartitionLog:
        def _write(self, batches):
            groups, used, base = [[]], self._active.size, self._active.base_offset
            for batch in batches:
                fits = used + len(batch.data) <= self.config.segment_bytes and batch.offsets[0] - base < 2**32
                if used and not fits:
                    groups.append([])
                    used, base = 0, batch.offsets[0]
                groups[-1].append(batch)
                used += len(batch.data)
            self._append_to_active(groups[0])
            for group in groups[1:]:
                self._roll(group[0].offsets[0])
                self._append_to_active(group)


class another_right_answer:
    """A linear `find_segment`, a recursive `_write`, and an `add` that leaves it to `struct` to say what fits."""

    class OffsetIndex:
        def add(self, offset, position):
            try:
                self.data += ENTRY.pack(offset - self.base_offset, position)
            except struct.error:
                return

    def find_segment(segments, offset):
        for number in reversed(range(len(segments))):
            if segments[number].base_offset <= offset:
                return number
        return 0

    class PartitionLog:
        def _write(self, batches):
            used = self._active.size
            for number, batch in enumerate(batches):
                room = self.config.segment_bytes - used
                if used > 0 and (len(batch.data) > room or batch.offsets[0] > self._active.base_offset + MAX_RELATIVE):
                    self._append_to_active(batches[:number])
                    self._roll(batch.offsets[0])
                    return self._write(batches[number:])
                used += len(batch.data)
            self._append_to_active(batches)


class floor_skips_an_exact_match:
    loses = ["floor_and_higher_bracket_an_offset"]

    class OffsetIndex:
        def floor(self, offset):
            before = bisect_left(range(len(self)), offset, key=lambda number: self.entry(number)[0])
            return self.entry(before - 1) if before else None


class unpacks_the_index_for_each_lookup:
    loses = ["a_lookup_is_a_binary_search"]

    class OffsetIndex:
        def floor(self, offset):
            after = bisect_right(list(ENTRY.iter_unpack(self.data)), (offset - self.base_offset, 2**32))
            return self.entry(after - 1) if after else None


class counts_batches_for_records:
    loses = ["the_index_is_sparse", "an_append_writes_its_entries_to_the_index_file"]

    class LogSegment:
        def _index_batch(self, position, batch):
            if self._records_since_entry >= self._index_interval or position - self._last_entry_position >= MAX_SCAN:
                self.index.add(batch.offsets[0], position)
                self._records_since_entry, self._last_entry_position = 0, position
            self._records_since_entry += 1


class wraps_round_before_the_first_segment:
    loses = ["a_segment_is_found_by_its_name"]

    def find_segment(segments, offset):
        return bisect_right([segment.base_offset for segment in segments], offset) - 1


class rolls_once_it_has_overflowed:
    loses = ["the_log_rolls_before_a_segment_overflows", "neighbours_share_a_write", "a_failed_write_is_not_hidden"]

    class PartitionLog:
        def _write(self, batches):
            for batch in batches:
                if self._active.size > self.config.segment_bytes:
                    self._roll(batch.offsets[0])
                self._append_to_active([batch])


class names_a_segment_for_the_logs_end:
    """That is the batch's first offset only while offsets have no gaps."""

    loses = ["the_log_rolls_before_a_segment_overflows"]

    class PartitionLog:
        def _write(self, batches):
            gathered, size = [], self._active.size
            for batch in batches:
                too_far = batch.offsets[0] - self._active.base_offset > MAX_RELATIVE
                if size and (too_far or size + len(batch.data) > self.config.segment_bytes):
                    self._append_to_active(gathered)
                    self._roll(self.log_end)
                    gathered, size = [], 0
                gathered.append(batch)
                size += len(batch.data)
            self._append_to_active(gathered)
