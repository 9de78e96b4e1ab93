"""Disks for checks. The files are real, but no fsync is waited for."""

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
