"""The checks of the producer lab. Run them with: python3 scripts/lab.py check"""

from common.batches import new
from common.copies import copied
from common.disks import WatchedDisk
from labkit import check

from client.partitioner import java_hash_code, java_hash_partition
from storage import LogConfig, PartitionLog
from storage.errors import SequenceError, StaleProducerError
from storage.producers import REMEMBERED_PRODUCERS, ProducerTable, Remembered
from storage.record import Origin

# Each key's hashCode() on a JVM, and its partition among 7.
ASCII_KEYS = [
    ("", 0, 0), ("a", 97, 6), ("bob", 97717, 4), ("alice", 92903040, 6), ("order-42", 1234255197, 0),
    ("hello world", 1794106052, 4), ("user-123", -267697872, 1), ("customer-1000000", -1328247166, 1),
    ("user_id", -147132913, 4), ("polygenelubricants", -2147483648, 2),
]  # fmt: skip
OTHER_KEYS = [
    ("café", 3045921), ("日本語", 25921943), ("😀", 1772899), ("key with 📦 inside", 1758907578),
    ("한국어 키", 274433031), ("\ufeffa", 2023746), ("\uffff\U00010000\U00020000", 2096625727),
]  # fmt: skip


class Partition:
    """A table, and the end of a log that exists only as a number."""

    def __init__(self, t):
        self.t, self.table, self.end = t, ProducerTable(), 100
        t.case("the table is empty")

    def send(self, sequence, records, expected, producer=7, epoch=0, may_start_anywhere=False):
        """`expected` is None for a new batch, an offset for a repeat, or an exception's class."""
        origin, records = copied((Origin(producer, epoch, sequence), records))
        what = f"producer {producer} in epoch {epoch} sends {records} record(s) with sequence {sequence}"
        self.t.say(what + (", and may start anywhere" if may_start_anywhere else ""))
        before = self.entries(producer)
        try:
            verdict = self.table.check(origin, records, may_start_anywhere)
        except SequenceError as error:
            verdict = type(error)
        self.t.equal("the verdict", _shown(verdict), _shown(expected))
        self.t.require(self.entries(producer) == before, "check changed the table; only update may")
        if verdict is None:
            self.t.say(f"  they are appended at offset {self.end}")
            self.table.update(origin, records, self.end)
            self.end += records

    def entries(self, producer):
        """The table's size, and what it has of this producer."""
        return len(self.table.recent), list(self.table.recent.get(producer, []))


def _shown(verdict):
    if isinstance(verdict, type):
        return verdict.__name__
    return "None (append it)" if verdict is None else f"a repeat of offset {verdict}"


@check(10)
def keys_hash_as_in_java(t):
    """An ASCII key's hash is Java's String.hashCode(): a signed 32-bit number."""
    for key, code, _ in ASCII_KEYS:
        t.equal(f"java_hash_code({key.encode()})", java_hash_code(key.encode()), code)


@check(10)
def the_hash_goes_by_utf16_units(t):
    """A key is hashed by its UTF-16 code units. One that is not UTF-8 is read as Latin-1."""
    for key, code in OTHER_KEYS:
        t.equal(f"the hash of {key!r} in UTF-8", java_hash_code(key.encode()), code)
    t.equal(r"java_hash_code(b'caf\xe9')", java_hash_code(b"caf\xe9"), 3045921)
    t.equal(r"java_hash_code(b'\x80\xc3\xa9\xff')", java_hash_code(b"\x80\xc3\xa9\xff"), 4006137)


@check(10)
def a_key_has_one_partition(t):
    """A key's partition is the absolute value of its hash, modulo the number of partitions."""
    for key, code, partition in ASCII_KEYS:
        t.equal(
            f"the partition among 7 of {key!r}, whose hash is {code},", java_hash_partition(key.encode(), 7), partition
        )
    for key, count, partition in [("bob", 1, 0), ("bob", 8, 5), ("user-123", 1000, 872), ("hello world", 1000, 52)]:
        t.equal(f"the partition among {count} of {key!r}", java_hash_partition(key.encode(), count), partition)


@check(15)
def sequences_count_records_from_zero(t):
    """Each producer starts at 0 and goes on without a gap. Anything else raises SequenceError and changes nothing."""
    partition = Partition(t)
    partition.send(1, 1, SequenceError)
    partition.send(0, 3, None)
    partition.send(1, 1, SequenceError)
    partition.send(4, 1, SequenceError)
    partition.send(0, 1, None, producer=8)
    t.say("check alone is called for sequence 3; the write then fails, so update is not called")
    partition.table.check(Origin(7, 0, 3), 2)
    partition.send(3, 2, None)
    partition.send(5, 1, None)
    partition.send(6, 500, None)
    partition.send(0, 1, SequenceError)
    partition.send(505, 1, SequenceError)
    partition.send(507, 1, SequenceError)
    partition.send(506, 1, None)


