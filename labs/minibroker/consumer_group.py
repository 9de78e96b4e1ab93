"""A consumer group: several consumers that share the work of reading some topics, each partition having one reader.

Deciding who *should* have a partition is easy. The care is in getting it there, because its present owner may be in the
middle of a record, and learns of the change only when it next asks. So a partition moves in two steps:

    bob joins            partition 1 is meant for bob, but ann still owns it
    ann's heartbeat      she lets go
    bob's heartbeat      he learns that it is his

A member that falls silent cannot let go. After `session_ms` the group takes its partitions, and refuses its commits.

There is no timer here. Each call is told the time, and first drops whoever is overdue.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from errors import Fields, KafkaError

TopicPartition = tuple[str, int]


@dataclass
class Member:
    """One consumer, as its group knows it."""

    topics: list[str]
    session_ms: int
    heard_at: int
    target: set[TopicPartition] = field(default_factory=set)  # what it should have
    owned: dict[TopicPartition, int] = field(default_factory=dict)  # what it has, and since which generation


class ConsumerGroup:
    """Invariant: no partition is in two members' `owned`."""

    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.generation = 0  # rises whenever a member's view changes
        self._rebalanced_in = 0  # the generation in which the targets last changed

    def join(self, name: str, topics: list[str], session_ms: int, now: int) -> None:
        """Joining again is harmless, since a member whose reply was lost will do just that."""
        member = self.members.setdefault(name, Member(topics, session_ms, now))
        member.topics = topics
        member.session_ms = session_ms
        member.heard_at = now
        self.generation += 1

    def heartbeat(self, name: str, generation: int | None, now: int) -> None:
        """Keep the member alive, and let go of what it must give up.

        A consumer that wants to commit first sends its old generation until it has done so. That lets go of nothing.
        """
        member = self.member(name)
        member.heard_at = now
        if generation is None or generation >= self._rebalanced_in:
            member.owned = {partition: since for partition, since in member.owned.items() if partition in member.target}

    def leave(self, name: str) -> None:
        self.member(name)
        del self.members[name]

    def rebalance(self, partitions: list[TopicPartition], now: int) -> None:
        """Drop the silent, work out what each member should have, and grant whatever of that nobody owns."""
        for name, member in list(self.members.items()):
            if now - member.heard_at > member.session_ms:
                self.leave(name)

        targets = self._assign(partitions)
        if any(member.target != targets[name] for name, member in self.members.items()):
            self.generation += 1
            self._rebalanced_in = self.generation

        taken = {partition for member in self.members.values() for partition in member.owned}
        for name, member in self.members.items():
            member.target = targets[name]
            if free := member.target - taken:
                self.generation += 1
                member.owned |= dict.fromkeys(free, self.generation)

    def _assign(self, partitions: list[TopicPartition]) -> dict[str, set[TopicPartition]]:
        """Deal the partitions out like cards, each to the subscriber that has the fewest."""
        hands: dict[str, set[TopicPartition]] = {name: set() for name in self.members}
        for topic, number in partitions:
            subscribers = [hands[name] for name, member in self.members.items() if topic in member.topics]
            if subscribers:
                min(subscribers, key=len).add((topic, number))
        return hands

    def check_commit(self, name: str | None, partition: TopicPartition, generation: int | None) -> None:
        """Only the owner may commit. A late commit from a former owner would undo the progress of the present one."""
        if name is None:
            if self.members:
                raise KafkaError("GROUP_NOT_EMPTY", "the group has members, and only they may commit; add member=")
            return
        since = self.member(name).owned.get(partition)
        if since is None:
            raise KafkaError("NOT_OWNER", f"{name} does not own {partition[0]}/{partition[1]}")
        if generation is not None and generation < since:
            raise KafkaError("STALE_GENERATION", f"{name} has had this partition only since generation {since}")

    def member(self, name: str) -> Member:
        if name not in self.members:
            raise KafkaError("UNKNOWN_MEMBER", f"{name} never joined, has left or has timed out; send JOIN_GROUP")
        return self.members[name]

    def view(self, name: str) -> Fields:
        member = self.member(name)
        owned = set(member.owned)
        return {
            "generation": self.generation,
            "assignment": _by_topic(member.target & owned),
            "revoking": _by_topic(owned - member.target),
            "pending": _by_topic(member.target - owned),
        }


def _by_topic(partitions: Iterable[TopicPartition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, number in sorted(partitions):
        topics.setdefault(topic, []).append(number)
    return topics
