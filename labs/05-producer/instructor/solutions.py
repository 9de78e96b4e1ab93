# ruff: noqa: F821
"""Solutions that test this lab's checks. This file is never imported: see docs/writing-labs.md."""


class alternative:
    """Splits characters into surrogates by arithmetic, and wraps the hash only at the end."""

    def java_hash_code(key):
        try:
            text = str(key, "utf-8")
        except ValueError:
            text = str(key, "latin-1")
        total = 0
        for point in map(ord, text):
            if point > 0xFFFF:
                high, low = divmod(point - 0x10000, 0x400)
                total, point = total * 31 + 0xD800 + high, 0xDC00 + low
            total = total * 31 + point
        return (total + 2**31) % 2**32 - 2**31

    def java_hash_partition(key, partitions):
        code = java_hash_code(key)
        return max(code, -code) % partitions

    class ProducerTable:
        def check(self, origin, records, may_start_anywhere=False):
            producer, epoch, sequence = origin
            history = self.recent.get(producer, [])
            if any(old.producer_epoch > epoch for old in history):
                raise StaleProducerError("a newer epoch has written")
            current = {old[1:3]: old.offset for old in history if old.producer_epoch == epoch}
            if (sequence, records) in current:
                return current[sequence, records]
            following = sum(list(current)[-1]) if current else 0
            unchecked = not history and (self.forgetful or may_start_anywhere)
            if not unchecked and sequence != following and sequence != following % 2**31:
                raise SequenceError(f"expected {following}")

        def update(self, origin, records, offset):
            history = self.recent.pop(origin.producer, [])
            if history and history[0].producer_epoch != origin.producer_epoch:
                history = []
            if len(self.recent) == REMEMBERED_PRODUCERS:
                self.recent.pop(min(self.recent, key=lambda producer: self.recent[producer][-1].offset))
                self.forgetful = True
            self.recent[origin.producer] = [
                *history[1 - REMEMBERED_BATCHES :],
                Remembered(*origin[1:], records, offset),
            ]


class another_right_answer:
    """Lets `ctypes` wrap the hash, and changes a producer's list in place."""

    def java_hash_code(key):
        import ctypes

        is_utf8 = key.decode("utf-8", "ignore").encode() == key
        code = 0
        for unit in memoryview(key.decode("utf-8" if is_utf8 else "latin-1").encode("utf-16")).cast("H")[1:]:
            code = ctypes.c_int32(code * 31 + unit).value
        return code

    class ProducerTable:
        def update(self, origin, records, offset):
            batches = self.recent[origin.producer] = self.recent.pop(origin.producer, [])
            batches.append(Remembered(origin.producer_epoch, origin.sequence, records, offset))
            while len(batches) > REMEMBERED_BATCHES or batches[0].producer_epoch < origin.producer_epoch:
                del batches[0]
            for producer in list(self.recent)[:-REMEMBERED_PRODUCERS]:
                del self.recent[producer]
                self.forgetful = True


class hashes_bytes:
    loses = ["the_hash_goes_by_utf16_units"]

    def java_hash_code(key):
        code = 0
        for byte in key:
            code = (31 * code + byte) % 2**32
        return code - 2**32 if code >= 2**31 else code


class trusts_pythons_modulo:
    loses = ["a_key_has_one_partition"]

    def java_hash_partition(key, partitions):
        return java_hash_code(key) % partitions


class remembers_one_batch:
    loses = ["a_retry_gets_its_first_offset", "retries_and_restarts_write_nothing_twice"]

    REMEMBERED_BATCHES = 1


class forgets_the_first_producer_and_not_the_idlest:
    loses = ["the_table_stays_small"]

    class ProducerTable:
        def update(self, origin, records, offset):
            same = [old for old in self.recent.get(origin.producer, []) if old.producer_epoch == origin.producer_epoch]
            self.recent[origin.producer] = [*same, Remembered(*origin[1:], records, offset)][-REMEMBERED_BATCHES:]
            if len(self.recent) > REMEMBERED_PRODUCERS:
                del self.recent[next(iter(self.recent))]
                self.forgetful = True


class ignores_producer_epochs:
    loses = ["a_new_epoch_fences_the_old"]

    class ProducerTable:
        def check(self, origin, records, may_start_anywhere=False):
            batches = self.recent.get(origin.producer, [])
            for batch in batches:
                if (batch.sequence, batch.records) == (origin.sequence, records):
                    return batch.offset
            expected = batches[-1].sequence + batches[-1].records if batches else 0
            free = not batches and (may_start_anywhere or self.forgetful)
            if not free and origin.sequence not in (expected, expected % 2**31):
                raise SequenceError(f"expected {expected}")
