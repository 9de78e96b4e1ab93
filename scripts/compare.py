"""Measure this checkout against others, in interleaved rounds, to see what a change costs.

    git worktree add ../before HEAD~1
    python3 scripts/compare.py ../before

Each checkout runs its own broker, library and benchmark code, in a process of its own. They take turns at each figure,
so a slow minute of the machine's falls on all alike. A ratio is the median over the rounds, and above 1 this checkout
is better.
"""

import argparse
import contextlib
import functools
import importlib
import importlib.util
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
_RECORDS = {100: 60_000, 1024: 20_000, 65536: 500}  # in one round, by value size

Speeds = dict[str, float]  # by figure. More is better, so a time is given as its inverse


class Figures:
    """The measurements, made with the `benchmarks` package of whichever checkout is first on Python's path."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._run = self._part("harness").Run(Path(stack.enter_context(tempfile.TemporaryDirectory())), False)
        self._value = self._part("harness").sample_value(100)

    def batches(self) -> Speeds:
        speeds: Speeds = {}
        for protocol, method in (("text", "send"), ("binary", "send"), ("binary", "send_batch")):
            for size, count in _RECORDS.items():
                system = self._part("contenders").MiniKafka(self._broker.address, protocol, method == "send_batch")
                produced, consumed = self._part("versus").rates(system, size, count)
                speeds[f"Produce, {protocol}, {method}, {size} B"] = produced
                speeds[f"Consume, {protocol}, {size} B"] = consumed
        return speeds

    def lone(self) -> Speeds:
        speeds: Speeds = {}
        for fsync, broker in (("on", self._broker), ("off", self._unsynced_broker)):
            for protocol in ("text", "binary"):
                system = self._part("contenders").MiniKafka(broker.address, protocol)
                system.create(topic := self._part("harness").fresh_name())
                speeds[f"One record, {protocol}, fsync {fsync}"] = 1 / median(
                    system.acknowledge(topic, self._value, 400)
                )
        return speeds

    def basics(self) -> Speeds:
        basics, seconds, port = self._part("basics"), self._part("harness").seconds, self._broker.port
        scale = basics.start_and_read(*self._large_log, random.Random(1))
        return {
            "Piped PRODUCE lines": 1 / seconds(lambda: basics.pipe_lines(port, 20_000)),
            "500 connections": 1 / seconds(lambda: basics.write_on_each_connection(port, 500)),
            "Start-up after kill -9": 1 / scale.start_up,
            "Fetch at a random offset": 1 / scale.fetch,
            "Peak memory": 1 / (scale.memory or 1),
        }

    def producers(self) -> Speeds:
        together, address = self._part("producers").together, self._broker.address
        return {
            f"64 producers, {name}": together(address, name, 64, n)
            for name, n in (("text", 96_000), ("binary", 320_000))
        }

    def kafka(self) -> Speeds:
        speeds: Speeds = {}
        for stored_as in ("json", "binary") if importlib.util.find_spec("confluent_kafka") else ():
            system = self._part("kafka").ConfluentKafka(self._broker.address, "text", format=stored_as)
            produced, consumed = self._part("versus").rates(system, 100, 40_000)
            speeds |= {
                f"confluent-kafka, produce, {stored_as}": produced,
                f"confluent-kafka, consume, {stored_as}": consumed,
            }
        return speeds

    def groups(self) -> Speeds:
        joins, leaves = self._part("groups").settle_times(self._run)
        start_up, log_size = self._part("groups").after_commits(self._run, 3000)
        return {
            "A join or a leave": 1 / median(joins + leaves),
            "Start-up after commits": 1 / start_up,
            "The Raft log's peak size": 1 / log_size,
        }

    def dashboard(self) -> Speeds:
        rows = [] if self._part("dashboard").missing() else self._part("dashboard").many_partitions(self._run)
        return {f"Dashboard: {what.partition(': ')[2]}": 1 / float(took.split()[0]) for what, took, _ in rows}

    def cluster(self) -> Speeds:
        """A cluster runs only during its own turn, since even an idle one would disturb the others'."""
        section, speeds = self._part("cluster"), {}
        nodes = section.LocalCluster(self._run.new_directory(), section.free_ports(3))
        with nodes, section.MiniKafkaAdmin(nodes.bootstrap) as admin:
            for protocol, count in (("text", 50_000), ("binary", 200_000)):
                system = section.MiniKafka(nodes.bootstrap, protocol, batched=True)
                speeds[f"Three replicas, {protocol}"] = section.rates(system, 100, count)[0]
            admin.create_topic("idle", 100)
            with section.MiniKafkaProducer(nodes.bootstrap) as producer:
                producer.send_batch("idle", [(None, b"x")] * 100).wait()
                speeds["Idle CPU of three nodes"] = 1 / _cpu_in(
                    3.0, [each.process.pid for each in nodes.processes.values()]
                )
                follower = next(node for node in nodes.ports if node != nodes.controller())
                number = next(number for number in range(3) if nodes.leader("idle", number) == follower)
                started = time.perf_counter()
                nodes.kill(follower)
                producer.send("idle", b"after", partition=number).result()
                speeds["Failover"] = 1 / (time.perf_counter() - started)
        return speeds

    @functools.cached_property
    def _broker(self) -> Any:
        broker = self._stack.enter_context(self._part("harness").running_broker(self._run.new_directory()))
        self._part("contenders").MiniKafka(broker.address, "text").create("piped")
        return broker

    @functools.cached_property
    def _unsynced_broker(self) -> Any:
        running = self._part("harness").running_broker(self._run.new_directory(), "--fsync", "never")
        return self._stack.enter_context(running)

    @functools.cached_property
    def _large_log(self) -> tuple[Path, int]:
        directory = self._run.new_directory()
        return directory, self._part("basics").fill(directory / "big" / "partition-0", 1, 100_000_000)

    def _part(self, name: str) -> Any:
        return importlib.import_module(f"benchmarks.{name}")


