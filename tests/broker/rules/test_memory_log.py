"""The simulator's log behaves as the real one does."""

import random

import pytest

from broker.sim.log import Batch, MemoryLog
from storage import LogConfig, OffsetOutOfRangeError, PartitionLog
from storage.batch import NewBatch
from storage.record import ANONYMOUS, Origin, Records


def plain(batch):
    values = batch.values if isinstance(batch, Batch) else tuple(batch.columns().values)
    return list(batch.offsets), batch.epoch, batch.origin, values


def observe(log, epoch, offset, end, max_records):
    try:
        read = [plain(batch) for batch in log.read_batches(offset, end, max_records, 10**9, whole=True)]
    except OffsetOutOfRangeError:
        read = "out of range"
    epochs = [log.end_of_epoch(asked) for asked in range(-1, epoch + 2)]
    return log.log_start, log.synced_end, log.log_end, log.last_epoch, epochs, read


@pytest.mark.parametrize("seed", range(8))
def test_the_memory_log_and_the_real_one_agree_after_every_random_operation(seed, tmp_path):
    chance, memory, epoch = random.Random(seed), MemoryLog(), 0
    real = PartitionLog(tmp_path, LogConfig(format=chance.choice(["json", "binary"])))
    try:
        for step in range(120):
            epoch += chance.random() < 0.2
            origin = chance.choice([ANONYMOUS, Origin(chance.randint(1, 3), 0, chance.choice([0, 0, 1, 2, 3]))])
            values = [b"r%d" % step] * chance.randint(1, 2)
            records = Records([None] * len(values), values)
            match chance.choice(["append"] * 6 + ["copy", "sync", "truncate", "roll", "retain", "reopen", "restart"]):
                case "append":
                    results = [log.append_batches([NewBatch(records, origin)] * 2, epoch) for log in (memory, real)]
                    assert repr(results[0]) == repr(results[1])
                case "copy":
                    offsets = range(memory.log_end, memory.log_end + len(values))
                    memory.append_replicated([Batch(offsets.start, offsets.stop, epoch, origin, tuple(values))])
                    real.append_replicated([real.config.batch_type.encode(records, offsets, epoch, origin, 0)])
                case "sync":
                    memory.sync()
                    real.sync()
                case "truncate":
                    offset = max(0, memory.log_end - chance.randint(0, 5))
                    memory.truncate(offset)
                    real.truncate(offset)
                case "roll":
                    memory.sync()
                    real.roll()
                case "retain":
                    with real.segments() as segments:
                        if len(segments.all) > 1:
                            segments.remove_first()
                    memory.drop_before(real.log_start)
                case "reopen":
                    memory.recover(memory.log_end)
                    real.close()
                    real = PartitionLog(tmp_path, real.config)
                case "restart" if chance.random() < 0.3:
                    offset = memory.log_end + chance.randint(0, 3)
                    memory.restart_at(offset)
                    real.restart_at(offset)
            read = (
                chance.randint(memory.log_start - 1, memory.log_end + 1),
                memory.synced_end,
                chance.choice([1, 3, 99]),
            )
            assert observe(memory, epoch, *read) == observe(real, epoch, *read)
    finally:
        real.close()
