"""Several nodes, the faults that befall them, and a client that finds the node which can answer.

Nothing here assumes a design. Any node may serve a request, pass it on or refuse it, and a partition's leader need not
be Raft's. A refusal's address is never followed, since it may be one of our own links; its `leader` is.
"""

import functools
import itertools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from labkit.project.client import Client, NoReply
from labkit.project.history import History, Write
from labkit.project.network import HOST, Link
from labkit.project.node import Node
from labkit.project.replies import Record, Reply, expect_records, read_log
from labkit.project.transcript import clip
from labkit.project.trial import Failed, Trial

# "Not here" or "not now". The last three are what a node says that has not heard the news.
TRY_AGAIN = (
    *("NOT_LEADER", "NO_LEADER", "NO_CONTROLLER", "NOT_ENOUGH_REPLICAS", "OUTCOME_UNKNOWN"),
    *("UNKNOWN_TOPIC", "UNKNOWN_PARTITION", "OFFSET_OUT_OF_RANGE"),
)


class Status(NamedTuple):
    state: str
    term: int
    controller: int | None
    voted_for: int | None


class Cluster:
    def __init__(self, t: Trial, size: int = 3, first_id: int = 1) -> None:
        """Not yet started. A stage's second cluster needs ids of its own."""
        self.t = t
        self.ids = list(range(first_id, first_id + size))
        self.nodes = {node: Node(t, node) for node in self.ids}
        self.on_status: Callable[[int, Status], None] = lambda node, status: None
        self._links = {}
        for source, target in itertools.permutations(self.ids, 2):
            self._links[source, target] = link = Link(self.nodes[target].port)
            t.cleanup.callback(link.close)
        for node in self.nodes.values():
            ports = {peer: node.port if peer == node.id else self._links[node.id, peer].port for peer in self.ids}
            peers = ",".join(f"{peer}={HOST}:{port}" for peer, port in ports.items())
            node.flags += ["--node-id", str(node.id), "--peers", peers]
        self._asker = Session(self)

    def others(self, *nodes: int) -> list[int]:
        return [node for node in self.ids if node not in nodes]

    # Faults

    def start(self, *nodes: int) -> "Cluster":
        """These nodes, or else all that are down."""
        down = nodes or [node for node in self.ids if not self.nodes[node].running]
        if down:
            self.t.transcript.add("fault", f"start {_spoken(down)}")
            self.t.together([self.nodes[node].start for node in down])
        return self

    def kill(self, *nodes: int) -> None:
        self.t.together([self.nodes[node].kill for node in nodes])

    def cut(self, side: Collection[int], other_side: Collection[int] | None = None) -> None:
        """In both directions, from `other_side` or else from all the rest. Cuts add up."""
        other_side = other_side or self.others(*side)
        for one, other in itertools.product(side, other_side):
            self._links[one, other].cut()
            self._links[other, one].cut()
        self.t.transcript.add("fault", f"cut {_spoken(side)} off from {_spoken(other_side)}")

    def heal(self) -> None:
        self.t.transcript.add("fault", "heal every cut")
        for link in self._links.values():
            link.heal()

    def mend(self) -> None:
        """Undo every fault: heal the cuts, if there are any, and start the nodes that are down."""
        if any(link.is_cut for link in self._links.values()):
            self.heal()
        self.start()

    # Raft, as seen from outside

    def status(self, node: int) -> Status:
        """Threads may ask different nodes at once."""

        def attempt() -> Reply | None:
            reply = self._asker.attempt(node, "RAFT_STATUS", self.t.timeout)
            return None if reply is None or reply.code in TRY_AGAIN else reply

        reply = self.t.eventually(attempt, f"node {node} does not answer RAFT_STATUS", self.t.timeout)
        state = reply.expect(node_id=node).get("state", str)
        if state not in ("FOLLOWER", "CANDIDATE", "LEADER"):
            raise reply.wrong('"state" should be FOLLOWER, CANDIDATE or LEADER')
        controller, voted_for = reply.get_or_null("controller", int), reply.get_or_null("voted_for", int)
        status = Status(state, reply.get("term", int), controller, voted_for)
        self.on_status(node, status)
        return status

    def agreement(self, among: Collection[int]) -> Status | None:
        """The leader's status, if just now one of these nodes leads and the rest follow it."""
        statuses = {node: self.status(node) for node in among}
        leaders = [node for node, status in statuses.items() if status.state == "LEADER"]
        if len(leaders) != 1:
            return None
        leading = statuses[leaders[0]]
        agreed = all((status.term, status.controller) == (leading.term, leaders[0]) for status in statuses.values())
        return leading if agreed else None

    def controller(self, among: Collection[int] | None = None) -> int:
        """Wait until these nodes, or else all, agree on a leader among themselves."""
        nodes = among or self.ids
        agreed = self.t.eventually(lambda: self.agreement(nodes), f"{_spoken(nodes)} do not agree on a leader")
        assert agreed.controller is not None
        return agreed.controller


