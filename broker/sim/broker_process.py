"""What a simulated broker offers to its replicas. It is apart so that partitions.py need not import node.py."""

import abc
from typing import Any, Protocol

from broker.config import Timing
from broker.metadata.model import Fields
from broker.metadata.view import ClusterMetadata
from broker.sim.check_records import Disk, RecordChecker
from broker.sim.tasks import Process, Signal, Task


class ClusterView(Protocol):
    """As much of the Cluster in node.py as a broker's replicas use."""

    voters: list[int]
    echoes: float
    record_checker: RecordChecker

    def broker(self, node: int) -> "BrokerProcess":
        """That node's latest run, which may be dead."""


class BrokerProcess(Process, abc.ABC):
    """The base class of SimBroker."""

    cluster: ClusterView
    node_id: int
    timing: Timing
    disk: Disk
    metadata: ClusterMetadata
    applied: Signal  # is set whenever `metadata` has changed
    partitions: Any  # its replicas, from partitions.py

    @abc.abstractmethod
    def change(self, record_type: str, data: Fields) -> Task[int]:
        """Commit a record through the controller, and return its index. Raises MiniKafkaError."""
