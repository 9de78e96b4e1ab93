"""Four reasons why a log is built as it is, each as an experiment."""

import random
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import Run, expect, fresh_name, running_broker, sample_value, table
from client import MiniKafkaAdmin, MiniKafkaProducer
from storage import LogConfig, PartitionLog, system
from storage.batch import NewBatch
from storage.record import Records

BLOCK = 4096


def measure(run: Run) -> None:
    batching_and_fsync(run)
    rows = []
    for blocks_a_sync in (1, 256):
        blocks = run.size(2_000 if blocks_a_sync == 1 else 20_000)
        samples = [[write_blocks(run, blocks, blocks_a_sync, scatter) for scatter in (False, True)] for _ in run.rounds]
        in_order, scattered = map(median, zip(*samples))
        rows.append((blocks_a_sync, f"{in_order:,.1f}", f"{scattered:,.1f}", f"{in_order / scattered:.1f}x"))
    table("Writing 4 KiB blocks into a file, MB a second", ["Blocks a sync", "Sequential", "Random", "Ratio"], rows)
    table(
        "Index sparsity: a JSON log of single 100-byte records, and reads of one record at a random offset",
        ["index_interval", "Index, bytes", "Median read, microseconds"],
        [sparsity(run.new_directory(), interval, run.size(100_000)) for interval in (1, 10, 100, 1000)],
    )


def batching_and_fsync(run: Run) -> None:
    with running_broker(run.new_directory()) as on, running_broker(run.new_directory(), "--fsync", "never") as off:
        rows = []
        for size, batches in ((1, 1500), (10, 1500), (100, 1000), (500, 500), (5000, 100)):
            samples = [[batch_rate(each.address, size, run.size(batches)) for each in (on, off)] for _ in run.rounds]
            synced, unsynced = map(median, zip(*samples))
            rows.append((f"{size:,}", f"{synced:,.0f}", f"{unsynced:,.0f}", f"{unsynced / synced:.1f}x"))
    title = "Batching and fsync: records a second, binary, each batch acknowledged before the next is sent"
    table(title, ["Records a batch", "fsync on", "fsync off", "Ratio"], rows)


def batch_rate(address: str, size: int, batches: int) -> float:
    topic, records = fresh_name(), [(None, sample_value(100))] * size
    with (
        MiniKafkaAdmin(address) as admin,
        MiniKafkaProducer(address, protocol="binary", batch_records=size) as producer,
    ):
        admin.create_topic(topic, format="binary")
        started = time.perf_counter()
        for _ in range(batches):
            producer.send_batch(topic, records).wait()
        took = time.perf_counter() - started
        expect(admin.offsets(topic, 0)["high_watermark"], size * batches, "records stored")
        admin.delete_topic(topic)
    return size * batches / took


def write_blocks(run: Run, count: int, blocks_a_sync: int, scatter: bool) -> float:
    """Both kinds write over a file that exists already, so that only the order differs."""
    path, slots = run.directory / "blocks", run.size(64_000)
    places = random.sample(range(slots), count) if scatter else range(count)
    with open(path, "r+b" if path.exists() else "w+b", buffering=0) as file:
        while file.seek(0, 2) < slots * BLOCK:
            file.write(bytes(BLOCK))
        system.sync_file(file.fileno())
        started = time.perf_counter()
        for written, place in enumerate(places, 1):
            file.seek(place * BLOCK)
            file.write(b"x" * BLOCK)
            if written % blocks_a_sync == 0 or written == count:
                system.sync_file(file.fileno())
        return count * BLOCK / 1e6 / (time.perf_counter() - started)


def sparsity(directory: Path, interval: int, records: int) -> tuple[str, str, str]:
    with PartitionLog(directory, LogConfig(index_interval=interval, fsync=False)) as log:
        log.append_batches([NewBatch(Records([None], [sample_value(100)]))] * records, 0)
        times = []
        for offset in random.Random(1).sample(range(records), 300):
            started = time.perf_counter()
            expect(log.read(offset, 1)[0].offset, offset, "the offset read")
            times.append(time.perf_counter() - started)
    return f"{interval:,}", f"{(directory / '0000000000.index').stat().st_size:,}", f"{1e6 * median(times):,.0f}"
