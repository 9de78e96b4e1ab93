"""Unpacking archives within limits, and listing every file that a student uploaded, however deep it lies.

Only plain files are ever made, each archive's in a new folder, and no `..` is followed. So nothing can be written
outside that folder. Whatever is left out is listed with the reason.
"""

import contextlib
import functools
import importlib
import os
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

try:
    from lzma import LZMAError
except ImportError:  # some builds of Python lack lzma and bz2, and a student's `check` imports this file too
    LZMAError = OSError  # type: ignore[assignment, misc]

_MOST_DEPTH = 4  # of archives, one inside another
_MOST_FOLDERS = 100
_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_ONE_FILE = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}  # by the module that reads it
_NEED_BSDTAR = (b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd")  # how 7z, RAR and Zstandard files begin
_GZIP = b"\x1f\x8b"
_ZIP_NAME_IS_UTF8 = 0x800
_ZIP_HAS_PASSWORD = 0x1
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, LZMAError)

LINK = "is not a plain file, and links are not followed"
LITTER = "is hidden, or was made by a tool"


class File(NamedTuple):
    """A file or a folder that a student uploaded, or a file inside one."""

    name: str  # with forward slashes, and through any archives, as in lab3.zip/storage/recovery.py
    path: Path  # where it lies now
    left_out: str = ""  # why it is not to be read, as words that follow its name
    order: int = 0  # a later upload has a higher number, where the LMS tells

    @property
    def is_folder(self) -> bool:
        return not self.left_out and self.path.is_dir()

    @property
    def is_lost(self) -> bool:
        """Whether it could not be read, as opposed to being left out on purpose. It may hold the student's work."""
        return self.left_out.startswith("cannot be")


@dataclass
class Allowance:
    """What may still be unpacked. The defaults are for all of one student's archives together."""

    size: int = 500 << 20
    files: int = 20_000

    def __post_init__(self) -> None:
        self.refusal = f"no more than {self.size >> 20:,} MiB and {self.files:,} files are unpacked"


class Unreadable(Exception):
    """An archive, or the rest of one, cannot be unpacked."""


class _Member(NamedTuple):
    name: str
    size: int
    mode: int
    open: Callable[[], IO[bytes] | None]
    left_out: str = ""


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "__pycache__", "site-packages", "node_modules")


def gather(
    uploads: Sequence[File],
    scratch: Path,
    litter: Callable[[str], bool] = is_litter,
    keep_shut: Callable[[str], bool] = lambda name: False,
) -> list[File]:
    """Every file in the uploads, with the archives unpacked into `scratch` and their files in their place.

    `litter` is asked about the last part of each name, and `keep_shut` about the whole name of each archive. A folder
    of litter is listed once, without its files.
    """
    found, allowance = [], Allowance()
    waiting = [(file, 0) for upload in uploads for file in _files_in(upload, litter)]
    for file, depth in waiting:  # which grows as archives are opened
        if file.left_out or not is_archive(file.name) or keep_shut(file.name):
            found.append(file)
        elif depth == _MOST_DEPTH:
            found.append(file._replace(left_out=f"cannot be opened (it is inside {_MOST_DEPTH} other archives)"))
        else:
            folder = file._replace(path=Path(tempfile.mkdtemp(dir=scratch)))
            left_out, failure = unpack(file.path, folder.path, allowance, litter)
            inside = list(_files_in(folder, litter))
            inside += [file._replace(name=f"{file.name}/{name}", left_out=why) for name, why in left_out.items()]
            if failure or not inside:
                found.append(file._replace(left_out=f"cannot be opened ({failure})" if failure else "is empty"))
            waiting += [(inner, depth + 1) for inner in inside]
    return found


def unpack(
    archive: Path, folder: Path, allowance: Allowance, litter: Callable[[str], bool]
) -> tuple[dict[str, str], str]:
    """Returns why each file was left out, by name; and why the unpacking stopped early, if it did."""
    left_out: dict[str, str] = {}
    try:
        with contextlib.ExitStack() as stack:
            for member in _members(archive, allowance, stack):
                name = member.name.replace("\\", "/").replace(":", "_")  # on Windows, C: would be a way out
                parts = [part for part in name.split("/") if part.strip(". ")]
                if junk := [place for place, part in enumerate(parts, 1) if litter(part)]:
                    left_out["/".join(parts[: junk[0]])] = LITTER
                    continue
                if allowance.files == 0:
                    raise Unreadable(allowance.refusal)
                allowance.files -= 1
                if len(parts) > _MOST_FOLDERS:
                    left_out["/".join(parts)] = f"cannot be unpacked (it is over {_MOST_FOLDERS} folders deep)"
                elif why := member.left_out or _write(member, folder.joinpath(*parts), allowance):
                    left_out["/".join(parts)] = why
    except (Unreadable, ImportError, *_DAMAGE) as error:
        return left_out, str(error)
    return left_out, ""


