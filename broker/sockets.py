"""Looking at a blocking socket without waiting for it."""

import contextlib
import socket


def receive_now(sock: socket.socket, size: int) -> bytes | None:
    """Up to `size` bytes that have already arrived. None if there are none, and empty if the connection has ended."""
    try:
        sock.setblocking(False)
        return sock.recv(size)
    except BlockingIOError:
        return None
    except OSError:
        return b""
    finally:
        with contextlib.suppress(OSError):
            sock.setblocking(True)
