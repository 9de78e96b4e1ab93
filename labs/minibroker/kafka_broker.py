"""The broker: a dict of topics behind one lock, and the commands that make topics, write records and read them.

    small-data/
        orders/topic.json       the topic's settings; a topic exists if this file does
        orders/partition-0/     a PartitionLog
        __minibroker/           the broker's own files

The dict is only a view of that directory, and is built from it at each start.
"""

import itertools
import json
import re
import secrets
import struct
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import disk
from errors import Fields, KafkaError
from kafka_record import to_json
from partition_log import PartitionLog

OWN_DIRECTORY = "__minibroker"
MIB = 1 << 20

Position = tuple[str, int, int]  # a topic, a partition and an offset

# A topic's name becomes a directory's. It must not lead elsewhere, as ../x does, be one of the broker's own, or be a
# name that Windows treats specially.
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,100}")
_RESERVED_NAME = re.compile(r"(\.|__).*|.*\.|(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.IGNORECASE)


@dataclass
class Topic:
    """A topic's settings, and a log for each of its partitions."""

    topic_id: str  # tells it from an earlier topic of the same name
    config: Fields
    partitions: list[PartitionLog]


class KafkaBroker:
    """Holds the topics. Whoever calls a method must hold `lock`, as KafkaApis does."""

    def __init__(self, directory: Path, node_id: int) -> None:
        self.directory = directory
        self.node_id = node_id
        self.lock = threading.Condition()  # a lock on which a thread can also wait for news, as a long poll does
        self.topics: dict[str, Topic] = {}
        self._turns = itertools.count()  # for records without a key
        for path in directory.glob("*/topic.json"):
            self._open_topic(path.parent.name, **json.loads(path.read_bytes()))

    def topic(self, name: str) -> Topic:
        if name not in self.topics:
            raise KafkaError("UNKNOWN_TOPIC", f"there is no topic {name!r}; LIST_TOPICS shows those there are")
        return self.topics[name]

    def partition(self, topic: str, number: int) -> PartitionLog:
        partitions = self.topic(topic).partitions
        if number >= len(partitions):
            raise KafkaError("UNKNOWN_PARTITION", f"{topic!r} has partitions 0 to {len(partitions) - 1}")
        return partitions[number]

    def now(self) -> int:
        return int(time.time() * 1000)

    def flush(self, log: PartitionLog) -> None:
        """OK is a promise, so the fsync comes before it. The lock is still held, so no consumer sees the record sooner
        either."""
        log.flush()

    # Topics

    def create_topic(self, topic: str, partitions: int = 1, topic_id: str = "", **config: int) -> Fields:
        """No client names a `topic_id`. A cluster does, so that all its nodes have the same one."""
        if not _TOPIC_NAME.fullmatch(topic) or _RESERVED_NAME.fullmatch(topic):
            raise KafkaError("INVALID_TOPIC", "a name is 1 to 100 of A-Z a-z 0-9 . _ -, and a few are reserved")
        if topic.lower() in map(str.lower, self.topics):  # on macOS and Windows, Orders and orders are one directory
            raise KafkaError("TOPIC_EXISTS", f"there is a topic {topic!r} already, in some letter case")
        self._save_topic(topic, partitions, topic_id or secrets.token_hex(8), config)
        return {"topic": topic, "partition_count": partitions}

    def add_partitions(self, topic: str, total: int) -> Fields:
        old = self.topic(topic)
        if total <= len(old.partitions):
            raise KafkaError("BAD_REQUEST", f"{topic!r} has {len(old.partitions)} partitions already")
        self._save_topic(topic, total, old.topic_id, old.config)
        return {"topic": topic}

    def delete_topic(self, topic: str) -> Fields:
        self.topic(topic)
        disk.remove_directory(self.directory / topic, trash=self.directory / OWN_DIRECTORY / "trash")
        del self.topics[topic]
        self.lock.notify_all()
        return {"topic": topic}

    def list_topics(self) -> Fields:
        return {"topics": sorted(self.topics)}

    def describe_topic(self, topic: str) -> Fields:
        found = self.topic(topic)
        here = {"leader": self.node_id, "epoch": 0, "replicas": [self.node_id], "isr": [self.node_id]}
        partitions = [{"partition": number, **here} for number in range(len(found.partitions))]
        return {"topic": topic, "topic_id": found.topic_id, "config": found.config, "partitions": partitions}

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

    # Writing

    def produce(
        self,
        topic: str,
        partition: int | str,
        key: str | None = None,
        value: str | None = None,
        tombstone: bool = False,
    ) -> Fields:
        """Order holds only within a partition. So with `auto`, one key always goes to the same one."""
        if (value is None) != tombstone:
            raise KafkaError("BAD_REQUEST", 'give a value (an empty one is ""), or else tombstone=true')
        if isinstance(partition, str):
            count = len(self.topic(topic).partitions)
            partition = (next(self._turns) if key is None else abs(java_hash_code(key))) % count
        stored = self.produce_batch(topic, partition, [{"key": key, "value": value}])
        return {"partition": partition, "offset": stored["offset"], "key": key}

    def produce_batch(self, topic: str, partition: int, records: list[Fields], **numbering: int) -> Fields:
        if len(numbering) == 1:
            raise KafkaError("BAD_REQUEST", "producer= and sequence= go together")
        log = self.partition(topic, partition)
        defaults = {"timestamp": self.now(), "key": None, "value": None}
        offset = log.append([defaults | record for record in records], **numbering)
        self.flush(log)
        self.lock.notify_all()  # wakes the long polls
        return {"partition": partition, "offset": offset, "count": len(records)}

    def init_producer(self) -> Fields:
        """A counter would have to be stored. Of 2**53 numbers, no two producers will draw the same."""
        return {"producer": secrets.randbits(53)}

    # Reading

    def offsets(self, topic: str, partition: int) -> Fields:
        """The *high watermark* is where the records that are safe to show end. Here that is all of them."""
        end = self.partition(topic, partition).end_offset
        return {"log_start": 0, "high_watermark": end, "log_end": end}

    def fetch(self, topic: str, partition: int, offset: int | str, wait_ms: int = 0, **limits: int) -> Fields:
        if isinstance(offset, str):
            offset = 0 if offset == "earliest" else self.partition(topic, partition).end_offset
        self._wait_for_records([(topic, partition, offset)], wait_ms)
        return self._read(topic, partition, offset, **limits)

    def fetch_many(
        self, positions: list[Position], wait_ms: int = 0, max_records: int = 100, max_bytes: int = MIB
    ) -> Fields:
        """One long poll for many partitions. The limits are totals, and an error in one does not hold up the others."""
        self._wait_for_records(positions, wait_ms)
        lines: list[str] = []
        partitions = []
        for topic, partition, offset in positions:
            try:
                fetched = self._read(topic, partition, offset, max_records - len(lines), max_bytes)
            except KafkaError as error:
                fetched = {"lines": [], "error": {"code": error.code, **error.fields}}
            found = fetched.pop("lines")
            partitions.append({"topic": topic, "partition": partition, "count": len(found), **fetched})
            lines += found
            max_bytes -= sum(map(len, found))
        return {"lines": lines, "partitions": partitions}

    def _wait_for_records(self, positions: list[Position], wait_ms: int) -> None:
        """The long poll: return as soon as there is something to tell of any position, be it records or an error.

        Without it, a consumer at the end of a log would have to choose between asking often and hearing late. Waiting
        releases the lock, or nobody could produce what is waited for.
        """

        def is_at_end(topic: str, partition: int, offset: int) -> bool:
            logs = self.topics[topic].partitions if topic in self.topics else []
            return partition < len(logs) and offset == logs[partition].end_offset

        self.lock.wait_for(lambda: not all(is_at_end(*position) for position in positions), wait_ms / 1000)

    def _read(self, topic: str, partition: int, offset: int, max_records: int = 100, max_bytes: int = MIB) -> Fields:
        """The last record may go beyond `max_bytes`, or one that is over the limit would stop its consumer for good."""
        log = self.partition(topic, partition)
        if offset > log.end_offset:
            message = f"the log ends at offset {log.end_offset}"
            raise KafkaError("OFFSET_OUT_OF_RANGE", message, log_start=0, high_watermark=log.end_offset)
        lines = []
        for record in itertools.islice(log.read(offset), max_records):
            if max_bytes <= 0:
                break
            lines.append(to_json(record.for_consumers()))
            max_bytes -= len(lines[-1])
        return {"lines": lines, "next_offset": offset + len(lines), "high_watermark": log.end_offset}


def java_hash_code(key: str) -> int:
    """Java's String.hashCode(), which any language can copy. Python's own hash() differs from one run to the next."""
    code = 0
    for (unit,) in struct.iter_unpack(">H", key.encode("utf-16-be")):
        code = (31 * code + unit) % 2**32
    return code - 2**32 if code >= 2**31 else code
