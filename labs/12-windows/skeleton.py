"""Adds up each shop's sales by the minute. The task is in labs/12-windows/README.md. Change anything here."""

import contextlib
import sys

WINDOW_MS = 60_000
GRACE_MS = 30_000


def run(broker: str) -> None:
    """Read the sales, and keep their totals up to date, until the program is killed."""
    raise NotImplementedError("run is not written yet: see labs/12-windows/README.md")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python3 windows.py BROKER, such as 127.0.0.1:9092")
    with contextlib.suppress(KeyboardInterrupt):
        run(sys.argv[1])
