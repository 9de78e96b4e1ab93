from types import SimpleNamespace

from broker.dashboard import telemetry
from broker.dashboard.peer_poller import Answer
from broker.dashboard.telemetry import Telemetry, changes, quantile_ms
from broker.runtime.metrics import LATENCY_BOUNDS, Metrics


def view(uptime_ms, records_in, latency=0.0):
    counters = Metrics()
    counters.add(records_in=records_in, connections=2)
    counters.count_replies(records_in, 0, 0, 0, latency)
    return {"counters": counters.read() | {"uptime_ms": uptime_ms}, "latency": counters.read_latency()[0]}


def test_a_latency_counts_once_for_each_request_in_the_first_bucket_that_holds_it():
    counters = Metrics()
    counters.count_replies(3, 0, 0, 0, LATENCY_BOUNDS[0])
    counters.count_replies(2, 0, 0, 0, LATENCY_BOUNDS[0] * 1.5)
    counters.count_replies(1, 0, 0, 0, 60.0)
    buckets, seconds = counters.read_latency()
    assert buckets == [3, 2, *[0] * (len(LATENCY_BOUNDS) - 2), 1]
    assert round(seconds, 4) == 60.0006


def test_quantiles_are_estimated_within_their_bucket():
    counters = Metrics()
    assert quantile_ms(counters.read_latency()[0], 0.5) is None
    counters.count_replies(80, 0, 0, 0, 0.0007)
    counters.count_replies(19, 0, 0, 0, 0.07)
    counters.count_replies(1, 0, 0, 0, 60)
    buckets = counters.read_latency()[0]
    assert [quantile_ms(buckets, share) for share in (0.4, 0.99, 1)] == [0.75, 100, 10_000]


def test_rates_add_up_over_nodes_and_leave_out_one_that_restarted():
    pairs = [(view(1000, 10), view(3000, 30)), (view(0, 0), view(500, 50)), (view(900, 700), view(1000, 5))]
    assert changes(pairs)["records_in"] == 10 + 100


def test_history_is_a_minute_of_samples_a_second_apart(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: half_seconds / 2, time_ns=lambda: half_seconds * 500_000_000)
    monkeypatch.setattr(telemetry, "time", clock)
    kept = Telemetry()
    for half_seconds in range(201):
        own, silent = Answer(view(500 * half_seconds, 4 * half_seconds), 0, None), Answer(view(0, 0), 9, "cut")
        kept.sample({1: own, 2: silent}, lag=7)
    assert [sample["time"] for sample in kept.history()] == list(range(40_000, 100_001, 1000))
    assert {(one["records_in"], one["connections"], one["lag"]) for one in kept.history()} == {(8, 2, 7)}
