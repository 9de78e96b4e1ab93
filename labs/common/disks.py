"""Disks for checks. The files are real, but no fsync is waited for."""

import errno
import os
from collections import Counter

from storage.disk import Disk


class WatchedDisk(Disk):
    """Counts what is read from segments and written to them."""

    def __init__(self):
        self.bytes_read = Counter()  # by file name
        self.writes = 0

    def read(self, path, position=0, size=-1):
        data = super().read(path, position, size)
        if path.suffix == ".log":
            self.bytes_read[path.name] += len(data)
        return data

    def write_some(self, path, descriptor, data):
        self.writes += path.suffix == ".log"
        return super().write_some(path, descriptor, data)

    def sync_file(self, path, descriptor):
        pass

    def sync_directory(self, path):
        pass


class FailingDisk(WatchedDisk):
    """Works until it is told which step is to fail. That step raises OSError once, and then the disk works again."""

    def __init__(self):
        super().__init__()
        self.failed = None  # what it was doing when it failed
        self._steps_left = 0

    def fail(self, step=None, suffix="", *, number=1):
        """Fail the `number`-th step from now that is of this kind, on a file whose name ends in `suffix`."""
        self._step = step
        self._suffix = suffix
        self._steps_left = number

    def _take(self, step, path):
        if self._steps_left and self._step in (None, step) and path.name.endswith(self._suffix):
            self._steps_left -= 1
            if not self._steps_left:
                self.failed = f"{step} {'the directory' if path.is_dir() else path.name}"
                raise OSError(errno.EIO, os.strerror(errno.EIO))

    def open_append(self, path):
        self._take("open", path)
        return super().open_append(path)

    def read(self, path, position=0, size=-1):
        self._take("read", path)
        return super().read(path, position, size)

    def write_some(self, path, descriptor, data):
        self._take("write", path)
        return super().write_some(path, descriptor, data)

    def truncate_file(self, path, descriptor, size):
        self._take("truncate", path)
        super().truncate_file(path, descriptor, size)

    def sync_file(self, path, descriptor):
        self._take("sync", path)

    def sync_directory(self, path):
        self._take("sync", path)


class FullDisk(FailingDisk):
    """Has no room for another byte."""

    def write_some(self, path, descriptor, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class PowerDisk(Disk):
    """Knows what a power cut would leave of one directory: the synced bytes of the files whose names were synced.

    `before_change` is called with the path of each file that is about to be cut, replaced or removed.
    """

    def __init__(self, directory, before_change=lambda path: None):
        self.directory = directory
        self.before_change = before_change
        self.contents = {}  # by inode
        self.sync_directory(directory)

    def survivors(self):
        return {name: self.contents.get(inode, b"") for name, inode in self.inodes.items()}

    def sync_file(self, path, descriptor):
        self.contents[os.fstat(descriptor).st_ino] = self.read(path)

    def sync_directory(self, path):
        self.inodes = {file.name: file.stat().st_ino for file in self.directory.iterdir()}

    def truncate_file(self, path, descriptor, size):
        self.before_change(path)
        super().truncate_file(path, descriptor, size)

    def rename(self, source, target):
        self.before_change(target)
        super().rename(source, target)

    def remove(self, path):
        self.before_change(path)
        super().remove(path)
