"""LogManager: the partitions' directories. Which are ours, which may be deleted, and what each says of its log."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from broker.config import BrokerConfig
from broker.metadata.model import Proposal, Topic
from broker.metadata.names import name_problem
from broker.metadata.view import ClusterMetadata
from broker.runtime.fair_lock import FairLock
from storage import PartitionLog, StorageError, new_log
from storage.data_directory import OWN_DIRECTORY, DataDirectory
from storage.events import EventKind, EventLog
from storage.manifest import MANIFEST_NAME, read_manifests
from storage.partition_metadata import (
    CHECKPOINT_FILE,
    METADATA_FILE,
    REPAIRED_FILE,
    PartitionMetadata,
    detect_format,
    read_partition_metadata,
    write_partition_metadata,
)
from storage.segment import base_offsets

_PARTITION = re.compile(r"partition-(0|[1-9][0-9]{0,8})")
_UNSYNCED_FILE = "unsynced.json"  # is there while logs may hold writes that a power cut would lose


class LogManager:
    """Opens, adopts and removes the directories under the data directory, for ReplicaManager and on its thread.

    Invariant: records are deleted only if their directory's metadata file names this cluster, and the id and name of a
    deleted topic. The metadata is the truth about which topics exist, so none of this runs before it has caught up.
    """

    def __init__(self, config: BrokerConfig, data: DataDirectory, fair_lock: FairLock, events: EventLog) -> None:
        self._config = config
        self._data = data
        self._disk = data.disk
        self._fair_lock = fair_lock
        self._events = events
        self.stopped_uncleanly = self._disk.exists(data.own_path / _UNSYNCED_FILE)  # under --fsync never

    def path(self, topic: str, number: int) -> Path:
        return self._data.path / topic / f"partition-{number}"

    def exists(self, topic: str, number: int) -> bool:
        """An emptied directory counts as none: not even a manifest is left to say what it held."""
        try:
            return bool(self._disk.names(self.path(topic, number)))
        except OSError:
            return self._disk.exists(self.path(topic, number))

    # At start

    def topics_to_adopt(self, metadata: ClusterMetadata) -> list[Proposal]:
        """Finish interrupted deletions. On a single broker, return the records that take in prepared directories."""
        counts: dict[str, int] = {}
        formats: dict[str, str] = defaultdict(lambda: "json")
        for name, number in self._scan(metadata):
            path, topic = self.path(name, number), metadata.topics.get(name)
            with contextlib.suppress(OSError):  # if it matters, opening it will say what is wrong
                self.finish_deletion(name, number, metadata.deleted_topics)
                if (topic is None or number >= len(topic.partitions)) and base_offsets(self._disk, path):
                    if self._config.clustered or name_problem(name):
                        self._events.warning(
                            EventKind.NOTE, f"{path} is no partition of this cluster, and is left alone"
                        )
                    else:
                        counts[name] = max(counts.get(name, 0), number + 1)
                        if not new_log.is_torn(self._disk, path):
                            formats.setdefault(name, detect_format(self._disk, path))
        return [
            ("add_partitions", {"topic": name, "total": count})
            if name in metadata.topics
            else ("create_topic", {"topic": name, "partitions": count, "options": {"format": formats[name]}})
            for name, count in counts.items()
        ]

    def before_registering(self) -> None:
        """A killed broker may have made directories, and not synced their names. They are about to hold records."""
        with contextlib.suppress(OSError):
            for name in ["", *self._disk.names(self._data.path)]:
                with contextlib.suppress(OSError):
                    self._disk.sync_directory(self._data.path / name)
        if self._config.clustered and not self._config.fsync:
            self._data.write_json(_UNSYNCED_FILE, {"fsync": "never"})

    def after_registering(self) -> None:
        """The cluster has now been told of any doubt about the last run."""
        self.stopped_uncleanly = False
        if self._config.fsync:
            self.after_syncing_all()

    def after_syncing_all(self) -> None:
        if not self.stopped_uncleanly:
            with contextlib.suppress(OSError):
                self._disk.remove(self._data.own_path / _UNSYNCED_FILE)

    # One partition

    def open(self, topic: Topic, number: int, deleted: dict[str, str]) -> PartitionLog:
        """Open or create a partition's log. Raises StorageError or CorruptLogError."""
        path, config = self.path(topic.name, number), topic.config
        ours = PartitionMetadata(str(self._data.cluster_id), topic.topic_id, config.format)
        try:
            self._disk.make_directory(path)
            if new_log.is_new(self._disk, path):
                new_log.claim(self._disk, path, ours)
            else:
                self._claim_used(topic, number, ours, deleted)
        except OSError as error:
            raise StorageError(f"cannot create {path}: {error.strerror or error}") from error
        log_config = config.log_config(self._config.fsync)
        return PartitionLog(
            path, log_config, disk=self._disk, gate=self._fair_lock, events=self._events.named("storage")
        )

    def _claim_used(self, topic: Topic, number: int, ours: PartitionMetadata, deleted: dict[str, str]) -> None:
        """The directory holds this partition's log, or a deleted topic's, or one that may be adopted."""
        path = self.path(topic.name, number)
        self.finish_deletion(topic.name, number, deleted)
        if read_partition_metadata(self._disk, path) != ours:
            if self._disk.exists(path) and base_offsets(self._disk, path):
                self._check_adoptable(path, topic)
            write_partition_metadata(self._disk, path, ours)
        elif not any(read_manifests(self._disk, path).values()):  # it may be a new log that other files have joined
            new_log.sync_metadata(self._disk, path)

    def make_directories(self, topic: str, numbers: list[int]) -> None:
        """Make several with one fsync, where `open` would take one for each. If this fails, `open` will say why."""
        paths = [self.path(topic, number) for number in numbers]
        try:
            self._disk.make_directories(paths[0].parent, [path.name for path in paths])
        except OSError:
            for path in paths:  # they may never have been synced, and `open` would take them for durable
                with contextlib.suppress(OSError):
                    if not self._disk.names(path):
                        self._disk.remove(path)

    def was_repaired(self, topic: str, number: int) -> bool:
        return self._disk.exists(self.path(topic, number) / REPAIRED_FILE)

    def accept_repair(self, topic: str, number: int) -> None:
        with contextlib.suppress(OSError):
            self._disk.remove(self.path(topic, number) / REPAIRED_FILE)

    def read_checkpoint(self, topic: str, number: int) -> tuple[int | None, int]:
        """How far a replicated log was synced, if that is known, and how far it was committed."""
        try:
            synced, _, committed = self._disk.read(self.path(topic, number) / CHECKPOINT_FILE).partition(b" ")
            return int(synced), int(committed or 0)  # format 1 stored only the first
        except (OSError, ValueError):
            return None, 0

    def checkpoint_saver(self, topic: str, number: int) -> Callable[[int, int], None]:
        """A function that stores those two numbers. Any thread may call it."""
        path = self.path(topic, number) / CHECKPOINT_FILE

        def save(synced: int, committed: int) -> None:
            with contextlib.suppress(OSError):
                self._disk.overwrite(path, b"%020d %020d\n" % (synced, committed))

        return save

    def set_aside(self, topic: str, number: int) -> Path:
        """Move a damaged log's files into a subdirectory, so that an empty log can take its place."""
        path = self.path(topic, number)
        aside = next(
            name for name in (path / f"damaged-{n}" for n in itertools.count(1)) if not self._disk.exists(name)
        )
        self._disk.make_directory(aside)
        self._disk.remove(path / CHECKPOINT_FILE)
        self._disk.sync_directory(path)  # if we crash in mid-move, what is left must not pass for whole
        for name in reversed(self._disk.names(path)):  # newest first leaves a log with no hole
            if name[0].isdigit():
                self._disk.rename(path / name, aside / name)
        self._disk.sync_directory(path)
        for name in filter(MANIFEST_NAME.fullmatch, self._disk.names(path)):  # last: until now, it tells of any hole
            self._disk.rename(path / name, aside / name)
        self._disk.remove(path / REPAIRED_FILE)
        self._disk.sync_directory(path)
        return aside

    def finish_deletion(self, name: str, number: int, deleted: dict[str, str]) -> None:
        """Remove the directory if it is a deleted topic's, and the topic's own with the last of them.

        Its metadata file goes last, or a crash would leave a directory that the next start adopts.
        """
        if not self._is_of_deleted_topic(name, number, deleted):
            return
        path = self.path(name, number)
        for file in self._disk.names(path):
            if file != METADATA_FILE:
                self._disk.remove(path / file)
        self._disk.sync_directory(path)
        self._disk.remove(path)
        if not self._disk.names(path.parent):
            self._disk.remove(path.parent)

    def _is_of_deleted_topic(self, name: str, number: int, deleted: dict[str, str]) -> bool:
        path = self.path(name, number)
        owner = read_partition_metadata(self._disk, path)
        if owner is None:  # a new log's empty segment must not bring the topic back
            return name in deleted.values() and new_log.is_torn(self._disk, path)
        if owner.cluster_id != self._data.cluster_id or owner.topic_id not in deleted:
            return False
        return self.path(deleted[owner.topic_id], number) == path  # or somebody has copied it under another name

    def _check_adoptable(self, path: Path, topic: Topic) -> None:
        if self._config.clustered:
            raise StorageError(
                f"{path} holds a log that is not this topic's, and is left alone; move it out of the way"
            )
        if (found := detect_format(self._disk, path)) != topic.config.format:
            raise StorageError(
                f"{path} holds a {found} log, but the topic has format={topic.config.format}; move it away"
            )
        self._events.info(EventKind.RECOVERY, f"adopting {path}")

    def _scan(self, metadata: ClusterMetadata) -> Iterator[tuple[str, int]]:
        """The topic and number of each partition's directory.

        On Windows, a topic `Orders` lives in the directory of a deleted `orders` if another program held that open.
        There, paths that differ only in case are equal, so it is paths that are compared, here and in a deletion.
        """
        topic_at = {self._data.path / name: name for name in metadata.topics}
        for entry in self._disk.names(self._data.path):
            name = topic_at.get(self._data.path / entry, entry)
            try:
                children = [] if name == OWN_DIRECTORY else self._disk.names(self._data.path / name)
            except OSError:  # a plain file, or something like lost+found
                continue
            yield from ((name, int(match[1])) for match in map(_PARTITION.fullmatch, children) if match)
