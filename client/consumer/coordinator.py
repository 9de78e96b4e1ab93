"""What a group adds to reading: start at the committed offsets, follow the assignment, and commit."""

import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any

from client.cluster.metadata import Metadata, TopicPartition
from client.commands import KafkaCommand
from client.consumer.membership import EVICTED, FENCED, LEAVE_SECONDS, GroupConfig, Membership
from client.consumer.subscription_state import SubscriptionState
from client.errors import MiniKafkaError

Callback = Callable[[list[TopicPartition]], object]

# An automatic commit that fails for these reasons only means that some records will be read again.
_HARMLESS = (*EVICTED, "NOT_OWNER", "TIMEOUT", "UNKNOWN_TOPIC", "UNKNOWN_PARTITION", "CLOSED")


class ConsumerCoordinator:
    """Keeps a consumer's partitions in step with what its group assigns, and commits its positions.

    It runs in the program's threads, under the consumer's lock, before a `poll` takes records. That is when the program
    has finished with the records handed over so far. So a commit never covers a record that has not been dealt with:
    after a crash some come again, and none is skipped. This is called "at least once".
    """

    def __init__(self, metadata: Metadata, subscriptions: SubscriptionState, config: GroupConfig) -> None:
        self.config = config
        self.topics: list[str] = []  # those subscribed to
        self.membership: Membership | None = None  # None before `subscribe`, and with `assign`
        self._metadata = metadata
        self._subscriptions = subscriptions
        self._committed: dict[TopicPartition, int] = {}  # what is known to be stored, and need not be sent again
        self._committed_at = time.monotonic()
        self._on_assign: Callback | None = None
        self._on_revoke: Callback | None = None
        self._rebalancing = False
        self._has_joined = False

    def for_child(self, metadata: Metadata, subscriptions: SubscriptionState) -> "ConsumerCoordinator":
        """After a fork. The member and its partitions stay the parent's, so the child joins as another, if it polls."""
        member = f"{self.config.member[:90]}-{secrets.token_hex(4)}"
        config = self.config._replace(member=member, instance=secrets.token_hex(8))
        child = ConsumerCoordinator(metadata, subscriptions, config)
        child.subscribe(self.topics, self._on_assign, self._on_revoke)
        child._committed = self._positions()  # how far the parent has read is for the parent to commit
        return child

    # Joining and leaving

    def subscribe(self, topics: list[str], on_assign: Callback | None, on_revoke: Callback | None) -> None:
        """The next `poll` joins the group for these topics, if there are any."""
        self.topics = topics
        self._on_assign = on_assign
        self._on_revoke = on_revoke

    def leave(self, commit: bool = True, seconds: float = LEAVE_SECONDS) -> None:
        """Give up every partition, and then tell the group."""
        membership = self.membership
        try:
            self._revoke(set(self._subscriptions.assigned), commit, min(seconds, self._metadata.network.retry_timeout))
        except MiniKafkaError as error:
            if error.code != FENCED:  # then the partitions are gone already, and there is nothing to commit
                raise
        finally:
            self.topics = []  # in one step with the next line, or a `poll` after Ctrl-C would join again
            self.membership = self._on_assign = self._on_revoke = None
            if membership is not None:
                membership.leave(seconds)

    def abandon(self) -> None:
        """The consumer has been dropped. Nobody knows whether its last records were dealt with, so commit nothing."""
        self._on_revoke = None
        self.leave(commit=False, seconds=1.0)

    def check_not_fenced(self) -> None:
        if (membership := self.membership) is not None and membership.fenced is not None:
            raise MiniKafkaError(FENCED, membership.fenced)

    def is_stable(self) -> bool:
        """Whether no join and no change of partitions is under way or due."""
        membership = self.membership
        return not self.topics if membership is None else membership.is_stable()

    # Following the assignment

    def poll(self) -> None:
        """Do what has become due since the last time: join, commit, or carry out a new assignment."""
        self.check_not_fenced()
        if self.topics and self.membership is None:
            changed = self._subscriptions.changed
            self.membership = Membership(self._metadata.network, self.config, self.topics, changed, self._has_joined)
            self._has_joined = True
        interval = self.config.auto_commit_interval
        if interval is not None and time.monotonic() - self._committed_at >= interval:
            self._auto_commit(timeout=0.0)  # one try: an election should not hold up the reading
        membership = self.membership
        if membership is not None and membership.needs_attention() and not self._rebalancing:
            self._rebalancing = True  # a callback may poll
            try:
                self._rebalance(membership)
            finally:
                self._rebalancing = False

    def _rebalance(self, membership: Membership) -> None:
        """Give up the partitions that the new assignment lacks, and then start on those that it adds."""
        changed = self._subscriptions.changed
        with changed:
            self.check_not_fenced()
            error, membership.error = membership.error, None
            if error is not None:
                changed.notify_all()
                raise error
            assignment = membership.assignment
            lost = membership.lost
            if not lost:
                # Claim the new partitions before reading them. Otherwise a heartbeat could meanwhile acknowledge a
                # later generation that gives them to someone else.
                membership.now_owns(membership.owned | assignment.partitions)
            held = set(self._subscriptions.assigned)
        try:
            self._revoke(held if lost else held - assignment.partitions, commit=not lost)
        finally:
            with changed:
                if lost:
                    membership.rejoin()
                else:
                    membership.now_owns(assignment.partitions)
        if not lost:
            added = sorted(assignment.partitions - held)
            self._subscriptions.seek(self.starting_offsets(added))
            membership.applied = assignment
            if added and self._on_assign is not None:
                self._on_assign(added)

    def _revoke(self, partitions: set[TopicPartition], commit: bool, timeout: float | None = None) -> None:
        """Tell the program, commit, and stop reading these partitions. The last happens even if the others fail."""
        if not partitions:
            return
        try:
            if self._on_revoke is not None:
                self._on_revoke(sorted(partitions))
            if commit and self.config.auto_commit_interval is not None:
                self._auto_commit(timeout)
        finally:
            self._subscriptions.unassign(partitions)

    # Offsets

    def committed(self) -> dict[TopicPartition, int]:
        rows = self._metadata.network.call(KafkaCommand.FETCH_OFFSETS, group=self.config.group).fields["offsets"]
        return {TopicPartition(row["topic"], row["partition"]): row["next_offset"] for row in rows}

    def starting_offsets(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int | None]:
        if not partitions:
            return {}
        for topic in {partition.topic for partition in partitions}:
            self._metadata.look_up(topic)  # the cache may be of a topic that has since been deleted and made again
        self._committed = self.committed()
        return self._subscriptions.starting_offsets(partitions, self._committed)

    def commit(self, offsets: Mapping[tuple[str, int], int] | None = None, timeout: float | None = None) -> None:
        """Store these offsets, or else each position that has moved. A member says who it is, so it can be fenced."""
        membership = self.membership
        with self._subscriptions.changed:
            self.check_not_fenced()
            if membership is None:
                committer: dict[str, Any] = {"group": self.config.group}
            elif membership.lost is None:
                committer = self.config.identity() | {"generation": membership.assignment.generation}
            else:
                message = f"this consumer is out of its group ({membership.lost}); the next poll() joins again"
                raise MiniKafkaError("UNKNOWN_MEMBER", message)
            if offsets is None:
                chosen = {each: at for each, at in self._positions().items() if at != self._committed.get(each)}
            else:
                chosen = {TopicPartition(*pair): offset for pair, offset in offsets.items()}
        if not chosen:
            return
        for partition in chosen:  # if no answer comes, what is stored is unknown
            self._committed.pop(partition, None)
        positions = [(*partition, offset) for partition, offset in chosen.items()]
        try:
            self._metadata.network.call(KafkaCommand.COMMIT_OFFSETS, timeout=timeout, positions=positions, **committer)
        except MiniKafkaError as error:
            if error.code == FENCED and membership is not None:
                membership.fence(error.message)
            raise
        self._committed |= chosen

    def _positions(self) -> dict[TopicPartition, int]:
        """What can be committed. A partition that is still at "wherever the log starts" has no offset to store."""
        states = list(self._subscriptions.assigned.values())
        return {state.partition: offset for state in states if (offset := state.committable) is not None}

    def _auto_commit(self, timeout: float | None) -> None:
        try:
            self.commit(timeout=timeout)
        except MiniKafkaError as error:
            if error.code not in _HARMLESS:
                raise
        finally:
            self._committed_at = time.monotonic()
