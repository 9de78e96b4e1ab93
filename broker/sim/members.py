"""A member of the group. It keeps the library's promise: a heartbeat names a generation only once the member has
stopped reading what that generation took away. But it may be slow about it, stall, vanish, and commit too late."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator

from broker.groups import changes as group_changes
from broker.groups.assignors import TopicPartition
from broker.groups.group import Group
from broker.metadata.model import Fields
from broker.sim.check_metadata import GROUP
from broker.sim.controller_server import Office
from broker.sim.node import PATIENCE, Cluster, SimBroker
from broker.sim.tasks import Process, T, Task
from client.errors import MiniKafkaError

SESSION_SECONDS = 3.0


class SimMember(Process):
    def __init__(self, cluster: Cluster, name: str, topics: list[str], assignor: str) -> None:
        super().__init__(cluster.world, cluster.network, address=0)
        self.name, self.topics = name, topics
        self.reading: dict[TopicPartition, int] = {}  # each with the last generation that assigned it
        self.leaving = False
        self._cluster, self._checker, self._assignor = cluster, cluster.metadata_checker, assignor
        self._who = {"group": GROUP, "member": name, "instance": f"run-of-{name}"}
        self._offsets: Iterator[int] = itertools.count(1000 * ord(name[0]))  # so that an offset names its commit
        self._tickets = itertools.count(1)

    def live(self) -> Task[None]:
        while not self.leaving:
            with contextlib.suppress(MiniKafkaError):
                yield from self._take_part()
            self._read({})
            yield self.sleep(0.2)
        with contextlib.suppress(MiniKafkaError):
            yield from self._request(lambda broker: broker.change("leave_group", {**self._who, "reason": "it left"}))

    def vanish(self) -> None:
        self.dead = True
        self._read({})

    def _take_part(self) -> Task[None]:
        """From a join until it leaves, or raises because it is out of the group."""
        terms = {"topics": self.topics, "session_ms": int(SESSION_SECONDS * 1000), "assignor": self._assignor}
        view = yield from self._request(functools.partial(self._join_at, {**self._who, **terms, "connection": None}))
        promised = view["generation"]
        while not self.leaving:
            assigned = {(topic, number) for topic, numbers in view["assignment"].items() for number in numbers}
            if self.reading and self.world.random.random() < (0.2 if assigned >= self.reading.keys() else 0.7):
                self.spawn(self._commit(view["generation"]))
            if assigned >= self.reading.keys() or self.world.random.random() < 0.6:  # else it is busy with a record
                if assigned - self.reading.keys():
                    self.spawn(self._read_offsets())
                self._read(dict.fromkeys(sorted(assigned), int(view["generation"])))
                promised = view["generation"]
            yield self.sleep(0.2, 0.8)
            try:
                view = yield from self._request(functools.partial(self._heartbeat_at, promised))
            except MiniKafkaError as error:
                if not error.retriable:
                    raise

    def _read(self, reading: dict[TopicPartition, int]) -> None:
        self.reading = reading
        self._checker.believes(self.name, reading)

    def _commit(self, generation: int) -> Task[None]:
        partitions = list(self.reading)
        offsets = [(topic, number, next(self._offsets)) for topic, number in partitions]
        data = {**self._who, "generation": generation, "offsets": offsets, "ticket": (self.name, next(self._tickets))}
        if self.world.random.random() < 0.3:
            yield self.sleep(0, 2.0)  # on a thread that is slow to send it
        with contextlib.suppress(MiniKafkaError):
            index = yield from self._request(lambda broker: broker.change("commit_offsets", data))
            self._checker.commit_acknowledged(partitions, index)

    def _read_offsets(self) -> Task[None]:
        def read(broker: SimBroker) -> Task[dict[TopicPartition, int]]:
            yield from broker.ask(Office.catch_up)
            return dict(broker.metadata.groups[GROUP].offsets)

        acknowledged = self._checker.acknowledged_commits()
        with contextlib.suppress(MiniKafkaError):
            self._checker.offsets_read((yield from self._request(read)), acknowledged)

    def _request(self, serve: Callable[[SimBroker], Task[T]]) -> Task[T]:
        broker = self._cluster.any_broker()
        return self.call(broker, lambda: serve(broker), PATIENCE)

    # What the broker does, as in groups/service.py

    def _join_at(self, data: Fields, broker: SimBroker) -> Task[Fields]:
        yield from broker.change("join_group", data)
        return self._group_at(broker, self._who).view(self.name)

    def _heartbeat_at(self, generation: int, broker: SimBroker) -> Task[Fields]:
        data = {**self._who, "generation": generation}
        yield from broker.ask(Office.heartbeat, data)
        if self._group_at(broker, data).releasable(self.name, generation):
            yield from broker.change("let_go", data)
        return self._group_at(broker, self._who).view(self.name)

    def _group_at(self, broker: SimBroker, data: Fields) -> Group:
        group_changes.check_member(broker.metadata, data)
        return broker.metadata.groups[GROUP]