def _write(member: _Member, target: Path, allowance: Allowance) -> str:
    """Returns why the file was left out, if it was. The size that an archive states is not trusted."""
    if member.size > allowance.size:
        return f"cannot be unpacked ({allowance.refusal})"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        copy = open(target, "xb")  # noqa: SIM115 (if it cannot be made, there is nothing to remove)
    except FileExistsError:
        return "cannot be unpacked (the archive has another of that name, which is used)"
    except (OSError, ValueError) as error:
        return f"cannot be unpacked ({getattr(error, 'strerror', error)})"
    try:
        with copy, contextlib.closing(member.open()) as source:  # type: ignore[type-var]
            while source and (data := source.read(1 << 16)):
                if len(data) > allowance.size:
                    raise Unreadable(allowance.refusal)
                allowance.size -= copy.write(data)
    except (Unreadable, *_DAMAGE) as error:
        target.unlink()
        return f"cannot be unpacked ({error})"
    if member.mode & stat.S_IXUSR:
        target.chmod(0o755)
    return ""


def _members(archive: Path, allowance: Allowance, stack: contextlib.ExitStack) -> Iterator[_Member]:
    """The kind of archive is told by its bytes, since students rename files, and an LMS makes lab.tar-1.gz."""
    with open(archive, "rb") as file:
        start = file.read(4)
    if start in _NEED_BSDTAR:
        return _members_through_bsdtar(archive, allowance, stack)
    with contextlib.suppress(tarfile.TarError):  # before zip, since a tar file that holds a zip looks like one
        # Left to guess, tarfile also tries gzip's own bytes as a header, and now and then they pass its checksum.
        tar = tarfile.open(archive, "r:gz") if start.startswith(_GZIP) else tarfile.open(archive)  # noqa: SIM115
        return _tar_members(stack.enter_context(tar), allowance)
    if zipfile.is_zipfile(archive):
        return _zip_members(stack.enter_context(zipfile.ZipFile(archive)))
    if module := _ONE_FILE.get(archive.suffix.lower()):
        opener = functools.partial(importlib.import_module(module).open, archive)
        return iter([_Member(archive.stem, 0, 0, opener)])
    raise Unreadable(f"it is cut short, or is not a {archive.suffix[1:]} file")


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        name, mode = info.filename, info.external_attr >> 16
        if not info.flag_bits & _ZIP_NAME_IS_UTF8:
            with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 without saying so
                name = name.encode("cp437").decode()
        left_out = LINK if stat.S_ISLNK(mode) else ""
        if info.flag_bits & _ZIP_HAS_PASSWORD:
            left_out = "cannot be unpacked (it has a password)"
        if not name.endswith(("/", "\\")):
            yield _Member(name, info.file_size, mode, functools.partial(archive.open, info), left_out)


def _tar_members(archive: tarfile.TarFile, allowance: Allowance) -> Iterator[_Member]:
    """To get past a file in a compressed tar, one must decompress it. So even files that are left out count here."""
    most_bytes = allowance.size
    for info in archive:
        if info.offset_data + info.size > most_bytes:
            raise Unreadable(allowance.refusal)
        if not info.isdir():
            opener = functools.partial(archive.extractfile, info)
            yield _Member(info.name, info.size, info.mode, opener, "" if info.isfile() else LINK)


def _members_through_bsdtar(archive: Path, allowance: Allowance, stack: contextlib.ExitStack) -> Iterator[_Member]:
    """Python cannot read these kinds. bsdtar turns them into a tar stream, and itself writes no file."""
    program = shutil.which("tar" if sys.platform in ("darwin", "win32") else "bsdtar")
    if program is None:
        raise Unreadable("this kind of archive needs the program bsdtar, from the package libarchive-tools")
    command = [program, "-c", "-f", "-", "--format", "pax", f"@{archive.resolve()}"]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.kill)
    # If the stream cannot be read, bsdtar has failed, and its status tells.
    with contextlib.suppress(tarfile.ReadError), tarfile.open(fileobj=process.stdout, mode="r|") as stream:
        yield from _tar_members(stream, allowance)
    process.communicate()
    if process.returncode != 0:
        raise Unreadable("it is damaged, or has a password")


def _files_in(upload: File, litter: Callable[[str], bool]) -> Iterator[File]:
    if not upload.is_folder:
        yield upload
        return
    folders = [upload]
    for folder in folders:  # which grows as folders are found
        try:
            entries = sorted(os.scandir(folder.path), key=lambda entry: entry.name)
        except OSError as error:
            yield folder._replace(left_out=f"cannot be read ({error.strerror})")
            continue
        for entry in entries:
            name = f"{folder.name}/{entry.name}".replace("\\", "/").lstrip("/")
            file = folder._replace(name=name, path=Path(entry.path))
            if litter(entry.name):
                yield file._replace(left_out=LITTER)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(file)
            elif entry.is_file(follow_symlinks=False):
                yield file
            else:  # a link could point at the reference
                yield file._replace(left_out=LINK)