@check(15)
def a_retry_gets_its_first_offset(t):
    """A repeat of any of a producer's last five batches gets the offset that it got the first time."""
    partition = Partition(t)
    partition.end = 0
    partition.send(0, 2, None)
    partition.send(0, 2, 0)
    partition.send(0, 3, SequenceError)
    partition.send(0, 1, SequenceError)
    partition.end = 50
    for sequence in (2, 4, 6, 8):
        partition.send(sequence, 2, None)
    partition.send(0, 2, 0)
    partition.send(6, 2, 54)
    partition.send(10, 2, None)
    partition.send(2, 2, 50)
    partition.send(0, 2, SequenceError)
    remembered = [Remembered(0, sequence, 2, 48 + sequence) for sequence in (2, 4, 6, 8, 10)]
    t.equal("recent[7]", partition.table.recent[7], remembered)
    partition.send(12, 500, None)
    partition.send(512, 500, None)
    partition.send(512, 500, 560)
    partition.send(0, 1, None, producer=8, epoch=1000)
    partition.send(1, 1, None, producer=8, epoch=1000)
    partition.send(0, 1, 1060, producer=8, epoch=1000)


@check(10)
def a_new_epoch_fences_the_old(t):
    """A newer producer epoch starts again at 0, and from then on an older one raises StaleProducerError."""
    partition = Partition(t)
    partition.send(0, 2, None)
    partition.send(2, 1, None)
    partition.send(3, 1, SequenceError, epoch=1)
    partition.send(0, 2, None, epoch=1)
    partition.send(0, 2, 103, epoch=1)
    partition.send(2, 1, None, epoch=1)
    partition.send(3, 1, StaleProducerError)
    partition.send(0, 2, StaleProducerError)
    partition.send(3, 1, SequenceError, epoch=1000, may_start_anywhere=True)
    partition.send(0, 2, None, epoch=1000)
    partition.send(0, 1, StaleProducerError, epoch=1)
    partition.send(2, 1, None, epoch=1000)
    partition.send(2, 1, 108, epoch=1000)
    partition.send(3, 1, StaleProducerError, epoch=999)
    partition.send(0, 1, None, producer=8)
    t.equal("the set of epochs in recent[7]", {batch.producer_epoch for batch in partition.table.recent[7]}, {1000})


@check(10)
def the_table_stays_small(t):
    """Beyond REMEMBERED_PRODUCERS, the one that wrote longest ago is forgotten, and strangers may start anywhere."""
    partition = Partition(t)
    for producer in range(REMEMBERED_PRODUCERS):
        partition.send(0, 1, None, producer=producer)
    partition.send(1, 1, None, producer=0)
    partition.send(0, 1, 101, producer=1)  # a repeat is no write
    partition.send(9, 1, SequenceError, producer=5000)
    partition.send(0, 1, None, producer=5000)
    t.equal("the list of forgotten producers", sorted({*range(REMEMBERED_PRODUCERS)} - {*partition.table.recent}), [1])
    partition.send(9, 1, SequenceError, producer=0)
    partition.send(1, 1, None, producer=1)
    partition.send(2, 1, None, producer=0)
    partition.send(9, 1, None, producer=6000)
    forgotten = sorted({*range(REMEMBERED_PRODUCERS)} - {*partition.table.recent})
    t.equal("the list of forgotten producers", forgotten, [2, 3])


@check(5)
def kafka_clients_get_their_two_allowances(t):
    """With may_start_anywhere an unknown producer need not start at 0, and a sequence may wrap to 0 at 2**31."""
    for next_sequence in (2**31 + 1000, 1000):
        partition = Partition(t)
        partition.send(2**31 - 2, 1002, None, may_start_anywhere=True)
        partition.send(77, 1, SequenceError, may_start_anywhere=True)
        partition.send(0, 1, SequenceError)
        partition.send(next_sequence, 1, None)
    for limit, verdict in [(2**30, SequenceError), (2**31, None), (2**32, None)]:
        partition = Partition(t)
        partition.send(limit - 3, 3, None, may_start_anywhere=True)
        partition.send(0, 1, verdict)


@check(15, seeds=8)
def retries_and_restarts_write_nothing_twice(t):
    """Whatever is sent again, and whenever the broker restarts, the log holds each record once and in order."""
    directory, config = t.directory(), LogConfig(segment_bytes=t.random.choice([600, 100_000]))
    sent, values = {1: [], 2: [], 3: []}, []  # by producer: (batch, offset)
    for _ in range(5):
        t.say("the broker starts")
        with PartitionLog(directory, config, disk=WatchedDisk()) as log:
            for _ in range(15):
                producer = t.random.choice(list(sent))
                if retry := sent[producer] and t.random.random() < 0.4:
                    batch, offset = t.random.choice(sent[producer][-5:])
                else:
                    sequence = sum(len(batch.records) for batch, _ in sent[producer])
                    batch, offset = new(len(values), t.random.randint(1, 3), Origin(producer, 0, sequence)), len(values)
                    sent[producer].append((batch, offset))
                    values += batch.records.values
                size, sequence = len(batch.records), batch.origin.sequence
                t.say(f"producer {producer} {'repeats' if retry else 'sends'} {size} record(s), sequence {sequence}")
                t.equal("the answer", log.append_batches([batch], epoch=0)[0], offset)
            log.sync()
            t.equal("the log", [record.value for record in log.read(0, 1000)], values)
