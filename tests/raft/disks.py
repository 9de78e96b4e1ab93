"""A disk for Raft's tests. It skips the real fsync, which no test can observe, and can fill up, fail and crash."""

import errno
import os

from storage.disk import Disk


class Crash(BaseException):
    """The process dies here."""


class FlakyDisk(Disk):
    def __init__(self):
        self.room = None  # bytes that may yet be written
        self.before = lambda operation, path: None  # called before each change; it may raise, or block
        self.history = []
        self.unsynced = set()  # files and directories with changes that a power cut could undo

    def fail(self, operation, error=errno.EIO):
        def before(attempted, path):
            if attempted.startswith(operation):
                raise OSError(error, os.strerror(error))

        self.before = before

    def fail_at_step(self, step, exception):
        """A Crash stops every later step too."""
        start = len(self.history)

        def before(operation, path):
            done = len(self.history) - start - 1
            if done == step or (done > step and isinstance(exception, Crash)):
                raise exception

        self.before = before

    def count(self, operation):
        return sum(done == operation for done, _ in self.history)

    def _step(self, operation, path):
        self.history.append((operation, path.name))
        self.before(operation, path)

    def write_some(self, path, descriptor, data):
        self._step("write", path)
        if self.room is not None:
            if self.room == 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            data = data[: self.room]
            self.room -= len(data)
        self.unsynced.add(path)
        return super().write_some(path, descriptor, data)

    def open_append(self, path):
        self._step("open", path)
        if not path.exists():
            self.unsynced.add(path.parent)
        return super().open_append(path)

    def truncate_file(self, path, descriptor, size):
        self._step("truncate", path)
        self.unsynced.add(path)
        super().truncate_file(path, descriptor, size)

    def sync_file(self, path, descriptor):
        self._step("sync", path)
        self.unsynced.discard(path)

    def sync_directory(self, path):
        self._step("sync directory", path)
        self.unsynced.discard(path)

    def rename(self, source, target):
        self._step("rename", target)
        assert not any(source == path or source in path.parents for path in self.unsynced), "renamed before its fsync"
        assert not target.is_dir(), "Windows cannot rename onto a directory"
        self.unsynced.add(target.parent)
        super().rename(source, target)

    def remove(self, path):
        if path.exists():
            self._step("remove", path)
        self.unsynced.discard(path)
        super().remove(path)
