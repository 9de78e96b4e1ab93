"""Socket settings and tricks. None of them changes what is said on a connection."""

import socket

from broker.runtime.threads import after, remaining

LINGER_SECONDS = 0.5


def linger(sock: socket.socket) -> None:
    """Closing with input unread sends a reset, which can destroy our last reply before the client has read it."""
    sock.shutdown(socket.SHUT_WR)
    deadline = after(LINGER_SECONDS)
    while timeout := remaining(deadline):
        sock.settimeout(timeout)
        if not sock.recv(65536):
            return
