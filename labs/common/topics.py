"""The judge's own view of a broker: it writes a program's input, and reads its output and its group."""

import json
import socket
from typing import Any

from labkit import Broken

Fields = dict[str, Any]


class Topics:
    """One connection, in the text protocol. It goes straight to the broker, so no hold in the proxy stops it.

    `written` is how many records the judge has put in each partition. `read` is every record seen in each topic that it
    follows, with a `partition` field added, in order within each partition.
    """

    def __init__(self, host: str, port: int) -> None:
        self._socket = socket.create_connection((host, port))
        self._replies = self._socket.makefile("rb")
        self.written: dict[tuple[str, int], int] = {}
        self.read: dict[str, list[Fields]] = {}
        self._positions: dict[tuple[str, int], int] = {}

    def ask(self, request: str, tolerate: str = "") -> tuple[Fields, list[Fields]]:
        """A reply's fields and its records. The error named in `tolerate` gives an empty reply."""
        self._socket.sendall(request.encode() + b"\n")
        reply = self._replies.readline().decode()
        if tolerate and reply.startswith(f"ERR {tolerate} "):
            return {}, []
        if not reply.startswith("OK "):
            raise Broken(f"the judge's request `{request:.80}` got: {reply.strip() or 'no reply'}")
        fields = json.loads(reply[3:])
        return fields, [json.loads(self._replies.readline()) for _ in range(fields.get("lines", 0))]

    def create(self, topic: str, partitions: int, options: str = "", follow: bool = False) -> None:
        self.ask(f"CREATE_TOPIC {topic} {partitions} {options}")
        if follow:
            self.read[topic] = []
            self._positions |= {(topic, partition): 0 for partition in range(partitions)}

    def write(self, topic: str, partition: int, records: list[Fields]) -> None:
        """As one batch, so a program never sees only some of them."""
        self.ask(f"PRODUCE_BATCH {topic} {partition} {json.dumps(records)}")
        self.written[topic, partition] = self.written.get((topic, partition), 0) + len(records)

    def read_on(self) -> None:
        """Add what is new in the followed topics to `read`."""
        for (topic, partition), offset in self._positions.items():
            fields, records = self.ask(f"FETCH {topic} {partition} {offset} 100000 max_bytes={16 << 20}")
            self.read[topic] += [record | {"partition": partition} for record in records]
            self._positions[topic, partition] = fields["next_offset"]

    def committed(self, group: str, topic: str) -> dict[int, int]:
        rows = self.ask(f"FETCH_OFFSETS {group}")[0]["offsets"]
        return {row["partition"]: row["next_offset"] for row in rows if row["topic"] == topic}

    def members(self, group: str) -> set[str]:
        return set(self._describe(group).get("members", ()))

    def owners(self, group: str, topic: str) -> set[str]:
        rows = self._describe(group).get("offsets", ())
        return {row["owner"] for row in rows if row["topic"] == topic and row["owner"]}

    def _describe(self, group: str) -> Fields:
        return self.ask(f"DESCRIBE_GROUP {group}", tolerate="UNKNOWN_GROUP")[0]

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


def json_in(record: Fields) -> Fields:
    """A record's value, if that is a JSON object, and otherwise an empty one."""
    try:
        value = json.loads(record.get("value") or "")
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def shown(record: Fields) -> str:
    return f"key {record.get('key')!r:.60} and value {record.get('value')!r:.200}"
