"""Ctrl-C, SIGTERM and the end of standard input, as a flag for the main thread to look at."""

import contextlib
import os
import signal


class StopRequest:
    """`made` turns true when the process is asked to stop, and stays so. Create this on the main thread.

    It is a plain attribute and not an Event: a signal handler that takes a lock can deadlock with the code that it
    interrupted. So the main thread waits in short slices, and looks in between.
    """

    def __init__(self) -> None:
        self.made = False
        for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._on_signal)

    def make_at_end_of_input(self) -> None:
        """This blocks until then, so give it a thread of its own."""
        with contextlib.suppress(OSError):
            while os.read(0, 4096):  # not sys.stdin, whose lock would be held when the interpreter exits
                pass
        self.made = True

    def _on_signal(self, *details: object) -> None:
        self.made = True
