"""A consumer's side of the group protocol: join, heartbeat in the background, leave.

Each new way of sharing out a group's partitions has a number, its generation. A heartbeat names a generation, and so
acknowledges it: "I have stopped reading whatever that generation took from me". Only then does the broker's coordinator
give those partitions to another member. That is why no partition has two owners.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from client.cluster.metadata import TopicPartition
from client.cluster.network_client import REQUEST_TIMEOUT, RETRY_BACKOFF, NetworkClient
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.process import join_all

EVICTED = ("UNKNOWN_MEMBER", "STALE_GENERATION", "UNKNOWN_GROUP")  # after these, a member can join again
FENCED = "FENCED_INSTANCE_ID"  # after this it cannot: a newer consumer has its name
LEAVE_SECONDS = 5.0


class GroupConfig(NamedTuple):
    """The options of MiniKafkaConsumer that concern its group. docs/library.md explains them."""

    group: str
    member: str
    instance: str  # random: it tells this consumer from another that has the same `member`
    session_timeout: float
    max_poll_interval: float
    assignor: str | None
    auto_commit_interval: float | None  # None without auto_commit

    def identity(self) -> dict[str, Any]:
        """The arguments by which a request says who sends it."""
        return {"group": self.group, "member": self.member, "instance": self.instance}


class Assignment(NamedTuple):
    """What the broker last told this member to read."""

    generation: int
    partitions: frozenset[TopicPartition]
    pending: bool  # more partitions will come, once their owners let go


class Membership:
    """One stay in a group. The constructor joins, and a thread then sends heartbeats until `leave`.

    The thread only learns of new assignments. The ConsumerCoordinator carries them out, inside `poll`, and reports
    back through `now_owns`. A generation is acknowledged only once `owned` has nothing that it does not assign.
    `changed` is the subscriptions' lock, and guards everything here.
    """

    def __init__(
        self, network: NetworkClient, config: GroupConfig, topics: list[str], changed: threading.Condition, rejoin: bool
    ) -> None:
        self.owned: frozenset[TopicPartition] = frozenset()  # what the consumer may be reading
        self.applied: Assignment | None = None  # the last assignment that `poll` has carried out
        self.lost: str | None = None  # why the partitions are no longer ours
        self.error: MiniKafkaError | None = None  # for `poll` to raise
        self.fenced: str | None = None  # why it is out for good
        self._polls_under_way = 0
        self._polled_at = time.monotonic()
        self._network = network
        self._config = config
        self._changed = changed
        self._join_arguments: dict[str, Any] = config.identity() | {
            "topics": topics,
            "session_ms": round(config.session_timeout * 1000),
            "assignor": config.assignor,
        }
        self._interval = min(config.session_timeout / 4, 1.0)  # between heartbeats
        self._must_join = False
        self._stopped = False
        reply = network.call(KafkaCommand.JOIN_GROUP, rejoin=rejoin, **self._join_arguments)
        self._handle_reply(reply.fields, time.monotonic())
        self._thread = threading.Thread(target=self._run, name="minikafka-heartbeat", daemon=True)
        self._thread.start()

    def _handle_reply(self, fields: dict[str, Any], asked_at: float) -> None:
        """Take in the answer to a join or a heartbeat. The broker's timer restarted no earlier than `asked_at`."""
        partitions = frozenset(
            TopicPartition(topic, number) for topic, numbers in fields["assignment"].items() for number in numbers
        )
        with self._changed:
            self.assignment = Assignment(fields["generation"], partitions, any(fields["pending"].values()))
            self._alive_until = asked_at + self._config.session_timeout
            self._must_join = False
            self.now_owns(self.owned)  # the new generation may take nothing away, and can then be acknowledged at once

    # For the consumer's threads

    @contextlib.contextmanager
    def polling(self) -> Iterator[None]:
        """Time spent inside `poll` does not count against max_poll_interval."""
        self._count_polls(+1)
        try:
            yield
        finally:
            self._count_polls(-1)

    def _count_polls(self, change: int) -> None:
        with self._changed:
            self._polls_under_way += change
            self._polled_at = time.monotonic()

    def needs_attention(self) -> bool:
        """Whether `poll` has something to do: give everything up, raise an error, or carry out a new assignment."""
        is_new = self.assignment != self.applied and not self._must_join
        return self.lost is not None or self.error is not None or is_new

    def may_read(self) -> bool:
        """False once the session may have run out unheard, since another member may have the partitions by now."""
        return self.lost is None and time.monotonic() < self._alive_until

    def is_stable(self) -> bool:
        """Whether the member has all the partitions that it is going to get, as far as it knows."""
        return not (self.needs_attention() or self._must_join or self.assignment.pending)

    def now_owns(self, partitions: frozenset[TopicPartition]) -> None:
        """With the lock held: the consumer reads no other partitions than these."""
        self.owned = partitions
        if partitions <= self.assignment.partitions:
            self._acknowledged = self.assignment.generation
        self._changed.notify_all()

    def rejoin(self) -> None:
        """With the lock held: the consumer has given up what it lost, so the thread may join again."""
        self.owned = frozenset()
        self.applied = None
        self.lost = None
        self._must_join = True
        self._changed.notify_all()

    def fence(self, reason: str) -> None:
        with self._changed:
            self.fenced = self.lost = reason
            self._stopped = True
            self._changed.notify_all()

    def leave(self, seconds: float) -> None:
        with self._changed:
            self._stopped = True
            joining = self._must_join
            self._changed.notify_all()
        if joining:
            join_all([self._thread], seconds, self._changed)  # or its JOIN_GROUP could arrive after our LEAVE_GROUP
        self._send_leave(seconds)  # which also ends the heartbeat's long poll
        join_all([self._thread], self._interval, self._changed)

    def _send_leave(self, seconds: float) -> None:
        with contextlib.suppress(MiniKafkaError):  # if this fails, the session runs out instead
            timeout = min(seconds, self._network.retry_timeout)
            self._network.call(KafkaCommand.LEAVE_GROUP, timeout=timeout, **self._config.identity())

    # The heartbeat thread

    def _run(self) -> None:
        silences = 0  # tries in a row that got no answer. Each gives the next more time, in case the broker is slow.
        while self._wait_until_due():
            try:
                self._heartbeat(min(self._interval * (1 + silences) + 0.5, REQUEST_TIMEOUT))
                silences = 0
            except MiniKafkaError as error:
                silences += bool(error.fields.get("silent"))
                with self._changed:
                    if error.code == FENCED:
                        self.fence(error.message)
                    elif error.code in EVICTED:
                        self.lost = error.message
                    elif not error.retriable:
                        self.error = error
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._stopped, RETRY_BACKOFF)

    def _wait_until_due(self) -> bool:
        """Wait until the next heartbeat should be sent. False if there will be no more."""
        with self._changed:
            # After a loss or an error, it is for `poll` to act first.
            self._changed.wait_for(lambda: self._stopped or (self.lost is None and self.error is None))
            # A heartbeat of the current generation waits at the broker. One of an older generation is answered at once,
            # so then the pause has to be here.
            self._changed.wait_for(
                lambda: self._stopped or self._must_join or self._acknowledged == self.assignment.generation,
                self._interval,
            )
            return not self._stopped

    def _heartbeat(self, timeout: float) -> None:
        """Send one heartbeat; or join again, or leave, if that is what is due."""
        asked_at = time.monotonic()
        with self._changed:
            overdue = not self._polls_under_way and asked_at - self._polled_at > self._config.max_poll_interval
            if overdue:  # the program is stuck, and its partitions should go to a member that is not
                self.lost = f"poll() was not called for over max_poll_interval, {self._config.max_poll_interval:g} s"
        if overdue:
            self._send_leave(LEAVE_SECONDS)
        elif self._must_join:
            reply = self._network.call_once(timeout + 1, KafkaCommand.JOIN_GROUP, rejoin=True, **self._join_arguments)
            self._handle_reply(reply.fields, asked_at)
        else:
            reply = self._network.call_once(
                timeout + self._interval,
                KafkaCommand.HEARTBEAT,
                generation=self._acknowledged,
                wait_ms=round(self._interval * 1000),
                **self._config.identity(),
            )
            self._handle_reply(reply.fields, asked_at)
