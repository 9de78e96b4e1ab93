"""Two chores, each on a thread of its own: telling the controller what the replicas want, and cleaning logs."""

import contextlib
import logging
import threading
import time

from broker.cluster.controller_client import ControllerClient
from broker.cluster.metadata_cache import MetadataCache
from broker.config import REQUEST_SECONDS
from broker.replication.partition import Partition
from broker.replication.replica_manager import ReplicaManager
from broker.runtime.threads import after
from client.errors import MiniKafkaError
from storage import CorruptLogError, OffsetOutOfRangeError, StorageError
from storage.cleaning.cleaner import Cleaner

log = logging.getLogger("broker")


def send_proposals(replicas: ReplicaManager, store: MetadataCache, controller: ControllerClient, pause: float) -> None:
    """All partitions' changes go in one record. With none to send, wait for new roles, or for `pause` seconds."""
    with store.changed:
        alive = store.metadata.alive
    now, layout, changes = time.monotonic(), replicas.layout_index, []
    for replica in replicas.all():
        replica.checkpoint()
        changes += replica.proposals(alive, now)
    if changes:
        with contextlib.suppress(MiniKafkaError):  # a replica repeats its proposal until the metadata answers it
            controller.change("change_partitions", {"changes": changes}, after(REQUEST_SECONDS))
    replicas.wait_for_layout(layout + 1, after(pause))
    replicas.wait_for_layout(store.metadata.partitions_index, after(REQUEST_SECONDS))


class Cleaning:
    """Each replica cleans its own log, below its own high watermark. First it checks its files."""

    def __init__(self, replicas: ReplicaManager, stopping: threading.Event) -> None:
        self._replicas, self._stopping = replicas, stopping
        self._cleaners: dict[Partition, Cleaner] = {}
        self._failing: set[Partition] = set()

    def clean_all(self) -> None:
        self._check_files()
        self._cleaners = {
            replica: self._cleaners.get(replica) or Cleaner(replica.log)
            for replica in self._replicas.all()
            if replica.log is not None and replica.problem is None and _needs_cleaning(replica)
        }
        failing = set()
        for replica, cleaner in self._cleaners.items():
            try:
                cleaner.clean(replica.high_watermark, time.time_ns() // 1_000_000, self._stopping.is_set)
            except CorruptLogError as problem:
                replica.note_problem(problem)
            except (StorageError, OffsetOutOfRangeError) as error:
                failing.add(replica)
                if replica not in self._failing and replica.state is not None:
                    log.error("%s: cannot clean the log, and will keep trying: %s", replica.name, error)
        self._failing = failing

    def _check_files(self) -> None:
        for replica in self._replicas.all():
            try:
                if replica.log is not None and replica.problem is None:
                    replica.log.check_files()
            except CorruptLogError as problem:
                replica.note_problem(problem)
            except StorageError:
                pass  # closed just now, or the disk cannot say; the next round asks again


def _needs_cleaning(replica: Partition) -> bool:
    config = replica.topic.config
    return config.cleanup == "compact" or config.retention_ms is not None or config.retention_bytes is not None
