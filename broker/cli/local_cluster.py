"""Several broker processes on this machine. The launcher's prompt, the chaos run and the benchmark all drive this.

A broker started here stops when its standard input ends. That input is a pipe from this process, which the system
closes however this process dies. So no broker is left behind, and no signal is needed.
"""

import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from broker.runtime.threads import after, remaining
from client.cluster.connection import Connection
from client.commands import KafkaCommand
from client.errors import MiniKafkaError

HOST = "127.0.0.1"
READY = " is ready on "  # in the line that a broker prints once it can serve


class BrokerProcess:
    """One run of `python3 -m broker`. Each line that it prints is passed to `on_line`."""

    def __init__(self, arguments: Sequence[str], on_line: Callable[[str], None]) -> None:
        self.settled = threading.Event()  # it is ready, or has exited
        self.ready = False
        self.last_line = ""
        self.dashboard_url = ""
        own_group: dict[str, Any] = {"start_new_session": True}  # or the terminal's Ctrl-C would reach it too
        if sys.platform == "win32":
            own_group = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        self.process = subprocess.Popen(
            [sys.executable, "-X", "utf8", "-m", "broker", "--stop-with-stdin", *arguments],
            cwd=Path(__file__).resolve().parents[2],  # so that it runs this very copy of the code
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            encoding="utf-8", errors="replace", **own_group,
        )  # fmt: skip
        self._reader = threading.Thread(target=self._read, args=(on_line,), daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def ask_to_stop(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()

    def finish(self, patience: float) -> None:
        """Wait for it to exit, and kill it if it has not in `patience` seconds."""
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.ask_to_stop()
        self._reader.join()

    def _read(self, on_line: Callable[[str], None]) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                self.last_line = line.rstrip()
                on_line(self.last_line)
                if line.startswith("Dashboard: "):
                    self.dashboard_url = line.split()[1]
                if READY in line:
                    self.ready = True
                    self.settled.set()
        self.settled.set()


class LocalCluster:
    """Nodes 1, 2, ... on `ports`, each with faults enabled and a directory of its own under `data_dir`."""

    def __init__(
        self,
        data_dir: Path,
        ports: Sequence[int],
        options: Sequence[str] = (),
        first_admin_port: int | None = None,
        on_line: Callable[[int, str], None] = lambda node, line: None,
    ) -> None:
        self.data_dir = data_dir.resolve()
        self.ports = dict(enumerate(ports, 1))
        self.processes: dict[int, BrokerProcess] = {}
        self._options, self._first_admin_port, self._on_line = options, first_admin_port, on_line

    @property
    def bootstrap(self) -> str:
        return ",".join(f"{HOST}:{port}" for port in self.ports.values())

    def directory(self, node: int) -> Path:
        return self.data_dir / f"node-{node}"

    def running(self) -> list[int]:
        return [node for node in self.ports if node in self.processes and self.processes[node].running]

    def start(self, node: int) -> None:
        self.kill(node)
        first = self._first_admin_port
        arguments = [
            *("--node-id", str(node), "--data-dir", str(self.directory(node)), "--enable-faults"),
            *("--peers", ",".join(f"{peer}={HOST}:{port}" for peer, port in self.ports.items())),
            *("--admin-port", "off" if first is None else str(first and first + node - 1)),
            *self._options,
        ]
        self.processes[node] = BrokerProcess(arguments, lambda line: self._on_line(node, line))

    def wait_until_ready(self, timeout: float) -> bool:
        """Whether all started nodes are ready by then. Raises RuntimeError, with its last words, if one has exited."""
        deadline = after(timeout)
        while waiting := [process for process in self.processes.values() if not process.ready]:
            for node, process in self.processes.items():
                if process.settled.is_set() and not process.ready:
                    raise RuntimeError(f"node {node} did not start: {process.last_line.removeprefix('error: ')}")
            if not remaining(deadline):
                return False
            waiting[0].settled.wait(min(0.1, remaining(deadline)))
        return True

    def kill(self, *nodes: int) -> None:
        """Abruptly, as kill -9 does, and all before any can notice another's death."""
        victims = [self.processes.pop(node) for node in nodes if node in self.processes]
        for victim in victims:
            victim.process.kill()
        for victim in victims:
            victim.finish(patience=0)

    def stop(self) -> None:
        for process in self.processes.values():
            process.ask_to_stop()
        while self.processes:
            self.processes.popitem()[1].finish(patience=15)

    def ask(self, node: int, command: KafkaCommand, /, **args: Any) -> dict[str, Any]:
        """Raises OSError or MiniKafkaError."""
        with Connection(HOST, self.ports[node], timeout=2.0) as connection:
            return connection.call(command, **args).fields

    def ask_all(self, command: KafkaCommand, /, **args: Any) -> dict[int, dict[str, Any]]:
        """The answers of the running nodes that give one."""
        answers = {}
        for node in self.running():
            try:
                answers[node] = self.ask(node, command, **args)
            except (OSError, MiniKafkaError):
                continue
        return answers

    def controller(self) -> int | None:
        """An isolated node may still believe that it leads, so the highest term wins."""
        statuses = self.ask_all(KafkaCommand.RAFT_STATUS)
        leaders = [node for node, status in statuses.items() if status["state"] == "LEADER"]
        return max(leaders, key=lambda node: statuses[node]["term"], default=None)

    def leader(self, topic: str, partition: int) -> int | None:
        """By the node that knows of the highest epoch. Raises LookupError if none knows the partition."""
        views = [view["partitions"] for view in self.ask_all(KafkaCommand.DESCRIBE_TOPIC, topic=topic).values()]
        states = [partitions[partition] for partitions in views if partition < len(partitions)]
        if not states:
            raise LookupError(f"no running node knows partition {partition} of a topic {topic!r}")
        leader: int | None = max(states, key=lambda state: state["epoch"])["leader"]
        return leader

    def isolate(self, node: int) -> None:
        others = ",".join(str(other) for other in self.ports if other != node)
        self.ask(node, KafkaCommand.FAULT, action="cut", argument=others)

    def heal(self) -> None:
        self.ask_all(KafkaCommand.FAULT, action="heal")

    def __enter__(self) -> "LocalCluster":
        try:
            for node in self.ports:
                self.start(node)
            if not self.wait_until_ready(timeout=60):
                raise RuntimeError("the cluster is not ready after a minute")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
