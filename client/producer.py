"""MiniKafkaProducer: records go into a batch for their partition, and batches go out in order, each exactly once."""

import atexit
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from client.cluster import Cluster
from client.errors import closed_error
from client.lane import NO_BATCH, Lane
from client.outbox import Outbox, Settings
from client.partitioner import Partitioner, java_hash_partition
from client.receipts import Receipt, Receipts, Span
from client.routing import Column, Data, HeadersGiven, Route, as_bytes, as_columns, as_headers
from storage.record import MAX_BATCH_RECORDS, MAX_NUMBER, headers_size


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
        self._cluster = Cluster(bootstrap, protocol, token, delivery_timeout)
        settings = Settings(str(acks), linger, batch_records, min(batch_bytes, buffer_bytes), buffer_bytes)
        self._outbox = Outbox(self._cluster, settings)
        self._lock = self._outbox.lock
        self._most_items = 2 * batch_records
        self._partitioner = partitioner
        self._routes: dict[str, Route] = {}
        atexit.register(self.close)  # a script that forgets to close still delivers, or says why not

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
        if headers is None and timestamp is None:
            with self._lock:  # the usual case of `_add`: the open batch has room
                batch = lane.open
                items = batch.items
                used = len(items)
                if size <= batch.room and used < self._most_items:
                    items += (key, value)
                    batch.room -= size
                    return Receipt((self._outbox, lane, batch, used >> 1))
        if self._route(topic, partition) is not route:  # the topic has changed, so choose again
            return self.send(topic, value, key, partition=partition, headers=headers, timestamp=timestamp)
        return self._add(lane, key, value, size, headers, timestamp)

    def _add(
        self,
        lane: Lane,
        key: bytes | None,
        value: bytes | None,
        size: int,
        given: HeadersGiven | None,
        time: int | None,
    ) -> Receipt:
        headers = () if given is None else as_headers(given)
        if time is not None and (type(time) is not int or not 0 <= time <= MAX_NUMBER):
            raise ValueError(f"timestamp must be a whole number of milliseconds since 1970, not {time!r}")
        size += headers_size(headers) if headers else 0
        self._outbox.wait_for_room()
        with self._lock:
            batch = previous = lane.open
            if size > batch.room or len(batch.items) >= self._most_items:
                batch = self._outbox.open_batch(lane)  # a record larger than any batch gets one to itself
            row = len(batch.items) >> 1
            batch.items += (key, value)
            batch.room -= size
            if headers:
                batch.headers[row] = headers
            if time is not None:
                batch.timestamps[row] = time
        if previous is not batch and previous is not NO_BATCH:
            self._outbox.push(lane)
        return Receipt((self._outbox, lane, batch, row))

    def send_batch(self, topic: str, records: Iterable[tuple[Data, Data]], *, partition: int | None = None) -> Receipts:
        """Queue many (key, value) pairs. It does what a `send` for each would, in a fraction of the time."""
        keys, values = as_columns(records)
        route = self._route(topic, partition)
        if partition is None:
            shares = route.share_out(keys, values)
        else:
            shares = [(route.lanes[partition], range(len(keys)), keys, values)]
        return Receipts(self._outbox, [span for share in shares for span in self._add_many(*share)])

    def _add_many(self, lane: Lane, places: Sequence[int], keys: Column, values: Column) -> list[Span]:
        spans = []
        start = 0
        while start < len(places):
            self._outbox.wait_for_room()
            with self._lock:
                batch = lane.open
                first_size = len(keys[start] or b"") + len(values[start] or b"")
                if first_size > batch.room or len(batch.items) >= self._most_items:
                    batch = self._outbox.open_batch(lane)
                first_row = len(batch.items) >> 1
                stop = start + (self._most_items >> 1) - first_row
                items, size = _as_many_as_fit(keys[start:stop], values[start:stop], batch.room)
                batch.items += items
                batch.room -= size
                stop = start + (len(items) >> 1)
                full = stop < len(places) or len(batch.items) >= self._most_items
                if full:
                    self._outbox.seal(lane)
            spans.append(Span(places[start:stop], lane, batch, first_row))
            start = stop
            if full:
                self._outbox.push(lane)
        return spans

    def _route(self, topic: str, partition: int | None) -> Route:
        """The topic's route, made anew if its partitions have changed. Raises if there is no such partition."""
        if not self._outbox.accepting:
            raise closed_error()
        view = self._cluster.view(topic, partition or 0)
        route = self._routes.get(topic)
        if route is None or len(route.lanes) != len(view.partitions):
            lanes = [self._outbox.lane(topic, number, view.topic_id) for number in range(len(view.partitions))]
            route = self._routes[topic] = Route(lanes, self._partitioner)
        return route

    def flush(self, timeout: float | None = None) -> None:
        """Wait until every record sent so far is stored. Raises the first failure that no `result()` has raised."""
        self._outbox.flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Flush, then let go of threads and connections. Records that are unconfirmed after `timeout` fail."""
        atexit.unregister(self.close)
        if not self._outbox.stop_accepting():
            return
        try:
            self.flush(timeout)
        finally:
            self._outbox.stop()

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
