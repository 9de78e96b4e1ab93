"""What the program under test answers. Nothing in it is used before its shape has been checked."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from labkit.project.transcript import Event, clip
from labkit.project.trial import Failed, compact

T = TypeVar("T")
Record = dict[str, Any]

_MOST_RECORDS = 200_000  # no stage writes nearly so many
_STATUS_LINE = re.compile(r"(?:(OK)|ERR (?!OK )([A-Z_]+)) (\{.*\})\r?")
_JSON_TYPES = {int: "a whole number", str: "a string", list: "an array", dict: "an object", type(None): "null"}


@dataclass
class Reply:
    request: str
    code: str  # "OK", or the error's
    fields: dict[str, Any]
    records: list[Record] = field(default_factory=list)  # the lines that followed
    event: Event | None = None  # its place in the transcript

    def get(self, name: str, kind: type[T]) -> T:
        value = self.fields.get(name)
        if type(value) is not kind:
            raise self.wrong(f'"{name}" should be {_JSON_TYPES[kind]}')
        return value

    def get_or_null(self, name: str, kind: type[T]) -> T | None:
        return None if self.fields.get(name, "missing") is None else self.get(name, kind)

    def expect(self, code: str = "OK", /, **fields: Any) -> "Reply":
        """The reply may have more fields than these."""
        if self.code != code:
            raise self.wrong(f"it should be {_spoken(code)}, and is {_spoken(self.code)}")
        for name, wanted in fields.items():
            found = compact(self.fields[name]) if name in self.fields else "missing"
            if found != compact(wanted):
                raise self.wrong(f'"{name}" should be {clip(compact(wanted), 300)}, and is {clip(found, 300)}')
        return self

    def wrong(self, problem: str) -> Failed:
        return Failed(f"in the reply to `{clip(self.request, 100)}`, {problem}", at=self.event)


def read_log(
    ask: Callable[[str], Reply], topic: str, partition: int, offset: int = 0, options: str = ""
) -> list[Record]:
    """A partition's records from `offset` to its end, in as many fetches as that takes."""
    records: list[Record] = []
    while True:
        reply = ask(f"FETCH {topic} {partition} {offset} 1000{options}")
        records += fetched_records(reply, offset)
        if reply.get("next_offset", int) == offset:
            return records
        if len(records) > _MOST_RECORDS:
            raise reply.wrong("the records go on far beyond all that were written")
        offset = reply.get("next_offset", int)


def fetched_records(reply: Reply, offset: int) -> list[Record]:
    """The records in the reply to a fetch from `offset`. They have their fields, and rise in offset."""
    reply.get("lines", int)
    for record in reply.records:
        whole = type(record.get("offset")) is type(record.get("timestamp")) is int
        if not (whole and all(isinstance(record.get(name, 0), str | None) for name in ("key", "value"))):
            raise reply.wrong(f"{clip(compact(record), 150)} lacks a proper offset, timestamp, key or value")
        if record["offset"] < offset:
            raise reply.wrong(f"a record has offset {record['offset']}, where {offset} is the least that can come")
        offset = record["offset"] + 1
    if reply.get("next_offset", int) < offset:
        raise reply.wrong(f'"next_offset" should be {offset}')
    return reply.records


def expect_records(found: Sequence[Record], wanted: Sequence[Record], what: str) -> None:
    """Each record found has the fields of the one wanted in its place."""
    for has, wants in zip(found, wanted):
        relevant = {name: has[name] for name in wants if name in has}
        if compact(relevant) != compact(wants):
            raise Failed(f"{what} has {clip(compact(relevant), 200)} where {clip(compact(wants), 200)} belongs")
    if len(found) != len(wanted):
        raise Failed(f"{what} has {len(found)} records, and should have {len(wanted)}")


def parse_status(request: str, line: bytes) -> Reply:
    reply = Reply(request, "", {})
    match = _STATUS_LINE.fullmatch(line.decode("latin-1"))
    if match is None:
        raise reply.wrong("the first line should be `OK {...}` or `ERR CODE {...}`")
    reply.code = match[1] or match[2]
    reply.fields = parse_object(line[match.start(3) :], reply)
    if reply.code != "OK":
        reply.get("message", str)
    return reply


def parse_object(text: bytes, reply: Reply) -> dict[str, Any]:
    try:
        parsed = json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise reply.wrong(f"{clip(repr(text[:200])[1:], 100)} is not JSON in UTF-8: {error}") from None
    if not isinstance(parsed, dict):
        raise reply.wrong(f"{clip(repr(text[:200])[1:], 100)} is not a JSON object")
    return parsed


def _spoken(code: str) -> str:
    return code if code == "OK" else f"ERR {code}"
