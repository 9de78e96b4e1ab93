"""A connection to the program under test. Every wait on it ends, and every reply is bounded in size."""

import contextlib
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from labkit.project.network import HOST
from labkit.project.replies import Record, Reply, expect_records, parse_object, parse_status, read_log
from labkit.project.transcript import Event, clip
from labkit.project.trial import Failed, Trial, compact

NOT_READY = ("NO_LEADER", "NO_CONTROLLER")  # a broker may listen before it can serve
_MOST_REPLY_BYTES = 16 << 20


class NoReply(Failed):
    """Silence, or a closed connection. If a request was sent, it may have taken effect."""


class Client:
    """For one thread at a time."""

    def __init__(self, t: Trial, node: int, port: int) -> None:
        self._t = t
        self._node = node
        self._number = next(t.transcript.connections)
        self._received = bytearray()
        self._unanswered: deque[Event] = deque()
        try:
            self._socket = socket.create_connection((HOST, port), t.timeout)
            t.cleanup.callback(self._socket.close)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            raise NoReply(f"cannot connect to node {node}: {error.strerror or error}") from None

    # Whole exchanges

    def ask(self, request: str) -> Reply:
        def attempt() -> Reply | None:
            self.send(request)
            reply = self.read()
            return None if reply.code in NOT_READY else reply

        return self._t.eventually(attempt, f"the broker is still not ready for `{clip(request, 100)}`")

    def ok(self, request: str, /, **fields: Any) -> Reply:
        return self.ask(request).expect("OK", **fields)

    def refused(self, request: str, code: str, /, **fields: Any) -> Reply:
        return self.ask(request).expect(code, **fields)

    def create_topic(self, partitions: int = 1, options: str = "") -> str:
        """With a name from the seed. It can be written to when this returns."""
        topic = self._t.word()
        self.ok(f"CREATE_TOPIC {topic} {partitions} {options}".rstrip())
        for partition in range(partitions):
            self.ok(f"OFFSETS {topic} {partition}")
        return topic

    def produce(self, topic: str, partition: int, batch: Sequence[Record], log: list[Record]) -> None:
        """Send a batch, and add it to `log`, which is the stage's own copy of what the partition should hold."""
        self.ok(f"PRODUCE_BATCH {topic} {partition} {compact(batch)}", offset=len(log), count=len(batch))
        log += [{"offset": offset, **record} for offset, record in enumerate(batch, len(log))]

    def read_log(self, topic: str, partition: int, offset: int = 0) -> list[Record]:
        return read_log(self.ok, topic, partition, offset)

    def expect_log(self, topic: str, partition: int, log: Sequence[Record]) -> None:
        expect_records(self.read_log(topic, partition), log, f"{topic}/{partition}, read with FETCH,")

    # The parts of an exchange

    def send(self, *requests: str) -> None:
        """In one write."""
        self.expect_replies_to(*requests)
        self._write("".join(f"{request}\n" for request in requests).encode())

    def send_bytes(self, data: bytes) -> None:
        self._log("note", f"sends {clip(repr(data)[1:], 150)}")
        self._write(data)

    def expect_replies_to(self, *requests: str) -> None:
        """Put into the transcript what `send_bytes` sends in its own way."""
        self._unanswered += [self._log("request", request) for request in requests]

    def read(self, seconds: float | None = None) -> Reply:
        request = self._unanswered.popleft()
        lines: list[bytes] = []
        try:
            reply = self._read_reply(request.text, seconds or self._t.timeout, lines)
        finally:  # also what has come of a reply that is broken off or makes no sense
            event = self._log("reply", b"\n".join(lines).decode(errors="backslashreplace") or "# nothing", request)
        reply.event = event
        return reply

    def code_so_far(self) -> str:
        """The code of the reply that is owed, if that has come by now. Otherwise OUTCOME_UNKNOWN."""
        try:
            return self.read(0.2).code
        except NoReply:
            self._t.check()
            return "OUTCOME_UNKNOWN"

    def is_silent_for(self, seconds: float) -> bool:
        """Whether nothing arrives. A closed connection is no silence."""
        try:
            if not self._received:
                self._receive(time.monotonic() + seconds)
        except (TimeoutError, EOFError) as end:
            return isinstance(end, TimeoutError)
        return False

    def expect_end(self) -> None:
        """The broker must close the connection, and send nothing more."""
        try:
            if not self._received:
                self._receive(time.monotonic() + self._t.timeout)
        except EOFError:
            return
        except TimeoutError:
            self._t.fail(f"the connection is still open after {self._t.timeout:g} s")
        self._t.fail(f"the connection should be closed, but {bytes(self._received[:100])!r} has come")

    def finish_sending(self) -> None:
        self._log("note", "shuts down its sending side, as nc -N does at the end of its input")
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()

    def reset(self) -> None:
        """Vanish, as a client does that is killed with replies unread."""
        self._log("note", "resets the connection")
        no_linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self.close()

    def _log(self, kind: str, text: str, request: Event | None = None) -> Event:
        return self._t.transcript.add(kind, text, self._node, self._number, request)

    def _write(self, data: bytes) -> None:
        self._t.check()
        try:
            self._socket.settimeout(self._t.timeout)
            self._socket.sendall(data)
        except OSError as error:
            raise NoReply(f"cannot send to node {self._node}: {error.strerror or error}") from None

    def _read_reply(self, request: str, seconds: float, lines: list[bytes]) -> Reply:
        """Each line is added to `lines` as it comes."""
        deadline, room = time.monotonic() + seconds, _MOST_REPLY_BYTES
        try:
            lines.append(self._read_line(deadline, room))
            reply = parse_status(request, lines[0])
            for _ in range(reply.get("lines", int) if "lines" in reply.fields else 0):
                room -= len(lines[-1]) + 1
                lines.append(self._read_line(deadline, room))
                reply.records.append(parse_object(lines[-1], reply))
            return reply
        except TimeoutError:
            end = f"no {'more' if lines or self._received else 'reply'} after {seconds:g} s"
        except EOFError:
            end = "the connection is closed"
        lines.append(f"# {end}".encode())
        problem = f"waiting for the reply to `{clip(request, 100)}`: {end}"
        if self._received:
            problem += f". {clip(repr(bytes(self._received[:200]))[1:], 100)} has come, with no newline"
        raise NoReply(problem)

    def _read_line(self, deadline: float, room: int) -> bytes:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            self._t.require(searched <= room, f"a reply goes on for more than {_MOST_REPLY_BYTES >> 20} MiB")
            self._receive(deadline)
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        return line

    def _receive(self, deadline: float) -> None:
        """Add to what has been received, or raise TimeoutError or EOFError."""
        while (left := deadline - time.monotonic()) > 0:
            self._t.check()
            try:
                self._socket.settimeout(min(left, 0.2))
                data = self._socket.recv(1 << 16)
            except TimeoutError:
                continue
            except OSError:
                raise EOFError from None
            if not data:
                raise EOFError
            self._received += data
            return
        raise TimeoutError
