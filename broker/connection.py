"""One connection, on its own thread: bytes in, requests handled, replies out in the same order.

Whatever has already arrived is dealt with before anything is sent. Consecutive writes wait for each other, and then
share one append and one fsync; that is why piping a file in is so much faster than typing it.
"""

import socket
import time
from collections.abc import Callable

from broker.broker import KafkaBroker
from broker.config import REQUEST_SECONDS
from broker.handlers import handle
from broker.handlers.registry import PendingReply, settle_pending
from broker.handlers.session import Session
from broker.runtime.threads import after
from broker.sockets import receive_now
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.protocol import binary_codec
from client.protocol.messages import BadRequest, Close, Decoded, Raw, Reply, Request
from client.protocol.text_codec import TextCodec
from storage.segment import NO_GATE, Gate

_SMALLEST_BUFFER, _LARGEST_BUFFER = 4 << 10, 1 << 20
_EVENTS_A_TURN = 200  # at the gate
_MOST_OWED = 2000
_PEER_REQUEST_BYTES = 1 << 30  # a Raft snapshot travels in one message
_WRITES = (KafkaCommand.PRODUCE, KafkaCommand.PRODUCE_BATCH)

Owed = Reply | PendingReply | MiniKafkaError | Raw


class ClientConnection:
    """`refusal` is set if the broker is full. Then only a peer is served; `on_peer` is told when one is recognised."""

    def __init__(
        self, broker: KafkaBroker, sock: socket.socket, first_byte: int, dashboard_url: str | None,
        refusal: MiniKafkaError | None, on_peer: Callable[[], None],
    ) -> None:  # fmt: skip
        self._broker, self._socket, self._refusal, self._on_peer = broker, sock, refusal, on_peer
        limit = broker.config.max_request_bytes
        self._codec = (
            binary_codec.BinaryCodec(limit) if first_byte == binary_codec.MAGIC[0] else TextCodec(limit, dashboard_url)
        )
        self._session = Session(broker, self._hung_up)
        self._gate: Gate = broker.fair_lock
        self._owed: list[tuple[int, Owed]] = []  # with their correlation ids
        self._staged: list[PendingReply] = []
        self._staged_deadline = 0.0
        self._unreported_bytes = 0
        self._read_ahead = 0  # bytes taken in during a wait, and not yet decoded
        self._owed_since: float | None = None  # None if the wait was the client's own wish, and so is no latency

    def serve(self) -> None:
        """Returns when the connection should be closed. Raises OSError if it broke."""
        buffer = memoryview(bytearray(_SMALLEST_BUFFER))
        try:
            while not self._session.closing:
                size = self._socket.recv_into(buffer)
                self._owed_since = time.monotonic()
                self._unreported_bytes += size
                self._codec.feed(buffer[:size])
                self._handle_received()
                self._send_owed()
                if size == len(buffer) < _LARGEST_BUFFER:  # a thousand idle connections should not hold a megabyte each
                    buffer = memoryview(bytearray(4 * size))
                self._session.closing |= size == 0
        finally:
            self._session.close()

    def _handle_received(self) -> None:
        while True:
            events = self._decode()
            for event in events:
                if self._session.closing:
                    return
                match event:
                    case Request():
                        self._run(event)
                    case BadRequest():
                        self._owed.append((event.correlation, self._refusal or event.error))
                        self._session.closing = self._refusal is not None
                    case Raw():
                        self._owed.append((0, event))
                    case Close():
                        self._session.closing = True
            if len(events) < _EVENTS_A_TURN and not self._read_ahead:
                return
            self._read_ahead = 0
            if len(self._owed) >= _MOST_OWED:
                self._send_owed()

    def _decode(self) -> list[Decoded]:
        events: list[Decoded] = []
        with self._gate:
            while len(events) < _EVENTS_A_TURN and (event := self._codec.next_event()) is not None:
                events.append(event)
                if isinstance(event, Close):
                    break
        return events

    def _run(self, request: Request) -> None:
        session, is_write = self._session, request.command in _WRITES
        if self._refusal is not None and request.command is not KafkaCommand.PEER_HELLO:
            self._owed.append((request.correlation, self._refusal))
            session.closing = True
            return
        if not is_write:
            self._send_owed()  # so it sees the connection's earlier writes, and their replies do not wait for it
            if request.args.get("wait_ms"):
                self._owed_since = None
        was_peer = session.peer is not None
        if was_peer:
            self._pass_faults(delay=request.command is not KafkaCommand.PEER_RAFT)  # Raft's are delayed in a queue
        outcome = handle(session, request)
        if session.peer is not None and not was_peer:
            self._become_peer()
        session.closing |= self._refusal is not None
        if isinstance(outcome, PendingReply):
            if not self._staged:
                self._staged_deadline = session.deadline
            self._staged.append(outcome)
        if outcome is not None:
            self._owed.append((request.correlation, outcome))
            if was_peer:
                self._settle_writes()
                self._pass_faults(delay=True)
            if not is_write or isinstance(outcome, MiniKafkaError) and outcome.retriable:
                self._send_owed()

    def _settle_writes(self) -> None:
        if self._staged:
            staged, self._staged = self._staged, []
            settle_pending(self._broker, staged, max(self._staged_deadline, after(REQUEST_SECONDS / 20)))

    def _send_owed(self) -> None:
        if not self._owed:
            return
        self._settle_writes()
        count, (data, errors) = len(self._owed), self._encode_owed()
        self._socket.sendall(data)  # in one piece: each write is a system call and a packet
        if self._session.peer is None:
            counters, now = self._broker.metrics, time.monotonic()
            counters.add(requests=count, errors=errors, bytes_in=self._unreported_bytes, bytes_out=len(data))
            if self._owed_since is not None:
                counters.observe_latency(now - self._owed_since, count)
            self._owed_since, self._unreported_bytes = now, 0

    def _encode_owed(self) -> tuple[bytes, int]:
        """The bytes of every reply that is owed, and how many of them are errors."""
        owed, self._owed = self._owed, []
        parts, errors = [], 0
        for start in range(0, len(owed), _EVENTS_A_TURN):
            with self._gate:
                for correlation, reply in owed[start : start + _EVENTS_A_TURN]:
                    reply = reply.result() if isinstance(reply, PendingReply) else reply
                    errors += isinstance(reply, MiniKafkaError)
                    parts.append(reply.data if isinstance(reply, Raw) else self._codec.encode(correlation, reply))
        return b"".join(parts), errors

    def _become_peer(self) -> None:
        self._refusal = None
        self._gate = NO_GATE  # Raft and heartbeats must not queue behind clients
        self._codec.max_request_bytes = _PEER_REQUEST_BYTES
        self._on_peer()
        self._pass_faults(delay=False)

    def _pass_faults(self, delay: bool) -> None:
        faults = self._broker.faults
        if delay and faults.delay:
            faults.wait_out_delay(self._broker.stopping)
        if self._session.peer in faults.cut:
            raise ConnectionError("this peer is cut off")

    def _hung_up(self) -> bool:
        """The end of input may lie behind whatever was typed during the wait, so take that in first."""
        while self._read_ahead < _LARGEST_BUFFER and (data := receive_now(self._socket, _SMALLEST_BUFFER)) is not None:
            if not data:
                return True
            self._codec.feed(data)
            self._read_ahead += len(data)
            self._unreported_bytes += len(data)
            if data.endswith(b"\x04") and isinstance(self._codec, TextCodec):  # telnet's Ctrl-D
                return True
        return False
