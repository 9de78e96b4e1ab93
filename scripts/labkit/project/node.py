"""The program under test, as one broker. It keeps its port and its directory across restarts."""

import socket
import time
from pathlib import Path

from labkit.project.client import Client
from labkit.project.network import HOST, reserve_port
from labkit.project.process import Process
from labkit.project.trial import Failed, Trial


class NotListening(Failed):
    """The program did not get as far as taking a connection."""


class Node:
    def __init__(self, t: Trial, node_id: int = 1) -> None:
        self.t = t
        self.id = node_id
        self.port = t.cleanup.enter_context(reserve_port())
        self.directory = t.directory / f"node-{node_id}"
        self.flags = ["--port", str(self.port), "--data-dir", str(self.directory)]
        self.running = False
        self._process: Process | None = None
        self._may_end = False
        self.directory.mkdir()
        t.cleanup.callback(self._end)

    def start(self, may_refuse: bool = False) -> "Node":
        """Returns once it listens. With `may_refuse`, it is no failure of the stage if the program ends by itself."""
        self.t.note(f"node {self.id} is started, with {' '.join(self.flags)}")
        self._may_end = True  # until it listens, the loop below has more to say about that
        log = self.t.directory / f"node-{self.id}.log"
        self._process = Process([*self.t.command, *self.flags], self.t.cwd, log, self._on_trouble)
        deadline = time.monotonic() + self.t.long_timeout
        while not self._listens():
            status = self._process.status()
            self.t.check()
            if status is not None:
                raise NotListening(f"node {self.id} ended with status {status} before it listened")
            if time.monotonic() > deadline:
                waited = f"{self.t.long_timeout:g} s after its start"
                raise NotListening(f"node {self.id} does not listen on {HOST}:{self.port}, {waited}")
            time.sleep(0.02)
        self._may_end = may_refuse
        if not may_refuse and (status := self._process.status()) is not None:
            raise NotListening(f"node {self.id} ended with status {status} as soon as it listened")
        self.running = self.t.has_listened = True
        return self

    def connect(self) -> Client:
        return Client(self.t, self.id, self.port)

    def stop(self) -> None:
        """Send SIGTERM, and wait for the end."""
        assert self._process is not None
        self.t.transcript.add("fault", f"node {self.id} is stopped with SIGTERM")
        self.running = False
        self._process.terminate()
        ended = self._process.status(self.t.timeout) is not None
        self.t.require(ended, f"node {self.id} is still running {self.t.timeout:g} s after SIGTERM")
        self._end()

    def kill(self) -> None:
        self.t.transcript.add("fault", f"node {self.id} is killed with SIGKILL")
        self._end()

    def exit_status(self, wait: float) -> int | None:
        return None if self._process is None else self._process.status(wait)

    def partition_directory(self, topic: str, partition: int = 0) -> Path:
        return self.directory / topic / f"partition-{partition}"

    def _end(self) -> None:
        self.running = False
        if self._process is not None:
            self._process.kill()
            self._process.status(wait=60.0)

    def _listens(self) -> bool:
        try:
            socket.create_connection((HOST, self.port), timeout=1.0).close()
        except OSError:
            return False
        return True

    def _on_trouble(self, trouble: str) -> None:
        if not (self._may_end and trouble.startswith("ended")):
            self.t.abort(Failed(f"node {self.id} {trouble}"))
