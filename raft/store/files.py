"""What Raft's three kinds of file share: checksummed JSON lines, and two kinds of failure.

A write that fails raises StorageError, and may be tried again. An fsync that fails raises UncertainWriteError, and
must not be: the system may have dropped the data and would report success the second time.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from storage.disk import Disk
from storage.errors import StorageError, UncertainWriteError

_CRC_FIELD_BYTES = len(b',"crc":"12345678"}')


def checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def encode_line(fields: dict[str, Any]) -> bytes:
    """One JSON object, whose last field is the CRC32 of all the bytes before that field's comma."""
    return _seal(json.dumps(fields, separators=(",", ":")).encode()[:-1]) + b"\n"


def decode_line(line: bytes) -> dict[str, Any]:
    line = line.rstrip(b"\r\n")
    if line != _seal(line[:-_CRC_FIELD_BYTES]):
        raise ValueError("the checksum does not match")
    fields: dict[str, Any] = json.loads(line)
    return fields


def _seal(body: bytes) -> bytes:
    return body + b',"crc":"' + checksum(body).encode() + b'"}'


def unusable(path: Path, reason: str) -> StorageError:
    return StorageError(
        f"{path} {reason}. Put back an exact copy, or move this node's whole data directory aside to start it empty "
        "(in a cluster, the other nodes still have the data)"
    )


def read(disk: Disk, path: Path) -> bytes:
    """A missing file is never taken for an empty one: the node would forget what it has promised."""
    try:
        return disk.read(path)
    except FileNotFoundError:
        raise unusable(path, "is missing") from None


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write {path}: {error.strerror or error}. Check the disk's free space and the permissions"
        ) from error


@contextlib.contextmanager
def syncing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UncertainWriteError(
            f"cannot sync {path}: {error.strerror or error}. Check the disk, then restart this node"
        ) from error


def write_synced(disk: Disk, path: Path, data: bytes) -> None:
    with writing(path), disk.open_append(path) as file:
        file.truncate(0)
        file.write(data)
        with syncing(path):
            file.sync()


def rename_synced(disk: Disk, source: Path, target: Path) -> None:
    with writing(target):
        disk.rename(source, target)
    with syncing(target.parent):
        disk.sync_directory(target.parent)


@contextlib.contextmanager
def scratch(disk: Disk, path: Path) -> Iterator[Path]:
    """A name to build under. If the building fails it is removed, since the disk is probably short of room."""
    try:
        with writing(path):
            disk.remove(path)
        yield path
    except StorageError:
        with contextlib.suppress(OSError):
            disk.remove(path)
        raise


def replace(disk: Disk, path: Path, data: bytes) -> None:
    """Like `Disk.write_atomically`, but it tells the two kinds of failure apart."""
    with scratch(disk, path.with_name(path.name + ".tmp")) as new:
        write_synced(disk, new, data)
        rename_synced(disk, new, path)
