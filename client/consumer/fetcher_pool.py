"""A consumer's fetchers, and the thread that keeps track of which broker leads which partition."""

import threading
import time

from client.cluster.metadata import Metadata, TopicMetadata, TopicPartition
from client.cluster.network_client import RETRY_BACKOFF
from client.consumer.fetcher import Fetcher
from client.consumer.subscription_state import SubscriptionState
from client.errors import MiniKafkaError, timed_out
from client.process import SafeEvent, join_all

_METADATA_SECONDS = 2.0  # a cut-off leader gives no error, only empty fetches, so keep asking the others


class FetcherPool:
    """A SubscriptionState, and a Fetcher for each broker to fill it. This is the running part of a consumer.

    Once started, it sees to it that every assigned partition with a known leader has a fetcher. A thread of its own
    refreshes the metadata. The subscriptions' lock guards the pool. Nothing here refers to the MiniKafkaConsumer, so
    that can be garbage collected while these threads are running.
    """

    def __init__(self, metadata: Metadata, auto_offset_reset: str) -> None:
        self.subscriptions = SubscriptionState(metadata, auto_offset_reset, self._update_fetchers)
        self._metadata = metadata
        self._closed = metadata.network.pool.closed
        self._fetchers: dict[int, Fetcher] = {}
        self._refresh_wanted = SafeEvent()  # set to have the leaders looked up at once
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Begin to fetch. That waits for the first poll, since a seek often comes before it."""
        if self._thread is None:
            with self.subscriptions.changed:
                thread = threading.Thread(target=self._run, name="minikafka-metadata", daemon=True)
                thread.start()
                self._thread = thread
                self._update_fetchers()

    def _update_fetchers(self) -> None:
        """With the lock held, after the partitions or their leaders may have changed."""
        if self._thread is not None and not self._closed.is_set():
            for node in {self._metadata.leader_of(*partition) for partition in list(self.subscriptions.assigned)}:
                if node is None:
                    self._refresh_wanted.set()
                elif node not in self._fetchers:
                    self._fetchers[node] = Fetcher(self.subscriptions, self._metadata, node, self._refresh_wanted.set)
            for fetcher in self._fetchers.values():
                fetcher.cancel_if_outdated()
        self.subscriptions.changed.notify_all()

    def _run(self) -> None:
        """Refresh the metadata again and again. If no broker answers for `retry_timeout`, have `poll` raise TIMEOUT."""
        subscriptions = self.subscriptions
        limit = self._metadata.network.retry_timeout
        reached_at = time.monotonic()
        while not self._closed.is_set():
            self._refresh_wanted.wait(_METADATA_SECONDS)
            self._refresh_wanted.clear()
            with subscriptions.changed:
                topics = {partition.topic for partition in subscriptions.assigned} | set(subscriptions.whole_topics)
            problem = None
            for topic in topics:
                try:
                    self._assign_new_partitions(topic, self._metadata.refresh(topic))
                except MiniKafkaError as error:
                    problem = error
            with subscriptions.changed:
                if problem is None or not problem.retriable:
                    reached_at = time.monotonic()
                    subscriptions.error = problem
                elif time.monotonic() - reached_at > limit:
                    reached_at = time.monotonic()
                    subscriptions.error = timed_out("reaching a broker", limit, problem)
                self._update_fetchers()
            self._closed.wait(RETRY_BACKOFF)

    def _assign_new_partitions(self, topic: str, known: TopicMetadata) -> None:
        """Start at the beginning of partitions that are new, or whose topic was deleted and created again."""
        subscriptions = self.subscriptions
        with subscriptions.changed:
            states = [state for state in subscriptions.assigned.values() if state.partition.topic == topic]
            stale = [state.partition for state in states if state.topic_id != known.topic_id]
            if stale:
                subscriptions.unassign(stale)
            existing = [TopicPartition(topic, number) for number in range(len(known.partitions))]
            wanted = [each for each in existing if each in stale or topic in subscriptions.whole_topics]
            subscriptions.seek({partition: None for partition in wanted if partition not in subscriptions.assigned})

    def close(self) -> None:
        self._metadata.network.pool.close()
        with self.subscriptions.changed:
            self.subscriptions.changed.notify_all()
            threads = [self._thread, *(fetcher.thread for fetcher in self._fetchers.values())] if self._thread else []
        self._refresh_wanted.set()
        # One that is connecting to a dead host cannot be woken, and ends later.
        join_all(threads, 1.0, self.subscriptions.changed)
