"""Ctrl-C and SIGTERM, as a flag for the main thread to wait on."""

import signal
import time
from collections.abc import Callable


class StopRequest:
    """A plain attribute, not an Event: a signal handler that takes a lock can deadlock with the code it interrupted."""

    def __init__(self) -> None:
        self.made = False
        for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._on_signal)

    def wait(self, or_until: Callable[[], object]) -> None:
        while not self.made and not or_until():
            time.sleep(0.25)  # in slices, since on Windows Ctrl-C cannot break a longer wait

    def _on_signal(self, *details: object) -> None:
        self.made = True
