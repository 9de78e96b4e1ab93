"""Ports for the nodes, and the links between them.

Each node is told that its peers are at ports of ours, which pass the bytes on without looking at them. So the nodes may
speak any protocol over TCP, and any two of them can be cut off from each other while clients still reach both.
"""

import contextlib
import random
import socket
import threading
from collections.abc import Iterator

HOST = "127.0.0.1"


@contextlib.contextmanager
def reserve_port() -> Iterator[int]:
    """A port that stays free while its node is down.

    It is below the range from which systems pick the ports of outgoing connections. Other testers keep away from it
    because this one holds the UDP port of the same number.
    """
    for port in random.sample(range(20_000, 32_000), 200):
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind((HOST, port))
                with socket.socket() as trial:
                    trial.bind((HOST, port))
            except OSError:
                continue
            yield port
            return
    raise OSError("found no free port from 20000 to 32000")


class Link:
    """The way from one node to another.

    A cut is silent, like a pulled cable: connections stay open, new ones are accepted, and nothing arrives. Those
    connections have lost bytes, so they never carry any again, and are closed when the link heals.
    """

    def __init__(self, target_port: int) -> None:
        self._target_port = target_port
        self._listener = socket.create_server((HOST, 0), backlog=128)
        self._listener.settimeout(0.2)
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self.is_cut = False
        self._closed = False
        self._live: set[socket.socket] = set()
        self._severed: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        with self._lock:
            self.is_cut = True
            self._severed |= self._live
            self._live = set()

    def heal(self) -> None:
        with self._lock:
            self.is_cut = False
            for end in self._severed:
                _hang_up(end)
            self._severed = set()

    def close(self) -> None:
        self._closed = True
        self.cut()
        self.heal()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            with contextlib.suppress(OSError):
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with near, socket.socket() as far, contextlib.suppress(OSError):
            with self._lock:
                is_cut = self.is_cut
                (self._severed if is_cut else self._live).update((near, far))
            try:
                if is_cut:
                    self._pass_on(near, far)
                elif not self._closed:
                    far.connect((HOST, self._target_port))
                    back = threading.Thread(target=self._pass_on, args=[far, near], daemon=True)
                    back.start()
                    self._pass_on(near, far)
                    back.join()
            finally:
                with self._lock:
                    self._live -= {near, far}
                    self._severed -= {near, far}

    def _pass_on(self, source: socket.socket, sink: socket.socket) -> None:
        try:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if source in self._live:
                    sink.sendall(data)
            if source in self._live:
                sink.shutdown(socket.SHUT_WR)
        except OSError:
            if source in self._live:
                _hang_up(source)
                _hang_up(sink)


def _hang_up(end: socket.socket) -> None:
    """Unlike close(), this wakes a thread that waits on the socket."""
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
