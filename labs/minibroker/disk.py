"""Writing so that it lasts.

A write goes through three places, and each survives more than the one before:

    Python's buffer      lost when the process is killed; closing the file empties it
    the system's cache   survives kill -9, and is lost in a power cut; fsync empties it
    the disk             survives both

A file's name is data too, kept in its directory. So a new file is safe only once the directory has been synced as well.
"""

import os
import shutil
import sys
import traceback
from pathlib import Path
from typing import NoReturn


def append(path: Path, data: bytes) -> None:
    """As far as the system's cache. The file is not kept open, so a thousand logs need no thousand descriptors."""
    with open(path, "ab") as file:
        file.write(data)


def sync(path: Path) -> None:
    with open(path, "ab") as file:
        os.fsync(file.fileno())


def create(path: Path) -> None:
    """An empty file, unless there is one of that name."""
    append(path, b"")
    sync_directory(path.parent)


def truncate(path: Path, size: int) -> None:
    os.truncate(path, size)
    sync(path)


def replace(path: Path, data: bytes) -> None:
    """After a crash the file has its old content or the new, never a mixture, because a rename is all or nothing."""
    scratch = path.with_suffix(".tmp")
    scratch.write_bytes(data)
    sync(scratch)
    os.replace(scratch, path)
    sync_directory(path.parent)


def make_directory(path: Path) -> None:
    if not path.parent.exists():
        make_directory(path.parent)
    path.mkdir(exist_ok=True)
    sync_directory(path.parent)


def remove_directory(path: Path, trash: Path) -> None:
    """Deleting takes many steps, and a crash could leave half of the files. Moving them out of sight takes one."""
    shutil.rmtree(trash, ignore_errors=True)
    path.rename(trash)
    sync_directory(path.parent)
    shutil.rmtree(trash)


def sync_directory(path: Path) -> None:
    if sys.platform != "win32":  # Windows cannot open a directory this way
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def lock(path: Path) -> bool:
    """Take a lock that lasts as long as this process, however that ends. False if another process has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def halt() -> NoReturn:
    """End the process at once, showing the exception that is being handled.

    After a failed write, nobody knows how much of it reached the file, and the next write would land behind the
    fragment. A crash leaves the same mess, and recovery knows how to clear that up. So turn the one into the other.
    """
    traceback.print_exc()
    print("error: the broker stops here. Put that right, and start it again", file=sys.stderr, flush=True)
    os._exit(1)
