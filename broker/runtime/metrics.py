"""What a broker has done since it started."""

import threading
import time
from bisect import bisect_left

# The upper ends of the latency histogram's buckets, in seconds. One more bucket takes whatever is slower.
LATENCY_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


class Metrics:
    """Counts that only rise, but for `connections`, and a histogram of latencies. Any thread may call it."""

    NAMES = ("requests", "errors", "records_in", "bytes_in", "records_out", "bytes_out", "connections")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._counts = dict.fromkeys(self.NAMES, 0)
        self._latencies = [0] * (len(LATENCY_BOUNDS) + 1)
        self._latency_sum = 0.0

    def add(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._counts[name] += amount

    def count_replies(self, replies: int, errors: int, bytes_in: int, bytes_out: int, seconds: float | None) -> None:
        """These were sent together, `seconds` after their requests arrived. That is None for a long poll."""
        self.add(requests=replies, errors=errors, bytes_in=bytes_in, bytes_out=bytes_out)
        if seconds is not None:
            with self._lock:
                self._latencies[bisect_left(LATENCY_BOUNDS, seconds)] += replies
                self._latency_sum += seconds * replies

    def read_latency(self) -> tuple[list[int], float]:
        """How many requests fell in each bucket, and the seconds that they took in all."""
        with self._lock:
            return list(self._latencies), self._latency_sum

    def read(self) -> dict[str, int]:
        """`connections` is how many are open now. The bytes are those on clients' sockets."""
        with self._lock:
            return {"uptime_ms": int(1000 * (time.monotonic() - self._started)), **self._counts}
