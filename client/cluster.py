"""A client's picture of the cluster: which brokers there are, and which of them leads each partition.

Each broker answers from its own copy of the metadata, and that copy may be old: a leader that has been cut off goes on
claiming to lead. So the brokers are asked in turn, and for each partition the highest epoch is believed.
"""

import contextlib
import copy
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from client.commands import KafkaCommand
from client.errors import MiniKafkaError, closed_error, timed_out
from client.pool import Address, ConnectionPool, parse_addresses
from client.protocol.messages import Reply
from client.tickets import Tickets

RETRY_SECONDS = 0.1
QUICK_PATIENCE = 1.0  # for an answer that needs no disk and no other broker
LONG_PATIENCE = 5.0  # for the same, when there is nobody else to ask
LONGEST_REQUEST = 12.0  # a broker answers anything within 10 s, plus the request's own wait
SPREAD_SECONDS = 1.0  # time enough for a metadata change to reach every connected broker

# From a partition's leader, these may only mean that it has not yet heard of a new topic or partition.
NOT_HEARD_YET = ("UNKNOWN_TOPIC", "UNKNOWN_PARTITION")

T = TypeVar("T")


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class Leadership(NamedTuple):
    epoch: int
    leader: int | None


class TopicView(NamedTuple):
    topic_id: object  # a topic that is deleted and created again has another
    partitions: list[Leadership]


