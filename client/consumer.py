"""MiniKafkaConsumer: reads partitions, by itself or as a member of a group."""

import contextlib
import math
import secrets
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping

from client.cluster import Cluster, TopicPartition
from client.cursor import ConsumerRecord, Cursor, Handover
from client.errors import MiniKafkaError, closed_error, did_you_mean
from client.group_reader import Callback, GroupReader
from client.inbox import Inbox
from client.membership import GroupSettings
from client.process import held_here, reset_after_fork
from storage.record import MAX_NUMBER


class MiniKafkaConsumer:
    """Safe to call from several threads. Callbacks run inside `subscribe`, `poll` and `close`."""

    def __init__(
        self,
        bootstrap: str | Iterable[str] = "127.0.0.1:9092",
        *,
        group: str | None = None,
        protocol: str = "text",
        token: str | None = None,
        auto_commit: bool = False,
        auto_commit_interval: float = 1.0,
        auto_offset_reset: str = "earliest",
        member: str | None = None,
        assignor: str | None = None,
        session_timeout: float = 10.0,
        max_poll_interval: float = 300.0,
        retry_timeout: float = 60.0,
    ) -> None:
        if auto_offset_reset not in ("earliest", "latest", "error"):
            raise ValueError(f"auto_offset_reset must be 'earliest', 'latest' or 'error', not {auto_offset_reset!r}")
        if auto_commit and group is None:
            raise ValueError("auto_commit needs a group to keep the offsets; add group='some-name'")
        if not 0.1 <= session_timeout <= 3600:
            raise ValueError(f"session_timeout must be from 0.1 to 3600 seconds, not {session_timeout}")
        self.member = member or f"consumer-{secrets.token_hex(4)}"
        self._cluster = Cluster(bootstrap, protocol, token, retry_timeout)
        self._inbox = Inbox(self._cluster, auto_offset_reset)
        self._turn = threading.RLock()  # one thread at a time changes the assignment, takes records or commits
        self._subscribed = False
        self._closed = False
        self._group: GroupReader | None = None
        if group is not None:
            settings = GroupSettings(
                group, self.member, secrets.token_hex(8), session_timeout, max_poll_interval, assignor
            )
            self._group = GroupReader(
                self._cluster, self._inbox, settings, auto_commit_interval if auto_commit else None
            )
        reset_after_fork(self)

    def _after_fork(self) -> None:
        self._turn = threading.RLock()
        self._cluster = self._cluster.fresh()
        self._inbox = self._inbox.fresh(self._cluster)
        if self._group is not None:
            self._group = self._group.for_child(self._cluster, self._inbox)
            self.member = self._group.settings.member

    # What to read

    def subscribe(
        self, topics: str | Iterable[str], *, on_assign: Callback | None = None, on_revoke: Callback | None = None
    ) -> None:
        """Read these topics instead of any before: all their partitions, or in a group this member's share."""
        names = list(dict.fromkeys([topics] if isinstance(topics, str) else topics))
        if not names:
            raise ValueError("subscribe needs at least one topic")
        if self._group is None and (on_assign or on_revoke):
            raise ValueError("on_assign and on_revoke need a group; without one the partitions never move")
        with self._turn:
            self._check_open()
            views = {topic: self._cluster.look_up(topic) for topic in names}
            if self._group is not None:
                self._group.leave()
                self._subscribed = True
                self._group.join(names, on_assign, on_revoke)
            else:
                places = [TopicPartition(topic, n) for topic in names for n in range(len(views[topic].partitions))]
                self._read_only(places, names)

    def assign(self, partitions: Iterable[tuple[str, int]]) -> None:
        """Read exactly these (topic, partition) pairs. With a group, it keeps the offsets but does not share out."""
        places = [TopicPartition(*pair) for pair in partitions]
        with self._turn:
            self._check_open()
            for place in places:
                self._cluster.view(*place)
            if self._group is not None:
                self._group.leave()
            self._read_only(places, [])

    def _read_only(self, places: list[TopicPartition], whole_topics: list[str]) -> None:
        new = [place for place in places if place not in self._inbox.cursors]
        offsets = self._inbox.starting_offsets(new, {}) if self._group is None else self._group.starting_offsets(new)
        with self._inbox.changed:
            self._inbox.whole_topics = whole_topics
            self._inbox.remove(self._inbox.cursors.keys() - set(places))
            self._inbox.place(offsets)
        self._subscribed = True

    def assignment(self) -> list[TopicPartition]:
        with self._inbox.changed:
            return sorted(self._inbox.cursors)

    # Reading

    def poll(self, timeout: float | None = 1.0, max_records: int = 500) -> list[ConsumerRecord]:
        """Return as soon as there are records, or with none after `timeout` seconds, or when another thread closes."""
        self._check_open()
        if max_records < 1:
            raise ValueError(f"max_records must be 1 or more, not {max_records}")
        if not self._subscribed:
            raise ValueError("there is nothing to poll: call subscribe() or assign() first")
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        handover = Handover()
        try:
            if self._group is None:
                records = self._poll(deadline, max_records, handover)
            else:
                with self._group.polling():
                    records = self._poll(deadline, max_records, handover)
        except BaseException as error:
            if self._closed and _comes_of_closing(error):
                return []
            self._inbox.put_back(handover)  # Ctrl-C must not skip records
            raise
        handover.done = True
        return records

    def _poll(self, deadline: float, max_records: int, handover: Handover) -> list[ConsumerRecord]:
        inbox, group = self._inbox, self._group
        while True:
            with self._turn:
                if self._closed:
                    return []
                inbox.start()
                if group is not None:
                    group.catch_up()
                with inbox.changed:
                    records = inbox.take(max_records, handover) if group is None or group.may_read() else []
            remaining = deadline - time.monotonic()
            if records or remaining <= 0:
                return records
            with inbox.changed:  # in slices, for automatic commits and because Windows lets no Ctrl-C into a wait
                inbox.changed.wait_for(self._has_news, min(remaining, 0.25))

    def _has_news(self) -> bool:
        group = self._group
        if self._closed or (group is not None and group.needs_attention()):
            return True
        return self._inbox.has_news() and (group is None or group.may_read())

    def __iter__(self) -> Iterator[ConsumerRecord]:
        """Every record, until `close`. They are polled one by one, so a commit never covers one that a `break` left."""
        while not self._closed:
            try:
                yield from self.poll(None, 1)
            except MiniKafkaError as error:
                if error.code != "CLOSED":
                    raise

    # Positions

    def position(self, topic: str, partition: int) -> int:
        """The offset of the next record that `poll` will hand over."""
        position = self._cursor(topic, partition).position
        return self._cluster.offsets(topic, partition)["log_start"] if position is None else position

    def seek(self, topic: str, partition: int, offset: int) -> None:
        if type(offset) is not int or not 0 <= offset <= MAX_NUMBER:
            raise ValueError(f"offset must be a whole number from 0 up, not {offset!r}")
        with self._turn:
            self._inbox.place({self._cursor(topic, partition).place: offset})

    def seek_to_beginning(self, topic: str | None = None, partition: int | None = None) -> None:
        """Go back to the start of every assigned partition, or of those with this topic, this number or both."""
        self._seek_to("log_start", topic, partition)

    def seek_to_end(self, topic: str | None = None, partition: int | None = None) -> None:
        self._seek_to("high_watermark", topic, partition)

    def _seek_to(self, field: str, topic: str | None, partition: int | None) -> None:
        with self._turn:
            places = [cursor.place for cursor in self._cursors(topic, partition)]
            self._inbox.place({place: self._cluster.offsets(*place)[field] for place in places})

    def at_end(self, topic: str | None = None, partition: int | None = None) -> bool:
        """Whether all that has been written so far has been handed over. The leaders are asked, if it may be so."""
        cursors = self._cursors(topic, partition)
        if any(cursor.runs for cursor in cursors) or (self._group is not None and not self._group.settled()):
            return False
        for cursor in cursors:
            offsets = self._cluster.offsets(*cursor.place)
            if max(cursor.position or 0, offsets["log_start"]) < offsets["high_watermark"]:
                return False
        return True

    def _cursor(self, topic: str, partition: int) -> Cursor:
        self._check_open()
        with self._inbox.changed:
            cursor = self._inbox.cursors.get(TopicPartition(topic, partition))
        if cursor is None:
            message = f"partition {partition} of {topic!r} is not assigned to this consumer; see assignment()"
            raise MiniKafkaError("NOT_OWNER", message)
        return cursor

    def _cursors(self, topic: str | None, partition: int | None) -> list[Cursor]:
        """Those with this topic and this number, where given. Naming what the consumer does not read is an error."""
        self._check_open()
        with self._inbox.changed:
            cursors = list(self._inbox.cursors.values())
        topics = {cursor.place.topic for cursor in cursors}  # a group may have left it none of a subscribed topic
        topics.update(self._inbox.whole_topics if self._group is None else self._group.topics)
        if topic is not None and partition is not None:
            return [self._cursor(topic, partition)]
        if topic is not None and topic not in topics:
            self._cluster.view(topic)  # raises UNKNOWN_TOPIC if there is none
            raise MiniKafkaError("NOT_OWNER", f"this consumer does not read {topic!r}{did_you_mean(topic, topics)}")
        chosen = [c for c in cursors if topic in (None, c.place.topic) and partition in (None, c.place.partition)]
        if partition is not None and not chosen:
            raise MiniKafkaError(
                "NOT_OWNER", f"no partition {partition} is assigned to this consumer; see assignment()"
            )
        return chosen

    # Offsets in a group

    def commit(self, offsets: Mapping[tuple[str, int], int] | None = None, *, timeout: float | None = None) -> None:
        """Store the position of every assigned partition, or these next offsets, in one request."""
        with self._take_turn():
            self._require_group().commit(offsets, timeout)

    def committed(self, topic: str, partition: int) -> int | None:
        return self._require_group().committed().get(TopicPartition(topic, partition))

    def _require_group(self) -> GroupReader:
        self._check_open()
        if self._group is None:
            raise ValueError("committed offsets belong to a group; make the consumer with group='some-name'")
        return self._group

    # Closing

    def close(self, *, commit: bool = True) -> None:
        """Leave the group. With auto_commit, first commit what was handed over, unless `commit` is False."""
        with self._take_turn():
            if self._closed:
                return
            try:
                if self._group is not None:
                    self._group.leave(commit)
            finally:
                self._closed = True
                self._inbox.close()

    def __del__(self) -> None:
        """The consumer's threads do not refer to it, so it is collected like any other object."""
        if hasattr(self, "_group") and not self._closed and not sys.is_finalizing():
            if self._group is not None:
                self._group.abandon()
            self.close(commit=False)

    @contextlib.contextmanager
    def _take_turn(self) -> Iterator[None]:
        """`with self._turn`, for a signal handler. It may hold the inbox's lock, which the turn's holder needs."""
        with contextlib.ExitStack() as stack:
            while held_here(self._inbox.changed):
                if self._turn.acquire(blocking=False):
                    stack.callback(self._turn.release)
                    break
                self._inbox.changed.wait(0.01)
            with self._turn:
                yield

    def _check_open(self) -> None:
        if self._closed:
            raise closed_error()
        if self._group is not None:
            self._group.check_not_fenced()

    def __enter__(self) -> "MiniKafkaConsumer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close(commit=kind is None)  # after an exception, the last records may not have been dealt with


def _comes_of_closing(error: BaseException) -> bool:
    """Whether this is what a call meets when a signal handler's `close` has taken away what it was using."""
    return isinstance(error, LookupError) or (isinstance(error, MiniKafkaError) and error.code == "CLOSED")
