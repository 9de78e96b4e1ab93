"""Several broker processes on this machine. The launcher's prompt, the chaos run and the benchmark all drive this.

A broker started here stops when its standard input ends. That input is a pipe from this process, which the system
closes however this process dies. So no broker is left behind, and no signal is needed.
"""

import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from broker.cli.output import decode_event
from broker.runtime.threads import after, remaining
from client import KafkaCommand, MiniKafkaError
from client.cluster.connection import Connection
from storage.events import Event

HOST = "127.0.0.1"


class BrokerProcess:
    """One run of `python3 -m broker`, which tells this process what it does as events in JSON (see output.py).

    A thread of its own reads them for as long as the child lives, so the child never blocks on a full pipe. `on_event`
    gets each on that thread. An event's text is what the broker would have printed for people.
    """

    def __init__(self, arguments: Sequence[str], on_event: Callable[[Event], None] = lambda event: None) -> None:
        self.ready_or_exited = threading.Event()
        self.ready = False
        self.dashboard_url: str | None = None
        self.last_words = ""  # why it did not start, if it has said; or else its latest line
        self.process = subprocess.Popen(
            [sys.executable, "-X", "utf8", "-m", "broker", "--stop-with-stdin", "--json-events", *arguments],
            cwd=Path(__file__).resolve().parents[2],  # so that it runs this very copy of the code
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            encoding="utf-8", errors="replace",
            # A process group of its own, or the terminal's Ctrl-C would reach it too. The second is for Windows.
            start_new_session=True, creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )  # fmt: skip
        self._reader = threading.Thread(target=self._read, args=(on_event,), daemon=True)
        self._reader.start()

    def ask_to_stop(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()

    def finish(self, timeout: float) -> None:
        """Wait for it to exit, and kill it if it has not in `timeout` seconds."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.ask_to_stop()
        self._reader.join()

    def _read(self, on_event: Callable[[Event], None]) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as pipe:
            for encoded in pipe:
                event = decode_event(encoded.rstrip())
                on_event(event)
                self.last_words = event.facts.get("start_error", event.text.split("\n")[-1])
                if "ready" in event.facts:
                    self.dashboard_url = event.facts["dashboard_url"]
                    self.ready = True
                    self.ready_or_exited.set()
        self.ready_or_exited.set()


class LocalCluster:
    """Nodes 1, 2, ... on `ports`, each with faults enabled and a directory of its own under `data_dir`.

    A node has at most one process. There is no lock, so let one thread start and kill them. `on_event` is that
    of BrokerProcess, with the node's id in front: several threads call it at once.
    """

    def __init__(
        self,
        data_dir: Path,
        ports: Sequence[int],
        options: Sequence[str] = (),
        first_admin_port: int | None = None,
        on_event: Callable[[int, Event], None] = lambda node, event: None,
    ) -> None:
        self.data_dir = data_dir.resolve()
        self.ports = dict(enumerate(ports, 1))
        self.processes: dict[int, BrokerProcess] = {}
        self._options = options
        self._first_admin_port = first_admin_port
        self._on_event = on_event

    @property
    def bootstrap(self) -> str:
        return ",".join(f"{HOST}:{port}" for port in self.ports.values())

    def directory(self, node: int) -> Path:
        return self.data_dir / f"node-{node}"

    def running(self) -> list[int]:
        return [node for node, child in sorted(self.processes.items()) if child.process.poll() is None]

    def start(self, node: int) -> None:
        self.kill(node)
        # None turns every dashboard off, and 0 lets each take a free port.
        admin_port = self._first_admin_port + node - 1 if self._first_admin_port else self._first_admin_port
        arguments = [
            *("--node-id", str(node), "--data-dir", str(self.directory(node)), "--enable-faults"),
            *("--peers", ",".join(f"{peer}={HOST}:{port}" for peer, port in self.ports.items())),
            *("--admin-port", "off" if admin_port is None else str(admin_port)),
            *self._options,
        ]
        self.processes[node] = BrokerProcess(arguments, partial(self._on_event, node))

    def wait_until_ready(self, timeout: float) -> bool:
        """Whether all started nodes are ready by then. Raises RuntimeError, with its last words, if one has exited."""
        deadline = after(timeout)
        while waiting := [process for process in self.processes.values() if not process.ready]:
            for node, process in self.processes.items():
                if process.ready_or_exited.is_set() and not process.ready:
                    raise RuntimeError(f"node {node} did not start: {process.last_words}")
            if not remaining(deadline):
                return False
            waiting[0].ready_or_exited.wait(min(0.1, remaining(deadline)))
        return True

    def kill(self, *nodes: int) -> None:
        """Abruptly, as kill -9 does, and all before any can notice another's death."""
        victims = [self.processes.pop(node) for node in nodes if node in self.processes]
        for victim in victims:
            victim.process.kill()
        for victim in victims:
            victim.finish(timeout=0)

    def stop(self) -> None:
        for process in self.processes.values():
            process.ask_to_stop()
        while self.processes:  # all stop at the same time, and only then do we wait for each
            self.processes.popitem()[1].finish(timeout=15)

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
