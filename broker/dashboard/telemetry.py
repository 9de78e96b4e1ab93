"""Counters into rates: one sample a second while somebody looks, summed over the nodes that answer."""

import math
import time
from collections import deque
from collections.abc import Sequence

from broker.dashboard.peer_poller import Answer
from broker.metadata.model import Fields
from broker.runtime.metrics import LATENCY_BOUNDS

_RATES = ("records_in", "records_out", "bytes_in", "bytes_out", "requests")
_EVERY = 0.9  # so that every second poll takes one, even if it comes a little early
_KEPT = 60  # seconds


class Telemetry:
    """The last minute's samples. A node's counters only rise, so a rate is the difference between two of its views.

    It has no lock: only StateBuilder calls it.
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[float, Fields]] = deque()
        self._sampled_at = -math.inf
        self._before: dict[int, Fields] = {}  # each node's view at that time

    def sample(self, answers: dict[int, Answer], lag: int) -> None:
        now = time.monotonic()
        if now - self._sampled_at < _EVERY:
            return
        views = {node: answer.view for node, answer in answers.items() if answer.view and answer.trouble is None}
        if now - self._sampled_at < _KEPT:  # else nobody has looked for a while, and these views are only a start
            pairs = [(self._before[node], view) for node, view in views.items() if node in self._before]
            connections = sum(view["counters"]["connections"] for view in views.values())
            gauges = {"time": time.time_ns() // 1_000_000, "connections": connections, "lag": lag}
            self._samples.append((now, gauges | changes(pairs)))
        self._sampled_at = now
        self._before = views
        while self._samples and now - self._samples[0][0] > _KEPT:
            self._samples.popleft()

    def history(self) -> list[Fields]:
        return [sample for _, sample in self._samples]


def changes(pairs: list[tuple[Fields, Fields]]) -> Fields:
    """Rates and latencies, from an earlier and a later view of each node. Each is timed by its own clock."""
    rates = dict.fromkeys(_RATES, 0.0)
    latencies = [0] * (len(LATENCY_BOUNDS) + 1)
    for before, now in pairs:
        seconds = (now["counters"]["uptime_ms"] - before["counters"]["uptime_ms"]) / 1000
        counts = [now["counters"][name] - before["counters"][name] for name in _RATES]
        buckets = [later - earlier for earlier, later in zip(before["latency"], now["latency"])]
        if seconds > 0 and min(*counts, *buckets) >= 0:  # else it has restarted, and counts from nothing again
            rates = {name: rates[name] + count / seconds for name, count in zip(_RATES, counts)}
            latencies = [total + more for total, more in zip(latencies, buckets)]
    return {name: round(rate, 1) for name, rate in rates.items()} | {
        "latency_p50_ms": quantile_ms(latencies, 0.5),
        "latency_p99_ms": quantile_ms(latencies, 0.99),
    }


def quantile_ms(buckets: Sequence[int], share: float) -> float | None:
    """An estimate, which takes a bucket's requests to be spread evenly across it. None without any requests."""
    rank = share * sum(buckets)
    if not rank:
        return None
    for count, lower, upper in zip(buckets, (0.0, *LATENCY_BOUNDS), LATENCY_BOUNDS):
        if rank <= count:
            return round(1000 * (lower + (upper - lower) * rank / count), 3)
        rank -= count
    return 1000 * LATENCY_BOUNDS[-1]
