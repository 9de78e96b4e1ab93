"""The text protocol: `TextCodec` is the broker's side, `TextClientCodec` the client's. Neither sees a socket."""

import json
from collections import deque
from typing import Any

from client.commands import KafkaCommand
from client.errors import MiniKafkaError, bad_request
from client.protocol.messages import Close, Event, Raw, Refusal, Reply
from client.protocol.terminal import LineReader, WebRequest, clean_line
from client.protocol.text_syntax import format_request, parse_plain_produce, parse_request
from storage.formats.json_format import fetch_lines
from storage.formats.record_json import dumps

MAX_STATUS_LINE_BYTES = 64 << 20


class TextCodec:
    def __init__(self, max_request_bytes: int, dashboard_url: str | None = None) -> None:
        self.max_request_bytes = max_request_bytes
        self.dashboard_url = dashboard_url  # where to send a browser that knocks here
        self._lines = LineReader()
        self._closed = False

    def feed(self, data: bytes | memoryview) -> None:
        """Take a copy of received bytes. No bytes mean the end of input."""
        if not self._closed:
            self._lines.feed(data)

    def next_event(self) -> Event | None:
        """What the bytes so far call for next, or None if that takes more bytes."""
        while not self._closed:
            line = self._lines.next_line(self.max_request_bytes)
            if isinstance(line, bytes):
                if (request := parse_plain_produce(line)) is not None:
                    return request
                try:
                    if (text := clean_line(line)) is not None:
                        return parse_request(text)
                except MiniKafkaError as error:
                    return Refusal(error)
            elif isinstance(line, WebRequest):
                self._closed = True  # or any web page could post commands here, as the lines of a request's body
                return Raw(self._page_for_browsers())
            else:
                self._closed = isinstance(line, Close)
                return line
        return Close()

    def encode(self, correlation: int, reply: Reply | MiniKafkaError) -> bytes:
        if isinstance(reply, MiniKafkaError):
            return _line(f"ERR {reply.code} {dumps({'message': reply.message, **reply.fields})}")
        if tuple(reply.fields) == ("partition", "offset", "key") and reply.lines is None and reply.batches is None:
            partition, offset, key = reply.fields.values()  # PRODUCE's reply: as below, in a third of the time
            if type(partition) is type(offset) is int:
                shown = "null" if key is None else dumps(key)
                return f'OK {{"partition":{partition},"offset":{offset},"key":{shown}}}\n'.encode()
        status = _line(f"OK {dumps(reply.counted_fields())}")
        if reply.batches:
            return b"".join([status, *map(fetch_lines, reply.batches)])
        if reply.lines:
            return b"".join([status, *(_line(line if isinstance(line, str) else dumps(line)) for line in reply.lines)])
        return status

    def _page_for_browsers(self) -> bytes:
        where = self.dashboard_url or "the broker's --admin-port, unless that is off"
        body = self.encode(0, bad_request(f"this port speaks Mini-Kafka, not HTTP; the dashboard is at {where}"))
        headers = f"Content-Type: text/plain; charset=utf-8\r\nContent-Length: {len(body)}\r\nConnection: close"
        return f"HTTP/1.1 400 Bad Request\r\n{headers}\r\n\r\n".encode() + body


def _line(text: str) -> bytes:
    return (text + "\n").encode(errors="backslashreplace")


class TextClientCodec:
    """Raises ConnectionError for bytes that no broker would send."""

    def __init__(self) -> None:
        self._asked: deque[KafkaCommand] = deque()
        self._buffer = bytearray()
        self._fields: dict[str, Any] | None = None  # of a reply whose lines are still arriving
        self._scanned = 0  # how much of the buffer has been searched for line ends,
        self._lines_seen = 0  # and how many were found

    def encode(self, command: KafkaCommand, given: dict[str, Any]) -> bytes:
        line = _line(format_request(command, given))
        self._asked.append(command)
        return line

    def feed(self, data: bytes | memoryview) -> None:
        self._buffer += data

    def next_reply(self) -> Reply | MiniKafkaError | None:
        if self._fields is None:
            end = self._buffer.find(b"\n")
            if end < 0:
                if bytes(self._buffer[:1]) not in (b"", b"O", b"E") or len(self._buffer) > MAX_STATUS_LINE_BYTES:
                    raise not_a_broker(self._buffer)
                return None
            status = parse_status_line(self._take(end + 1))
            if isinstance(status, MiniKafkaError):
                self._answered()
                return status
            self._fields = status
        body = self._take_lines(self._fields["lines"]) if self._fields.get("lines") else b""
        if body is None:
            return None
        fields, self._fields = self._fields, None
        if self._answered() in (KafkaCommand.FETCH, KafkaCommand.FETCH_MANY):
            return Reply(fields, fetched_lines=body)
        if "lines" not in fields:
            return Reply(fields)
        return Reply(
            fields, [json.loads(line) if line[:1] == b"{" else line.decode() for line in body.split(b"\n")[:-1]]
        )

    def _answered(self) -> KafkaCommand | None:
        return self._asked.popleft() if self._asked else None

    def _take_lines(self, count: int) -> bytes | None:
        """The next `count` lines, once all are here. `bytearray.count` finds them with no Python step for each."""
        arrived = self._buffer.count(b"\n", self._scanned)
        missing = count - self._lines_seen
        if arrived < missing:
            self._scanned, self._lines_seen = len(self._buffer), self._lines_seen + arrived
            return None
        if arrived == missing:
            end = self._buffer.rindex(b"\n") + 1
        else:
            end = len(self._buffer) - len(self._buffer[self._scanned :].split(b"\n", missing)[-1])
        self._scanned = self._lines_seen = 0
        return self._take(end)

    def _take(self, size: int) -> bytes:
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return taken


def parse_status_line(line: bytes) -> dict[str, Any] | MiniKafkaError:
    """The fields of `OK {...}`, or the error in `ERR CODE {...}`."""
    try:
        if line.startswith(b"OK {"):
            fields: dict[str, Any] = json.loads(line[3:].decode())
            return fields
        if line.startswith(b"ERR "):
            _, code, details = line.decode().split(" ", 2)
            return MiniKafkaError(code, **json.loads(details))
    except (ValueError, TypeError):
        pass
    raise not_a_broker(line)


def not_a_broker(received: bytes | bytearray) -> ConnectionError:
    return ConnectionError(f"it answered {bytes(received[:40])!r}, which is not the Mini-Kafka protocol")
