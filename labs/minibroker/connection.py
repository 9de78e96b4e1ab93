"""The other end of the socket: asking one broker, and finding the one that can answer."""

import json
import socket
import time
from typing import BinaryIO

from errors import Fields, KafkaError

Address = tuple[str, int]

# These say "not here" or "not now". Any other refusal would be the same the next time.
RETRIABLE = ("NOT_LEADER", "NO_LEADER", "NO_CONTROLLER", "NOT_ENOUGH_REPLICAS", "OUTCOME_UNKNOWN")
RETRY_SECONDS = 30.0


def parse_address(text: str) -> Address:
    host, port = text.rsplit(":", 1)
    if not 0 < int(port) < 65536:
        raise ValueError(f"there is no port {port}")
    return host, int(port)


def addresses(text: str) -> list[Address]:
    return [parse_address(address) for address in text.split(",")]


class Connection:
    """Connects when it is first needed, and again after a failure."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._open: tuple[socket.socket, BinaryIO] | None = None

    def ask(self, request: str, timeout: float) -> Fields:
        """The reply's fields, with its further lines under "lines". Raises KafkaError for ERR, OSError for silence."""
        if self._open is None:
            connected = socket.create_connection(self._address, timeout)
            self._open = connected, connected.makefile("rb")
        connected, replies = self._open
        try:
            connected.sendall(request.encode() + b"\n")
            status, _, rest = _read_line(replies).partition(" ")
            if status == "ERR":
                code, _, details = rest.partition(" ")
                raise KafkaError(code, **json.loads(details))
            fields: Fields = json.loads(rest)
            return fields | {"lines": [_read_line(replies) for _ in range(fields.get("lines", 0))]}
        except OSError:
            # The reply may yet come, and would be taken for that of the next request. So start afresh.
            replies.close()
            connected.close()
            self._open = None
            raise


def _read_line(replies: BinaryIO) -> str:
    line = replies.readline()
    if not line.endswith(b"\n"):
        raise ConnectionError("the broker closed the connection")
    return line.decode()


class Cluster:
    """Stays with a broker while that works, and otherwise tries each in turn."""

    def __init__(self, brokers: list[Address]) -> None:
        self._connections = [Connection(address) for address in brokers]

    def ask(self, request: str) -> Fields:
        """The request may be carried out more than once, so it must be one for which that does no harm."""
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                return self._connections[0].ask(request, timeout=12.0)
            except (OSError, KafkaError) as error:
                hopeless = isinstance(error, KafkaError) and error.code not in RETRIABLE
                if hopeless or time.monotonic() > deadline:
                    raise
            self._connections.append(self._connections.pop(0))
            time.sleep(0.1)