SECTIONS = ("batches", "lone", "basics", "producers", "kafka", "groups", "cluster", "dashboard")


def _cpu_in(seconds: float, pids: list[int]) -> float:
    """Nanoseconds, from Linux's scheduler. Elsewhere it is 1, so that the ratio says nothing."""

    def used() -> int:
        threads = [path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
        return sum(int(path.read_text().split()[0]) for path in threads)

    before = used()
    time.sleep(seconds)
    return max(1, used() - before)


def serve(checkout: str) -> None:
    """In a checkout's own process: measure each section that is named on standard input."""
    sys.path[:0] = [str(Path(checkout) / "scripts"), checkout]
    with contextlib.ExitStack() as stack:
        figures = Figures(stack)
        for line in sys.stdin:
            print(json.dumps(getattr(figures, line.strip())()), flush=True)


def start(checkout: Path, stack: contextlib.ExitStack) -> Callable[[str], Speeds]:
    command = [sys.executable, __file__, "--serve", str(checkout.resolve())]
    process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    def measure(section: str) -> Speeds:
        assert process.stdin is not None and process.stdout is not None
        print(section, file=process.stdin, flush=True)
        return dict(json.loads(process.stdout.readline() or sys.exit(f"error: {checkout} could not run {section}")))

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("others", nargs="+", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="(%(default)s)")
    parser.add_argument("--only", choices=SECTIONS, action="append", help="this section; it may be repeated")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(str(options.others[0]))
    if strangers := [path for path in options.others if not (path / "scripts" / "benchmarks").is_dir()]:
        parser.error(f"{strangers[0]} is not a checkout of Mini-Kafka")
    print(f"{'':<42}", *(f"{path.resolve().name:>12}" for path in options.others))
    with contextlib.ExitStack() as stack:
        sides = [start(path, stack) for path in (ROOT, *options.others)]
        for section in options.only or SECTIONS:
            rounds = []
            for number in range(max(1, options.rounds)):
                order = sides[number % len(sides) :] + sides[: number % len(sides)]
                rounds.append({side: side(section) for side in order})
            for figure in rounds[0][sides[0]]:
                ratios = [median(one[sides[0]][figure] / one[side][figure] for one in rounds) for side in sides[1:]]
                print(f"{figure:<42}", *(f"{ratio:>12.2f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    main()
