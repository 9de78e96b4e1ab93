"""A command that runs under the warden, and what it prints."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from labkit.project.transcript import clip

MOST_OUTPUT_BYTES = 32 << 20
_WARDEN = Path(__file__).with_name("warden.py")


class Process:
    """Its output is added to the file `log`. `on_trouble` hears, on another thread, if it ends unasked or floods."""

    def __init__(self, command: Sequence[str], cwd: Path, log: Path, on_trouble: Callable[[str], None]) -> None:
        self._on_trouble = on_trouble
        self._asked_to_end = False
        self._warden = subprocess.Popen(
            [sys.executable, "-I", "-S", str(_WARDEN), *command],
            env=os.environ | {"PYTHONUNBUFFERED": "1"},  # or a Python program's last words would die with it
            cwd=cwd, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            start_new_session=True,
        )  # fmt: skip
        self._reader = threading.Thread(target=self._copy_output, args=[log], daemon=True)
        self._reader.start()

    def status(self, wait: float = 0.0) -> int | None:
        """None while it runs. Otherwise its output is in the log, and `on_trouble` has been told."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._warden.wait(wait)
            self._reader.join(2.0)
        return self._warden.returncode

    def terminate(self) -> None:
        assert self._warden.stdin is not None
        self._asked_to_end = True
        with contextlib.suppress(OSError):
            self._warden.stdin.write(b"\n")

    def kill(self) -> None:
        """Returns at once; `status` can wait for the end."""
        assert self._warden.stdin is not None
        self._asked_to_end = True
        self._warden.stdin.close()

    def _copy_output(self, log: Path) -> None:
        assert self._warden.stdout is not None
        printed = 0
        with self._warden.stdout as output, open(log, "ab", buffering=0) as file:
            while data := output.read(1 << 16):
                printed += len(data)
                if printed <= MOST_OUTPUT_BYTES:
                    file.write(data)
                elif not self._asked_to_end:
                    self._on_trouble(f"floods its output: it has printed over {MOST_OUTPUT_BYTES >> 20} MiB")
                    self.kill()
        if not self._asked_to_end:
            self._on_trouble(f"ended by itself, with status {self._warden.wait()}")


def last_lines(log: Path, count: int) -> list[str]:
    with open(log, "rb") as file:
        file.seek(max(0, log.stat().st_size - (64 << 10)))
        lines = file.read().decode(errors="replace").expandtabs(4).splitlines()
    return [clip(line, 200) for line in lines[-count:]]
