"""What a broker has done since it started."""

import threading
import time


class Counters:
    NAMES = ("requests", "errors", "records_in", "bytes_in", "records_out", "bytes_out", "connections")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._counts = dict.fromkeys(self.NAMES, 0)

    def add(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._counts[name] += amount

    def observe_latency(self, seconds: float, requests: int) -> None:
        """`requests` were answered together, `seconds` after they arrived. Long polls are not reported."""

    def read(self) -> dict[str, int]:
        """`connections` is how many are open now. The bytes are those on clients' sockets."""
        with self._lock:
            return {"uptime_ms": int(1000 * (time.monotonic() - self._started)), **self._counts}
