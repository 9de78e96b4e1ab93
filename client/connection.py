"""One socket to one broker, in either protocol. No retries here: `cluster.py` adds those."""

import contextlib
import selectors
import socket
import threading
import time
from typing import Any

from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.process import reset_after_fork
from client.protocol.binary_codec import BinaryClientCodec
from client.protocol.messages import Reply
from client.protocol.text_codec import TextClientCodec

DEFAULT_PORT = 9092
PROTOCOLS = ("text", "binary")
_RECEIVE_BYTES = 256 * 1024
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # neither costs a descriptor


class Connection:
    """Requests may be pipelined: `send` several, then `receive` their replies in the same order.

    One thread may send while another receives, and any thread may close. A broken link raises OSError. A socket
    has only one timeout, which those two would overwrite for each other; so it never blocks, and each waits by itself.
    """

    def __init__(
        self, host: str, port: int, *, protocol: str = "text", timeout: float = 15.0, token: str | None = None
    ) -> None:
        check_protocol(protocol)
        self.timeout = timeout  # for connecting, for sending, and for a receive that names none
        self.closed = False
        self._sending, self._receiving = threading.RLock(), threading.RLock()
        self._codec = BinaryClientCodec() if protocol == "binary" else TextClientCodec()
        self._socket = socket.create_connection((host, port), timeout)
        self._scratch = memoryview(bytearray(_RECEIVE_BYTES))
        self._readable, self._writable = _Selector(), _Selector()
        reset_after_fork(self)
        try:
            self._socket.setblocking(False)
            self._readable.register(self._socket, selectors.EVENT_READ)
            self._writable.register(self._socket, selectors.EVENT_WRITE)
            # Calling a closed port on this machine can be given that very port to call from, and so reach itself.
            if self._socket.getsockname() == self._socket.getpeername():
                raise ConnectionRefusedError(f"nothing listens on port {port}")
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if token is not None:
                self.call(KafkaCommand.AUTH, token=token)
        except BaseException:
            self.close()
            raise

    def send(self, command: KafkaCommand, /, **args: Any) -> None:
        """Raises MiniKafkaError, having sent nothing, if the arguments do not fit the command."""
        given = command.check(args)
        if command is KafkaCommand.PRODUCE and "value" in args and "value" not in given:
            given["tombstone"] = True
        command.complete(given)
        data = self._codec.encode(command, given)
        try:
            with self._sending:
                self._send_all(data)
        except BaseException:
            self.close()  # half a request may have gone, and the next would be read as its other half
            raise

    def _send_all(self, data: bytes) -> None:
        deadline = time.monotonic() + self.timeout
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except BlockingIOError:
                if not self._writable.select(deadline - time.monotonic()):
                    raise TimeoutError("timed out") from None

    def receive(self, timeout: float | None = None) -> Reply:
        """The next reply; an ERR is raised as MiniKafkaError. After TimeoutError it is fine to call this again."""
        return _raise_if_error(self.next_answer(timeout))

    def next_answer(self, timeout: float | None = None) -> Reply | MiniKafkaError:
        """Like `receive`, but an ERR is returned. So it is not mistaken for an error that a signal handler raises."""
        deadline = time.monotonic() + (self.timeout if timeout is None else timeout)
        try:
            while (answer := self._codec.next_reply()) is None:
                self._receive_more(deadline)
        except OSError:
            raise
        except BaseException:
            self.close()  # after Ctrl-C, bytes may have been read and dropped
            raise
        return answer

    def _receive_more(self, deadline: float) -> None:
        with self._receiving:
            if self.closed:
                raise ConnectionError("the connection was closed")
            if not self._readable.select(deadline - time.monotonic()):
                raise TimeoutError("timed out")
            try:
                size = self._socket.recv_into(self._scratch)
            except BlockingIOError:  # a false alarm
                return
        if not size:
            raise ConnectionError("the connection was closed" + ("" if self.closed else " by the broker"))
        self._codec.feed(self._scratch[:size])

    def call(self, command: KafkaCommand, /, timeout: float | None = None, **args: Any) -> Reply:
        try:
            self.send(command, **args)
            answer = self.next_answer(timeout)
        except MiniKafkaError:  # the arguments did not fit, so nothing was sent
            raise
        except BaseException:
            self.close()  # or the late reply would be taken for the next call's
            raise
        return _raise_if_error(answer)

    def is_stale(self) -> bool:
        """Whether the broker has hung up since the last reply. Ask only when no reply is owed."""
        try:
            self.receive(0)
        except TimeoutError:
            return False
        except (OSError, MiniKafkaError):
            pass
        return True

    def close(self) -> None:
        self.closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # close() alone does not wake a thread that is receiving
        # Let it wake first. Its descriptor's number could go to a new socket, and it would then wait on that one.
        held = [lock for lock in (self._sending, self._receiving) if lock.acquire(timeout=1.0)]
        self._socket.close()
        for lock in held:
            lock.release()

    def _after_fork(self) -> None:
        """Drop the child's copy of the descriptor. A `shutdown` would end the parent's connection too."""
        self.closed = True
        self._sending, self._receiving = threading.RLock(), threading.RLock()
        self._socket.close()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _raise_if_error(answer: Reply | MiniKafkaError) -> Reply:
    if isinstance(answer, MiniKafkaError):
        raise answer
    return answer


def check_protocol(protocol: str) -> None:
    if protocol not in PROTOCOLS:
        raise ValueError(f"protocol must be 'text' or 'binary', not {protocol!r}")
