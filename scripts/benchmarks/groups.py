"""Consumer groups on one broker."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.harness import Run, at_most, expect, running_broker, table, wait_until
from broker.cli.local_cluster import HOST
from client import MiniKafkaAdmin, MiniKafkaConsumer
from client.cluster.connection import Connection
from client.commands import KafkaCommand

MEMBERS, PARTITIONS, COMMITTERS = 10, 50, 10


def measure(run: Run) -> None:
    joins, leaves = settle_times(run)
    rows = [
        (what, f"{median(t):.3f}", f"{max(t):.3f}", at_most(max(t), 1, " s"))
        for what, t in (("Join", joins), ("Leave", leaves))
    ]
    table(
        f"Seconds until {MEMBERS} library members share {PARTITIONS} partitions evenly",
        ["", "Median", "Worst", "Aim"],
        rows,
    )
    counts = run.size(10_000), run.size(100_000)
    few, many = (after_commits(run, count) for count in counts)
    table(
        "After many commits",
        ["", *(f"{count:,}" for count in counts), "Ratio", "Aim"],
        [
            (what, f"{a:,.2f}", f"{b:,.2f}", f"{b / a:.2f}x", at_most(b / a, 2))
            for what, a, b in zip(("Start-up after kill -9, s", "The Raft log's peak size, kB"), few, many)
        ],
    )


class Member:
    """A consumer that polls on its own thread until it is closed."""

    def __init__(self, address: str) -> None:
        self.consumer = MiniKafkaConsumer(address, group="bench")
        self.consumer.subscribe(["shared"])
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._poll)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _poll(self) -> None:
        with self.consumer:
            while not self._closing.is_set():
                self.consumer.poll(timeout=0.05)


def settle_times(run: Run) -> tuple[list[float], list[float]]:
    members: list[Member] = []

    def settled() -> bool:
        shares = [member.consumer.assignment() for member in members]
        sizes = list(map(len, shares))
        return sum(sizes) == len(set().union(*shares)) == PARTITIONS and max(sizes) - min(sizes) <= 1

    def timed(joining: bool) -> float:
        started = time.perf_counter()
        if joining:
            members.append(Member(broker.address))
        else:
            members.pop(0).close()
        wait_until(settled, "the group to settle")
        return time.perf_counter() - started

    with running_broker(run.new_directory()) as broker, MiniKafkaAdmin(broker.address) as admin:
        admin.create_topic("shared", PARTITIONS)
        try:
            for _ in range(MEMBERS):
                timed(joining=True)
            leaves, joins = zip(*[(timed(joining=False), timed(joining=True)) for _ in run.rounds])
        finally:
            for member in members:
                member.close()
    return list(joins), list(leaves)


def after_commits(run: Run, count: int) -> tuple[float, float]:
    directory, each = run.new_directory(), count // COMMITTERS
    raft_log = directory / "__broker" / "raft" / "log.jsonl"
    with running_broker(directory) as broker, MiniKafkaAdmin(broker.address) as admin:
        admin.create_topic("shared", COMMITTERS)
        with ThreadPoolExecutor(COMMITTERS) as pool:
            peak = max(pool.map(lambda partition: commit(broker.port, partition, each, raft_log), range(COMMITTERS)))
    start_ups = []
    for _ in run.rounds:
        with running_broker(directory) as broker, MiniKafkaAdmin(broker.address) as admin:
            start_ups.append(broker.start_up_seconds)
            committed = [row["next_offset"] for row in admin.describe_group("bench")["offsets"]]
            expect(committed, [each] * COMMITTERS, "committed offsets")
    return median(start_ups), peak / 1000


def commit(port: int, partition: int, count: int, raft_log: Path) -> int:
    """Returns the greatest size that the Raft log had after any of the commits."""
    peak = 0
    with Connection(HOST, port) as connection:
        for offset in range(1, count + 1):
            connection.call(
                KafkaCommand.COMMIT_OFFSET, group="bench", topic="shared", partition=partition, next_offset=offset
            )
            with contextlib.suppress(OSError):  # it is being replaced
                peak = max(peak, raft_log.stat().st_size)
    return peak
