"""A new log: one that has never been written. Its files exist, but none is synced until its first record comes.

Creating files is cheap, and most of a new partition's cost would be fsyncs. Without a record there is nothing to lose,
so a power cut may leave any of these files missing or torn, and the log is simply made again.
"""

import contextlib
from pathlib import Path

from storage.disk import Disk
from storage.errors import StorageError
from storage.partition_metadata import CHECKPOINT_FILE, METADATA_FILE, PartitionMetadata, read_partition_metadata
from storage.segment import LogSegment

_SEGMENT = "0000000000.log"
_EMPTY_FILES = (_SEGMENT, "manifest-0.txt")  # the manifest may not name the segment until that is durable


def is_new(disk: Disk, directory: Path) -> bool:
    """Whether the directory holds no trace of a record."""
    names = [name for name in disk.names(directory) if name not in (METADATA_FILE, CHECKPOINT_FILE)]
    return all(name in _EMPTY_FILES and disk.size(directory / name) == 0 for name in names)


def is_torn(disk: Disk, directory: Path) -> bool:
    """Whether it is a new log that no longer says whose it is. A segment that is all alone may be made by hand."""
    if not disk.exists(directory) or read_partition_metadata(disk, directory):
        return False
    return is_new(disk, directory) and any(name != _SEGMENT for name in disk.names(directory))


def claim(disk: Disk, directory: Path, metadata: PartitionMetadata) -> None:
    """Say whose new log this is. A checkpoint that was left here is another log's, and vouches for nothing."""
    if disk.names(directory):
        if read_partition_metadata(disk, directory) == metadata:
            return
        disk.remove(directory / CHECKPOINT_FILE)
        disk.remove(directory / METADATA_FILE)
    with disk.open_append(directory / METADATA_FILE) as file:
        file.write(metadata.encode())


def create_files(disk: Disk, directory: Path) -> None:
    for name in _EMPTY_FILES:
        disk.open_append(directory / name).close()


def sync_metadata(disk: Disk, directory: Path) -> None:
    if disk.exists(directory / METADATA_FILE):
        with disk.open_append(directory / METADATA_FILE) as file:
            file.sync()


def sync_files(first: LogSegment) -> None:
    """Call this before the first write: a record in a directory that does not say whose it is would be a stranger's.

    Raises StorageError. If an fsync has failed, the segment also takes no more writes.
    """
    disk, directory = first.disk, first.path.parent
    try:
        sync_metadata(disk, directory)
        disk.sync_directory(directory)
    except OSError as error:
        if error.filename is None:  # only the opening, which may be tried again, names its file
            with contextlib.suppress(OSError):  # the next start must write it again: a second fsync proves nothing
                disk.remove(directory / METADATA_FILE)
            raise StorageError(first.fail(f"an fsync failed ({error.strerror or error})")) from None
        raise StorageError(f"cannot write to {directory}: {error}") from error
