"""The log on disk: a line for the base, then a line for each record.

    {"base_index":0,"base_term":0,"crc":"..."}
    {"index":1,"term":1,"type":"no_op","data":{},"batch":1,"crc":"..."}

New records are appended. Anything else (a conflict, a compaction) replaces the whole file atomically, which is simple,
and cheap because snapshots keep the log short. `batch` is the index of the first record of the same write.
"""

from pathlib import Path

from raft import wire
from raft.log import RaftLog, RaftRecord
from raft.store import files
from storage.disk import Disk
from storage.events import EventKind, EventLog


class LogFile:
    """Reads and writes log.jsonl, for RaftStore and on its thread.

    Each write is synced before the next begins, so a crash can damage only the last one.
    """

    def __init__(self, disk: Disk, path: Path, events: EventLog) -> None:
        self._disk = disk
        self._events = events
        self.path = path

    def read(self) -> RaftLog:
        """The log without its torn tail, if it has one. Call `rewrite` before the next `append`."""
        header, *lines = files.read(self._disk, self.path).split(b"\n")
        position = 0
        try:
            fields = files.decode_line(header)
            log = RaftLog(wire.number(fields, "base_index"), wire.number(fields, "base_term"))
            position += len(header) + 1
            for number, line in enumerate(lines):
                try:
                    fields = files.decode_line(line)
                except ValueError:
                    if not _is_torn_tail(lines[number:], log.last_index + 1):
                        raise
                    if line:
                        text = f"{self.path} ends in a write that a crash cut short; cut at byte {position}"
                        self._events.warning(EventKind.RAFT, text, position=position)
                    break
                log.append(wire.decode_record(fields))
                position += len(line) + 1
        except ValueError as error:
            raise files.unusable(self.path, f"is damaged at byte {position}: {error}") from None
        return log.copy()

    def rewrite(self, log: RaftLog) -> None:
        header = files.encode_line({"base_index": log.base_index, "base_term": log.base_term})
        files.replace(self._disk, self.path, header + b"".join(_line(record, record.index) for record in log.records))

    def append(self, records: list[RaftRecord]) -> None:
        """One write and one fsync. After a plain StorageError the file is, durably, as it was."""
        with files.writing(self.path):
            size = self._disk.size(self.path)
            with self._disk.open_append(self.path) as file:
                try:
                    file.write(b"".join(_line(record, records[0].index) for record in records))
                except OSError:
                    with files.syncing(self.path):
                        file.truncate(size)
                        file.sync()
                    raise
                with files.syncing(self.path):
                    file.sync()

    def sync(self) -> None:
        with files.writing(self.path), self._disk.open_append(self.path) as file, files.syncing(self.path):
            file.sync()


def _line(record: RaftRecord, batch: int) -> bytes:
    return files.encode_line({**record._asdict(), "batch": batch})


def _is_torn_tail(lines: list[bytes], index: int) -> bool:
    """Can a crash explain that the first of these lines, which should hold record `index`, is bad?

    A crash leaves the last write short, or with zeros where some of its blocks should be. But each write is synced
    before the next begins: if a line of a later write follows, the bad line was once whole, and may have been counted.
    """
    if b"\0" not in lines[0]:
        return len(lines) == 1 and _batch_of(lines[0][:-1]) is None  # cut short, and not whole but for a bad newline
    return all((_batch_of(line.rpartition(b"\0")[2]) or 0) <= index for line in lines)


def _batch_of(line: bytes) -> int | None:
    try:
        return wire.number(files.decode_line(line), "batch")
    except ValueError:
        return None
