"""The faults. Each is a context manager that does its harm on entry and undoes it on exit, so they can overlap."""

import contextlib
import itertools
import random
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator

from broker.cli.local_cluster import LocalCluster
from chaos_run.clients import PLACES
from chaos_run.history import History
from chaos_run.members import Member
from client import MiniKafkaError
from client.commands import KafkaCommand

# A stopped broker cannot see its input end. So another process stops it, and wakes it when its own input ends.
_PAUSER = """
import contextlib, os, signal, sys
os.kill(int(sys.argv[1]), signal.SIGSTOP)
sys.stdin.read()
with contextlib.suppress(ProcessLookupError):
    os.kill(int(sys.argv[1]), signal.SIGCONT)
"""

Harm = Iterator[str]  # yields once, to say what was hit


class Faults:
    def __init__(self, cluster: LocalCluster, history: History, randomness: random.Random) -> None:
        self._cluster, self._history, self._random = cluster, history, randomness
        self._member_numbers = itertools.count(1)
        self.members: list[Member] = []
        kinds: dict[str, Callable[[], Harm]] = {
            "kill a leader": lambda: self._kill([self._leader()]),
            "kill the controller": lambda: self._kill([self._controller()]),
            "kill a member": self._kill_member,
            "isolate a leader": lambda: self._isolate(self._leader()),
            "kill every broker": lambda: self._kill(list(cluster.ports)),
            "pause a leader": lambda: self._pause(self._leader()),
            "isolate the controller": lambda: self._isolate(self._controller()),
            "pause the controller": lambda: self._pause(self._controller()),
            "kill a majority": lambda: self._kill(self._nodes(len(cluster.ports) // 2 + 1)),
            "cut one link": self._cut_link,
            "delay a broker": self._delay,
        }
        can_pause = hasattr(signal, "SIGSTOP")
        self.kinds = {
            name: contextlib.contextmanager(harm) for name, harm in kinds.items() if can_pause or "pause" not in name
        }

    def add_member(self, protocol: str) -> None:
        name = f"member-{next(self._member_numbers)}"
        self.members.append(Member(name, self._cluster.bootstrap, protocol, self._history))

    def _kill(self, nodes: list[int]) -> Harm:
        victims = [node for node in nodes if node in self._cluster.running()]
        self._cluster.kill(*victims)
        yield _names(victims)
        for node in victims:
            self._cluster.start(node)

    def _kill_member(self) -> Harm:
        member = self.members.pop(self._random.randrange(len(self.members)))
        member.kill()
        yield member.name
        self.add_member(member.protocol)

    def _pause(self, node: int) -> Harm:
        if node not in self._cluster.running():
            yield _names([])
            return
        pid = str(self._cluster.processes[node].process.pid)
        with subprocess.Popen([sys.executable, "-c", _PAUSER, pid], stdin=subprocess.PIPE, start_new_session=True):
            yield _names([node])

    def _isolate(self, node: int) -> Harm:
        return self._fault(node, "cut", ",".join(str(other) for other in self._cluster.ports if other != node))

    def _cut_link(self) -> Harm:
        node, other = self._nodes(2)
        return self._fault(node, "cut", str(other))

    def _delay(self) -> Harm:
        return self._fault(self._nodes(1)[0], "delay", str(self._random.choice((50, 200, 600, 5000))))

    def _fault(self, node: int, action: str, argument: str) -> Harm:
        try:
            self._cluster.ask(node, KafkaCommand.FAULT, action=action, argument=argument)
        except OSError:  # an overlapping fault has killed it
            yield _names([])
            return
        yield f"{_names([node])} ({action} {argument})"
        with contextlib.suppress(OSError):
            self._cluster.ask(node, KafkaCommand.FAULT, action="heal")

    def _leader(self) -> int:
        place, fallback = self._random.choice(PLACES), self._nodes(1)[0]
        with contextlib.suppress(LookupError, MiniKafkaError):
            return self._cluster.leader(*place) or fallback
        return fallback

    def _controller(self) -> int:
        fallback = self._nodes(1)[0]
        return self._cluster.controller() or fallback

    def _nodes(self, count: int) -> list[int]:
        return self._random.sample(list(self._cluster.ports), count)


def _names(nodes: list[int]) -> str:
    """Empty if the fault found nothing to hit."""
    return ", ".join(f"node {node}" for node in sorted(nodes))
