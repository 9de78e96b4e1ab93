"""A broker's life as the cluster sees it: it is admitted, opens its logs, registers, sends heartbeats, and leaves."""

import contextlib
from collections.abc import Callable

from broker.cluster.controller_client import ControllerClient
from broker.cluster.host import Host, Task
from broker.cluster.identity import Identity
from broker.config import REQUEST_SECONDS
from broker.metadata.model import Fields
from broker.replication.replica_manager import ReplicaManager
from client.errors import MiniKafkaError
from storage.data_directory import DataDirectory
from storage.events import EventKind


class _Stopping(Exception):
    """The broker was stopped before it had joined."""


class BrokerLifecycle:
    """One run of a broker, which the metadata tells from its other runs by a random `incarnation`.

    The broker must take no role until `join_task` has returned True. By then the controller knows which of its logs
    may have lost records, and so will not let those lead.

    It needs no lock. The "start-up" thread joins, then one thread sends heartbeats, and the stopping thread leaves.
    """

    def __init__(
        self, host: Host, controller: ControllerClient, data: DataDirectory, identity: Identity, manager: ReplicaManager
    ) -> None:
        self._host = host
        self._controller = controller
        self._data = data
        self._identity = identity
        self._manager = manager
        self._this_run = {"node_id": host.config.node_id, "incarnation": host.random_name(4)}
        self._registration: Fields = {}
        self._leaving = False
        self._last_error_code: str | None = None  # so that a long wait is reported once

    def join_task(self, hostname: str, port: int, admin_port: int | None) -> Task[bool]:
        """Register under these addresses. Returns True when the broker can serve, or False if it is stopped first."""
        self._registration = {
            **self._this_run,
            "host": hostname,
            "port": port,
            "admin_port": admin_port,
            "unverified": True,
        }
        try:
            yield from self._join_cluster()
            for record_type, request in self._manager.logs.topics_to_adopt(self._host.metadata):
                try:
                    yield from self._commit(record_type, request)
                except MiniKafkaError as error:
                    text = f"cannot adopt the directory of topic {request['topic']}: {error.message}"
                    self._host.events.warning(EventKind.NOTE, text)
            lost = self._manager.open_all()
            if changes := self._manager.epochs_to_raise():
                yield from self._commit("change_partitions", {"changes": changes})
            self._manager.logs.before_registering()
            yield from self._commit("register_broker", {**self._registration, "lost": lost})
        except _Stopping:
            return False
        self._manager.logs.after_registering()
        return True

    def heartbeat_task(self, connections: list[str]) -> Task[None]:
        """Tell the controller once that this broker is alive, and that these group members' connections are open."""
        host = self._host
        metadata, node = host.metadata, host.config.node_id
        # A node that cannot store Raft's records would never learn that it had been given a partition to lead.
        # So it stays silent, and is declared down.
        if self._leaving or (host.config.clustered and host.raft_status().problem):
            return
        with contextlib.suppress(MiniKafkaError, OSError):  # the next heartbeat is the retry
            if not self._is_admitted():
                self._identity.warn_once(f"another process, with another data directory, has become node {node}")
            elif metadata.brokers[node].incarnation != self._this_run["incarnation"]:
                # Our previous run's registration was delayed, and was committed after ours.
                data = {**self._registration, "lost": {}}
                yield from self._controller.change_task("register_broker", data, self._deadline())
            else:
                body = {**self._this_run, "connections": connections}
                yield from self._controller.ask_once_task("beat", body, host.now() + host.config.timing.broker_timeout)

    def leave_task(self) -> Task[None]:
        """Hand over this broker's partitions now, rather than leave them leaderless until it is missed."""
        self._leaving = True
        if self._host.is_stopping():  # too late: the connections to the others are closed
            return
        deadline = self._host.now() + 0.5
        with contextlib.suppress(MiniKafkaError):
            data = {**self._this_run, "reason": "it was stopped"}
            yield from self._controller.change_task("broker_down", data, deadline)
            # If we are the controller, this round of messages tells the others that the record is committed.
            yield from self._controller.catch_up_task(deadline)

    def _join_cluster(self) -> Task[None]:
        """Catch up with the metadata, have the data directory admitted, and mark it with the cluster's id."""
        host, node = self._host, self._host.config.node_id
        yield from self._retry(self._first_catch_up)
        if not self._is_admitted():
            yield from self._retry(self._ask_for_admission)
        if not host.config.clustered and host.metadata.directories.keys() != {node}:  # see --sole-survivor
            yield from self._commit("keep_one_broker", {"node_id": node})
        if host.metadata.cluster_id is None:
            yield from self._commit("create_cluster", {"cluster_id": host.random_name(8)})
        assert host.metadata.cluster_id is not None
        self._data.join_cluster(host.metadata.cluster_id)

    def _first_catch_up(self) -> Task[None]:
        """A wiped node cannot catch up until it is admitted, since the leader ignores its Raft messages (identity.py).
        But it does hear who the leader is, so it can ask for admission first."""
        if self._data.cluster_id is None:
            yield from self._ask_for_admission()
        yield from self._controller.catch_up_task(self._deadline())

    def _ask_for_admission(self) -> Task[None]:
        data = {"node_id": self._host.config.node_id, "directory_id": self._data.directory_id}
        return self._controller.ask_task("change", {"type": "admit_directory", "data": data}, self._deadline())

    def _is_admitted(self) -> bool:
        admitted = self._host.metadata.directories.get(self._host.config.node_id)
        return admitted is not None and admitted.directory_id == self._data.directory_id

    def _commit(self, record_type: str, data: Fields) -> Task[None]:
        return self._retry(lambda: self._controller.change_task(record_type, data, self._deadline()))

    def _retry(self, step: Callable[[], Task[object]]) -> Task[None]:
        """Repeat a step for as long as its error may pass. The other brokers may simply not have started yet."""
        host, config = self._host, self._host.config
        while not host.is_stopping():
            try:
                yield from step()
                return
            except MiniKafkaError as error:
                if not error.retriable and not (config.clustered and error.code == "STORAGE_ERROR"):
                    raise
                if error.code != self._last_error_code and not host.is_stopping():
                    self._last_error_code = error.code
                    needed = f"{len(config.voters) // 2 + 1} of the nodes {config.voters} must be running and connected"
                    reason = needed if error.retriable else error.message
                    host.events.warning(EventKind.NOTE, f"waiting for a controller: {reason}")
            yield host.wait_for(host.is_stopping, host.now() + config.timing.heartbeat)
        raise _Stopping

    def _deadline(self) -> float:
        return self._host.now() + REQUEST_SECONDS
