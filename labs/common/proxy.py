"""The network between a student's program and the broker. It passes bytes on, and can hold some of them up."""

import contextlib
import socket
import threading

HOST = "127.0.0.1"


class Hold:
    """Stops each connection at the first bytes that name a topic, in either direction, until it is ended.

    Every protocol spells a topic's name out, so this needs to understand none of them. With `once`, only the first such
    connection is stopped.
    """

    def __init__(self, topic: str, once: bool) -> None:
        self.has_caught = False
        self._name = topic.encode()
        self._once = once
        self._ended = threading.Event()
        self._delivers = True

    def lets_through(self, data: bytes) -> bool:
        """Waits for as long as these bytes are held."""
        if self._name not in data or self._ended.is_set() or (self._once and self.has_caught):
            return True
        self.has_caught = True
        self._ended.wait()
        return self._delivers

    def release(self) -> None:
        self._ended.set()

    def drop(self) -> None:
        """What is held never arrives, and its connections close."""
        self._delivers = False
        self._ended.set()


class Proxy:
    """The broker advertises this port as its own, so every connection of a client comes through here."""

    def __init__(self) -> None:
        self._listener = socket.create_server((HOST, 0), backlog=128)
        self._listener.settimeout(0.2)
        self.port: int = self._listener.getsockname()[1]
        self.bytes_to_broker = 0
        self.saw_stock_client = False
        self._hold: Hold | None = None
        self._closed = False

    def start(self, broker_port: int) -> None:
        threading.Thread(target=self._accept, args=[broker_port], daemon=True).start()

    def hold(self, topic: str, once: bool = False) -> Hold:
        self._hold = Hold(topic, once)
        return self._hold

    def close(self) -> None:
        self._closed = True
        if self._hold is not None:
            self._hold.drop()

    def _accept(self, broker_port: int) -> None:
        with self._listener:
            while not self._closed:
                with contextlib.suppress(OSError):
                    program = self._listener.accept()[0]
                    threading.Thread(target=self._serve, args=[program, broker_port], daemon=True).start()

    def _serve(self, program: socket.socket, broker_port: int) -> None:
        with contextlib.suppress(OSError), program, socket.create_connection((HOST, broker_port)) as broker:
            if program.recv(1, socket.MSG_PEEK) == b"\0":  # a request in Kafka's protocol starts with its length
                self.saw_stock_client = True
            replies = threading.Thread(target=self._pass_on, args=[broker, program, False], daemon=True)
            replies.start()
            self._pass_on(program, broker, True)
            replies.join()

    def _pass_on(self, source: socket.socket, sink: socket.socket, to_broker: bool) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and (self._hold is None or self._hold.lets_through(data)):
                if to_broker:
                    self.bytes_to_broker += len(data)
                sink.sendall(data)
        for end in (source, sink):  # unlike close(), this wakes the thread that serves the other direction
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
