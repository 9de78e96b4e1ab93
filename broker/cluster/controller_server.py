"""Being the controller: answering other brokers, and proposing what the rules in metadata/controller.py decide."""

import contextlib
import secrets
import threading
import time

from broker.cluster.metadata_cache import MetadataCache
from broker.config import BrokerConfig
from broker.groups import changes as group_changes
from broker.metadata import placement, tickets
from broker.metadata.controller import Controller
from broker.metadata.model import Fields
from broker.metadata.records import check_record
from broker.runtime.threads import after, remaining
from client.errors import MiniKafkaError
from raft import NotLeaderError, OutcomeUnknownError, RaftNode, RaftStatus
from storage import StorageError

OPERATIONS = ("catch_up", "change", "beat", "heartbeat")


class ControllerServer:
    """Every broker has one. It answers NO_CONTROLLER unless this node leads Raft. The store's lock guards `_rules`."""

    def __init__(self, config: BrokerConfig, store: MetadataCache, raft: RaftNode) -> None:
        self._config, self._store, self._raft = config, store, raft
        self._rules: Controller | None = None
        self._term = 0
        self._last_leader: int | None = None
        self._placing = threading.Lock()  # one placement at a time, so that each sees the load that the last one added

    def on_raft_change(self, status: RaftStatus) -> None:
        with self._store.changed:
            if not status.ready:
                self._rules = None
            elif self._rules is None or status.term != self._term:
                name, timing = secrets.token_hex(4), self._config.timing
                self._rules = Controller(status.node_id, timing, time.monotonic(), self._last_leader, name)
                self._term, self._last_leader = status.term, None
            if status.leader not in (None, status.node_id):
                self._last_leader = status.leader
            self._store.changed.notify_all()

    def answer(self, operation: str, body: Fields, deadline: float) -> int:
        """Do one of OPERATIONS. Returns an index: once the asker has applied that far, it sees the outcome."""
        try:
            if operation == "catch_up":
                return self._raft.read_index(remaining(deadline))
            if operation == "change":
                return self._change(body["type"], body["data"], deadline)
            return self._beat(body) if operation == "beat" else self._heartbeat(body)
        except NotLeaderError:
            raise no_controller() from None
        except OutcomeUnknownError as error:
            raise MiniKafkaError("OUTCOME_UNKNOWN", f"{error}; look before you try again") from None
        except ValueError as error:  # more than one record can hold
            raise MiniKafkaError("TOO_LARGE", f"{error}; change less at once") from None
        except StorageError as error:
            raise MiniKafkaError("STORAGE_ERROR", f"the controller {error}") from None

    def tick(self) -> None:
        """Wait for office, then act on the timers."""
        if not self._store.wait_for(lambda: self._rules, after(60)):
            return
        with self._store.changed:
            proposals = self._rules.decide(self._store.metadata, time.monotonic()) if self._rules else []
        with contextlib.suppress(MiniKafkaError):  # whatever is still true will be decided again
            for record_type, data in proposals:
                self.answer("change", {"type": record_type, "data": data}, after(self._config.timing.election_max))

    def _in_office(self) -> Controller:
        if self._rules is None:
            raise no_controller()
        return self._rules

    def _change(self, record_type: str, data: Fields, deadline: float) -> int:
        try:
            if record_type in ("create_topic", "add_partitions"):
                return self._place_and_propose(record_type, data, deadline)
            return self._propose(record_type, data, deadline)
        except MiniKafkaError as refusal:
            # The client will take this for its answer, so its earlier tries must not succeed behind its back.
            if not refusal.retriable and tickets.skips_a_try(self._store.metadata, data):
                self._propose("no_op", {"ticket": data["ticket"]}, deadline)
            raise

    def _place_and_propose(self, record_type: str, data: Fields, deadline: float) -> int:
        if not self._placing.acquire(timeout=remaining(deadline)):
            raise no_controller()
        try:
            voters, limit = self._config.voters, self._config.max_partitions
            with self._store.changed:
                metadata = self._store.metadata
                self._in_office()
                check_record(metadata, record_type, data)
                if record_type == "create_topic":
                    data = placement.plan_topic(metadata, data, secrets.token_hex(8), voters, limit)
                else:
                    data = placement.plan_partitions(metadata, data, voters, limit)
            return self._propose(record_type, data, deadline)
        finally:
            self._placing.release()

    def _propose(self, record_type: str, data: Fields, deadline: float) -> int:
        with self._store.changed:
            rules = self._in_office()
            check_record(self._store.metadata, record_type, data)
            if record_type == "join_group":
                rules.member_heard(self._store.metadata, data["group"], data["member"], time.monotonic())
            data = rules.signed(self._store.metadata, data)
        index, refusal = self._raft.propose(record_type, data, remaining(deadline))
        if isinstance(refusal, MiniKafkaError):
            raise refusal
        return index

    def _beat(self, body: Fields) -> int:
        with self._store.changed:
            metadata, now = self._store.metadata, time.monotonic()
            self._in_office().broker_heard(metadata, body["node_id"], body["incarnation"], body["connections"], now)
            return metadata.applied_index

    def _heartbeat(self, body: Fields) -> int:
        """It only restarts a timer. Letting go of partitions is a change like any other."""
        with self._store.changed:
            metadata, rules = self._store.metadata, self._in_office()
            group_changes.check_member(metadata, body)
            rules.member_heard(metadata, body["group"], body["member"], time.monotonic())
            return metadata.applied_index


def no_controller() -> MiniKafkaError:
    return MiniKafkaError(
        "NO_CONTROLLER",
        "no controller can be reached from this broker: an election is under way, or it is cut off from the majority; "
        "try again, or at another broker (RAFT_STATUS shows what this one knows)",
    )
