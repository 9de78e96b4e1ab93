"""One long poll to one leader. Each has its own thread, so that a dead leader holds up no other."""

import threading
import time
from collections.abc import Callable

from client.cluster import (
    LONG_PATIENCE,
    LONGEST_REQUEST,
    NOT_HEARD_YET,
    RETRY_SECONDS,
    SPREAD_SECONDS,
    Cluster,
    TopicPartition,
)
from client.commands import MIB, KafkaCommand
from client.connection import Connection
from client.cursor import Cursor, Fetched, Run
from client.errors import MiniKafkaError
from client.protocol.messages import Reply
from storage.record import MAX_BATCH_RECORDS

_FIRST_FETCH_BYTES = MIB // 4  # small after a seek, for a quick first record, and then growing
_MOST_FETCH_BYTES = 4 * MIB
_MOST_WAITING = 2  # replies fetched ahead from each leader
_WAIT_MS = 1000


class LeaderFetcher:
    """Fetches whichever cursors one node leads. `changed` guards the cursors, and is notified when they change."""

    def __init__(
        self,
        cluster: Cluster,
        node: int,
        changed: threading.Condition,
        cursors: dict[TopicPartition, Cursor],
        reset: str,
        suspect_metadata: Callable[[], None],
    ) -> None:
        self._cluster = cluster
        self._node = node
        self._changed = changed
        self._cursors = cursors
        self._reset = reset
        self._suspect_metadata = suspect_metadata
        self._connection: Connection | None = None
        self._asking: list[Cursor] = []  # what the request under way covers
        self._known: set[Cursor] = set()  # those, and the ones that it left out on purpose
        self._max_bytes = _FIRST_FETCH_BYTES
        self._turn = 0
        self.thread = threading.Thread(target=self._run, name=f"minikafka-fetcher-{node}", daemon=True)
        self.thread.start()

    def _mine(self) -> list[Cursor]:
        return [each for each in list(self._cursors.values()) if self._cluster.leader_of(*each.place) == self._node]

    def reconsider(self) -> None:
        """With the lock held. A long poll cannot be amended, so hang up on one that lacks a cursor or has none left."""
        mine = set(self._mine())
        if self._asking and self._connection and (not mine or not mine <= self._known):
            self._asking = []
            self._connection.close()
            self._max_bytes = _FIRST_FETCH_BYTES

    def _run(self) -> None:
        while plan := self._plan():
            try:
                reply = self._fetch(*plan)
            except MiniKafkaError as error:
                with self._changed:
                    for cursor in self._asking:
                        self._refused(cursor, error)
                    self._asking = []
                    self._changed.notify_all()
                continue
            with self._changed:
                if reply is not None:
                    self._accept(reply, plan[0])
                self._asking = []

    def _plan(self) -> tuple[list[tuple[str, int, int]], int] | None:
        """Wait until there is something to fetch, and return its positions and how long to wait. None at the end."""
        with self._changed:
            while not self._cluster.pool.closed.is_set():
                mine = self._mine()
                waiting = {run.fetched for cursor in mine for run in cursor.runs}
                now = time.monotonic()
                ready = [cursor for cursor in mine if cursor.error is None and cursor.rest_until <= now]
                some_rest = len(ready) < len(mine)
                if ready and len(waiting) < _MOST_WAITING:
                    self._turn += 1  # the limits are spent in request order, so the partitions take turns to be first
                    first = self._turn % len(ready)
                    self._asking, self._known = ready[first:] + ready[:first], set(mine)
                    positions = [(*cursor.place, cursor.fetch_offset) for cursor in self._asking]
                    return positions, int(RETRY_SECONDS * 1000) if some_rest else _WAIT_MS
                self._changed.wait(RETRY_SECONDS if some_rest else None)
        return None

    def _fetch(self, positions: list[tuple[str, int, int]], wait_ms: int) -> Reply | None:
        """None if the plan is out of date."""
        pool, address = self._cluster.pool, self._cluster.brokers[self._node]
        if self._connection is None or self._connection.closed:
            connection = pool.borrow(address, LONG_PATIENCE)
            with self._changed:
                self._connection = connection
                if not self._asking or not set(self._mine()) <= self._known:
                    return None
        try:
            self._connection.send(
                KafkaCommand.FETCH_MANY,
                positions=positions,
                max_records=MAX_BATCH_RECORDS,
                max_bytes=self._max_bytes,
                wait_ms=wait_ms,
            )
            return self._connection.receive(wait_ms / 1000 + LONGEST_REQUEST)
        except OSError as error:
            with self._changed:
                hung_up = not self._asking
            self._connection.close()
            if hung_up:
                return None
            raise pool.failure(address, error, sent=True) from None

    def _accept(self, reply: Reply, positions: list[tuple[str, int, int]]) -> None:
        fetched, start = Fetched(reply), 0
        for cursor, (_, _, offset), part in zip(self._asking, positions, reply.fields["partitions"]):
            stop = start + part["count"]
            # While leadership moves, two leaders may answer for the same offset. Only the first answer counts.
            if self._cursors.get(cursor.place) is cursor and cursor.fetch_offset == offset:
                if "error" in part:
                    self._refused(cursor, MiniKafkaError(**part["error"]))
                else:
                    cursor.high_watermark, cursor.beyond_end_since = part["high_watermark"], None
                    if part["next_offset"] > offset:
                        cursor.fetch_offset = part["next_offset"]
                        cursor.runs.append(Run(fetched, start, stop, cursor.fetch_offset))
                        fetched.unread_runs += 1
            start = stop
        if start:
            self._max_bytes = min(2 * self._max_bytes, _MOST_FETCH_BYTES)
        self._changed.notify_all()

    def _refused(self, cursor: Cursor, error: MiniKafkaError) -> None:
        if error.code == "OFFSET_OUT_OF_RANGE" and not self._may_be_stale(cursor, error):
            self._out_of_range(cursor, error)
            return
        cursor.rest_until = time.monotonic() + RETRY_SECONDS
        if error.retriable or error.code in (*NOT_HEARD_YET, "OFFSET_OUT_OF_RANGE"):
            self._suspect_metadata()
        else:
            cursor.error = error

    def _may_be_stale(self, cursor: Cursor, error: MiniKafkaError) -> bool:
        """A deposed leader's log ends early. Before taking "beyond the end" as true, see whether another leads."""
        if len(self._cluster.brokers) == 1 or cursor.fetch_offset < error.fields["log_start"]:
            return False
        cursor.beyond_end_since = cursor.beyond_end_since or time.monotonic()
        return time.monotonic() - cursor.beyond_end_since < SPREAD_SECONDS

    def _out_of_range(self, cursor: Cursor, error: MiniKafkaError) -> None:
        if cursor.runs:  # what was fetched in time is handed over first
            cursor.rest_until = time.monotonic() + RETRY_SECONDS
        elif cursor.position is None or self._reset == "earliest":
            cursor.position = cursor.fetch_offset = error.fields["log_start"]
        elif self._reset == "latest":
            cursor.position = cursor.fetch_offset = error.fields["high_watermark"]
        else:
            cursor.error = error
