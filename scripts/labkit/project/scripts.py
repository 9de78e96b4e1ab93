"""The two scripts by which a solution in any language is built and started: build.sh, if it needs one, and start.sh."""

import tempfile
from pathlib import Path

from labkit.catalog import KitError
from labkit.project.process import Process, last_lines
from labkit.project.runner import Program
from labkit.report import printable

START = "start.sh"
BUILD = "build.sh"
_BUILD_TIMEOUTS = 30  # a first build downloads its libraries


def prepare(folder: Path, timeout: float) -> Program:
    """Build the solution in `folder`. Raises KitError, with the build's last words, if that fails."""
    if (folder / BUILD).exists():
        seconds = _BUILD_TIMEOUTS * timeout
        with tempfile.TemporaryDirectory(prefix="build-", ignore_cleanup_errors=True) as scratch:
            log = Path(scratch, "build.log")
            build = Process(["sh", BUILD], folder, log, on_trouble=lambda trouble: None)
            try:
                status = build.status(wait=seconds)
            finally:
                build.kill()
                build.status(wait=60.0)
            if status != 0:
                problem = f"is not done after {seconds:g} s" if status is None else f"failed, with status {status}"
                raise KitError(printable("\n    ".join([f"{BUILD} {problem}", *last_lines(log, 30)])))
    return Program(["sh", START], folder)
