"""RaftStore: saving one turn's output, and reading it all back at start-up.

No step changes two files at once, so their order matters, and start-up accepts whatever lies between two steps.
"""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path

from raft import wire
from raft.core import Output
from raft.errors import VotersChangedError
from raft.log import DurableState, RaftLog, RaftRecord, Snapshot, Vote
from raft.store import files, snapshot_files
from raft.store.log_file import LogFile
from storage.disk import Disk, is_out_of_room
from storage.errors import StorageError, UncertainWriteError
from storage.events import EventLog


class RaftStore:
    """One node's files, and a copy of what they hold in `durable`.

    `durable` is always what a restart would find, also after a StorageError. After an UncertainWriteError nobody knows
    what is on disk, and the node must stop. Only the Raft thread writes. Other threads may read `durable.log` with no
    lock, because a save replaces that object and never changes it.
    """

    def __init__(
        self, directory: Path, node_id: int, voters: Iterable[int], disk: Disk, events: EventLog | None = None
    ) -> None:
        self.durable = DurableState()
        self._directory = directory
        self._node_id = node_id
        self._voters = sorted(set(voters))
        self._disk = disk
        self._state_path = directory / "state.json"
        self._committed_path = directory / "committed"
        self._log_file = LogFile(disk, directory / "log.jsonl", events or EventLog("raft"))
        self._must_rewrite_log = False  # the file has lines that `durable.log` lacks, so nothing may be appended to it
        try:
            disk.make_directory(directory)
            if disk.exists(self._state_path):
                self._load()
            else:
                self._create()
        except OSError as error:
            raise StorageError(
                f"cannot use {error.filename or directory}: {error.strerror or error}. "
                "Check its permissions and the disk's free space, or choose another data directory"
            ) from error

    def save(self, output: Output, use_reserve: bool = False) -> None:
        """The term goes first, since no log may hold a record from a term that its node has not seen.

        On a full disk, votes and snapshots get the room that the disk has held back. Records do if `use_reserve`.
        """
        if output.vote is not None:
            self.save_vote(output.vote)
        if output.snapshot is not None:
            self.save_snapshot(output.snapshot, keep=0)
        if output.records_from is not None:
            save_records = functools.partial(self.save_records, output.records_from, output.records)
            if use_reserve:
                self._disk.with_reserve(save_records)
            else:
                save_records()
        if len(self._voters) > 1 and (output.committed or output.snapshot):
            last = output.committed[-1] if output.committed else self.durable.snapshot
            with contextlib.suppress(OSError):  # the file is only a lower bound, so an old one does no harm
                self._disk.overwrite(self._committed_path, b"%020d %020d\n" % last[:2])  # its index and its term

    def save_vote(self, vote: Vote) -> None:
        fields = {"node_id": self._node_id, "voters": self._voters, **vote._asdict()}
        self._disk.with_reserve(lambda: files.replace(self._disk, self._state_path, files.encode_line(fields)))
        self.durable.vote = vote

    def save_records(self, from_index: int, records: list[RaftRecord]) -> None:
        """Put `records` in the place of everything from `from_index` on."""
        log = self.durable.log.replaced_from(from_index, records)
        if from_index <= self.durable.log.last_index or self._must_rewrite_log:
            self._rewrite_log(log)
        else:
            self._log_file.append(records)
            self.durable.log = log

    def save_snapshot(self, snapshot: Snapshot, keep: int) -> None:
        """Swap in `snapshot`, and only then drop the records that it covers, but for the last `keep`."""
        if snapshot.last_index <= self.durable.snapshot.last_index:
            return
        self._disk.with_reserve(lambda: snapshot_files.write(self._disk, self._directory, snapshot))
        self._adopt(snapshot)
        snapshot_files.remove_leftovers(self._disk, self._directory)
        log = self.durable.log.compacted(snapshot, keep)
        if log.base_index != self.durable.log.base_index or self._must_rewrite_log:
            self._disk.with_reserve(lambda: self._rewrite_log(log))

    def _adopt(self, snapshot: Snapshot) -> None:
        """From the moment that a leader's snapshot is on disk, a log that does not lead up to it is void."""
        self.durable.snapshot = snapshot
        if self.durable.log.term_at(snapshot.last_index) != snapshot.last_term:
            self.durable.log = RaftLog(snapshot.last_index, snapshot.last_term)
            self._must_rewrite_log = True

    def _rewrite_log(self, log: RaftLog) -> None:
        self._log_file.rewrite(log)
        self.durable.log = log
        self._must_rewrite_log = False

    # Start-up.

    def _create(self) -> None:
        """state.json comes last, so a first start that crashed leaves at most an empty log."""
        has_records = self._disk.exists(self._log_file.path) and self._log_file.read().last_index > 0
        if has_records or snapshot_files.find(self._disk, self._directory):
            raise files.unusable(self._state_path, "is missing")
        self._rewrite_log(RaftLog())
        self.save_vote(Vote())

    def _load(self) -> None:
        self.durable.vote = self._read_vote()
        self.durable.log = self._log_file.read()
        found = snapshot_files.find(self._disk, self._directory)
        snapshot = snapshot_files.read(self._disk, found[-1]) if found else self.durable.snapshot
        if snapshot.last_index < self.durable.log.base_index:
            reason = f"lacks the snapshot-* directory that holds the records up to {self.durable.log.base_index}"
            raise files.unusable(self._directory, reason)
        self._adopt(snapshot)
        if self.durable.log.last_term > self.durable.vote.term:
            raise files.unusable(
                self._state_path, f"is older than the log, which is of term {self.durable.log.last_term}"
            )
        self.durable.commit_index = self._read_commit_index()
        self._make_durable()
        snapshot_files.remove_leftovers(self._disk, self._directory)

    def _read_commit_index(self) -> int:
        try:
            index, term = map(int, self._disk.read(self._committed_path).split())
        except (OSError, ValueError):
            return 0
        return index if self.durable.log.term_at(index) == term else 0

    def _read_vote(self) -> Vote:
        try:
            fields = files.decode_line(files.read(self._disk, self._state_path))
            node_id = wire.number(fields, "node_id")
            voted_for = None if fields.get("voted_for") is None else wire.number(fields, "voted_for")
            vote = Vote(wire.number(fields, "term"), voted_for)
        except ValueError as error:
            raise files.unusable(self._state_path, f"is damaged: {error}") from None
        if node_id != self._node_id:
            raise StorageError(
                f"{self._directory} belongs to node {node_id}, not node {self._node_id}. "
                f"Start it as node {node_id}, or use another data directory"
            )
        if fields.get("voters") != self._voters:
            raise VotersChangedError(
                f"{self._directory} was first started with the voters {fields.get('voters')}, not {self._voters}, and "
                "they cannot change. Start it with the same node ids, or use a new data directory"
            )
        return vote

    def _make_durable(self) -> None:
        """What we have just read may be only in the system's cache, after kill -9 or a failed fsync. Write it anew."""
        try:
            self._rewrite_log(self.durable.log)
        except UncertainWriteError:
            raise
        except StorageError as error:
            if not is_out_of_room(error):
                raise
            self._must_rewrite_log = True  # a full disk must not stop a start
            self._log_file.sync()
            with files.syncing(self._directory):
                self._disk.sync_directory(self._directory)


def become_sole_voter(directory: Path, node_id: int, disk: Disk) -> None:
    """Strike every other voter from a stopped node's files. At its next start it commits whatever its log holds."""
    path = directory / "state.json"
    try:
        fields = files.decode_line(files.read(disk, path))
    except (OSError, ValueError) as error:
        raise files.unusable(path, f"is damaged: {error}") from None
    del fields["crc"]
    disk.with_reserve(lambda: files.replace(disk, path, files.encode_line({**fields, "voters": [node_id]})))
