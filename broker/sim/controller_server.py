"""Being the controller. This mirrors cluster/office.py; each operation returns an index that shows its outcome."""

import contextlib
import json
from typing import TYPE_CHECKING, Any

from broker.groups import changes as group_changes
from broker.metadata import placement, records
from broker.metadata.controller import Controller
from broker.metadata.model import Fields
from broker.sim.tasks import Task, Wait
from client.errors import MiniKafkaError

if TYPE_CHECKING:
    from broker.sim.node import SimBroker

_MAX_PARTITIONS = 100


class Office:
    def __init__(self, broker: "SimBroker") -> None:
        self._broker, self._world = broker, broker.world
        self.rules: Controller | None = None
        self._term = 0
        self._last_leader: int | None = None

    def on_raft_change(self) -> None:
        status = self._broker.raft.status()
        assert status is not None
        if not status.ready:
            self.rules = None
        elif self.rules is None or status.term != self._term:
            name = f"term-{status.term}"
            self.rules = Controller(status.node_id, self._broker.timing, self._world.now, self._last_leader, name)
            self._term, self._last_leader = status.term, None
        if status.leader not in (None, status.node_id):
            self._last_leader = status.leader

    def tick(self) -> Task[None]:
        while True:
            yield self._broker.sleep(self._broker.timing.heartbeat)
            if self.rules is not None:
                with contextlib.suppress(MiniKafkaError):
                    for record_type, data in self.rules.decide(self._broker.metadata, self._world.now):
                        yield from self.change(record_type, data)

    def catch_up(self) -> Task[int]:
        index: int = yield from _from_raft(self._broker.raft.read_index)
        return index

    def change(self, record_type: str, data: Fields) -> Task[int]:
        rules, metadata, voters = self._in_office(), self._broker.metadata, self._broker.cluster.voters
        records.check_record(metadata, record_type, data)
        if record_type == "create_topic":
            topic_id = f"{data['topic']}-{metadata.applied_index}"
            data = placement.plan_topic(metadata, data, topic_id, voters, _MAX_PARTITIONS)
        elif record_type == "add_partitions":
            data = placement.plan_partitions(metadata, data, voters, _MAX_PARTITIONS)
        elif record_type == "join_group":
            rules.member_heard(metadata, data["group"], data["member"], self._world.now)
        stored = json.loads(json.dumps(rules.signed(metadata, data)))  # as in Raft's log, where a tuple is a list
        index, refusal = yield from _from_raft(lambda resume: self._broker.raft.propose(record_type, stored, resume))
        if refusal is not None:
            raise refusal
        return int(index)

    def beat(self, node: int, incarnation: str) -> Task[int]:
        self._in_office().broker_heard(self._broker.metadata, node, incarnation, (), self._world.now)
        yield from ()
        return self._broker.metadata.applied_index

    def heartbeat(self, data: Fields) -> Task[int]:
        rules, metadata = self._in_office(), self._broker.metadata
        group_changes.check_member(metadata, data)
        rules.member_heard(metadata, data["group"], data["member"], self._world.now)
        yield from ()
        return metadata.applied_index

    def _in_office(self) -> Controller:
        if self.rules is None:
            raise MiniKafkaError("NO_CONTROLLER", "this node is not the controller")
        return self.rules


def _from_raft(request: Wait) -> Task[Any]:
    outcome = yield request
    if isinstance(outcome, Exception):
        raise MiniKafkaError("OUTCOME_UNKNOWN", str(outcome))
    return outcome
