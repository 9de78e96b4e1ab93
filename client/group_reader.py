"""What a group adds to reading: start at the committed offsets, follow the assignment, and commit.

All of it runs in the user's threads, one at a time, between two polls. That is when the user has finished with the
records handed over so far, so committing then is "at least once": after a crash some come again, and none is skipped.
"""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from client.cluster import Cluster, TopicPartition
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.inbox import Inbox
from client.membership import EVICTED, GOODBYE_SECONDS, GroupSettings, Membership

Callback = Callable[[list[TopicPartition]], object]

# An automatic commit that fails for these reasons only means that some records will be read again.
_HARMLESS = (*EVICTED, "NOT_OWNER", "TIMEOUT", "UNKNOWN_TOPIC", "UNKNOWN_PARTITION")


class GroupReader:
    def __init__(self, cluster: Cluster, inbox: Inbox, settings: GroupSettings, commit_every: float | None) -> None:
        self._cluster = cluster
        self._inbox = inbox
        self._settings = settings
        self._commit_every = commit_every  # None without auto_commit
        self._committed_at = time.monotonic()
        self._committed: dict[TopicPartition, int] = {}
        self._membership: Membership | None = None  # None before `subscribe`, and with `assign`
        self._on_assign: Callback | None = None
        self._on_revoke: Callback | None = None
        self._rebalancing = False

    def join(self, topics: list[str], on_assign: Callback | None, on_revoke: Callback | None) -> None:
        self._on_assign, self._on_revoke = on_assign, on_revoke
        self._membership = Membership(self._cluster, self._settings, topics, self._inbox.changed)
        self.catch_up()

    def leave(self, commit: bool = True) -> None:
        membership = self._membership
        try:
            self._give_up(set(self._inbox.cursors), commit, min(GOODBYE_SECONDS, self._cluster.retry_timeout))
        finally:
            self._membership = self._on_assign = self._on_revoke = None
            if membership is not None:
                membership.leave()

    @contextlib.contextmanager
    def polling(self) -> Iterator[None]:
        """Time spent inside `poll` does not count against max_poll_interval."""
        self._count_poll(membership := self._membership, +1)
        try:
            yield
        finally:
            self._count_poll(membership, -1)

    def _count_poll(self, membership: Membership | None, change: int) -> None:
        if membership is not None:
            with self._inbox.changed:
                membership.polls_under_way += change
                membership.polled_at = time.monotonic()

    def needs_attention(self) -> bool:
        return (membership := self._membership) is not None and membership.needs_attention()

    def may_read(self) -> bool:
        return (membership := self._membership) is None or membership.may_read()

    def settled(self) -> bool:
        return (membership := self._membership) is None or membership.settled()

    # Following the assignment

    def catch_up(self) -> None:
        """Do what has become due since the last poll."""
        if self._commit_every is not None and time.monotonic() - self._committed_at >= self._commit_every:
            self._commit_automatically(timeout=0.0)  # one try: an election should not hold up the reading
        if self._membership is not None and self._membership.needs_attention() and not self._rebalancing:
            self._rebalancing = True  # a callback may poll
            try:
                self._rebalance(self._membership)
            finally:
                self._rebalancing = False

    def _rebalance(self, membership: Membership) -> None:
        changed = self._inbox.changed
        with changed:
            error, membership.error = membership.error, None
            if error is not None:
                changed.notify_all()
                raise error
            view, lost = membership.view, membership.lost
            if not lost:  # from this moment, and not once they are read, the heartbeats must not give them away
                membership.now_owns(membership.owned | view.assignment)
            held = set(self._inbox.cursors)
        try:
            self._give_up(held if lost else held - view.assignment, commit=not lost)
        finally:
            with changed:
                if lost:
                    membership.rejoin()
                else:
                    membership.now_owns(view.assignment)
        if not lost:
            added = sorted(view.assignment - held)
            self._inbox.place(self.starting_offsets(added))
            membership.applied = view
            if added and self._on_assign is not None:
                self._on_assign(added)

    def _give_up(self, places: set[TopicPartition], commit: bool, timeout: float | None = None) -> None:
        if not places:
            return
        try:
            if self._on_revoke is not None:
                self._on_revoke(sorted(places))
            if commit and self._commit_every is not None:
                self._commit_automatically(timeout)
        finally:
            self._inbox.remove(places)

    # Offsets

    def committed(self) -> dict[TopicPartition, int]:
        rows = self._cluster.call(KafkaCommand.FETCH_OFFSETS, group=self._settings.group).fields["offsets"]
        return {TopicPartition(row["topic"], row["partition"]): row["next_offset"] for row in rows}

    def starting_offsets(self, places: list[TopicPartition]) -> dict[TopicPartition, int | None]:
        if not places:
            return {}
        for topic in {place.topic for place in places}:  # the cache may be of a topic since deleted and made again
            self._cluster.look_up(topic)
        self._committed = self.committed()
        return self._inbox.starting_offsets(places, self._committed)

    def commit(self, offsets: Mapping[tuple[str, int], int] | None = None, timeout: float | None = None) -> None:
        membership, who = self._membership, dict[str, Any]()
        with self._inbox.changed:
            if membership is not None:
                if membership.lost is not None:
                    message = f"this consumer is out of its group ({membership.lost}); the next poll() joins again"
                    raise MiniKafkaError("UNKNOWN_MEMBER", message)
                who = {"member": self._settings.member, "generation": membership.view.generation}
            chosen = dict(self._moved()) if offsets is None else {TopicPartition(*at): n for at, n in offsets.items()}
        if chosen:
            positions = [(*place, offset) for place, offset in chosen.items()]
            for place in chosen:  # if no answer comes, what is stored is unknown
                self._committed.pop(place, None)
            group = self._settings.group
            self._cluster.call(KafkaCommand.COMMIT_OFFSETS, timeout=timeout, group=group, positions=positions, **who)
            self._committed |= chosen

    def _moved(self) -> Iterable[tuple[TopicPartition, int]]:
        for place, cursor in self._inbox.cursors.items():
            if cursor.position is not None and cursor.position != self._committed.get(place):
                yield place, cursor.position

    def _commit_automatically(self, timeout: float | None) -> None:
        try:
            self.commit(timeout=timeout)
        except MiniKafkaError as error:
            if error.code not in _HARMLESS:
                raise
        finally:
            self._committed_at = time.monotonic()