class Session:
    """One client of a cluster, with a connection to each node."""

    def __init__(self, cluster: Cluster, node: int | None = None, first_wait: float | None = None) -> None:
        """With `first_wait`, it soon gives up on a silent node and tries the next; but waits longer each time."""
        self._cluster = cluster
        self._t = cluster.t
        self._first_wait = first_wait or cluster.t.timeout
        self._wait = self._first_wait
        self._hint: Any = None  # the leader that the last refusal named
        self._clients: dict[int, Client] = {}
        self.node = node or cluster.ids[0]  # the one to ask first: after `insist`, the one that answered

    def attempt(self, node: int, request: str, seconds: float) -> Reply | None:
        """One try. None means that no answer came, so it may or may not have taken effect."""
        try:
            if node in self._clients and not self._clients[node].is_silent_for(0.0001):  # the node has restarted
                self._clients.pop(node).close()
            if node not in self._clients:
                self._clients[node] = self._cluster.nodes[node].connect()
            self._clients[node].send(request)
            return self._clients[node].read(seconds)
        except NoReply:
            self._t.check()
            if node in self._clients:
                self._clients.pop(node).close()
            return None

    def tries(self, what: str, among: Collection[int] | None = None) -> Iterator[Callable[[str], Reply | None]]:
        """For as long as the caller goes on: a function that sends a request to the next node worth asking."""
        nodes = list(among or self._cluster.ids)
        deadline = time.monotonic() + self._t.long_timeout
        self._wait = self._first_wait
        for turn in itertools.count(nodes.index(self.node) if self.node in nodes else 0):
            # Hints can be stale and lead round in a circle, so every node gets its turn whatever they say.
            self.node = nodes[turn % len(nodes)]
            self._hint = None
            if self._cluster.nodes[self.node].running:
                yield self._send
            if self._hint in nodes:
                self.node = int(self._hint)
                yield self._send
            problem = f"after {self._t.long_timeout:g} s, none of {_spoken(nodes)} has carried out {what}"
            self._t.require(time.monotonic() < deadline, problem)
            self._t.pause(0.05)

    def _send(self, request: str) -> Reply | None:
        started = time.monotonic()
        reply = self.attempt(self.node, request, self._wait)
        if time.monotonic() - started >= self._wait:
            self._wait = min(2 * self._wait, self._t.timeout)
        if reply is not None and reply.code not in ("OK", "TOPIC_EXISTS", *TRY_AGAIN):
            reply.expect("OK")
        if reply is not None and reply.code == "NOT_LEADER":
            self._hint = reply.fields.get("leader")
        return reply

    def insist(self, request: str, among: Collection[int] | None = None, write: Write | None = None) -> Reply:
        """Send a request that is safe to repeat until it is carried out. `write` hears of each try."""
        unsure = False
        for send in self.tries(f"`{clip(request, 100)}`", among):
            reply = send(request)
            if write is not None:
                write.hear(reply)
            unsure = unsure or reply is None or reply.code == "OUTCOME_UNKNOWN"
            if reply is not None and reply.code not in TRY_AGAIN:
                # TOPIC_EXISTS is as good as OK if an earlier try may have made the topic.
                return reply if unsure else reply.expect("OK")
        raise AssertionError("the tries end only by raising")

    def read_whole_log(
        self, topic: str, partition: int, history: History, among: Collection[int] | None = None
    ) -> list[Record]:
        """A leader that has just been replaced shows an old end, so ask around until the last write is there."""
        nodes = itertools.cycle(among or self._cluster.ids)
        deadline = time.monotonic() + self._t.timeout
        while True:
            log = read_log(functools.partial(self.insist, among=among), topic, partition)
            if len(log) >= history.end(partition) or time.monotonic() > deadline:
                return log
            self.node = next(nodes)
            self._t.pause(0.1)

    def expect_copy(self, node: int, topic: str, partition: int, log: Sequence[Record]) -> None:
        """Wait until this node's own copy begins with `log`. A write whose outcome was unknown may yet follow it."""
        wanted = [{name: record[name] for name in ("offset", "timestamp", "key", "value")} for record in log]
        deadline = time.monotonic() + self._t.long_timeout
        while True:
            copy = read_log(functools.partial(self.insist, among=[node]), topic, partition, options=" local=true")
            try:
                what = f"after {self._t.long_timeout:g} s, node {node}'s copy of partition {partition}"
                return expect_records(copy[: len(wanted)], wanted, what)
            except Failed:
                if time.monotonic() > deadline:
                    raise
            self._t.pause(0.1)


def _spoken(nodes: Collection[int]) -> str:
    return f"node{'s' * (len(nodes) > 1)} {', '.join(map(str, sorted(nodes)))}"
