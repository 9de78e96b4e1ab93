"""ConnectionQuota: how many clients may be connected, and who is."""

import contextlib
import enum
import socket
import threading
from collections import Counter

from broker.runtime.metrics import Metrics
from client.errors import MiniKafkaError
from storage.system import raise_open_file_limit

_SPARE_CONNECTIONS = 64
_FILES_BESIDES_CONNECTIONS = 200


class Slot(enum.Enum):
    """How one connection counts against the quota."""

    CLIENT = "counts towards the limit"
    SPARE = "came after the limit was reached: it is told so, unless it turns out to be a peer"
    PEER = "is another broker's, and does not count"


class ConnectionQuota:
    """Every open connection, with its slot. The accepting thread and each connection's own call it, under `_changed`.

    Invariant: the process does not run out of file descriptors, so the limit may be lower than the one asked for.
    """

    def __init__(self, max_connections: int, metrics: Metrics) -> None:
        self._metrics = metrics
        self._changed = threading.Condition()
        self.slots: dict[socket.socket, Slot] = {}
        self._used = Counter[Slot]()
        self._closed = False
        self.open_files = raise_open_file_limit(2 * (max_connections + _SPARE_CONNECTIONS) + _FILES_BESIDES_CONNECTIONS)
        # Half of what is left is for sockets, since each connection may be reading a file.
        sockets = (self.open_files - min(_FILES_BESIDES_CONNECTIONS, self.open_files // 3)) // 2
        self._spare_limit = min(_SPARE_CONNECTIONS, max(sockets - max_connections, sockets // 8))
        self.limit = min(max_connections, sockets - self._spare_limit)
        self._setting = "--max-connections" if self.limit == max_connections else "its ulimit -n"

    def admit(self, sock: socket.socket) -> Slot | None:
        """Give a new connection a slot, if there is one."""
        with self._changed:
            for slot, limit in ((Slot.CLIENT, self.limit), (Slot.SPARE, self._spare_limit)):
                if self._used[slot] < limit and not self._closed:
                    self.move(sock, slot)
                    return slot
        return None

    def move(self, sock: socket.socket, slot: Slot | None) -> None:
        """Put a connection in another slot, or in none once it is closed."""
        with self._changed:
            clients = self._used[Slot.CLIENT]
            if sock in self.slots:
                self._used[self.slots.pop(sock)] -= 1
            if slot is not None:
                self.slots[sock] = slot
                self._used[slot] += 1
            self._metrics.add(connections=self._used[Slot.CLIENT] - clients)
            self._changed.notify_all()

    def close_all(self, timeout: float) -> None:
        """End every connection, since an idle client's thread would wait for ever, and wait for their threads."""
        with self._changed:
            self._closed = True
            for sock in self.slots:
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
            self._changed.wait_for(lambda: not self.slots, timeout)

    def error(self) -> MiniKafkaError:
        message = f"this broker has its limit of {self.limit} connections; close some, or raise {self._setting}"
        return MiniKafkaError("TOO_MANY_CONNECTIONS", message)
