"""What each command does: a method of the same name, whose parameters are the command's arguments.

A method returns the reply's fields, or raises KafkaError. If it reads, it asks KafkaBroker. If it writes, it describes
the change and hands it to `_submit`, where a single broker and a cluster part ways.
"""

import itertools
import re
import secrets
import struct
import time
from typing import Any

from connection import Address
from errors import Fields, KafkaError
from kafka_broker import FETCH_BYTES, FETCH_RECORDS, KafkaBroker, Position
from kafka_command import KafkaCommand
from raft_node import RaftNode

Text = str | None  # a key or a value, which may be null

# A topic's name becomes a directory's. It must not lead elsewhere, as ../x does, be one of the broker's own, or be a
# name that Windows treats specially.
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,100}")
_RESERVED_NAME = re.compile(r"(\.|__).*|.*\.|(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.IGNORECASE)


class KafkaApis:
    def __init__(self, broker: KafkaBroker, raft: RaftNode | None, node_id: int, nodes: dict[int, Address]) -> None:
        self._broker = broker
        self._raft = raft  # None on a single broker
        self._node_id = node_id
        self._nodes = nodes
        self._turns = itertools.count()  # for records without a key

    def handle(self, command: KafkaCommand, arguments: Fields) -> Fields:
        reply: Fields = getattr(self, command.name.lower())(**arguments)
        return reply

    def _submit(self, kind: str, **arguments: Any) -> Fields:
        """Have KafkaBroker's method `kind` called, on every node, and return what it returned here."""
        change = {"type": kind, "arguments": arguments}
        return self._broker.apply(change) if self._raft is None else self._raft.submit(change)

    def _require_leader(self) -> None:
        """A follower's copy may be behind, so it is read only by those who ask for just that, with local=true."""
        if self._raft is not None:
            self._raft.require_leader()

    def ping(self) -> Fields:
        return {}

    def quit(self) -> Fields:
        return {}

    def help(self, command: str | None = None) -> Fields:
        return {"lines": [each.value for each in ([KafkaCommand.named(command)] if command else KafkaCommand)]}

    # Topics

    def create_topic(self, topic: str, partitions: int = 1, **config: int) -> Fields:
        if not _TOPIC_NAME.fullmatch(topic) or _RESERVED_NAME.fullmatch(topic):
            raise KafkaError("INVALID_TOPIC", "a name is 1 to 100 of A-Z a-z 0-9 . _ -, and a few are reserved")
        topic_id = secrets.token_hex(8)
        return self._submit("create_topic", topic=topic, partitions=partitions, topic_id=topic_id, config=config)

    def add_partitions(self, topic: str, total: int) -> Fields:
        return self._submit("add_partitions", topic=topic, total=total)

    def delete_topic(self, topic: str) -> Fields:
        return self._submit("delete_topic", topic=topic)

    def list_topics(self) -> Fields:
        self._require_metadata()
        with self._broker.lock:
            return {"topics": sorted(self._broker.topics)}

    def describe_topic(self, topic: str) -> Fields:
        """Every node has every partition, and Raft's leader leads them all."""
        self._require_metadata()
        leader, epoch = (self._node_id, 0) if self._raft is None else self._raft.leader_and_epoch()
        found = self._broker.topic(topic)
        alike = {"leader": leader, "epoch": epoch, "replicas": sorted(self._nodes), "isr": sorted(self._nodes)}
        partitions = [{"partition": number, **alike} for number in range(len(found.partitions))]
        return {"topic": topic, "topic_id": found.topic_id, "config": found.config, "partitions": partitions}

    def _require_metadata(self) -> None:
        """A node that has just started has applied nothing yet, and would say that there are no topics."""
        if self._raft is not None and self._raft.applied_index == 0:
            raise KafkaError("NO_CONTROLLER", "this node has not heard from a leader since it started; try again")

    # Writing

    def produce(
        self, topic: str, partition: int | None, key: Text = None, value: Text = None, tombstone: bool = False
    ) -> Fields:
        if (value is None) != tombstone:
            raise KafkaError("BAD_REQUEST", 'give a value (an empty one is ""), or else tombstone=true')
        if partition is None:
            partition = self._choose_partition(topic, key)
        stored = self.produce_batch(topic, partition, [{"key": key, "value": value}])
        return {"partition": partition, "offset": stored["offset"], "key": key}

    def _choose_partition(self, topic: str, key: str | None) -> int:
        """Order holds only within a partition, so one key must always go to the same one. The rest take turns."""
        self._require_leader()
        count = len(self._broker.topic(topic).partitions)
        return (next(self._turns) if key is None else abs(java_hash_code(key))) % count

    def produce_batch(self, topic: str, partition: int, records: list[Fields], **numbering: int) -> Fields:
        if len(numbering) == 1:
            raise KafkaError("BAD_REQUEST", "producer= and sequence= go together")
        defaults = {"timestamp": now(), "key": None, "value": None}
        batch = [defaults | record for record in records]
        stored = self._submit("produce", topic=topic, partition=partition, records=batch, **numbering)
        return stored | {"count": len(batch)}

    def init_producer(self) -> Fields:
        """A counter would have to be stored and agreed on. Of 2**53 numbers, no two producers will draw the same."""
        return {"producer": secrets.randbits(53)}

    # Reading

    def offsets(self, topic: str, partition: int, local: bool = False) -> Fields:
        if not local:
            self._require_leader()
        with self._broker.lock:
            end = self._broker.partition(topic, partition).end_offset
        return {"log_start": 0, "high_watermark": end, "log_end": end}

    def fetch(
        self, topic: str, partition: int, offset: int | str, wait_ms: int = 0, local: bool = False, **limits: int
    ) -> Fields:
        ends = self.offsets(topic, partition, local)
        if isinstance(offset, str):
            offset = int(ends["log_start" if offset == "earliest" else "high_watermark"])
        self._broker.wait_for_records([(topic, partition, offset)], wait_ms)
        return self._broker.fetch(topic, partition, offset, **limits)

    def fetch_many(
        self,
        positions: list[Position],
        wait_ms: int = 0,
        max_records: int = FETCH_RECORDS,
        max_bytes: int = FETCH_BYTES,
    ) -> Fields:
        """One long poll for many partitions. The limits are totals, and an error in one does not hold up the others."""
        self._require_leader()
        self._broker.wait_for_records(positions, wait_ms)
        lines: list[str] = []
        partitions = []
        for topic, partition, offset in positions:
            room = max_records - len(lines) if max_bytes > 0 else 0
            try:
                fetched = self._broker.fetch(topic, partition, offset, room, max_bytes)
            except KafkaError as error:
                fetched = {"lines": [], "error": {"code": error.code, **error.fields}}
            found = fetched.pop("lines")
            partitions.append({"topic": topic, "partition": partition, "count": len(found), **fetched})
            lines += found
            max_bytes -= sum(map(len, found))
        return {"lines": lines, "partitions": partitions}

    # Groups

    def join_group(self, group: str, member: str, topics: list[str], session_ms: int | None = None) -> Fields:
        if session_ms is None:
            raise KafkaError("BAD_REQUEST", "say how long a silence the group should bear, as in session_ms=60000")
        return self._submit("join_group", group=group, member=member, topics=topics, session_ms=session_ms, now=now())

    def heartbeat(self, group: str, member: str, generation: int | None = None, wait_ms: int = 0) -> Fields:
        """With wait_ms this is a long poll for the next generation, cut short so that the member does not expire."""
        view = self._submit("heartbeat", group=group, member=member, generation=generation, now=now())
        known = view["generation"] if generation is None else generation
        with self._broker.lock:
            found = self._broker.groups[group]
            seconds = min(wait_ms, found.member(member).session_ms / 3) / 1000
            self._broker.lock.wait_for(lambda: found.generation != known, seconds)
            return found.view(member)

    def leave_group(self, group: str, member: str) -> Fields:
        return self._submit("leave_group", group=group, member=member, now=now())

    def commit_offset(self, group: str, topic: str, partition: int, next_offset: int, **who: Any) -> Fields:
        self.commit_offsets(group, [(topic, partition, next_offset)], **who)
        return {"next_offset": next_offset}

    def commit_offsets(self, group: str, positions: list[Position], **who: Any) -> Fields:
        return self._submit("commit_offsets", group=group, positions=positions, now=now(), **who)

    def fetch_offset(self, group: str, topic: str, partition: int) -> Fields:
        rows = self.fetch_offsets(group)["offsets"]
        self._broker.partition(topic, partition)
        committed = {(row["topic"], row["partition"]): row["next_offset"] for row in rows}
        return {"next_offset": committed.get((topic, partition))}

    def fetch_offsets(self, group: str) -> Fields:
        return self._submit("fetch_offsets", group=group)

    # The cluster

    def describe_cluster(self) -> Fields:
        brokers = [{"node_id": node, "host": host, "port": port} for node, (host, port) in self._nodes.items()]
        return {"controller": self._node_id if self._raft is None else self._raft.leader, "brokers": brokers}

    def raft_status(self) -> Fields:
        return self._require_raft().status()

    def raft(self, message: Any = None) -> Fields:
        return self._require_raft().receive(message)

    def _require_raft(self) -> RaftNode:
        if self._raft is None:
            raise KafkaError("BAD_REQUEST", "this broker runs without Raft, since it was started without --peers")
        return self._raft


def now() -> int:
    return int(time.time() * 1000)


def java_hash_code(key: str) -> int:
    """Java's String.hashCode(), which any language can copy. Python's own hash() differs from one run to the next."""
    code = 0
    for (unit,) in struct.iter_unpack(">H", key.encode("utf-16-be")):
        code = (31 * code + unit) % 2**32
    return code - 2**32 if code >= 2**31 else code
