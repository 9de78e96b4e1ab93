"""One line on a terminal that shows how far a long job has got."""

import sys
import time

_QUIET_SECONDS = 0.5  # a job that ends sooner shows nothing
_REDRAW_SECONDS = 0.1


class Progress:
    """Draws on standard error, and only if that is a terminal. Call `clear` before printing anything else."""

    def __init__(self, label: str, total_bytes: int) -> None:
        self._label, self._total = label, total_bytes
        self._done = self._width = 0
        self._due = time.monotonic() + _QUIET_SECONDS if sys.stderr and sys.stderr.isatty() else float("inf")

    def advance(self, size: int) -> None:
        self._done += size
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _REDRAW_SECONDS
            total = max(self._total, self._done, 1)
            self._draw(f"{self._label}: {self._done / 1e6:.1f} of {total / 1e6:.1f} MB ({self._done / total:.0%})")

    def clear(self) -> None:
        if self._width:
            self._draw("")

    def _draw(self, text: str) -> None:
        sys.stderr.write(f"\r{text:<{self._width}}\r")  # spaces, since an old Windows console has no escape sequences
        sys.stderr.flush()
        self._width = len(text)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()
