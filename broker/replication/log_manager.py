"""Partition directories: which are ours, which may be deleted, and whether the log in one can be trusted.

The metadata is the truth about which topics exist, so none of this runs before it has caught up. A directory is deleted
only if it bears our cluster's mark, and the id and name of a deleted topic.
"""

import contextlib
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from broker.cluster.metadata_cache import MetadataCache
from broker.config import BrokerConfig
from broker.metadata.model import Proposal, Topic
from broker.metadata.names import name_problem
from storage import LogConfig, PartitionLog, StorageError
from storage.data_directory import OWN_DIRECTORY, DataDirectory
from storage.manifest import MANIFEST_NAME
from storage.partition_metadata import (
    METADATA_FILE,
    REPAIRED_FILE,
    PartitionMetadata,
    detect_format,
    read_partition_metadata,
    write_partition_metadata,
)
from storage.segment import CpuLock, base_offsets

log = logging.getLogger("broker")

_PARTITION = re.compile(r"partition-(0|[1-9][0-9]{0,8})")
_SYNCED_FILE = "synced"  # how far a replicated log was synced, and committed: lower bounds, as this file is not synced
_UNSYNCED_NOTE = "unsynced.json"  # is there while logs may hold writes that a power cut would lose


class LogManager:
    def __init__(self, config: BrokerConfig, data: DataDirectory, gate: CpuLock) -> None:
        self._config, self._data, self._disk, self._gate = config, data, data.disk, gate
        self._unclean = self._disk.exists(data.own_path / _UNSYNCED_NOTE)

    def path(self, topic: str, number: int) -> Path:
        return self._data.path / topic / f"partition-{number}"

    def exists(self, topic: str, number: int) -> bool:
        """An emptied directory counts as none: not even a manifest is left to say what it held."""
        try:
            return bool(self._disk.names(self.path(topic, number)))
        except OSError:
            return self._disk.exists(self.path(topic, number))

    # At start

    def topics_to_adopt(self, store: MetadataCache) -> list[Proposal]:
        """Finish interrupted deletions. Then, on a single broker, the records that would take in prepared
        directories."""
        counts: dict[str, int] = {}
        formats: dict[str, str] = {}
        metadata = store.metadata
        for name, number in self._scan():
            path, topic = self.path(name, number), metadata.topics.get(name)
            with contextlib.suppress(OSError):  # if it matters, opening it will say what is wrong
                self.finish_deletion(name, number, metadata.deleted_topics)
                if (topic is None or number >= len(topic.partitions)) and base_offsets(self._disk, path):
                    if self._config.clustered or name_problem(name):
                        log.warning("%s is no partition of this cluster, and is left alone", path)
                    else:
                        counts[name] = max(counts.get(name, 0), number + 1)
                        formats.setdefault(name, detect_format(self._disk, path))
        return [
            ("add_partitions", {"topic": name, "total": count})
            if name in metadata.topics
            else ("create_topic", {"topic": name, "partitions": count, "options": {"format": formats[name]}})
            for name, count in counts.items()
        ]

    def note_running(self) -> None:
        if self._config.clustered and not self._config.fsync:
            self._data.write_json(_UNSYNCED_NOTE, {"fsync": "never"})

    def note_registered(self) -> None:
        """The cluster has now been told of any doubt about the last run."""
        self._unclean = False
        if self._config.fsync:
            self.note_all_synced()

    def note_all_synced(self) -> None:
        if not self._unclean:
            with contextlib.suppress(OSError):
                self._disk.remove(self._data.own_path / _UNSYNCED_NOTE)

    # One partition

    def open(self, topic: Topic, number: int, deleted: dict[str, str]) -> PartitionLog:
        """Open or create a partition's log. Raises StorageError or CorruptLogError."""
        path, config = self.path(topic.name, number), topic.config
        ours = PartitionMetadata(str(self._data.cluster_id), topic.topic_id, config.format)
        try:
            self.finish_deletion(topic.name, number, deleted)
            if read_partition_metadata(self._disk, path) != ours:
                if self._disk.exists(path) and base_offsets(self._disk, path):
                    self._check_adoptable(path, topic)
                write_partition_metadata(self._disk, path, ours)
        except OSError as error:
            raise StorageError(f"cannot create {path}: {error.strerror or error}") from error
        settings = {name: value for name, value in vars(config).items() if name not in ("replicas", "min_isr")}
        return PartitionLog(path, LogConfig(**settings, fsync=self._config.fsync), disk=self._disk, gate=self._gate)

    def is_whole(self, partition_log: PartitionLog) -> bool:
        """Whether a replicated log, just opened, surely still has all that it ever acknowledged."""
        synced, _ = self.read_checkpoint(partition_log.directory)
        if synced is None:
            return False
        if synced > partition_log.log_end:
            log.error("%s was synced up to offset %d, but now ends at %d",
                      partition_log.directory, synced, partition_log.log_end)  # fmt: skip
        return synced <= partition_log.log_end and not self._unclean

    def was_repaired(self, partition_log: PartitionLog) -> bool:
        return self._disk.exists(partition_log.directory / REPAIRED_FILE)

    def accept_repair(self, partition_log: PartitionLog) -> None:
        with contextlib.suppress(OSError):
            self._disk.remove(partition_log.directory / REPAIRED_FILE)

    def read_checkpoint(self, directory: Path) -> tuple[int | None, int]:
        """How far a replicated log was synced, if that is known, and how far it was committed."""
        try:
            synced, committed, *_ = *map(int, self._disk.read(directory / _SYNCED_FILE).split()), 0  # format 1 had one
        except (OSError, ValueError):
            return None, 0
        return synced, committed

    def _save_checkpoint(self, path: Path, synced: int, committed: int) -> None:
        with contextlib.suppress(OSError):
            self._disk.overwrite(path, b"%020d %020d\n" % (synced, committed))

    def checkpoint_saver(self, directory: Path) -> Callable[[int, int], None]:
        return functools.partial(self._save_checkpoint, directory / _SYNCED_FILE)

    def set_aside(self, topic: str, number: int) -> Path:
        """Move a damaged log's files into a subdirectory, so that an empty log can take its place."""
        path = self.path(topic, number)
        aside = next(
            name for name in (path / f"damaged-{n}" for n in itertools.count(1)) if not self._disk.exists(name)
        )
        self._disk.make_directory(aside)
        self._disk.remove(path / _SYNCED_FILE)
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
        """Remove the directory if it is a deleted topic's. The mark goes last, or a crash would leave it to be
        adopted."""
        path = self.path(name, number)
        mark = read_partition_metadata(self._disk, path)
        if mark is None or mark.cluster_id != self._data.cluster_id or deleted.get(mark.topic_id) != name:
            return
        for file in self._disk.names(path):
            if file != METADATA_FILE:
                self._disk.remove(path / file)
        self._disk.sync_directory(path)
        self._disk.remove(path)
        if not self._disk.names(path.parent):
            self._disk.remove(path.parent)

    def _check_adoptable(self, path: Path, topic: Topic) -> None:
        if self._config.clustered:
            raise StorageError(
                f"{path} holds a log that is not this topic's, and is left alone; move it out of the way"
            )
        if (found := detect_format(self._disk, path)) != topic.config.format:
            raise StorageError(
                f"{path} holds a {found} log, but the topic has format={topic.config.format}; move it away"
            )
        log.info("adopting %s", path)

    def _scan(self) -> Iterator[tuple[str, int]]:
        for name in self._disk.names(self._data.path):
            try:
                children = [] if name == OWN_DIRECTORY else self._disk.names(self._data.path / name)
            except OSError:  # a plain file, or something like lost+found
                continue
            yield from ((name, int(match[1])) for match in map(_PARTITION.fullmatch, children) if match)
