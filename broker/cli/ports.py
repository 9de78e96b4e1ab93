"""Ports for throwaway brokers, which must know each other's addresses before they start."""

import contextlib
import random
import socket


def free_ports(count: int) -> list[int]:
    """Consecutive free ports on loopback. They lie below the range that systems hand to outgoing connections, so a
    broker that is restarted finds its own still free."""
    for _ in range(1000):
        first = random.SystemRandom().randrange(15_000, 32_000)
        with contextlib.ExitStack() as probes, contextlib.suppress(OSError):
            for port in range(first, first + count):
                probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return list(range(first, first + count))
    raise OSError(f"found no {count} free ports in a row on 127.0.0.1")
