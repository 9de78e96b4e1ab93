"""A port forward on loopback that can lose acknowledgements, hold a request back, or go silent."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, target):
        host, _, port = target.rpartition(":")
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.loses = lambda reply: False  # if true of a reply, the connection is cut instead of passing it on
        self.lost = 0
        self._to_hold = self._held = None
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def hold(self, word):
        """Keep the next request that has `word` in it, and cut its connection."""
        self._to_hold = word

    def deliver(self):
        """Pass the held request on at last, as a frozen broker does when it wakes. Returns the start of its reply."""
        with socket.create_connection(self._target, timeout=30) as far:
            far.sendall(self._held)
            return far.recv(1 << 16)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far, False), (far, near, True)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, replies):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.flowing.wait()
                if replies and self.loses(data):
                    self.lost += 1
                    break
                if not replies and self._to_hold is not None and self._to_hold in data:
                    self._to_hold, self._held = None, data
                    break
                sink.sendall(data)
        _close(source, sink)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _close(self._listener, *self._sockets)
        self.flowing.set()


def _close(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
