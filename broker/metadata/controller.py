"""The controller's decisions: signs of life and the time go in, proposals come out.

The Raft leader is the controller. When it last heard from whom is not replicated, so each new controller starts every
timer afresh. That can delay a verdict, but never hastens one.
"""

from collections.abc import Iterable

from broker.config import Timing
from broker.metadata import elections
from broker.metadata.model import Fields, Proposal
from broker.metadata.view import ClusterMetadata


class Controller:
    """One term of office, with a random `name`. `predecessor` is the controller that this node last followed."""

    def __init__(
        self, node_id: int, timing: Timing, now: float, predecessor: int | None = None, name: str = ""
    ) -> None:
        self.node_id = node_id
        self._name = name
        self._timing = timing
        self._last_decided = now
        self._brokers: dict[int, tuple[str | None, float]] = {}  # the incarnation last heard from, and when
        self._returned: set[int] = set()
        self._members: dict[tuple[str, str, int], float] = {}  # by group, member and the generation it joined in
        self._connections: dict[str, float] = {}
        self._due_since: dict[tuple[str, int, str], float] = {}  # by topic id, partition and change
        if predecessor is not None:  # its silence is why there was an election, so that much of its time has run
            self._brokers[predecessor] = (None, now - min(timing.election_min, timing.broker_timeout / 2))

    def signed(self, metadata: ClusterMetadata, data: Fields) -> Fields:
        """A record's data as it should be proposed: this controller's first carries its name. See history.py."""
        return data if metadata.history.latest == self._name else {**data, "new_controller": self._name}

    def broker_heard(
        self, metadata: ClusterMetadata, node: int, incarnation: str, connections: Iterable[str], now: float
    ) -> None:
        """A broker's beat. It also vouches for the connections that it holds for group members."""
        broker = metadata.brokers.get(node)
        if broker is not None and broker.incarnation == incarnation:
            self._brokers[node] = (incarnation, now)
            self._connections.update(dict.fromkeys(connections, now))
            if not broker.alive:
                self._returned.add(node)

    def member_heard(self, metadata: ClusterMetadata, group: str, member: str, now: float) -> None:
        if group in metadata.groups and member in metadata.groups[group].members:
            self._members[group, member, metadata.groups[group].members[member].joined] = now

    def decide(self, metadata: ClusterMetadata, now: float) -> list[Proposal]:
        """Call this about once a Raft heartbeat. A proposal that is lost is simply made again."""
        if now - self._last_decided > self._timing.broker_timeout / 2:
            self._forgive(now - self._last_decided, now)  # we were the one asleep, and could hear nobody
        self._last_decided = now
        return [*self._judge_brokers(metadata, now), *self._expire_members(metadata, now), *self._elect(metadata, now)]

    def _forgive(self, seconds: float, now: float) -> None:
        self._brokers = {node: (run, min(now, heard + seconds)) for node, (run, heard) in self._brokers.items()}
        self._members = {key: min(now, heard + seconds) for key, heard in self._members.items()}

    def _judge_brokers(self, metadata: ClusterMetadata, now: float) -> list[Proposal]:
        proposals: list[Proposal] = []
        for node, broker in metadata.brokers.items():
            incarnation, heard = self._brokers.setdefault(node, (broker.incarnation, now))
            if incarnation not in (None, broker.incarnation):
                _, heard = self._brokers[node] = (broker.incarnation, now)  # registering is a sign of life
            elif incarnation is None:
                self._brokers[node] = (broker.incarnation, heard)
            subject = {"node_id": node, "incarnation": broker.incarnation}
            if broker.alive and node != self.node_id and now - heard > self._timing.broker_timeout:
                proposals.append(("broker_down", {**subject, "reason": "it has gone silent"}))
            elif not broker.alive and node in self._returned:
                proposals.append(("broker_up", subject))
        self._returned.clear()
        return proposals

    def _expire_members(self, metadata: ClusterMetadata, now: float) -> list[Proposal]:
        proposals: list[Proposal] = []
        heard_from: dict[tuple[str, str, int], float] = {}
        for group in metadata.groups.values():
            for name, member in group.members.items():
                key = (group.name, name, member.joined)
                heard = max(self._members.get(key, now), self._connections.get(member.connection or "", -1e18))
                heard_from[key] = heard
                session = self._timing.connection_session if member.session_ms is None else member.session_ms / 1000
                if now - heard > session:
                    leaving = {"group": group.name, "member": name, "joined": member.joined, "reason": "timed out"}
                    proposals.append(("leave_group", leaving))
        self._members, self._connections = heard_from, {}
        return proposals

    def _elect(self, metadata: ClusterMetadata, now: float) -> list[Proposal]:
        """The two elections that come only after a wait: a preferred leader's, and a lone unverified replica's."""
        alive, changes = metadata.alive, []
        due_before, self._due_since = self._due_since, {}
        for topic, number, state in metadata.partitions():
            if elections.preferred_can_lead(state, alive):
                change, wait = "preferred_leader", self._timing.preferred_leader
            elif elections.is_waiting_for_the_dead(state, alive):
                change, wait = "stop_waiting", self._timing.restart_wait
            else:
                continue
            key = (topic.topic_id, number, change)
            self._due_since[key] = due_before.get(key, now)
            if now - self._due_since[key] >= wait:
                partition = {"topic": topic.name, "topic_id": topic.topic_id, "partition": number}
                changes.append({**partition, "change": change, "epoch": state.epoch})
        return [("change_partitions", {"changes": changes})] if changes else []
