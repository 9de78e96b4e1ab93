"""Addresses, and connections that stay open between requests."""

import re
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from client.commands import KafkaCommand
from client.connection import DEFAULT_PORT, Connection, check_protocol
from client.errors import MiniKafkaError, closed_error
from client.process import Flag
from client.protocol.messages import Reply

SEND_TIMEOUT = 10.0
SUSPECT_SECONDS = 10.0
_MOST_IDLE = 4  # connections kept for each address
_ADDRESS = re.compile(r"(?:\[([\w:.%]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::([0-9]{1,5}))?", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_addresses(bootstrap: str | Iterable[str]) -> list[Address]:
    """From `host:port,host:port`, or a list of such. Without a port it is 9092."""
    addresses = []
    for text in (bootstrap if isinstance(bootstrap, str) else ",".join(bootstrap)).split(","):
        match = _ADDRESS.fullmatch(text.strip())
        port = int(match[3] or DEFAULT_PORT) if match else 0
        if match is None or not 0 < port < 65536 or match[0].isdigit():
            raise ValueError(f"{text.strip()!r} is not a broker's address; write host:port, like 127.0.0.1:9092")
        addresses.append(Address(match[1] or match[2], port))
    return addresses


class ConnectionPool:
    """Safe to share between threads. A link that fails is a MiniKafkaError here, with the code CONNECTION_FAILED.

    It has no lock, which a signal handler might find taken: each change is a single operation on a list or a set.
    """

    def __init__(self, protocol: str, token: str | None) -> None:
        check_protocol(protocol)
        self._protocol = protocol
        self._token = token
        self._idle: dict[Address, list[Connection]] = {}
        self._open: set[Connection] = set()
        self._failed_at: dict[Address, float] = {}
        self.closed = Flag()

    def borrow(self, address: Address, patience: float) -> Connection:
        """A connection for one user. Give it back, close it, or keep it until the pool closes."""
        while (connection := self._take_idle(address)) is not None:
            if not connection.is_stale():  # or a request that no broker ever saw would count as "outcome unknown"
                return connection
            connection.close()
        try:
            connection = Connection(*address, protocol=self._protocol, timeout=patience, token=self._token)
        except OSError as error:
            raise self.failure(address, error, sent=False) from None
        connection.timeout = SEND_TIMEOUT
        self._open.difference_update([other for other in list(self._open) if other.closed])
        self._open.add(connection)
        if self.closed.is_set():  # asked after adding it, so either this or `close` sees the other
            connection.close()
            raise closed_error()
        return connection

    def _take_idle(self, address: Address) -> Connection | None:
        if self.closed.is_set():
            raise closed_error()
        try:
            return self._idle[address].pop()
        except LookupError:
            return None

    def give_back(self, address: Address, connection: Connection) -> None:
        idle = self._idle.setdefault(address, [])
        if connection.closed or len(idle) >= _MOST_IDLE:
            connection.close()
        else:
            idle.append(connection)

    def call(self, address: Address, patience: float, command: KafkaCommand, /, **args: Any) -> Reply:
        connection = self.borrow(address, patience)
        try:
            reply = connection.call(command, timeout=patience, **args)
        except OSError as error:
            raise self.failure(address, error, sent=True) from None
        finally:
            self.give_back(address, connection)
        self._failed_at.pop(address, None)
        return reply

    def failure(self, address: Address, error: OSError, *, sent: bool) -> MiniKafkaError:
        """Note that a link failed, and say so in words. `sent` tells whether the broker may have got a request."""
        if self.closed.is_set():
            return closed_error()
        self._failed_at[address] = time.monotonic()
        silent = isinstance(error, TimeoutError)
        reason = "no answer" if silent else error.strerror or str(error)
        return MiniKafkaError("CONNECTION_FAILED", f"{address} ({reason})", sent=sent, silent=silent)

    def is_suspect(self, address: Address) -> bool:
        """Whether it failed lately. A frozen broker accepts connections and says nothing, so asking it costs time."""
        failed_at = self._failed_at.get(address)
        return failed_at is not None and time.monotonic() - failed_at < SUSPECT_SECONDS

    def close(self) -> None:
        """Close every connection, borrowed ones too, which wakes the threads that wait on them."""
        self.closed.set()
        for connection in list(self._open):
            connection.close()
        self._open.clear()
        self._idle.clear()

    def fresh(self) -> "ConnectionPool":
        """An open pool with the same settings, and no connections."""
        return ConnectionPool(self._protocol, self._token)
