"""The Host of a real broker: the system's clock, and waits that block the calling thread."""

import secrets
import time
from contextlib import AbstractContextManager
from typing import Any

from broker.cluster.host import Condition
from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.peers import Peers
from broker.config import BrokerConfig
from broker.metadata.model import Fields
from broker.metadata.view import ClusterMetadata
from broker.runtime.threads import remaining
from raft import RaftNode
from storage.events import EventLog


class ThreadHost:
    """See Host for what each method means. It decides nothing and keeps no state, so any thread may call it."""

    def __init__(
        self, config: BrokerConfig, events: EventLog, cache: MetadataCache, raft: RaftNode, peers: Peers
    ) -> None:
        self.config = config
        self.events = events
        self.lock: AbstractContextManager[Any] = cache.changed
        self.now = time.monotonic
        self.is_stopping = cache.stopping.is_set
        self.raft_status = raft.status
        self.wake = cache.wake
        self.wait_for = cache.wait_for
        self._cache = cache
        self._raft = raft
        self._peers = peers

    @property
    def metadata(self) -> ClusterMetadata:
        return self._cache.metadata

    def random_name(self, size: int) -> str:
        return secrets.token_hex(size)

    def read_index(self, deadline: float) -> int:
        return self._raft.read_index(remaining(deadline))

    def propose(self, record_type: str, data: Fields, deadline: float) -> tuple[int, object]:
        return self._raft.propose(record_type, data, remaining(deadline))

    def ask_controller(self, node: int, operation: str, body: Fields, deadline: float, give_up: Condition) -> int:
        return int(self._peers.ask(node, operation, body, deadline, give_up)["index"])
