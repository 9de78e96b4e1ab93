"""Reaching the controller from any broker: a call if it is this one, a request to a peer if not."""

import threading
import time

from broker.cluster.controller_server import ControllerServer, no_controller
from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.config import BrokerConfig
from broker.metadata.model import Fields
from broker.runtime.threads import after, remaining
from client.errors import MiniKafkaError
from raft import RaftNode


class ControllerClient:
    """When a method returns, this broker's own metadata shows the outcome."""

    def __init__(
        self, config: BrokerConfig, store: MetadataCache, raft: RaftNode, office: ControllerServer, peers: Peers,
        stopping: threading.Event,
    ) -> None:  # fmt: skip
        self._config, self._store, self._raft, self._office, self._peers = config, store, raft, office, peers
        self._stopping = stopping

    def catch_up(self, deadline: float) -> None:
        """Apply everything that was committed before this call. A broker in a minority gets NO_CONTROLLER."""
        if self._config.clustered or not self._raft.status().ready:
            self.ask("catch_up", {}, deadline)

    def change(self, record_type: str, data: Fields, deadline: float) -> None:
        """Commit a record. It is sent only to a controller that has just shown that it has a majority, so that a
        minority says "nothing happened" rather than "outcome unknown"."""
        while True:
            self.catch_up(deadline)
            try:
                index = self.ask_once("change", {"type": record_type, "data": data}, deadline)
            except OSError:
                raise _unconfirmed("the controller did not answer") from None
            except MiniKafkaError as error:
                # A controller that cannot write steps down, so unless that disk is ours, the next one can do it.
                another_can = error.code == "STORAGE_ERROR" and not self._raft.status().problem
                if not (error.code == "NO_CONTROLLER" or another_can) or not self._pause(deadline):
                    raise
            else:
                if not self._wait_until_applied(index, deadline):
                    raise _unconfirmed("the controller accepted it, but this broker has not yet seen the result")
                return

    def change_here(self, record_type: str, data: Fields, deadline: float) -> None:
        """Commit a record only if this broker is the controller. One that was frozen and replaced meanwhile cannot."""
        self._office.answer("change", {"type": record_type, "data": data}, deadline)

    def ask(self, operation: str, body: Fields, deadline: float) -> None:
        """An operation that is safe to repeat. It is, until a few elections' time has gone by."""
        deadline = min(deadline, after(4 * self._config.timing.election_max))
        while True:
            try:
                if self._wait_until_applied(self.ask_once(operation, body, deadline), deadline):
                    return
            except OSError:
                pass
            except MiniKafkaError as error:
                if error.code not in ("NO_CONTROLLER", "OUTCOME_UNKNOWN"):
                    raise
            if not self._pause(deadline):
                problem = self._raft.status().problem
                raise no_controller() if problem is None else _own_trouble(problem)

    def ask_once(self, operation: str, body: Fields, deadline: float) -> int:
        """Raises OSError if the request was sent, or may have been, and no answer came."""
        status = self._raft.status()
        if status.leader is None and status.problem and not self._config.clustered:
            raise MiniKafkaError("STORAGE_ERROR", f"the controller {status.problem}")
        if status.leader is None:
            raise no_controller()
        if status.leader == self._config.node_id:
            return self._office.answer(operation, body, deadline)

        def deposed() -> bool:  # a frozen controller never answers, and never hangs up
            return self._raft.status().leader not in (None, status.leader)

        body = {**body, "seconds": remaining(deadline)}
        return int(self._peers.ask(status.leader, operation, body, deadline + 0.2, deposed)["index"])

    def _wait_until_applied(self, index: int, deadline: float) -> bool:
        return self._store.wait_for(lambda: self._store.metadata.applied_index >= index, deadline)

    def _pause(self, deadline: float) -> bool:
        """Wait for news of a controller, or a moment. False if there is no time left to try again."""
        before = self._raft.status()

        def news() -> bool:
            status = self._raft.status()
            return (status.leader, status.ready) != (before.leader, before.ready)

        self._store.wait_for(news, min(deadline, after(0.01 if before.ready else self._config.timing.heartbeat)))
        return time.monotonic() < deadline and not self._stopping.is_set()


def _own_trouble(problem: str) -> MiniKafkaError:
    return MiniKafkaError("NO_CONTROLLER", f"this broker cannot keep up with the metadata ({problem}); try another")


def _unconfirmed(reason: str) -> MiniKafkaError:
    return MiniKafkaError(
        "OUTCOME_UNKNOWN", f"{reason}, so the change may or may not be made; look before you try again"
    )
