"""KafkaServer: one port, and a thread for each connection. The first byte of a connection says which protocol it
speaks."""

import contextlib
import errno
import functools
import logging
import socket
import socketserver
import sys
import threading
from typing import Any

from broker.broker import KafkaBroker
from broker.config import BrokerConfig, show_address
from broker.connection import ClientConnection
from broker.dashboard.peer_operations import register_peer_operations
from broker.dashboard.server import Dashboard
from broker.kafka.connection import serve_kafka
from broker.runtime.sockets import LINGER_SECONDS, linger
from broker.runtime.threads import after, remaining
from client.errors import MiniKafkaError
from client.protocol.text_codec import TextCodec
from storage import StorageError
from storage.disk import Disk
from storage.system import raise_open_file_limit

log = logging.getLogger("broker")

_SPARE_CONNECTIONS = 64  # beyond the limit: to tell clients so, and to let peers in all the same
_FILES_BESIDES_CONNECTIONS = 200


class StartError(Exception):
    """The broker cannot start. The message is one line that says what to do."""


class KafkaServer(socketserver.ThreadingTCPServer):
    """A broker that listens. As a context manager, it is ready on entry and stopped on exit:

    with KafkaServer(BrokerConfig(port=0, data_dir=directory)) as server:
        admin = MiniKafkaAdmin(server.address)
    """

    daemon_threads = True
    block_on_close = False
    request_queue_size = 1024  # with the default of 5, a class that connects at once waits for seconds
    allow_reuse_address = sys.platform != "win32"  # on Windows it would let two brokers share the port

    def __init__(self, config: BrokerConfig | None = None, *, disk: Disk | None = None) -> None:
        self.config = config = config or BrokerConfig()
        self.dashboard_url: str | None = None
        self._changed = threading.Condition()
        self._clients: set[socket.socket] = set()  # these count towards the limit,
        self._spares: set[socket.socket] = set()  # these came after it was reached,
        self._others: set[socket.socket] = set()  # and these are peers' connections
        self._accepting: threading.Thread | None = None
        self._stopped = False
        self._start_stop_lock = threading.Lock()
        # Half of what is left is for sockets, since each connection may be reading a file.
        room = raise_open_file_limit(2 * (config.max_connections + _SPARE_CONNECTIONS) + _FILES_BESIDES_CONNECTIONS)
        sockets = (room - min(_FILES_BESIDES_CONNECTIONS, room // 3)) // 2
        self._spare_limit = min(_SPARE_CONNECTIONS, max(sockets - config.max_connections, sockets // 8))
        self._limit = min(config.max_connections, sockets - self._spare_limit)
        if self._limit < config.max_connections:
            log.warning("`ulimit -n` allows %d open files, so at most %d clients can connect", room, self._limit)
        self.address_family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        try:
            super().__init__((config.host, config.port), socketserver.BaseRequestHandler)
        except (OSError, UnicodeError, TypeError) as error:
            raise StartError(_why_not_listening(config, error)) from None
        try:
            self.broker = KafkaBroker(config, disk)
        except StorageError as error:
            self.server_close()
            raise StartError(str(error)) from None
        self.broker.on_halt = self._stop_after_halt
        register_peer_operations(self.broker)
        self.dashboard: Dashboard | None = None
        if config.admin_port is not None:
            try:
                self.dashboard = Dashboard(self.broker, config.admin_port)
                self.dashboard_url = f"http://{show_address(self.host, self.dashboard.port)}/"
            except OSError as error:
                log.warning("no dashboard: %s", error)

    @property
    def host(self) -> str:
        """Where a program on this machine reaches the broker."""
        return {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.config.host, self.config.host)

    @property
    def port(self) -> int:
        return int(self.server_address[1])

    @property
    def address(self) -> str:
        return show_address(self.host, self.port)

    def start(self) -> None:
        """Accept connections, and begin to join the cluster."""
        config = self.config
        own_host = config.host if self.host == config.host else socket.gethostname()
        host, port = config.advertise or config.peers.get(config.node_id) or (own_host, self.port)
        with self._start_stop_lock:
            self.broker.start(host, port or self.port, self.dashboard.port if self.dashboard else None)
            if self.dashboard is not None:
                self.dashboard.start()
            self._accepting = threading.Thread(target=self.serve_forever, args=(1.0,), name="accept", daemon=True)
            self._accepting.start()

    def wait_until_ready(self, timeout: float) -> bool:
        """Whether the broker can serve by then. In a cluster that takes a majority. Raises StartError if it never
        will."""
        ready = self.broker.wait_until_ready(after(timeout))
        if self.broker.failure is not None:
            raise StartError(self.broker.failure)
        return ready

    def stop(self) -> None:
        """Close every connection, sync every log, take a snapshot and unlock the data directory."""
        with self._start_stop_lock:
            if not self._stopped:
                self._stopped = True
                self._stop()

    def _stop_after_halt(self) -> None:
        if self.broker.ready.is_set():  # before that, StartError gives the reason
            log.error("broker %d halts: %s", self.config.node_id, self.broker.failure)
        threading.Thread(target=self.stop, name="halt", daemon=True).start()

    def _stop(self) -> None:
        self.broker.begin_stop()
        if self._accepting is not None:
            stopper = threading.Thread(target=self.shutdown, daemon=True)
            stopper.start()
            while self._accepting.is_alive():  # it looks up only when someone connects, or once a second
                with contextlib.suppress(OSError):
                    socket.create_connection((self.host, self.port), timeout=0.2).close()
                self._accepting.join(0.01)
            stopper.join()
        self.server_close()
        if self.dashboard is not None:
            self.dashboard.stop()
        with self._changed:
            for sock in (*self._clients, *self._spares, *self._others):
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)  # an idle client's thread would otherwise wait for ever
            self._changed.wait_for(lambda: not (self._clients or self._spares or self._others), timeout=5)
        self.broker.finish_stop()

    def __enter__(self) -> "KafkaServer":
        try:
            self.start()
            if not self.wait_until_ready(timeout=60):
                raise StartError("the broker is not ready after a minute; is a majority of its --peers running?")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    # What socketserver calls

    def server_bind(self) -> None:
        if sys.platform == "win32":
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        super().server_bind()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._changed:
            if self._stopped:
                return False
            if len(self._clients) < self._limit:
                self._clients.add(request)
                self.broker.metrics.add(connections=1)
                return True
            if not remaining(self.broker.crowded_until):  # have long polls look whether their clients are still there
                self.broker.crowded_until = after(1.0)
                self.broker.replica_manager.wake_all()
            if len(self._spares) < self._spare_limit:
                self._spares.add(request)
                return True
        with contextlib.suppress(OSError):
            request.send(TextCodec(0).encode(0, self._too_many()))
        return False

    def finish_request(self, request: Any, client_address: Any) -> None:
        """This runs on the connection's own thread."""
        with contextlib.suppress(OSError):  # a reset is how many clients say goodbye
            _tune(request)
            refusal = self._too_many() if request in self._spares else None
            try:
                request.settimeout(None if refusal is None else LINGER_SECONDS if self.config.clustered else 0.001)
                first = request.recv(1, socket.MSG_PEEK)
                if first == b"\0":  # the top byte of a Kafka request's length
                    if refusal is None:  # that protocol has no way to refuse a connection but to close it
                        serve_kafka(self.broker, request)
                elif first:
                    on_peer = functools.partial(self._count_as_peer, request)
                    ClientConnection(self.broker, request, first[0], self.dashboard_url, refusal, on_peer).serve()
            except TimeoutError:
                request.sendall(TextCodec(0).encode(0, self._too_many()))
            linger(request)

    def shutdown_request(self, request: Any) -> None:
        with self._changed:
            self._forget(request)
            self._changed.notify_all()
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, RuntimeError | MemoryError):
            log.error("dropped a connection for lack of threads or memory (%r); lower --max-connections", error)
        else:
            log.exception("a connection's thread failed")

    def _count_as_peer(self, request: socket.socket) -> None:
        request.settimeout(None)
        with self._changed:
            self._forget(request)
            self._others.add(request)

    def _forget(self, request: socket.socket) -> None:
        if request in self._clients:
            self.broker.metrics.add(connections=-1)
        for sockets in (self._clients, self._spares, self._others):
            sockets.discard(request)

    def _too_many(self) -> MiniKafkaError:
        setting = "--max-connections" if self._limit == self.config.max_connections else "its ulimit -n"
        message = f"this broker has its limit of {self._limit} connections; close some, or raise {setting}"
        return MiniKafkaError("TOO_MANY_CONNECTIONS", message)


def _tune(sock: socket.socket) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # or a laptop that was shut holds its thread for ever
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            with contextlib.suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _why_not_listening(config: BrokerConfig, error: Exception) -> str:
    where, code = show_address(config.host, config.port), getattr(error, "errno", None)
    if code == errno.EADDRINUSE:
        return f"{where} is in use, perhaps by another broker; stop that, or choose another --port"
    if code == errno.EACCES:
        return f"this user may not listen on {where}; choose another --port, above 1023"
    reason = getattr(error, "strerror", None) or error
    return f"cannot listen on {where} ({reason}); --host must be an address of this machine"
