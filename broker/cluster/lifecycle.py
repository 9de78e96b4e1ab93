"""A broker's life as the cluster sees it: it introduces its directory, opens its logs, registers, and then beats."""

import contextlib
import logging
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING

from broker.config import REQUEST_SECONDS
from broker.metadata.model import Fields
from broker.runtime.threads import after
from client.errors import MiniKafkaError

if TYPE_CHECKING:
    from broker.broker import KafkaBroker

log = logging.getLogger("broker")


class _Stopping(Exception):
    pass


class BrokerLifecycle:
    def __init__(self, broker: "KafkaBroker", host: str, port: int, admin_port: int | None) -> None:
        self._broker = broker
        self._subject = {"node_id": broker.config.node_id, "incarnation": secrets.token_hex(4)}
        self._terms = {"host": host, "port": port, "admin_port": admin_port, "unverified": True}
        self._leaving = False
        self._waiting_for: str | None = None

    def join(self) -> bool:
        """Returns when the broker can serve, or False if it is stopped first."""
        broker = self._broker
        try:
            self._introduce()
            for wish in broker.logs.topics_to_adopt(broker.metadata):
                try:
                    self._insist(*wish)
                except MiniKafkaError as refusal:
                    log.warning("cannot adopt the directory of topic %s: %s", wish[1]["topic"], refusal.message)
            lost = broker.replica_manager.open_all()
            if raises := broker.replica_manager.epochs_to_raise():
                self._insist("change_partitions", {"changes": raises})
            broker.logs.before_registering()
            self._insist("register_broker", {**self._subject, **self._terms, "lost": lost})
        except _Stopping:
            return False
        broker.logs.after_registering()
        broker.metadata_cache.announce = True
        return True

    def beat(self) -> None:
        broker = self._broker
        metadata, node = broker.metadata, broker.config.node_id
        # A node that cannot store Raft's records would never learn that it had been given a partition to lead.
        if self._leaving or (broker.config.clustered and broker.raft.status().problem):
            return
        with contextlib.suppress(MiniKafkaError, OSError):  # the controller draws its own conclusions from silence
            if metadata.directories[node].directory_id != broker.data.directory_id:
                broker.identity.say_once(f"another process, with another data directory, has become node {node}")
            elif metadata.brokers[node].incarnation != self._subject["incarnation"]:
                data = {**self._subject, **self._terms, "lost": {}}  # our previous run's record landed after ours
                broker.controller.change("register_broker", data, after(REQUEST_SECONDS))
            else:
                body = {**self._subject, "connections": broker.groups.open_connections()}
                broker.controller.ask_once("beat", body, after(broker.config.timing.broker_timeout))

    def leave(self) -> None:
        """Hand over this broker's partitions now, rather than leave them leaderless until it is missed."""
        self._leaving = True
        if self._broker.stopping.is_set():  # too late: the links to the others are closed
            return
        controller, deadline = self._broker.controller, after(0.5)
        with contextlib.suppress(MiniKafkaError):
            controller.change("broker_down", {**self._subject, "reason": "it was stopped"}, deadline)
            controller.catch_up(deadline)  # if we are the controller, this round tells the others that it is committed

    def _introduce(self) -> None:
        broker = self._broker
        node = broker.config.node_id

        def admit() -> None:
            admission = {"node_id": node, "directory_id": broker.data.directory_id}
            broker.controller.ask("change", {"type": "admit_directory", "data": admission}, after(REQUEST_SECONDS))

        def catch_up() -> None:
            """A wiped node cannot catch up first, since the leader does not hear it. But it hears who the leader is."""
            if broker.data.cluster_id is None:
                admit()
            broker.controller.catch_up(after(REQUEST_SECONDS))

        self._retry(catch_up)
        known = broker.metadata.directories.get(node)
        if known is None or known.directory_id != broker.data.directory_id:
            self._retry(admit)
        if not broker.config.clustered and broker.metadata.directories.keys() != {node}:
            self._insist("keep_one_broker", {"node_id": node})
        if broker.metadata.cluster_id is None:
            self._insist("create_cluster", {"cluster_id": secrets.token_hex(8)})
        assert broker.metadata.cluster_id is not None
        broker.data.join_cluster(broker.metadata.cluster_id)

    def _insist(self, record_type: str, data: Fields) -> None:
        self._retry(lambda: self._broker.controller.change(record_type, data, after(REQUEST_SECONDS)))

    def _retry(self, step: Callable[[], object]) -> None:
        config, stopping = self._broker.config, self._broker.background.stopping
        while not stopping.is_set():
            try:
                step()
                return
            except MiniKafkaError as error:
                if not error.retriable and not (config.clustered and error.code == "STORAGE_ERROR"):
                    raise
                if error.code != self._waiting_for and not stopping.is_set():
                    self._waiting_for = error.code
                    majority = (
                        f"{len(config.voters) // 2 + 1} of the nodes {config.voters} must be running and connected"
                    )
                    log.warning("waiting for a controller: %s", majority if error.retriable else error.message)
                stopping.wait(config.timing.heartbeat)
        raise _Stopping
