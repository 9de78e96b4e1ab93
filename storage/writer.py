"""Appending to the active segment, and making it durable.

Many threads write, and one fsync serves all who wrote before it began (group commit).
"""

import contextlib
import threading
from pathlib import Path

from storage.disk import AppendFile, Disk
from storage.errors import StorageError, UncertainWriteError
from storage.system import most_open_files

# Never more than this is written and not yet synced. So a hole further from the end was not made by a crash.
MAX_UNSYNCED = 4 << 20
_PAGE = 4096

# Only this many logs in a process keep their file open. The others open it for each use, which is a little slower.
_spare_descriptors = threading.BoundedSemaphore(most_open_files(1024) // 8)


class SegmentWriter:
    """`append`, `fail` and `close` are for one thread at a time. Any thread may call `sync` meanwhile."""

    def __init__(self, disk: Disk, path: Path, size: int, end: int, fsync: bool) -> None:
        self._disk = disk
        self._path = path
        self._fsync = fsync
        self._written = self._synced = (size, end)  # a file size, and the offset that ends there
        self._sync_lock = threading.RLock()
        self._kept_open: AppendFile | None = None
        self._closed = False
        self.failure: str | None = None  # why this log takes no more writes

    @property
    def synced_end(self) -> int:
        return self._synced[1]

    def append(self, data: bytes, end: int) -> None:
        """Write all of `data`, which takes the log to offset `end`, or leave the file as it was and raise."""
        if self.failure or self._closed:
            raise StorageError(self.failure or f"{self._path} is closed")
        size = self._written[0]
        try:
            if self._fsync and size + len(data) - self._synced[0] > MAX_UNSYNCED:
                self.sync()
            self._disk.check_appendable()
            self._check_untouched(size)
            opened = self._open_for_writing()
        except (OSError, UncertainWriteError) as error:
            raise StorageError(f"cannot write to {self._path}: {error}") from error
        with opened as file:
            try:
                self._write_in_pieces(file, size, memoryview(data))
            except OSError as error:
                self._roll_back(file, size)
                raise StorageError(
                    f"cannot write to {self._path}: {error.strerror or error}. Nothing was written; "
                    f"try again once the disk has room"
                ) from error
        self._written = (size + len(data), end)
        if not self._fsync:
            self._synced = self._written

    def sync(self) -> None:
        """Return once all that was appended before this call is durable."""
        needed = self._written
        if self._synced >= needed:
            return
        with self._sync_lock:
            if self._synced < needed:  # else the fsync that we queued behind covered us too
                covered = self._written
                self._flush()
                self._synced = covered

    def fail(self, reason: str) -> None:
        self.failure = self.failure or (
            f"{self._path.parent} takes no more writes, because {reason}. See to that, then restart the broker"
        )

    def close(self) -> None:
        """Sync, even with fsync off, so that only the active segment can ever be torn. Then let go of the file."""
        with self._sync_lock:
            try:
                if not self._closed and not self.failure and (self._synced < self._written or not self._fsync):
                    self._flush()
                    self._synced = self._written
            finally:
                self._closed = True
                if self._kept_open is not None:
                    self._kept_open.close()
                    self._kept_open = None
                    _spare_descriptors.release()

    def _check_untouched(self, size: int) -> None:
        """Many editors save by replacing the file. We would write on into the old one, which no restart will find."""
        identity = self._disk.identity(self._path)
        if identity is None or identity[1] != size or (self._kept_open and identity[0] != self._kept_open.inode):
            self.fail(f"{self._path.name} was changed or removed while the broker was running")
            raise StorageError(self.failure)

    def _open_for_writing(self) -> contextlib.AbstractContextManager[AppendFile]:
        if self._kept_open is None:
            file = self._disk.open_append(self._path)
            if not _spare_descriptors.acquire(blocking=False):
                return file
            self._kept_open = file
        return contextlib.nullcontext(self._kept_open)

    def _write_in_pieces(self, file: AppendFile, size: int, data: memoryview) -> None:
        while self._fsync and len(data) > MAX_UNSYNCED:
            piece = MAX_UNSYNCED - size % _PAGE  # ends on a page, so that a lost page is a whole page of zeros
            file.write(data[:piece])
            self._flush()
            size, data = size + piece, data[piece:]
        file.write(data)

    def _roll_back(self, file: AppendFile, size: int) -> None:
        try:
            file.truncate(size)
        except OSError as error:
            self.fail(f"a failed write could not be undone ({error.strerror or error})")
            raise UncertainWriteError(self.failure) from error
        self._flush()

    def _flush(self) -> None:
        """One fsync. After a failed one the system may have dropped the data, and yet a second would report success."""
        with self._sync_lock:
            if not self.failure:
                try:
                    if self._kept_open is not None:
                        self._kept_open.sync()
                    else:
                        self._disk.size(self._path)  # fails if it was deleted; opening it would make an empty one
                        with self._disk.open_append(self._path) as file:
                            file.sync()
                    return
                except OSError as error:
                    self.fail(f"an fsync failed ({error.strerror or error})")
            raise UncertainWriteError(self.failure)
