"""One broker, as a class uses it."""

import random
import socket
import threading
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.harness import (
    Run,
    at_least,
    at_most,
    expect,
    peak_memory_mb,
    running_broker,
    sample_value,
    seconds,
    table,
)
from broker.cli.local_cluster import HOST
from client import MiniKafkaAdmin
from client.cluster.connection import Connection
from client.commands import KafkaCommand
from storage import LogConfig, PartitionLog
from storage.batch import NewBatch
from storage.record import Records
from storage.system import raise_open_file_limit


class Scale(NamedTuple):
    start_up: float
    fetch: float
    memory: float | None


def measure(run: Run) -> None:
    lines, connections = run.size(100_000), 500
    with running_broker(run.new_directory()) as broker, MiniKafkaAdmin(broker.address) as admin:
        admin.create_topic("piped")
        rate = median(lines / seconds(lambda: pipe_lines(broker.port, lines)) for _ in run.rounds)
        expect(admin.offsets("piped", 0)["high_watermark"], lines * len(run.rounds), "records stored")
        took = seconds(lambda: write_on_each_connection(broker.port, connections))
    rows = [
        (f"{lines:,} PRODUCE lines down one connection, fsync on", f"{rate:,.0f}/s", at_least(rate, 25_000, "/s")),
        (f"{connections} connections opened, held, and one write on each", f"{took:.2f} s", "all served: met"),
    ]
    table("Text protocol", ["", "Measured", "Aim"], rows)

    segment_bytes = run.size(100_000_000)
    small, large = at_both_scales(run, segment_bytes)
    figures = [("Start-up after kill -9, s", small.start_up, large.start_up)]
    figures.append(("Fetch of one record at a random offset, ms", 1000 * small.fetch, 1000 * large.fetch))
    if small.memory and large.memory:
        figures.append(("Peak resident memory, MB", small.memory, large.memory))
    table(
        "A JSON log whose active segment is 99% full",
        ["", f"{segment_bytes / 1e6:,.0f} MB", f"{segment_bytes / 1e5:,.0f} MB", "Ratio", "Aim"],
        [(what, f"{a:.2f}", f"{b:.2f}", f"{b / a:.2f}x", at_most(b / a, 1.5)) for what, a, b in figures],
    )
    print(f"\nMemory {at_most(large.memory, 100, ' MB')}" if large.memory else "\nMemory is measured only on Linux.")


def pipe_lines(port: int, count: int) -> None:
    """What `nc < file` does: send without waiting, and read the replies as they come."""
    data = (b"PRODUCE piped 0 %b\n" % sample_value(100)) * count
    with socket.create_connection((HOST, port)) as sock, sock.makefile("rb") as replies:
        sender = threading.Thread(target=sock.sendall, args=(data,))
        sender.start()
        expect(sum(replies.readline().startswith(b"OK ") for _ in range(count)), count, "OK replies")
        sender.join()


def write_on_each_connection(port: int, count: int) -> None:
    raise_open_file_limit(count + 100)
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(HOST, port)) for _ in range(count)]
        for connection in connections:
            connection.send(KafkaCommand.PRODUCE, topic="piped", partition=0, value=b"hello")
        expect(len({connection.receive().fields["offset"] for connection in connections}), count, "distinct offsets")


def at_both_scales(run: Run, segment_bytes: int) -> list[Scale]:
    """One segment and ten, taking turns, so that a slow minute of the machine's falls on both alike."""
    directories, rng = [run.new_directory(), run.new_directory()], random.Random(1)
    ends = [fill(path / "big" / "partition-0", count, segment_bytes) for path, count in zip(directories, (1, 10))]
    rounds = [[start_and_read(path, end, rng) for path, end in zip(directories, ends)] for _ in run.rounds]
    return [
        Scale(median(one.start_up for one in runs), median(one.fetch for one in runs), runs[-1].memory)
        for runs in zip(*rounds)
    ]


def start_and_read(directory: Path, end: int, rng: random.Random) -> Scale:
    with running_broker(directory) as broker, Connection(HOST, broker.port) as connection:
        fetch = median(time_fetch(connection, rng.randrange(end)) for _ in range(300))
        return Scale(broker.start_up_seconds, fetch, peak_memory_mb(broker.process.process.pid))


def time_fetch(connection: Connection, offset: int) -> float:
    def fetch() -> None:
        reply = connection.call(KafkaCommand.FETCH, topic="big", partition=0, offset=offset, max_records=1)
        expect([record.offset for record in reply.records()], [offset], "the offset fetched")

    return seconds(fetch)


def fill(directory: Path, segments: int, segment_bytes: int) -> int:
    """Write a log for the broker to adopt, in batches of 100 values of 100 bytes. Returns its end."""
    batch = NewBatch(Records([None] * 100, [sample_value(100)] * 100))
    with PartitionLog(directory, LogConfig(segment_bytes=segment_bytes, fsync=False)) as log:
        while True:
            log.append_batches([batch], 0)
            with log.segments() as held:
                if len(held.all) >= segments and held.active.size >= 0.99 * segment_bytes - 20_000:
                    return log.log_end
