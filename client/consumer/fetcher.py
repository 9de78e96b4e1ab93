"""Fetching from one leader."""

import threading
import time
from collections.abc import Callable

from client.cluster.connection import Connection
from client.cluster.metadata import NOT_HEARD_YET, PROPAGATION_SECONDS, Metadata
from client.cluster.network_client import LONG_TIMEOUT, REQUEST_TIMEOUT, RETRY_BACKOFF
from client.commands import MIB, KafkaCommand
from client.consumer.partition_state import CompletedFetch, FetchResponse, TopicPartitionState
from client.consumer.subscription_state import SubscriptionState
from client.errors import MiniKafkaError
from client.protocol.messages import Reply
from storage.record import MAX_BATCH_RECORDS

_FIRST_FETCH_BYTES = MIB // 4  # small after a seek, for a quick first record, and then growing
_MOST_FETCH_BYTES = 4 * MIB
_MOST_UNREAD = 2  # responses fetched ahead from each leader
_WAIT_MS = 1000

Positions = list[tuple[str, int, int]]  # topic, partition and offset


class Fetcher:
    """Fetches the assigned partitions that one broker leads, all in one long poll: a request that waits for records.

    It adds records to a partition only if they start at its `fetch_offset`, so none comes twice and none is left out.
    Each fetcher has its own thread and connection, so that a dead leader holds up no other. The thread holds the
    subscriptions' lock except while it talks to the broker.
    """

    def __init__(
        self, subscriptions: SubscriptionState, metadata: Metadata, node: int, request_refresh: Callable[[], None]
    ) -> None:
        self._subscriptions = subscriptions
        self._changed = subscriptions.changed
        self._metadata = metadata
        self._node = node
        self._request_refresh = request_refresh  # has the metadata refreshed soon
        self._connection: Connection | None = None
        self._requested: list[TopicPartitionState] = []  # what the request under way covers; empty once cancelled
        self._considered: set[TopicPartitionState] = set()  # those, and the ones that it left out on purpose
        self._max_bytes = _FIRST_FETCH_BYTES
        self._turn = 0
        self.thread = threading.Thread(target=self._run, name=f"minikafka-fetcher-{node}", daemon=True)
        self.thread.start()

    def _led_here(self) -> list[TopicPartitionState]:
        states = list(self._subscriptions.assigned.values())
        return [state for state in states if self._metadata.leader_of(*state.partition) == self._node]

    def cancel_if_outdated(self) -> None:
        """With the lock held. A long poll cannot be amended, so hang up if it lacks a partition or has none left."""
        states = set(self._led_here())
        if self._requested and self._connection and (not states or not states <= self._considered):
            self._requested = []
            self._connection.close()
            self._max_bytes = _FIRST_FETCH_BYTES

    def _run(self) -> None:
        for positions, wait_ms in iter(self._next_request, None):
            try:
                answer: Reply | MiniKafkaError | None = self._fetch(positions, wait_ms)
            except MiniKafkaError as error:
                answer = error
            with self._changed:
                if isinstance(answer, MiniKafkaError):
                    for state in self._requested:
                        self._handle_error(state, answer)
                elif answer is not None:
                    self._handle_reply(answer, positions)
                self._requested = []
                self._changed.notify_all()

    def _next_request(self) -> tuple[Positions, int] | None:
        """Wait until there is something to fetch, and return its positions and `wait_ms`. None once closed."""
        with self._changed:
            while not self._metadata.network.pool.closed.is_set():
                states = self._led_here()
                now = time.monotonic()
                ready = [state for state in states if state.error is None and state.retry_at <= now]
                some_left_out = len(ready) < len(states)  # then keep every wait short, to take them in again soon
                unread = {fetch.response for state in states for fetch in state.fetches}
                if ready and len(unread) < _MOST_UNREAD:
                    self._turn += 1  # the limits are spent in request order, so the partitions take turns to be first
                    first = self._turn % len(ready)
                    self._requested = ready[first:] + ready[:first]
                    self._considered = set(states)
                    positions = [(*state.partition, state.fetch_offset) for state in self._requested]
                    return positions, int(RETRY_BACKOFF * 1000) if some_left_out else _WAIT_MS
                self._changed.wait(RETRY_BACKOFF if some_left_out else None)
        return None

    def _fetch(self, positions: Positions, wait_ms: int) -> Reply | None:
        """Without the lock: one request. None if it was cancelled, or became outdated while we were connecting."""
        pool = self._metadata.network.pool
        address = self._metadata.network.brokers[self._node]
        if self._connection is None or self._connection.closed:
            connection = pool.borrow(address, LONG_TIMEOUT)
            with self._changed:
                self._connection = connection
                if not self._requested or not set(self._led_here()) <= self._considered:
                    return None
        try:
            return self._connection.call(
                KafkaCommand.FETCH_MANY,
                timeout=wait_ms / 1000 + REQUEST_TIMEOUT,
                positions=positions,
                max_records=MAX_BATCH_RECORDS,
                max_bytes=self._max_bytes,
                wait_ms=wait_ms,
            )
        except OSError as error:
            with self._changed:
                if not self._requested:  # we hung up ourselves
                    return None
            raise pool.failure(address, error, sent=True) from None

    def _handle_reply(self, reply: Reply, positions: Positions) -> None:
        """Give each partition its share. The reply has them in the order of the request, with their record counts."""
        response = FetchResponse(reply)
        start = 0
        for state, (_, _, offset), part in zip(self._requested, positions, reply.fields["partitions"]):
            stop = start + part["count"]
            # While leadership moves, two leaders may answer for the same offset. Only the first answer counts.
            if self._subscriptions.assigned.get(state.partition) is state and state.fetch_offset == offset:
                if "error" in part:
                    self._handle_error(state, MiniKafkaError(**part["error"]))
                else:
                    state.beyond_end_since = None
                    if part["next_offset"] > offset:
                        state.fetch_offset = part["next_offset"]
                        state.fetches.append(CompletedFetch(response, start, stop, state.fetch_offset))
            start = stop
        if start:  # there were records
            self._max_bytes = min(2 * self._max_bytes, _MOST_FETCH_BYTES)

    def _handle_error(self, state: TopicPartitionState, error: MiniKafkaError) -> None:
        """If a new leader or a little time may cure the error, try again soon. Otherwise leave it for `poll`."""
        if error.code == "OFFSET_OUT_OF_RANGE" and not self._leader_may_be_stale(state, error):
            self._reset_offset(state, error)
            return
        state.retry_at = time.monotonic() + RETRY_BACKOFF
        if error.retriable or error.code in (*NOT_HEARD_YET, "OFFSET_OUT_OF_RANGE"):
            self._request_refresh()
        else:
            state.error = error

    def _leader_may_be_stale(self, state: TopicPartitionState, error: MiniKafkaError) -> bool:
        """A deposed leader's log ends early. Before taking "beyond the end" as true, see whether another leads."""
        if len(self._metadata.network.brokers) == 1 or state.fetch_offset < error.fields["log_start"]:
            return False
        state.beyond_end_since = state.beyond_end_since or time.monotonic()
        return time.monotonic() - state.beyond_end_since < PROPAGATION_SECONDS

    def _reset_offset(self, state: TopicPartitionState, error: MiniKafkaError) -> None:
        """The offset is outside the log, perhaps because retention has deleted it. Do as `auto_offset_reset` says."""
        if state.fetches:  # what was fetched in time is handed over first
            state.retry_at = time.monotonic() + RETRY_BACKOFF
        elif state.position is None or self._subscriptions.auto_offset_reset == "earliest":
            state.position = state.fetch_offset = error.fields["log_start"]
        elif self._subscriptions.auto_offset_reset == "latest":
            state.position = state.fetch_offset = error.fields["high_watermark"]
        else:
            state.error = error
