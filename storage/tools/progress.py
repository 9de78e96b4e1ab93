"""One line on a terminal that shows how far a long job has got."""

import contextlib
import sys
import time

_QUIET_SECONDS = 0.5  # a job that ends sooner shows nothing
_REDRAW_SECONDS = 0.1


class StatusLine:
    """Rewrites itself on standard error, and only if that is a terminal. Call `clear` before printing anything else."""

    def __init__(self, wanted: bool = True) -> None:
        self._width = 0
        self._due = time.monotonic() + _QUIET_SECONDS if wanted and sys.stderr and sys.stderr.isatty() else float("inf")

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def draw(self, text: str) -> None:
        sys.stderr.write(f"\r{text:<{self._width}}\r")  # spaces, since an old Windows console has no escape sequences
        sys.stderr.flush()
        self._width = len(text)
        self._due = time.monotonic() + _REDRAW_SECONDS

    def clear(self) -> None:
        if self._width:
            self.draw("")


class Progress(StatusLine, contextlib.AbstractContextManager["Progress"]):
    """For a job whose size in bytes is known."""

    def __init__(self, label: str, total_bytes: int) -> None:
        super().__init__()
        self._label = label
        self._total = total_bytes
        self._done = 0

    def advance(self, size: int) -> None:
        self._done += size
        if self.due:
            total = max(self._total, self._done, 1)
            self.draw(f"{self._label}: {self._done / 1e6:.1f} of {total / 1e6:.1f} MB ({self._done / total:.0%})")

    def __exit__(self, *exception: object) -> None:
        self.clear()
