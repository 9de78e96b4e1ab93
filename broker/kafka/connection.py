"""One connection from a stock Kafka client: requests in, responses out in the same order.

As on the broker's own protocols, whatever has already arrived is dealt with before anything is sent, so consecutive
Produce requests share one fsync.

Kafka's protocol has no general error response. A request that cannot be read, or may not be made, can only be answered
by closing the connection; the broker's log then says why.
"""

import logging
import socket
import time

from broker import writes
from broker.broker import KafkaBroker
from broker.config import REQUEST_SECONDS
from broker.kafka import fetch, group_admin, groups, handshake, metadata, produce, topics  # noqa: F401 (handlers)
from broker.kafka.apis import BY_KEY, HEADER, Api
from broker.kafka.errors import Code
from broker.kafka.layout import INT32, MalformedError, Message, Reader
from broker.kafka.session import HANDLERS, KafkaSession, Later
from broker.runtime.threads import after
from broker.sockets import receive_now
from client.errors import MiniKafkaError

log = logging.getLogger("broker")

_SMALLEST_READ, _LARGEST_READ = 4 << 10, 1 << 20
_LIMIT_WITHOUT_TOKEN = 64 << 10
_MOST_OWED = 1000
_BEFORE_TOKEN = ("ApiVersions", "SaslHandshake", "SaslAuthenticate")


def serve_kafka(broker: KafkaBroker, sock: socket.socket) -> None:
    """Returns when the connection should be closed. Raises OSError if it broke."""
    KafkaConnection(broker, sock).serve()


class KafkaConnection:
    def __init__(self, broker: KafkaBroker, sock: socket.socket) -> None:
        self._broker, self._socket = broker, sock
        self._session = KafkaSession(broker, self._hung_up)
        self._received = bytearray()  # grows as bytes come, never by what a request says that its size is
        self._owed: list[tuple[Api, int, int, Message | Later]] = []  # with the version and the correlation id
        self._owed_since: float | None = None  # None if the wait was the client's own wish, and so is no latency

    def serve(self) -> None:
        session, buffer = self._session, memoryview(bytearray(_SMALLEST_READ))
        while not session.closing and (size := self._socket.recv_into(buffer)):
            self._owed_since = time.monotonic()
            self._broker.metrics.add(bytes_in=size)
            self._received += buffer[:size]
            try:
                while not session.closing and (request := self._next_request()) is not None:
                    self._run(request)
            except MalformedError as error:
                self._hang_up(f"a request cannot be read: {error}")
            self._send_owed()
            if size == len(buffer) < _LARGEST_READ:  # a thousand idle connections should not hold a megabyte each
                buffer = memoryview(bytearray(4 * size))

    def _next_request(self) -> bytes | None:
        if len(self._received) < 4:
            return None
        size = int.from_bytes(self._received[:4], "big")
        if size > self._broker.config.max_request_bytes:
            self._hang_up("a request is over the limit; send smaller batches, or raise --max-request-bytes")
        elif size > _LIMIT_WITHOUT_TOKEN and not self._session.authenticated:
            self._hang_up(handshake.TOKEN_WANTED)
        elif len(self._received) >= 4 + size:
            request = bytes(memoryview(self._received)[4 : 4 + size])
            del self._received[: 4 + size]
            return request
        return None

    def _run(self, request: bytes) -> None:
        session, reader = self._session, Reader(request)
        header = HEADER.read(reader, 0)
        api, version, session.client = BY_KEY.get(header["key"]), header["version"], header["client"] or ""
        if api is None:
            self._hang_up(f"this broker lacks Kafka's API number {header['key']}; see docs/kafka-clients.md")
        elif api.name not in _BEFORE_TOKEN and not session.authenticated:
            self._hang_up(handshake.TOKEN_WANTED)
        elif api.oldest <= version <= api.newest:
            with self._broker.fair_lock:
                fields = api.request.read(reader, version)
            self._handle(api, version, header["correlation"], fields)
        elif api.name == "ApiVersions":  # clients open with their newest, and expect to be told ours in version 0
            response = handshake.api_versions(session) | {"error": Code.UNSUPPORTED_VERSION}
            self._owed.append((api, 0, header["correlation"], response))
        else:
            self._hang_up(f"this broker has only versions {api.oldest} to {api.newest} of {api.name}")
        if len(self._owed) >= _MOST_OWED or session.staged_bytes >= self._broker.config.max_request_bytes:
            self._send_owed()

    def _handle(self, api: Api, version: int, correlation: int, fields: Message) -> None:
        session, is_write = self._session, api.name == "Produce"
        if not is_write:
            self._send_owed()  # so it sees the connection's earlier writes, and their responses do not wait for it
        if fields.get("max_wait_ms"):
            self._owed_since = None
        if not self._owed:  # writes that are answered together share the deadline of the first
            session.deadline = after(REQUEST_SECONDS)
        session.version = version
        try:
            if api.name not in _BEFORE_TOKEN:
                self._broker.check_ready(session.deadline)
            self._owed.append((api, version, correlation, HANDLERS[api.name](session, **fields)))
        except MiniKafkaError as error:  # still starting; the client will try another broker
            self._hang_up(error.message)
        except Exception:
            log.exception("Kafka's %s failed", api.name)
            session.closing = True
        if not is_write:
            self._send_owed()

    def _send_owed(self) -> None:
        if not self._owed:
            return
        broker, session = self._broker, self._session
        if session.staged:
            writes.settle(broker, session.staged, max(session.deadline, after(REQUEST_SECONDS / 20)))
        owed, self._owed, session.staged, session.staged_bytes = self._owed, [], [], 0
        parts: list[bytes] = []
        errors = 0
        for api, version, correlation, outcome in owed:
            response = outcome if isinstance(outcome, dict) else outcome()
            errors += session.failed
            session.failed = False
            if response is not None:
                with broker.fair_lock:
                    body = api.response.encode(response, version)
                parts += (INT32.encode(4 + len(body)), INT32.encode(correlation), body)
        data = b"".join(parts)
        self._socket.sendall(data)
        now = time.monotonic()
        broker.metrics.add(requests=len(owed), errors=errors, bytes_out=len(data))
        if self._owed_since is not None:
            broker.metrics.observe_latency(now - self._owed_since, len(owed))
        self._owed_since = now

    def _hang_up(self, reason: str) -> None:
        self._session.notice(f"closed its connection: {reason}")
        self._session.closing = True
        self._broker.metrics.add(requests=1, errors=1)

    def _hung_up(self) -> bool:
        """The end of input may lie behind requests that were sent during the wait, so take those in first."""
        while len(self._received) < _LARGEST_READ and (data := receive_now(self._socket, _SMALLEST_READ)) is not None:
            if not data:
                return True
            self._received += data
            self._broker.metrics.add(bytes_in=len(data))
        return False
