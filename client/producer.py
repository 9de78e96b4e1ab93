"""MiniKafkaProducer: records go into a batch for their partition, and batches go out in order, each exactly once."""

import math
import threading
import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from client.cluster import Cluster
from client.errors import MiniKafkaError, closed_error
from client.lane import Batch, Lane
from client.outbox import Outbox, Settings
from client.partitioner import Partitioner, java_hash_partition
from client.process import held_here, reset_after_fork
from client.receipts import Receipt, Receipts, Span
from client.routing import Column, Data, HeadersGiven, Route, as_bytes, as_columns, as_headers
from storage.record import MAX_BATCH_RECORDS, MAX_NUMBER, Headers, headers_size

_allocate = object.__new__


class MiniKafkaProducer:
    """Safe to share between threads. A send that fails is raised by its `result()`, or else by `flush` or `close`."""

    def __init__(
        self,
        bootstrap: str | Iterable[str] = "127.0.0.1:9092",
        *,
        protocol: str = "text",
        token: str | None = None,
        acks: str | int = "all",
        partitioner: Partitioner = java_hash_partition,
        linger: float = 0.005,
        batch_records: int = 500,
        batch_bytes: int = 1 << 20,
        buffer_bytes: int = 32 << 20,
        delivery_timeout: float = 60.0,
    ) -> None:
        if str(acks) not in ("1", "all"):
            raise ValueError(f"acks must be 1 or 'all', not {acks!r}")
        if not 1 <= batch_records <= MAX_BATCH_RECORDS:
            raise ValueError(f"batch_records must be from 1 to {MAX_BATCH_RECORDS}, not {batch_records}")
        if min(batch_bytes, buffer_bytes, delivery_timeout) <= 0 or linger < 0:
            raise ValueError("batch_bytes, buffer_bytes and delivery_timeout must be above 0, and linger 0 or more")
        cluster = Cluster(bootstrap, protocol, token, delivery_timeout)
        settings = Settings(str(acks), linger, batch_records, min(batch_bytes, buffer_bytes), buffer_bytes)
        self._most_items = 2 * batch_records
        self._partitioner = partitioner
        self._routes: dict[str, Route] = {}
        self._renewing = threading.RLock()
        self._outbox = Outbox(cluster, settings)  # its threads do not refer to the producer, so that can be collected
        reset_after_fork(self)

    def send(
        self,
        topic: str,
        value: Data,
        key: Data = None,
        *,
        partition: int | None = None,
        headers: HeadersGiven | None = None,
        timestamp: int | None = None,
    ) -> Receipt:
        """Queue one record. A value of None is a tombstone. Blocks only while the buffer is full."""
        if type(value) is not bytes:
            value = value.encode() if type(value) is str else as_bytes(value, "a value")
        size = len(value) if value else 0
        if key is not None:
            key = key.encode() if type(key) is str else key if type(key) is bytes else as_bytes(key, "a key")
            size += len(key or b"")
        route = self._routes.get(topic)
        if route is None or (partition is not None and not 0 <= partition < len(route.lanes)):
            route = self._route(topic, partition)
        lanes = route.lanes
        if partition is not None:
            lane = lanes[partition]
        elif len(lanes) == 1:
            lane = lanes[0]
        else:
            lane = lanes[next(route.turns) % len(lanes) if key is None else route[key]]
        if headers is None and timestamp is None:  # the usual case of `_add`: the open batch has room
            outbox, pair = route.outbox, (key, value)
            if not outbox.arrivals and not outbox.lock._is_owned():  # type: ignore[attr-defined]  # `held_here`, inline
                with outbox.lock:
                    batch = lane.open
                    items = batch.items
                    used = len(items)
                    if size <= batch.room and used < self._most_items:  # in one step
                        items += pair
                        batch.room -= size
                        receipt = _allocate(Receipt)  # Receipt(...), without the cost of calling its `__init__`
                        receipt._outbox = outbox
                        receipt._lane = lane
                        receipt._batch = batch
                        receipt._row = used >> 1
                        return receipt
        pairs = () if headers is None else as_headers(headers)
        if timestamp is not None and (type(timestamp) is not int or not 0 <= timestamp <= MAX_NUMBER):
            raise ValueError(f"timestamp must be a whole number of milliseconds since 1970, not {timestamp!r}")
        size += headers_size(pairs) if pairs else 0
        if self._route(topic, partition) is route:
            route.outbox.wait_for_room()
            if added := self._add(route.outbox, lane, [key, value], size, pairs, timestamp):
                return Receipt(route.outbox, lane, *added)
        # The topic or the outbox has changed, so choose again.
        return self.send(topic, value, key, partition=partition, headers=pairs, timestamp=timestamp)

    def _add(
        self,
        outbox: Outbox,
        lane: Lane,
        items: list[bytes | None],
        size: int,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> tuple[Batch, int] | None:
        """Put records into the open batch, or else into a new one. Returns that batch and their first row in it.

        None if the outbox takes no more. A record larger than any batch gets one to itself.
        """
        interrupting = held_here(outbox.lock)
        with outbox.lock:
            if outbox.arrivals and not interrupting:
                outbox.admit()
            batch = lane.open
            row = len(batch.items) >> 1
            fits = size <= batch.room and 2 * row + len(items) <= self._most_items and not interrupting
            arrival = []
            if not fits:
                batch, row = Batch(time.monotonic(), outbox.settings.batch_bytes), 0
                arrival.append((lane, batch))
            row_headers = {row: headers} if headers else {}
            row_timestamps = {} if timestamp is None else {row: timestamp}
            if outbox.accepting:  # in one step
                batch.items += items
                batch.room -= size
                batch.headers |= row_headers
                batch.timestamps |= row_timestamps
                outbox.arrivals += arrival
            else:
                return None
            if interrupting:
                return batch, row
            if arrival:
                outbox.admit()
            full = len(batch.items) >= self._most_items
            if full:
                outbox.seal(lane)
        if full or (arrival and len(lane.batches) > 1):
            outbox.push(lane)
        return batch, row

    def send_batch(self, topic: str, records: Iterable[tuple[Data, Data]], *, partition: int | None = None) -> Receipts:
        """Queue many (key, value) pairs. It does what a `send` for each would, in a fraction of the time."""
        keys, values = as_columns(records)
        route = self._route(topic, partition)
        if partition is None:
            shares = route.share_out(keys, values)
        else:
            shares = [(route.lanes[partition], range(len(keys)), keys, values)]
        return Receipts([span for share in shares for span in self._add_many(route.outbox, *share)])

    def _add_many(self, outbox: Outbox, lane: Lane, places: Sequence[int], keys: Column, values: Column) -> list[Span]:
        spans = []
        start = 0
        while start < len(places):
            outbox.wait_for_room()
            batch = lane.open  # only to choose how many to take: `_add` looks again, with the lock
            room, rows = batch.room, (self._most_items - len(batch.items)) >> 1
            if len(keys[start] or b"") + len(values[start] or b"") > room or not rows:
                room, rows = outbox.settings.batch_bytes, self._most_items >> 1
            items, size = _as_many_as_fit(keys[start : start + rows], values[start : start + rows], room)
            stop = start + (len(items) >> 1)
            if added := self._add(outbox, lane, items, size):
                spans.append(Span(places[start:stop], outbox, lane, *added))
                start = stop
            else:
                route = self._route(lane.topic, lane.partition)
                outbox, lane = route.outbox, route.lanes[lane.partition]
        return spans

    def _route(self, topic: str, partition: int | None) -> Route:
        """The topic's route, made anew if its partitions or the outbox have changed. Raises for unknown partitions."""
        outbox = self._outbox
        if not outbox.accepting:
            outbox = self._outbox_after(outbox)
        try:
            view = outbox.cluster.view(topic, partition or 0)
        except MiniKafkaError as error:
            if error.code != "CLOSED":
                raise
            return self._route(topic, partition)  # that outbox has been drained meanwhile
        route = self._routes.get(topic)
        if route is None or len(route.lanes) != len(view.partitions) or route.outbox is not outbox:
            lanes = [outbox.lane(topic, number, view.topic_id) for number in range(len(view.partitions))]
            route = self._routes[topic] = Route(outbox, lanes, self._partitioner)
        return route

    def _outbox_after(self, old: Outbox) -> Outbox:
        """A new outbox follows one that a signal handler has drained, or that a fork has left to the parent."""
        if old.closed:
            raise closed_error()
        old.drain(math.inf)  # if another thread is still at it, new records must not overtake
        with self._renewing:
            if self._outbox is old:
                new = Outbox(old.cluster.fresh(), old.settings)
                if self._outbox is old and not old.closed:  # in one step
                    new.failed = old.failed
                    self._outbox = new
                else:  # a signal handler came first
                    new.close()
        return self._outbox

    def _after_fork(self) -> None:
        self._outbox.leave_to_parent()
        self._routes = {}
        self._renewing = threading.RLock()

    def flush(self, timeout: float | None = None) -> None:
        """Wait until every record sent so far is stored. Raises the first failure that no `result()` has raised."""
        self._outbox.flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Flush, then let go of threads and connections. Records that are unconfirmed after `timeout` fail."""
        self._outbox.close(timeout)

    def __del__(self) -> None:
        if hasattr(self, "_outbox"):  # unless the constructor raised
            self._outbox.abandon()

    def __enter__(self) -> "MiniKafkaProducer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close(2.0 if kind is KeyboardInterrupt else None)  # Ctrl-C should not wait a minute for a dead broker


def _as_many_as_fit(keys: Column, values: Column, room: int) -> tuple[list[bytes | None], int]:
    """The first records that fit into `room` bytes, but one at least, as a batch's items; and their size."""
    size = sum(map(len, filter(None, keys))) + sum(map(len, filter(None, values)))
    if size > room:
        totals = list(accumulate(len(key or b"") + len(value or b"") for key, value in zip(keys, values)))
        count = max(1, bisect_right(totals, room))
        keys, values, size = keys[:count], values[:count], totals[count - 1]
    items: list[bytes | None] = [None] * (2 * len(keys))
    items[0::2], items[1::2] = keys, values
    return items, size
