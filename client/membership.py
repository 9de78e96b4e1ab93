"""A consumer's side of the group protocol: join, heartbeat in the background, leave.

A heartbeat's generation is a promise: "I have stopped reading what that generation told me to give up". So the
heartbeats keep to the old generation until `poll` has run the callback, committed and let go. Until then the
coordinator gives those partitions to nobody else.
"""

import contextlib
import threading
import time
from typing import Any, NamedTuple

from client.cluster import LONGEST_REQUEST, RETRY_SECONDS, Cluster, TopicPartition
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.process import join_all

EVICTED = ("UNKNOWN_MEMBER", "STALE_GENERATION", "UNKNOWN_GROUP")
FENCED = "FENCED_INSTANCE_ID"
GOODBYE_SECONDS = 5.0


class GroupSettings(NamedTuple):
    group: str
    member: str
    instance: str  # random: it tells this consumer from another that has the same `member`
    session_timeout: float
    max_poll_interval: float
    assignor: str | None


class View(NamedTuple):
    """What the coordinator last told this member."""

    generation: int
    assignment: frozenset[TopicPartition]
    pending: bool  # more partitions will come, once their owners let go


class Membership:
    """`changed` is the consumer's condition, and guards everything here."""

    def __init__(
        self, cluster: Cluster, settings: GroupSettings, topics: list[str], changed: threading.Condition, rejoin: bool
    ) -> None:
        self.settings = settings
        self.owned: frozenset[TopicPartition] = frozenset()  # what the consumer may be reading
        self.applied: View | None = None
        self.lost: str | None = None  # why the partitions are no longer ours
        self.error: MiniKafkaError | None = None  # for `poll` to raise
        self.fenced: str | None = None  # why it is out for good: a newer consumer has its name
        self.polls_under_way = 0
        self.polled_at = time.monotonic()
        self._cluster = cluster
        self._topics = topics
        self._changed = changed
        self._identity: dict[str, Any] = {
            "group": settings.group,
            "member": settings.member,
            "instance": settings.instance,
        }
        self._interval = min(settings.session_timeout / 4, 1.0)
        self._must_join = False
        self._stopped = False
        self._hear(cluster.call(KafkaCommand.JOIN_GROUP, **self._join_arguments(rejoin)).fields, time.monotonic())
        self._thread = threading.Thread(target=self._run, name="minikafka-heartbeat", daemon=True)
        self._thread.start()

    def _join_arguments(self, rejoin: bool) -> dict[str, Any]:
        session_ms = round(self.settings.session_timeout * 1000)
        terms = {"topics": self._topics, "session_ms": session_ms, "assignor": self.settings.assignor}
        return {**self._identity, **terms, "rejoin": rejoin}

    def _hear(self, fields: dict[str, Any], asked_at: float) -> None:
        places = [
            TopicPartition(topic, number) for topic, numbers in fields["assignment"].items() for number in numbers
        ]
        with self._changed:
            self.view = View(fields["generation"], frozenset(places), any(fields["pending"].values()))
            self._alive_until = asked_at + self.settings.session_timeout
            self._must_join = False
            self._keep_promise()

    def _keep_promise(self) -> None:
        if self.owned <= self.view.assignment:
            self._promised = self.view.generation
        self._changed.notify_all()

    # For the consumer, with the lock held

    def needs_attention(self) -> bool:
        return self.lost is not None or self.error is not None or (self.view != self.applied and not self._must_join)

    def may_read(self) -> bool:
        """False once the session may have run out unheard, since another member may have the partitions by now."""
        return self.lost is None and time.monotonic() < self._alive_until

    def settled(self) -> bool:
        return not (self.needs_attention() or self._must_join or self.view.pending)

    def now_owns(self, places: frozenset[TopicPartition]) -> None:
        self.owned = places
        self._keep_promise()

    def rejoin(self) -> None:
        self.owned, self.applied, self.lost, self._must_join = frozenset(), None, None, True
        self._changed.notify_all()

    def fence(self, reason: str) -> None:
        self.fenced = self.lost = reason
        self._stopped = True
        self._changed.notify_all()

    # The heartbeat thread

    def _run(self) -> None:
        silences = 0
        while self._wait_for_turn():
            try:
                self._beat(min(self._interval * (1 + silences) + 0.5, LONGEST_REQUEST))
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
                    self._changed.wait_for(lambda: self._stopped, RETRY_SECONDS)

    def _wait_for_turn(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or (self.lost is None and self.error is None))
            # With an old generation the coordinator answers at once, so the pause between heartbeats has to be here.
            self._changed.wait_for(
                lambda: self._stopped or self._must_join or self._promised == self.view.generation, self._interval
            )
            return not self._stopped

    def _beat(self, patience: float) -> None:
        asked_at = time.monotonic()
        with self._changed:
            overdue = not self.polls_under_way and asked_at - self.polled_at > self.settings.max_poll_interval
            if overdue:  # the program is stuck, and its partitions should go to a member that is not
                self.lost = f"poll() was not called for over max_poll_interval, {self.settings.max_poll_interval:g} s"
        if overdue:
            self._say_goodbye()
        elif self._must_join:
            reply = self._cluster.call_once(patience + 1, KafkaCommand.JOIN_GROUP, **self._join_arguments(rejoin=True))
            self._hear(reply.fields, asked_at)
        else:
            wait_ms = round(self._interval * 1000)
            arguments = {**self._identity, "generation": self._promised, "wait_ms": wait_ms}
            reply = self._cluster.call_once(patience + self._interval, KafkaCommand.HEARTBEAT, **arguments)
            self._hear(reply.fields, asked_at)

    def _say_goodbye(self, seconds: float = GOODBYE_SECONDS) -> None:
        with contextlib.suppress(MiniKafkaError):  # if this fails, the session runs out instead
            timeout = min(seconds, self._cluster.retry_timeout)
            self._cluster.call(KafkaCommand.LEAVE_GROUP, timeout=timeout, **self._identity)

    def leave(self, seconds: float) -> None:
        with self._changed:
            self._stopped = True
            joining = self._must_join
            self._changed.notify_all()
        if joining:
            join_all([self._thread], seconds, self._changed)  # or its JOIN_GROUP could arrive after the goodbye
        self._say_goodbye(seconds)  # which also ends the heartbeat's long poll
        join_all([self._thread], self._interval, self._changed)
