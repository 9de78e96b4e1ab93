"""A signal handler at every point of a call, one after the other.

Python runs a handler as a function begins or a built-in returns, and those are the moments that a profiler hears of. So
a profiler can stand in for a signal, and need not rely on luck to meet the one bad moment.
"""

import contextlib
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import client
from client import MiniKafkaAdmin, MiniKafkaConsumer, MiniKafkaError, MiniKafkaProducer
from tests.client.helpers import TIMEOUT, numbered, read, stored_values, values

LIBRARY = os.path.dirname(client.__file__)
# The plain run tries a sample of the points.
some_or_all = pytest.mark.parametrize("step", [23, pytest.param(1, marks=pytest.mark.slow)])


class Interruption:
    """Within its `with`, calls `handler` at the library's `point`-th chance, counting each place in the code once."""

    def __init__(self, point, handler):
        self.happened = False
        self._point, self._handler, self._places = point, handler, set()

    def _hear(self, frame, event, argument):
        caller = frame.f_back if frame.f_code.co_name in ("__enter__", "__exit__") else frame
        if event in ("call", "c_return") and caller.f_code.co_filename.startswith(LIBRARY):
            self._places.add((frame.f_code, frame.f_lasti))
            if len(self._places) > self._point and frame.f_code.co_name not in ("__del__", "<genexpr>"):
                sys.setprofile(None)
                self.happened = True
                self._handler()

    def __enter__(self):
        sys.setprofile(self._hear)

    def __exit__(self, kind, *details):
        sys.setprofile(None)
        return kind is KeyboardInterrupt


def every_point(step, handler):
    for point in itertools.count(0, step):
        yield (interruption := Interruption(point, handler))
        if not interruption.happened:
            assert point > 20
            return


def press_ctrl_c():
    raise KeyboardInterrupt


@some_or_all
@pytest.mark.parametrize("action", ["ctrl-c", "send", "flush", "close"])
def test_a_producer_stores_what_it_accepted_once_and_in_order(address, new_topic, step, action):
    topic, numbers, accepted = new_topic(), itertools.count(), []

    def send(**options):
        value = b"%d" % next(numbers)
        accepted.append((value, producer.send(topic, value, **options)))

    def handler():
        if action == "ctrl-c":
            press_ctrl_c()
        accepted.append((b"handler", producer.send(topic, b"handler")))
        if action != "send":
            getattr(producer, action)(TIMEOUT)
            assert all(receipt.done() for _, receipt in accepted)

    for interruption in every_point(step, handler):
        with MiniKafkaProducer(address, protocol="binary", batch_records=3, linger=3600) as producer:
            producer.send(topic, "connects").result()
            try:
                with interruption:
                    send(), send(), send(headers={"a": "b"}), send()
                    pair = [b"%d" % next(numbers) for _ in range(2)]
                    accepted.extend(zip(pair, producer.send_batch(topic, [(None, value) for value in pair])))
                    send()
                    producer.flush(TIMEOUT)
                send()
                producer.flush(TIMEOUT)
            except MiniKafkaError as error:
                assert (action, error.code) == ("close", "CLOSED")
    found = stored_values(address, topic)
    assert [found[receipt.result(0).offset] for _, receipt in accepted] == [value for value, _ in accepted]
    own = [int(value) for value in found if value.isdigit()]
    assert own == sorted(set(own))


@some_or_all
@pytest.mark.parametrize("protocol", ["text", "binary"])
def test_ctrl_c_in_a_request_leaves_no_reply_for_the_next(address, new_topic, step, protocol):
    first, second = new_topic(1), new_topic(2)
    with MiniKafkaAdmin(address, protocol=protocol, retry_timeout=0) as admin:
        for interruption in every_point(step, press_ctrl_c):
            with interruption:
                admin.describe_topic(first)
            assert len(admin.describe_topic(second)["partitions"]) == 2


@some_or_all
def test_ctrl_c_in_a_poll_skips_no_record(address, new_topic, fill, step):
    topic, seen = fill(new_topic(), 2000), []
    with (
        ThreadPoolExecutor(1) as pool,
        MiniKafkaConsumer(address, group=topic, auto_commit=True, auto_commit_interval=0) as consumer,
    ):
        consumer.subscribe([topic])
        for interruption in every_point(step, press_ctrl_c):
            seen += read(consumer, 1)
            with interruption:
                seen += consumer.poll(TIMEOUT, 2)
            assert consumer.position(topic, 0) == len(seen)
            assert pool.submit(consumer.assignment).result(TIMEOUT)  # no lock is left held
    assert values(seen) == numbered(len(seen))


@some_or_all
def test_a_close_in_a_poll_commits_only_what_was_handed_over(address, admin, new_topic, fill, step):
    topic = fill(new_topic(), 2000)
    for interruption in every_point(step, lambda: consumer.close()):
        with MiniKafkaConsumer(address, group=topic, auto_commit=True, auto_commit_interval=3600) as consumer:
            consumer.subscribe([topic])
            [record] = read(consumer, 1)
            with interruption, contextlib.suppress(MiniKafkaError):
                consumer.poll(TIMEOUT, 2)
        group = admin.describe_group(topic)
        expected = record.offset + (1 if interruption.happened else 3)
        assert (group["members"], group["offsets"][0]["next_offset"]) == ([], expected)
