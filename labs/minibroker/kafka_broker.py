"""Everything that a broker knows: its topics, its groups and their committed offsets, behind one lock.

    small-data/
        orders/topic.json                   the topic's settings; a topic exists if this file does
        orders/partition-0/                 a PartitionLog
        __minibroker/consumer_offsets/      another, whose records are the groups' commits, as in Kafka

Whatever alters any of this is a *change*, a JSON object that is given to `apply`:

    {"type": "delete_topic", "arguments": {"topic": "orders"}}

A single broker applies a change as soon as a client asks for it. In a cluster, Raft first gets the nodes to agree on
the order of the changes, and then each node applies them all. They end up alike only if a change has the same effect
everywhere. So nothing here looks at a clock or draws a random number: those come in among the arguments.
"""

import json
import shutil
import threading
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import disk
from consumer_group import ConsumerGroup, TopicPartition
from errors import Fields, KafkaError
from kafka_record import to_json
from partition_log import PartitionLog

OWN_DIRECTORY = "__minibroker"
FETCH_RECORDS = 100  # the limits of a fetch that names none
FETCH_BYTES = 1 << 20

Position = tuple[str, int, int]  # a topic, a partition and an offset


@dataclass
class Topic:
    topic_id: str  # tells it from an earlier topic of the same name
    config: Fields
    partitions: list[PartitionLog]


