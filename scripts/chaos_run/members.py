"""The group's members. Each is a process that runs this module, and prints what it has processed and committed."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from chaos_run.clients import GROUP, PATIENCE, TOPICS
from chaos_run.history import Commit, History, Seen
from client import MiniKafkaConsumer, MiniKafkaError

_SCRIPTS = Path(__file__).resolve().parents[1]
_REFUSED_AFTER_A_REBALANCE = ("UNKNOWN_MEMBER", "STALE_GENERATION", "NOT_OWNER")


class Member:
    """The run's end of one member. The process ends with its standard input, and so never outlives the run."""

    def __init__(self, name: str, bootstrap: str, protocol: str, history: History) -> None:
        self.name, self.protocol, self._history = name, protocol, history
        self._killed = False
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, name, bootstrap, protocol],
            env={**os.environ, "PYTHONPATH": f"{_SCRIPTS}{os.pathsep}{_SCRIPTS.parent}"}, cwd=_SCRIPTS.parent,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            encoding="utf-8", errors="replace",
        )  # fmt: skip
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def kill(self) -> None:
        self._killed = True
        self._process.kill()
        self._reader.join()
        self._process.communicate()

    def _read(self) -> None:
        assert self._process.stdout is not None
        other_output = ""
        for line in self._process.stdout:
            if not line.startswith('["') or not line.endswith("\n"):  # a kill can cut the last line short
                other_output = line.strip()
                continue
            kind, rows = json.loads(line)
            if kind == "processed":
                self._history.processed += [Seen((topic, number), *rest) for topic, number, *rest in rows]
            else:
                self._history.commits += [Commit((topic, number), offset) for topic, number, offset in rows]
        if not self._killed:
            self._history.errors.append(f"{self.name} died: {other_output}")


def _work(name: str, bootstrap: str, protocol: str) -> None:
    consumer = _connect(name, bootstrap, protocol)
    consumer.subscribe(list(TOPICS))
    while True:
        if records := consumer.poll(timeout=0.2):
            time.sleep(0.05)  # a kill here leaves records fetched but not processed,
            _say("processed", [(row.topic, row.partition, row.offset, row.value_text) for row in records])
            time.sleep(0.05)  # and here, processed but not committed
            offsets = {(row.topic, row.partition): row.offset + 1 for row in records}
            try:
                consumer.commit(offsets)
            except MiniKafkaError as error:
                if error.code not in _REFUSED_AFTER_A_REBALANCE:
                    raise
            else:
                _say("committed", [(*place, offset) for place, offset in offsets.items()])


def _connect(name: str, bootstrap: str, protocol: str) -> MiniKafkaConsumer:
    """A member may be started while every broker is down."""
    while True:
        try:
            return MiniKafkaConsumer(
                bootstrap, group=GROUP, member=name, protocol=protocol, auto_offset_reset="error",
                session_timeout=2.0, retry_timeout=PATIENCE,
            )  # fmt: skip
        except MiniKafkaError as error:
            if not error.retriable:
                raise
            time.sleep(0.1)


def _say(kind: str, rows: object) -> None:
    print(json.dumps([kind, rows]), flush=True)


def _exit_at_end_of_input() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_at_end_of_input, daemon=True).start()
    _work(*sys.argv[1:])
