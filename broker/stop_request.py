"""Ctrl-C and SIGTERM, as a flag for the main thread to wait on."""

import signal
import time


class StopRequest:
    """A plain attribute, not an Event: a signal handler that takes a lock can deadlock with the code it interrupted."""

    def __init__(self) -> None:
        self.made = False
        for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._on_signal)

    def wait(self) -> None:
        while not self.made:
            time.sleep(0.25)  # in slices, since on Windows Ctrl-C cannot break a longer wait

    def _on_signal(self, *details: object) -> None:
        self.made = True