class KafkaBroker:
    def __init__(self, directory: Path, clustered: bool) -> None:
        self.directory = directory
        self.clustered = clustered
        self.lock = threading.Condition()  # guards all below, and wakes the long polls after each change
        self.topics: dict[str, Topic] = {}
        self.groups: dict[str, ConsumerGroup] = defaultdict(ConsumerGroup)
        self.committed: dict[tuple[str, str, int], int] = {}  # by group, topic id and partition

        offsets_directory = directory / OWN_DIRECTORY / "consumer_offsets"
        if clustered:
            # Here Raft's log is the truth, and Raft will apply all of it again. What the last run made of it must go,
            # or each record would be there twice.
            for old in [*(path.parent for path in directory.glob("*/topic.json")), offsets_directory]:
                self._discard(old)
        for path in directory.glob("*/topic.json"):
            self._open_topic(path.parent.name, **json.loads(path.read_bytes()))
        self.offsets_log = PartitionLog(offsets_directory)
        for record in self.offsets_log.read(0):
            group, topic_id, partition, next_offset = json.loads(str(record.value))
            self.committed[group, topic_id, partition] = next_offset

    def apply(self, change: Fields) -> Fields:
        """Call the method that the change names. It checks first and writes after, so a refusal leaves no trace."""
        with self.lock:
            try:
                result: Fields = getattr(self, change["type"])(**change["arguments"])
            except OSError:
                disk.halt()
            self.lock.notify_all()
            return result

    # Topics

    def create_topic(self, topic: str, partitions: int, topic_id: str, config: Fields) -> Fields:
        # On macOS and Windows, Orders and orders would be one directory.
        if topic.lower() in map(str.lower, self.topics):
            raise KafkaError("TOPIC_EXISTS", f"there is a topic {topic!r} already, in some letter case")
        self._save_topic(topic, partitions, topic_id, config)
        return {"topic": topic, "partition_count": partitions}

    def add_partitions(self, topic: str, total: int) -> Fields:
        old = self.topic(topic)
        if total <= len(old.partitions):
            raise KafkaError("BAD_REQUEST", f"{topic!r} has {len(old.partitions)} partitions already")
        self._save_topic(topic, total, old.topic_id, old.config)
        return {"topic": topic}

    def delete_topic(self, topic: str) -> Fields:
        self.topic(topic)
        self._discard(self.directory / topic)
        del self.topics[topic]
        return {"topic": topic}

    def _save_topic(self, name: str, partitions: int, topic_id: str, config: Fields) -> None:
        """The settings go first. If a crash follows, the next start makes whichever partitions are missing."""
        settings = {"partitions": partitions, "topic_id": topic_id, "config": config}
        disk.make_directory(self.directory / name)
        disk.replace(self.directory / name / "topic.json", to_json(settings).encode())
        self._open_topic(name, partitions, topic_id, config)

    def _open_topic(self, name: str, partitions: int, topic_id: str, config: Fields) -> None:
        logs = self.topics.setdefault(name, Topic(topic_id, config, [])).partitions
        for number in range(len(logs), partitions):
            logs.append(PartitionLog(self.directory / name / f"partition-{number}", **config))

    def _discard(self, directory: Path) -> None:
        """Deleting takes many steps, and a crash could leave half a topic. Moving it out of sight takes one."""
        trash = self.directory / OWN_DIRECTORY / "trash"
        shutil.rmtree(trash, ignore_errors=True)
        if directory.exists():
            directory.rename(trash)
            disk.sync_directory(directory.parent)
            shutil.rmtree(trash)

    def topic(self, name: str) -> Topic:
        with self.lock:
            if name not in self.topics:
                raise KafkaError("UNKNOWN_TOPIC", f"there is no topic {name!r}; LIST_TOPICS shows those there are")
            return self.topics[name]

    def partition(self, topic: str, number: int) -> PartitionLog:
        partitions = self.topic(topic).partitions
        if number >= len(partitions):
            raise KafkaError("UNKNOWN_PARTITION", f"{topic!r} has partitions 0 to {len(partitions) - 1}")
        return partitions[number]

    # Records

    def produce(self, topic: str, partition: int, records: list[Fields], **numbering: int) -> Fields:
        log = self.partition(topic, partition)
        offset = log.append(records, **numbering)
        self._flush(log)
        return {"partition": partition, "offset": offset}

    def _flush(self, log: PartitionLog) -> None:
        """OK is a promise, so the fsync comes before it. The lock is still held, so no consumer sees the record sooner
        either. In a cluster Raft has synced the change already."""
        if not self.clustered:
            log.flush()

    def wait_for_records(self, positions: list[Position], wait_ms: int) -> None:
        """The long poll: return as soon as there is something to tell of any position, be it records or an error.

        Without it, a consumer at the end of a log would have to choose between asking often and hearing late.
        """

        def is_at_end(topic: str, partition: int, offset: int) -> bool:
            logs = self.topics[topic].partitions if topic in self.topics else []
            return partition < len(logs) and offset == logs[partition].end_offset

        with self.lock:  # waiting releases the lock, or nobody could produce what is waited for
            self.lock.wait_for(lambda: not all(is_at_end(*position) for position in positions), wait_ms / 1000)

    def fetch(
        self, topic: str, partition: int, offset: int, max_records: int = FETCH_RECORDS, max_bytes: int = FETCH_BYTES
    ) -> Fields:
        """The *high watermark* is where the records that are safe to show end. Here that is all of them."""
        with self.lock:
            log = self.partition(topic, partition)
            if offset > log.end_offset:
                message = f"the log ends at offset {log.end_offset}"
                raise KafkaError("OFFSET_OUT_OF_RANGE", message, log_start=0, high_watermark=log.end_offset)
            lines = []
            for record in islice(log.read(offset), max_records):
                lines.append(to_json(record.for_consumers()))
                max_bytes -= len(lines[-1])
                if max_bytes <= 0:  # checked afterwards, or a record over the limit would stop its consumer for good
                    break
            return {"lines": lines, "next_offset": offset + len(lines), "high_watermark": log.end_offset}

    # Groups

    def join_group(self, group: str, member: str, topics: list[str], session_ms: int, now: int) -> Fields:
        for topic in topics:
            self.topic(topic)
        self._rebalance(group, now).join(member, topics, session_ms, now)
        return self._rebalance(group, now).view(member)

    def heartbeat(self, group: str, member: str, generation: int | None, now: int) -> Fields:
        self._rebalance(group, now).heartbeat(member, generation, now)
        return self._rebalance(group, now).view(member)

    def leave_group(self, group: str, member: str, now: int) -> Fields:
        self._rebalance(group, now).leave(member)
        self._rebalance(group, now)
        return {"group": group}

    def _rebalance(self, group: str, now: int) -> ConsumerGroup:
        """Done before a group's change, to drop the silent, and after it, to hand on what has come free."""
        self.groups[group].rebalance(self._all_partitions(), now)
        return self.groups[group]

    def _all_partitions(self) -> list[TopicPartition]:
        return [(name, number) for name in sorted(self.topics) for number in range(len(self.topics[name].partitions))]

    def commit_offsets(
        self, group: str, positions: list[Position], now: int, member: str | None = None, generation: int | None = None
    ) -> Fields:
        """Record how far a group has read, so that whoever reads next can go on from there."""
        commits = []
        for topic, partition, next_offset in positions:
            self.partition(topic, partition)
            self._rebalance(group, now).check_commit(member, (topic, partition), generation)
            commits.append((group, self.topics[topic].topic_id, partition, next_offset))

        self.offsets_log.append([{"timestamp": now, "key": group, "value": to_json(commit)} for commit in commits])
        self._flush(self.offsets_log)
        for _, topic_id, partition, next_offset in commits:
            self.committed[group, topic_id, partition] = next_offset
        return {}

    def fetch_offsets(self, group: str) -> Fields:
        """This alters nothing, and is a change all the same. A leader that has been replaced without knowing it would
        answer with old offsets; but it cannot get a change through Raft."""
        offsets = []
        for topic, partition in self._all_partitions():
            next_offset = self.committed.get((group, self.topics[topic].topic_id, partition))
            if next_offset is not None:
                offsets.append({"topic": topic, "partition": partition, "next_offset": next_offset})
        return {"offsets": offsets}
