"""The dashboard, open in a real browser on the same machine."""

import time
from statistics import median, quantiles
from typing import Any

from benchmarks.contenders import MiniKafka
from benchmarks.harness import Run, at_most, fresh_name, running_broker, sample_value, seconds, table
from broker.cli.local_cluster import HOST, LocalCluster
from broker.cli.ports import free_ports
from client import MiniKafkaAdmin, MiniKafkaProducer
from tests.broker.dashboard.browser import missing, open_dashboard

Row = tuple[str, str, str]


def measure(run: Run) -> None:
    if reason := missing():
        print(f"\nThe dashboard is left out: {reason}.")
        return
    table("Headless Chromium at 1920 by 1080", ["", "Measured", "Aim"], [cost(run), *many_partitions(run)])


def cost(run: Run) -> Row:
    """The effect is smaller than the noise of one round, so there are many pairs of rounds, in alternating order."""
    [port] = free_ports(1)
    url = f"http://{HOST}:{port}/"
    with running_broker(run.new_directory(), "--admin-port", str(port)) as broker, open_dashboard(url) as page:
        system = MiniKafka(broker.address, "text")

        def produce(watched: bool) -> float:
            system.create(topic := fresh_name())
            page.goto(url if watched else "about:blank")
            page.wait_for_timeout(100 if run.quick else 700)  # loading the page is not what is measured
            took = system.produce(topic, sample_value(100), run.size(200_000))
            system.delete(topic)
            return took

        losses = []
        for pair in range(2 if run.quick else 21):
            times = {watched: produce(watched) for watched in ((True, False) if pair % 2 else (False, True))}
            losses.append(100 * (1 - times[False] / times[True]))
    low, middle, high = quantiles(losses, n=4)
    shown = f"{middle:.1f}% (quartiles {low:.1f}% and {high:.1f}%)"
    return (
        f"Text produce throughput lost to an open page, median of {len(losses)} pairs",
        shown,
        at_most(middle, 5, "%"),
    )


def many_partitions(run: Run) -> list[Row]:
    count, ports = run.size(1000), free_ports(6)
    last, url = f"big/{count - 1}", f"http://{HOST}:{ports[3]}/"
    with LocalCluster(run.new_directory(), ports[:3], first_admin_port=ports[3]) as cluster:
        with MiniKafkaAdmin(cluster.bootstrap) as admin:
            admin.create_topic("big", count)
        with MiniKafkaProducer(cluster.bootstrap) as producer:
            producer.send_batch("big", [(None, b"x")] * count).wait()
            with open_dashboard(url) as page:
                loading = seconds(lambda: (page.reload(), page.wait_for_selector("[data-partition]")))
                finding = seconds(lambda: page.fill("#filter", last)) + seconds_until_shown(page, last, 1)
                updates = []
                for end in range(2, 2 + 2 * len(run.rounds)):
                    producer.send("big", b"x", partition=count - 1).result()
                    updates.append(seconds_until_shown(page, last, end))
    times = {"load the page": loading, "find one by the filter": finding, "show a new record, median": median(updates)}
    return [
        (f"{count:,} partitions on three nodes: {what}", f"{t:.2f} s", at_most(t, 1, " s")) for what, t in times.items()
    ]


def seconds_until_shown(page: Any, partition: str, end: int) -> float:
    started = time.perf_counter()
    selector = f'[data-partition="{partition}"] [data-bound="log_end"]'
    for _ in range(3000):
        if any(text.split()[-1:] == [str(end)] for text in page.locator(selector).all_text_contents()):
            return time.perf_counter() - started
        page.wait_for_timeout(10)
    raise RuntimeError(f"the page never showed that {partition} ends at {end}")
