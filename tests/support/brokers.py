"""Brokers for tests: in this process or in their own, alone or as a cluster, always on free ports."""

import dataclasses
import json
import re
import socket
import time
from pathlib import Path

from broker import BrokerConfig, KafkaServer, Timing
from broker.cli.local_cluster import BrokerProcess, LocalCluster
from broker.cli.ports import free_ports

ROOT = Path(__file__).resolve().parents[2]

# Quick enough for tests, and slow enough that a busy machine does not cause elections of its own.
FAST = Timing(
    heartbeat=0.05,
    election_min=0.4,
    election_max=0.7,
    broker_timeout=1.0,
    replica_lag=1.5,
    preferred_leader=600,
    restart_wait=2.0,
)
FAST_OPTIONS = [
    *("--heartbeat-ms", "50", "--election-ms", "400-700", "--broker-timeout-ms", "1000"),
    *("--replica-lag-ms", "1500", "--preferred-leader-ms", "600000", "--restart-wait-ms", "2000"),
]


def wait_until(condition, timeout=30.0, message=None):
    """Return `condition()` as soon as it is true."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, message or f"still not true after {timeout} s: {condition}"
        time.sleep(0.01)
    return result


@dataclasses.dataclass
class Answer:
    """A text reply. `code` is "OK" or the error's code; index it for a field."""

    code: str
    fields: dict
    lines: list

    def __getitem__(self, name):
        return self.fields[name]

    @property
    def records(self):
        return [json.loads(line) for line in self.lines]

    @property
    def values(self):
        return [record["value"] for record in self.records]


class Talker:
    """A bare socket that speaks the text protocol, with none of the project's client code."""

    def __init__(self, port, host="127.0.0.1"):
        self.socket = socket.create_connection((host, port), timeout=30)
        self.file = self.socket.makefile("rb")

    def send(self, *lines):
        self.socket.sendall(b"".join((line if isinstance(line, bytes) else line.encode()) + b"\n" for line in lines))

    def read(self):
        line = self.file.readline().decode()
        if not line:
            raise ConnectionError("the broker closed the connection")
        code, fields = re.fullmatch(r"(?:ERR )?([A-Z_]+) (\{.*\})\n", line).groups()
        fields = json.loads(fields)
        return Answer(code, fields, [self.file.readline().decode()[:-1] for _ in range(fields.get("lines", 0))])

    def ask(self, line):
        self.send(line)
        return self.read()

    def ok(self, line):
        answer = self.ask(line)
        assert answer.code == "OK", f"{line!r:.200} -> {answer}"
        return answer

    def close(self):
        self.file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


def ask(port, line):
    with Talker(port) as talker:
        return talker.ask(line)


class Brokers:
    """One or more KafkaServers in this process. Each keeps its port and directory across restarts.

    `settings` are BrokerConfig's, and `disks` maps node ids to the Disk that each should use.
    """

    def __init__(self, directory, count=1, disks=None, **settings):
        self.directory = Path(directory)
        self.ports = dict(enumerate(free_ports(count), 1))
        self.disks = disks or {}
        self.settings = {"timing": FAST, "enable_faults": True, **settings}
        self.servers = {}
        self._talkers = []

    @property
    def bootstrap(self):
        return ",".join(f"127.0.0.1:{port}" for port in self.ports.values())

    @property
    def port(self):
        return self.ports[1]

    def data_dir(self, node=1):
        return self.directory / f"node-{node}"

    def config(self, node, **changes):
        peers = {peer: ("127.0.0.1", port) for peer, port in self.ports.items()} if len(self.ports) > 1 else {}
        own = {"node_id": node, "port": self.ports[node], "data_dir": self.data_dir(node), "peers": peers}
        return BrokerConfig(**{**own, **self.settings, **changes})

    def start(self, *nodes, wait=True, **changes):
        nodes = nodes or list(self.ports)
        for node in nodes:
            self.servers[node] = KafkaServer(self.config(node, **changes), disk=self.disks.get(node))
            self.servers[node].start()
        for node in nodes if wait else ():
            assert self.servers[node].wait_until_ready(30), f"node {node} did not become ready"

    def stop(self, *nodes):
        """Cleanly, handing over first. With no arguments, all of them, without the handover."""
        if not nodes:
            self.crash(*self.servers)
        for node in nodes:
            self.servers.pop(node).stop()

    def crash(self, *nodes):
        """As the others see a crash: the node falls silent, with no handover. Its own files are closed properly."""
        for node in nodes:
            self.servers[node].broker.stopping.set()
        for node in nodes:
            self.servers.pop(node).stop()

    def restart(self, *nodes, **changes):
        self.stop(*nodes)
        self.start(*nodes, **changes)

    def talk(self, node=1):
        self._talkers.append(Talker(self.ports[node]))
        return self._talkers[-1]

    def ask(self, line, node=1):
        return ask(self.ports[node], line)

    def ok(self, line, node=1):
        with Talker(self.ports[node]) as talker:
            return talker.ok(line)

    def isolate(self, node):
        others = {other for other in self.ports if other != node}
        self.servers[node].broker.faults.apply("cut", ",".join(map(str, others)))

    def heal(self):
        for server in self.servers.values():
            server.broker.faults.apply("heal", None)

    def controller(self, among=None):
        """Waits until one of `among` (or of all running nodes) is in office."""
        nodes = among or list(self.servers)
        return wait_until(lambda: next((n for n in nodes if self.servers[n].broker.raft.status().ready), None))

    def partition(self, topic, number=0, node=None):
        """A row of DESCRIBE_TOPIC, as `node` or else the freshest running node sees it."""
        node = node or max(self.servers, key=lambda n: self.servers[n].broker.metadata.applied_index)
        return self.ok(f"DESCRIBE_TOPIC {topic}", node)["partitions"][number]

    def leader(self, topic, number=0, other_than=None):
        """Waits until a running node other than `other_than` leads the partition, and knows it."""

        def find():
            state = self.partition(topic, number)
            node = state["leader"]
            if node in self.servers and node != other_than and self.partition(topic, number, node)["leader"] == node:
                return node

        return wait_until(find)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception):
        for talker in self._talkers:
            talker.close()
        self.stop()


class ProcessBroker:
    """`python3 -m broker` as a real process. `output` has every line that it has printed, over all its runs."""

    def __init__(self, directory, *options):
        self.data_dir = Path(directory)
        [self.port] = free_ports(1)
        self.bootstrap = f"127.0.0.1:{self.port}"
        self.options = options
        self.output = []
        self.run = None

    def start(self):
        own = ["--port", str(self.port), "--data-dir", str(self.data_dir), "--admin-port", "off"]
        self.run = BrokerProcess([*own, *self.options], lambda event: self.output.extend(event.text.split("\n")))
        assert self.run.ready_or_exited.wait(60) and self.run.ready, self.output

    def kill(self):
        """kill -9."""
        self.run.finish(timeout=0)

    def stop(self):
        self.run.ask_to_stop()
        self.run.finish(timeout=30)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()
        assert not any("Traceback" in line for line in self.output), "\n".join(self.output)


def process_cluster(directory, count=3, options=FAST_OPTIONS, **more):
    """Real processes, as a context manager: see LocalCluster for kill, start, isolate, heal, leader and controller."""
    return LocalCluster(Path(directory), free_ports(count), options, **more)
