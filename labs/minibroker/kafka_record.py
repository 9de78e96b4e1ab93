"""A record, and the line of JSON that stores it:

    {"offset":0,"timestamp":1798156800000,"key":"alice","value":"two coffees, please","crc":"4b65a100"}

A disk can hand back other bytes than it was given, and `"value":"tea"` with one bit flipped is still good JSON. So each
line ends in a checksum of the bytes before it.
"""

import json
import zlib
from dataclasses import dataclass
from typing import Any

from errors import Fields


@dataclass(frozen=True)
class KafkaRecord:
    """One entry of a partition's log. It never changes once it is written."""

    offset: int
    timestamp: int  # milliseconds since 1970
    key: str | None  # records with one key go to one partition, and so stay in order
    value: str | None

    # Records are written in batches, all or none. A batch's first record speaks for the batch:
    follow: int = 0  # how many more records belong to it, so that recovery can tell whether it is whole
    producer: int | None = None  # who sent it,
    sequence: int = 0  # and how many records that producer had sent before, so that a retry can be recognised

    def for_consumers(self) -> Fields:
        return {"offset": self.offset, "timestamp": self.timestamp, "key": self.key, "value": self.value}

    def encode(self) -> bytes:
        fields: Fields = {"offset": self.offset, "timestamp": self.timestamp}
        if self.follow:
            fields["follow"] = self.follow
        if self.producer is not None:
            fields |= {"producer": self.producer, "sequence": self.sequence}
        return encode_line(fields | {"key": self.key, "value": self.value})

    @staticmethod
    def decode(line: bytes) -> "KafkaRecord":
        return KafkaRecord(**decode_line(line))


def to_json(value: Any) -> str:
    """JSON writes a newline in a string as \\n, so whatever a record holds, this is one line."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def encode_line(fields: Fields) -> bytes:
    return _with_checksum(to_json(fields).encode().removesuffix(b"}"))


def decode_line(line: bytes) -> Fields:
    """Raises ValueError if the line is not as it was written."""
    body, _, _ = line.rpartition(b',"crc":')
    if line != _with_checksum(body):
        raise ValueError("its checksum is wrong")
    fields: Fields = json.loads(body + b"}")
    return fields


def _with_checksum(body: bytes) -> bytes:
    return body + b',"crc":"%08x"}\n' % zlib.crc32(body)
