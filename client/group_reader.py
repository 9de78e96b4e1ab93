"""What a group adds to reading: start at the committed offsets, follow the assignment, and commit.

All of it runs in the user's threads, one at a time, between two polls. That is when the user has finished with the
records handed over so far, so committing then is "at least once": after a crash some come again, and none is skipped.
"""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from client.cluster import Cluster, TopicPartition
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.inbox import Inbox
from client.membership import EVICTED, FENCED, GOODBYE_SECONDS, GroupSettings, Membership

Callback = Callable[[list[TopicPartition]], object]

# An automatic commit that fails for these reasons only means that some records will be read again.
_HARMLESS = (*EVICTED, "NOT_OWNER", "TIMEOUT", "UNKNOWN_TOPIC", "UNKNOWN_PARTITION", "CLOSED")


class GroupReader:
    def __init__(self, cluster: Cluster, inbox: Inbox, settings: GroupSettings, commit_every: float | None) -> None:
        self._cluster = cluster
        self._inbox = inbox
        self.settings = settings
        self.topics: list[str] = []  # those subscribed to
        self._commit_every = commit_every  # None without auto_commit
        self._committed_at = time.monotonic()
        self._committed: dict[TopicPartition, int] = {}
        self._membership: Membership | None = None  # None before `subscribe`, and with `assign`
        self._on_assign: Callback | None = None
        self._on_revoke: Callback | None = None
        self._rebalancing = False
        self._has_joined = False
        self._join_is_due = False

    def for_child(self, cluster: Cluster, inbox: Inbox) -> "GroupReader":
        """After a fork. The member and its partitions stay the parent's, so the child joins as another, if it polls."""
        member = f"{self.settings.member[:90]}-{secrets.token_hex(4)}"
        settings = self.settings._replace(member=member, instance=secrets.token_hex(8))
        child = GroupReader(cluster, inbox, settings, self._commit_every)
        child.topics, child._on_assign, child._on_revoke = self.topics, self._on_assign, self._on_revoke
        if self.topics:
            inbox.cursors.clear()
            child._join_is_due = True
        child._committed = dict(child._moved())  # how far the parent has read is for the parent to commit
        return child

    def join(self, topics: list[str], on_assign: Callback | None, on_revoke: Callback | None) -> None:
        self.topics, self._on_assign, self._on_revoke = topics, on_assign, on_revoke
        self._join_is_due = True
        self.catch_up()

    def leave(self, commit: bool = True, seconds: float = GOODBYE_SECONDS) -> None:
        membership = self._membership
        try:
            self._give_up(set(self._inbox.cursors), commit, min(seconds, self._cluster.retry_timeout))
        except MiniKafkaError as error:
            if error.code != FENCED:  # then the partitions are gone already, and there is nothing to commit
                raise
        finally:
            self._membership = self._on_assign = self._on_revoke = None
            self.topics, self._join_is_due = [], False
            if membership is not None:
                membership.leave(seconds)

    def abandon(self) -> None:
        """The consumer has been dropped. Nobody knows whether its last records were dealt with, so commit nothing."""
        self._on_revoke = None
        self.leave(commit=False, seconds=1.0)

    def check_not_fenced(self) -> None:
        if (membership := self._membership) is not None and membership.fenced is not None:
            raise MiniKafkaError(FENCED, membership.fenced)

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
        return not self._join_is_due and ((membership := self._membership) is None or membership.settled())

    # Following the assignment

    def catch_up(self) -> None:
        """Do what has become due since the last poll."""
        self.check_not_fenced()
        if self._join_is_due:
            changed = self._inbox.changed
            self._membership = Membership(self._cluster, self.settings, self.topics, changed, rejoin=self._has_joined)
            self._has_joined, self._join_is_due = True, False
        if self._commit_every is not None and time.monotonic() - self._committed_at >= self._commit_every:
            self._commit_automatically(timeout=0.0)  # one try: an election should not hold up the reading
        membership = self._membership
        if membership is not None and membership.needs_attention() and not self._rebalancing:
            self._rebalancing = True  # a callback may poll
            try:
                self._rebalance(membership)
            finally:
                self._rebalancing = False

    def _rebalance(self, membership: Membership) -> None:
        changed = self._inbox.changed
        with changed:
            self.check_not_fenced()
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
        rows = self._cluster.call(KafkaCommand.FETCH_OFFSETS, group=self.settings.group).fields["offsets"]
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
            self.check_not_fenced()
            if membership is not None:
                if membership.lost is not None:
                    message = f"this consumer is out of its group ({membership.lost}); the next poll() joins again"
                    raise MiniKafkaError("UNKNOWN_MEMBER", message)
                who = {"member": self.settings.member, "instance": self.settings.instance}
                who["generation"] = membership.view.generation
            chosen = dict(self._moved()) if offsets is None else {TopicPartition(*at): n for at, n in offsets.items()}
        if chosen:
            positions = [(*place, offset) for place, offset in chosen.items()]
            for place in chosen:  # if no answer comes, what is stored is unknown
                self._committed.pop(place, None)
            who["group"] = self.settings.group
            try:
                self._cluster.call(KafkaCommand.COMMIT_OFFSETS, timeout=timeout, positions=positions, **who)
            except MiniKafkaError as error:
                if error.code == FENCED and membership is not None:
                    with self._inbox.changed:
                        membership.fence(error.message)
                raise
            self._committed |= chosen

    def _moved(self) -> Iterable[tuple[TopicPartition, int]]:
        for place, cursor in list(self._inbox.cursors.items()):
            position = cursor.committable
            if position is not None and position != self._committed.get(place):
                yield place, position

    def _commit_automatically(self, timeout: float | None) -> None:
        try:
            self.commit(timeout=timeout)
        except MiniKafkaError as error:
            if error.code not in _HARMLESS:
                raise
        finally:
            self._committed_at = time.monotonic()
