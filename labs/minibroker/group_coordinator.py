"""The commands for consumer groups: who is a member, and how far each group has read.

A group's *committed offset* in a partition is a bookmark, so that whoever reads next can go on from there. Commits must
outlast a crash, and the broker has a way to store things already. So, as in Kafka, each commit is a record in a log,
`__minibroker/consumer_offsets/`, which is read from its beginning at each start. The last commit counts.

Members are kept only in memory. After a restart they are told UNKNOWN_MEMBER, and join again.
"""

import json
from collections import defaultdict
from typing import Any

from consumer_group import ConsumerGroup, TopicPartition
from errors import Fields, KafkaError
from kafka_broker import OWN_DIRECTORY, KafkaBroker, Position
from kafka_record import to_json
from partition_log import PartitionLog


class GroupCoordinator:
    """Holds the groups and their commits. Whoever calls a method must hold the broker's lock."""

    def __init__(self, broker: KafkaBroker) -> None:
        self.broker = broker
        self.groups: dict[str, ConsumerGroup] = defaultdict(ConsumerGroup)
        self.committed: dict[tuple[str, str, int], int] = {}  # by group, topic id and partition
        self.offsets_log = PartitionLog(broker.directory / OWN_DIRECTORY / "consumer_offsets")
        self._remember([record.value for record in self.offsets_log.read(0)])

    # Members

    def join_group(self, group: str, member: str, topics: list[str], session_ms: int | None = None) -> Fields:
        if session_ms is None:
            raise KafkaError("BAD_REQUEST", "say how long a silence the group should bear, as in session_ms=60000")
        for topic in topics:
            self.broker.topic(topic)
        self._rebalance(group).join(member, topics, session_ms, self.broker.now())
        return self._rebalance(group).view(member)

    def heartbeat(self, group: str, member: str, generation: int | None = None, wait_ms: int = 0) -> Fields:
        self._rebalance(group).heartbeat(member, generation, self.broker.now())
        current = self._rebalance(group).generation
        return self.wait_for_generation(group, member, current if generation is None else generation, wait_ms)

    def wait_for_generation(self, group: str, member: str, known: int, wait_ms: int) -> Fields:
        """A long poll for a generation other than `known`, cut short so that the member does not expire meanwhile."""
        found = self.groups[group]
        seconds = min(wait_ms, found.member(member).session_ms / 3) / 1000
        self.broker.lock.wait_for(lambda: found.generation != known, seconds)
        return found.view(member)

    def leave_group(self, group: str, member: str) -> Fields:
        self._rebalance(group).leave(member)
        self._rebalance(group)
        return {"group": group}

    def _rebalance(self, group: str) -> ConsumerGroup:
        """Done before a group's change, to drop the silent, and after it, to hand on what has come free."""
        self.groups[group].rebalance(self._all_partitions(), self.broker.now())
        self.broker.lock.notify_all()  # wakes the heartbeats that wait
        return self.groups[group]

    def _all_partitions(self) -> list[TopicPartition]:
        topics = self.broker.topics
        return [(name, number) for name in sorted(topics) for number in range(len(topics[name].partitions))]

    # Committed offsets

    def commit_offset(self, group: str, topic: str, partition: int, next_offset: int, **who: Any) -> Fields:
        self.commit_offsets(group, [(topic, partition, next_offset)], **who)
        return {"next_offset": next_offset}

    def commit_offsets(
        self, group: str, positions: list[Position], member: str | None = None, generation: int | None = None
    ) -> Fields:
        records = []
        for topic, partition, next_offset in positions:
            self.broker.partition(topic, partition)
            self._rebalance(group).check_commit(member, (topic, partition), generation)
            commit = [group, self.broker.topic(topic).topic_id, partition, next_offset]
            records.append({"timestamp": self.broker.now(), "key": group, "value": to_json(commit)})
        self.offsets_log.append(records)
        self.broker.flush(self.offsets_log)
        self._remember([record["value"] for record in records])
        return {}

    def _remember(self, commits: list[Any]) -> None:
        for commit in commits:
            group, topic_id, partition, next_offset = json.loads(commit)
            self.committed[group, topic_id, partition] = next_offset

    def fetch_offset(self, group: str, topic: str, partition: int) -> Fields:
        self.broker.partition(topic, partition)
        return {"next_offset": self.committed.get((group, self.broker.topic(topic).topic_id, partition))}

    def fetch_offsets(self, group: str) -> Fields:
        offsets = []
        for topic, partition in self._all_partitions():
            found = self.fetch_offset(group, topic, partition)
            if found["next_offset"] is not None:
                offsets.append({"topic": topic, "partition": partition, **found})
        return {"offsets": offsets}