class Cluster:
    """Safe to share between threads. Raises CONNECTION_FAILED at once if no bootstrap address has a broker."""

    def __init__(self, bootstrap: str | Iterable[str], protocol: str, token: str | None, retry_timeout: float) -> None:
        self.retry_timeout = retry_timeout
        self.brokers: dict[int, Address] = {}
        self.topics: dict[str, TopicView] = {}
        self.tickets = Tickets()
        self._bootstrap = parse_addresses(bootstrap)
        self.pool = ConnectionPool(protocol, token)
        self._turns: Counter[str] = Counter()
        try:
            self._current = self._first_contact()  # `call` stays with one broker, which shows its own changes at once
        except BaseException:
            self.pool.close()
            raise

    def fresh(self) -> "Cluster":
        """A copy that knows as much, with connections and tickets of its own. It asks no broker."""
        other = copy.copy(self)
        other.topics = dict(self.topics)
        other.tickets = type(self.tickets)()
        other.pool = self.pool.fresh()
        return other

    def _first_contact(self) -> Address:
        failures: dict[Address, MiniKafkaError] = {}
        for patience in (QUICK_PATIENCE, LONG_PATIENCE):
            for address in self._bootstrap:
                if address in failures and not failures[address].fields.get("silent"):
                    continue
                try:
                    self._learn_brokers(address, patience)
                    return address
                except MiniKafkaError as error:
                    if not error.retriable:
                        raise
                    failures[address] = error
        for failure in failures.values():
            if failure.code != "CONNECTION_FAILED":
                raise failure
        tried = ", ".join(failure.message for failure in failures.values())
        message = f"no broker at {tried}; start one with `python3 -m broker`, or check the address"
        raise MiniKafkaError("CONNECTION_FAILED", message)

    def _learn_brokers(self, address: Address, patience: float) -> None:
        listed = self.pool.call(address, patience, KafkaCommand.DESCRIBE_CLUSTER).fields["brokers"]
        # A lone broker is wherever we found it, which behind a port forward is not where it believes it is.
        alone = len(listed) == 1
        self.brokers = {each["node_id"]: address if alone else Address(each["host"], each["port"]) for each in listed}

    def _addresses(self) -> list[Address]:
        return list(dict.fromkeys([*self.brokers.values(), *self._bootstrap]))

    def _in_turn(self, turn: int) -> list[Address]:
        """Every address, starting at the `turn`-th, with the suspect ones last."""
        addresses = self._addresses()
        turn %= len(addresses)
        return sorted(addresses[turn:] + addresses[:turn], key=self.pool.is_suspect)

    # Topics

    def leader_of(self, topic: str, partition: int) -> int | None:
        """By what is known already; this asks nobody."""
        view = self.topics.get(topic)
        leader = view.partitions[partition].leader if view and partition < len(view.partitions) else None
        return leader if leader in self.brokers else None

    def view(self, topic: str, partition: int = 0) -> TopicView:
        """The topic, from the cache if that has `partition`. Raises UNKNOWN_TOPIC and UNKNOWN_PARTITION."""
        view = self.topics.get(topic)
        for _ in self._addresses():
            if view is None or partition >= len(view.partitions):
                view = self.look_up(topic)
        assert view is not None
        if not 0 <= partition < len(view.partitions):
            raise unknown_partition(topic, partition, view)
        return view

    def look_up(self, topic: str) -> TopicView:
        """The topic as it is now, waiting for a broker if need be."""
        return self.retry(f"looking up {topic!r}", lambda: self.refresh(topic))

    def refresh(self, topic: str) -> TopicView:
        """Ask the next broker that answers, and add what it says to what is known."""
        self._turns[topic] += 1
        *others, last = self._in_turn(self._turns[topic] - 1)
        for address in others:
            try:
                return self._refresh_at(address, topic)
            except MiniKafkaError as error:
                if not error.retriable:
                    raise
        return self._refresh_at(last, topic)

    def _refresh_at(self, address: Address, topic: str) -> TopicView:
        patience = LONG_PATIENCE if self.pool.is_suspect(address) else QUICK_PATIENCE
        answer = self._describe(address, patience, topic)
        if any(map(self.pool.is_suspect, self.brokers.values())):
            self._learn_brokers(address, patience)  # it may have come back at another address
        known = self.topics.get(topic)
        surprising = isinstance(answer, MiniKafkaError) or (known is not None and known.topic_id != answer.topic_id)
        if surprising and len(self.brokers) > 1:
            answer = self._ask_everyone(topic) or answer
        if isinstance(answer, MiniKafkaError):
            self.topics.pop(topic, None)
            raise answer
        # Of two threads that refresh at once, one may store the older answer. The next refresh mends that.
        view = self.topics[topic] = _merged(self.topics.get(topic), answer)
        return view

    def _describe(self, address: Address, patience: float, topic: str) -> TopicView | MiniKafkaError:
        try:
            fields = self.pool.call(address, patience, KafkaCommand.DESCRIBE_TOPIC, topic=topic).fields
        except MiniKafkaError as error:
            if error.code == "UNKNOWN_TOPIC":
                return error
            raise
        return TopicView(fields["topic_id"], [Leadership(row["epoch"], row["leader"]) for row in fields["partitions"]])

    def _ask_everyone(self, topic: str) -> TopicView | MiniKafkaError | None:
        """Epochs cannot say whether a topic is gone, new or made anew. So let the news spread, then count heads."""
        deadline = time.monotonic() + SPREAD_SECONDS
        while True:
            answers = []
            for address in self.brokers.values():
                if not self.pool.is_suspect(address):
                    with contextlib.suppress(MiniKafkaError):
                        answers.append(self._describe(address, QUICK_PATIENCE, topic))
            ids = [answer.topic_id if isinstance(answer, TopicView) else None for answer in answers]
            if len(set(ids)) <= 1 or time.monotonic() > deadline:
                votes = [(ids.count(topic_id), topic_id is not None) for topic_id in ids]
                return answers[votes.index(max(votes))] if answers else None
            self._pause()

    # Requests

    def retry(self, what: str, attempt: Callable[[], T], timeout: float | None = None) -> T:
        timeout = self.retry_timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        while True:
            try:
                return attempt()
            except MiniKafkaError as error:
                if not error.retriable:
                    raise
                if time.monotonic() + RETRY_SECONDS > deadline:
                    raise timed_out(what, timeout, error) from None
            self._pause()

    def _pause(self) -> None:
        if self.pool.closed.wait(RETRY_SECONDS):
            raise closed_error()

    def call_once(self, patience: float, command: KafkaCommand, /, **args: Any) -> Reply:
        """One try, for a command that any broker takes. If it is worth another, that will go to another broker."""
        address = self._current
        if "ticket" in command.options:
            args["ticket"] = self.tickets.take()
        try:
            return self.pool.call(address, patience, command, **args)
        except MiniKafkaError as error:
            if error.retriable and error.code != "OVERTAKEN":  # which is no fault of this broker
                addresses = self._addresses()
                order = self._in_turn(addresses.index(address) + 1 if address in addresses else 0)
                self._current = next((other for other in order if other != address), address)
            raise

    def call(
        self,
        command: KafkaCommand,
        /,
        *,
        timeout: float | None = None,
        done_already: Callable[[MiniKafkaError], bool] = lambda error: False,
        **args: Any,
    ) -> Reply:
        """Retry until a broker answers. `done_already` recognises a refusal caused by our own, unconfirmed, try."""
        unconfirmed = 0

        def attempt() -> Reply:
            nonlocal unconfirmed
            try:  # Soon give up on a broker that may be frozen, but in the end leave a slow one all its time.
                return self.call_once(min(3.0 * (1 + unconfirmed), LONGEST_REQUEST), command, **args)
            except MiniKafkaError as error:
                if unconfirmed and not error.retriable and done_already(error):
                    return Reply({})
                unconfirmed += may_have_happened(error)
                raise

        return self.retry(command.name, attempt, timeout)

    def offsets(self, topic: str, partition: int, at: int | str | None = None) -> dict[str, Any]:
        """What the partition's leader says to OFFSETS."""

        def attempt() -> dict[str, Any]:
            self.view(topic, partition)
            leader = self.leader_of(topic, partition)
            try:
                if leader is None:
                    raise no_leader(topic, partition)
                args = {"topic": topic, "partition": partition, "time": at}
                return self.pool.call(self.brokers[leader], LONG_PATIENCE, KafkaCommand.OFFSETS, **args).fields
            except MiniKafkaError as error:
                if error.retriable or error.code in NOT_HEARD_YET:
                    self.refresh(topic)  # which raises if the topic is really gone
                raise (no_leader(topic, partition) if error.code in NOT_HEARD_YET else error) from None

        return self.retry(f"OFFSETS {topic} {partition}", attempt)


def _merged(known: TopicView | None, answer: TopicView) -> TopicView:
    if known is None or known.topic_id != answer.topic_id:
        return answer
    shared = [old if old.epoch > new.epoch else new for old, new in zip(known.partitions, answer.partitions)]
    return TopicView(known.topic_id, shared + max(known.partitions, answer.partitions, key=len)[len(shared) :])


def may_have_happened(error: MiniKafkaError) -> bool:
    return error.code == "OUTCOME_UNKNOWN" or bool(error.fields.get("sent"))


def no_leader(topic: str, partition: int) -> MiniKafkaError:
    return MiniKafkaError("NO_LEADER", f"partition {partition} of {topic!r} has no leader at the moment")


def unknown_partition(topic: str, partition: int, view: TopicView) -> MiniKafkaError:
    message = f"{topic!r} has partitions 0 to {len(view.partitions) - 1}, and no partition {partition}"
    return MiniKafkaError("UNKNOWN_PARTITION", message)
