"""A consumer's cursors, the fetchers that fill them, and a thread that keeps track of who leads what."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterable

from client.cluster import RETRY_SECONDS, Cluster, TopicPartition, TopicView
from client.cursor import ConsumerRecord, Cursor, Handover
from client.errors import MiniKafkaError, timed_out
from client.fetcher import LeaderFetcher
from client.process import Condition, Flag, join_all

_METADATA_SECONDS = 2.0  # a cut-off leader gives no error, only empty fetches, so keep asking the others


class Inbox:
    """`changed` guards everything here. It is notified when there may be something new to take or to fetch."""

    def __init__(self, cluster: Cluster, reset: str) -> None:
        self.changed = Condition()
        self.cursors: OrderedDict[TopicPartition, Cursor] = OrderedDict()
        self.whole_topics: list[str] = []  # topics whose new partitions are taken on as they appear
        self._cluster = cluster
        self._reset = reset
        self._fetchers: dict[int, LeaderFetcher] = {}
        self._error: MiniKafkaError | None = None
        self._doubt = Flag()  # set to have the leaders looked up at once
        self._watcher: threading.Thread | None = None

    def start(self) -> None:
        """Begin to fetch. That waits for the first poll, since a seek often comes before it."""
        if self._watcher is None:
            with self.changed:
                watcher = threading.Thread(target=self._watch, name="minikafka-metadata", daemon=True)
                watcher.start()
                self._watcher = watcher
                self._replan()

    def fresh(self, cluster: Cluster) -> "Inbox":
        """An inbox at the same positions, with nothing fetched. It takes no lock of this one."""
        other = Inbox(cluster, self._reset)
        other.whole_topics = self.whole_topics
        for place, cursor in self.cursors.items():
            other.cursors[place] = Cursor(place, cursor.committable, cursor.topic_id)
        return other

    def starting_offsets(
        self, places: list[TopicPartition], committed: dict[TopicPartition, int]
    ) -> dict[TopicPartition, int | None]:
        """Without the lock. The end has to be looked up now, or records sent from now on could be missed."""
        offsets: dict[TopicPartition, int | None] = {place: committed.get(place) for place in places}
        if self._reset == "latest":
            for place in offsets.keys() - committed.keys():
                offsets[place] = self._cluster.offsets(*place)["high_watermark"]
        return offsets

    def place(self, offsets: dict[TopicPartition, int | None]) -> None:
        """Add partitions, or move them. An offset of None is the log's start."""
        with self.changed:
            for place, offset in offsets.items():
                old, view = self.cursors.get(place), self._cluster.topics.get(place.topic)
                self.cursors[place] = Cursor(place, offset, view.topic_id if view else None)
                if old is not None:  # only now: after Ctrl-C, a cursor without its runs would skip those records
                    old.discard()
            self._replan()

    def remove(self, places: Iterable[TopicPartition]) -> None:
        with self.changed:
            for place in list(places):
                if place in self.cursors:
                    self.cursors.pop(place).discard()
            self._error = None
            self._replan()

    def _replan(self) -> None:
        if self._watcher is not None and not self._cluster.pool.closed.is_set():
            for node in {self._cluster.leader_of(*place) for place in list(self.cursors)}:
                if node is None:
                    self._doubt.set()
                elif node not in self._fetchers:
                    self._fetchers[node] = LeaderFetcher(
                        self._cluster, node, self.changed, self.cursors, self._reset, self._doubt.set
                    )
            for fetcher in self._fetchers.values():
                fetcher.reconsider()
        self.changed.notify_all()

    def has_news(self) -> bool:
        return self._error is not None or any(cursor.runs or cursor.error for cursor in list(self.cursors.values()))

    def take(self, most: int, handover: Handover) -> list[ConsumerRecord]:
        """With the lock held: hand over what has been fetched, or raise what is in the way."""
        cursors = list(self.cursors.values())
        if self._error is not None and not any(cursor.runs for cursor in cursors):
            error, self._error = self._error, None
            raise error
        filled = []
        for cursor in cursors:
            if cursor.runs:
                filled.append(cursor)
            elif cursor.error is not None:
                error, cursor.error = cursor.error, None
                cursor.rest_until = time.monotonic() + RETRY_SECONDS  # meanwhile the other partitions get through
                raise error
        records: list[ConsumerRecord] = []
        for cursor in filled:
            handover[cursor.place] = cursor.position
            cursor.handover = handover
            while cursor.runs and len(records) < most:
                fetched = cursor.runs[0].fetched
                records += cursor.take(most - len(records))
                if not fetched.unread_runs:
                    self.changed.notify_all()  # there is room to fetch again
            self.cursors.move_to_end(cursor.place)  # next time, the others come first
            if len(records) >= most:
                break
        return records

    def put_back(self, handover: Handover) -> None:
        """A `poll` was interrupted after it took records. They will be fetched again."""
        with self.changed:
            self.place({place: start for place, start in handover.items() if place in self.cursors})

    def _watch(self) -> None:
        closed = self._cluster.pool.closed
        reached_at = time.monotonic()
        while not closed.is_set():
            self._doubt.wait(_METADATA_SECONDS)
            self._doubt.clear()
            with self.changed:
                topics = {place.topic for place in self.cursors} | set(self.whole_topics)
            problem = None
            for topic in topics:
                try:
                    self._follow(topic, self._cluster.refresh(topic))
                except MiniKafkaError as error:
                    problem = error
            with self.changed:
                if problem is None or not problem.retriable:
                    reached_at = time.monotonic()
                    self._error = problem
                elif time.monotonic() - reached_at > self._cluster.retry_timeout:
                    reached_at = time.monotonic()
                    self._error = timed_out("reaching a broker", self._cluster.retry_timeout, problem)
                self._replan()
            closed.wait(RETRY_SECONDS)

    def _follow(self, topic: str, view: TopicView) -> None:
        """Start at the beginning of partitions that are new, or whose topic was deleted and created again."""
        with self.changed:
            stale = [c.place for c in self.cursors.values() if c.place.topic == topic and c.topic_id != view.topic_id]
            if stale:
                self.remove(stale)
            places = [TopicPartition(topic, number) for number in range(len(view.partitions))]
            fresh = [place for place in places if place in stale or topic in self.whole_topics]
            self.place({place: None for place in fresh if place not in self.cursors})

    def close(self) -> None:
        self._cluster.pool.close()
        with self.changed:
            self.changed.notify_all()
            threads = [self._watcher, *(fetcher.thread for fetcher in self._fetchers.values())] if self._watcher else []
        self._doubt.set()
        # One that is connecting to a dead host cannot be woken, and ends later.
        join_all(threads, RETRY_SECONDS * 10, self.changed)
