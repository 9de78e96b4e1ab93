"""Finding a lab's files in what a student handed in: a whole starter or only the files, at any depth, or a zip."""

import codecs
import contextlib
import difflib
import json
import os
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from labkit.catalog import MANIFEST, KitError, Lab
from labkit.lending import NOT_THE_STUDENTS
from labkit.starter import PACKAGES, Files
from labkit.tree import Unusable, as_source

_MOST_BYTES = 1 << 20
_LITTER = ("__macosx", "__pycache__", "site-packages", "node_modules", *NOT_THE_STUDENTS)
_UNREADABLE = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)  # RuntimeError: a zip with a password


def find_submissions(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """Each student's folder or zip by name, and the names of the other files, which belong to nobody."""
    if not folder.is_dir():
        raise KitError(f"{folder} is not a folder. Name one with a folder or a zip for each student, or add --one")
    if (folder / MANIFEST).exists() or any((folder / package).is_dir() for package in PACKAGES):
        raise KitError(f"{folder} looks like one student's work. Add --one, or name the folder that holds them all")
    students, strays = {}, []
    for path in sorted(path for path in folder.iterdir() if not _is_litter(path.name)):
        if path.is_dir():
            students[path.name] = path
        elif path.suffix.lower() == ".zip":
            students[path.name if path.stem in students or not path.stem.strip(".") else path.stem] = path
        else:
            strays.append(path.name)
    if not students:
        raise KitError(f"{folder} holds no folder and no zip. If it is one student's work, add --one")
    return students, strays


class Submission:
    def __init__(self, path: Path) -> None:
        self.notes: list[str] = []
        self._members: dict[str, tuple[Path, str | None]] = {}  # a file, and the name inside it if it is a zip
        if path.is_dir():
            for parent, folders, names in os.walk(path):
                folders[:] = sorted(name for name in folders if not _is_litter(name))
                for file in (Path(parent, name) for name in sorted(names) if not _is_litter(name)):
                    if file.is_file() and not file.is_symlink():  # a link could point at the reference
                        self._add(file, file.relative_to(path).as_posix())
        else:
            self._add(path, path.name)

    def files_for(self, lab: Lab, project: Collection[str]) -> tuple[Files, list[str]]:
        """Those of the lab's files that can be graded, in UTF-8, and notes on the rest. `project` has every path."""
        files, notes = {}, list(self.notes)
        for wanted in lab.files:
            try:
                files[wanted] = as_source(self._read(self._choose(wanted, lab, project, notes)), wanted)
            except Unusable as reason:
                notes.append(f"{wanted} {reason}, so it is graded as not written")
        for name in self._ending_in(f"labs/{lab.folder.name}/checks.py")[:1]:
            with contextlib.suppress(Unusable):
                if self._read(name).removeprefix(codecs.BOM_UTF8).split() != lab.checks_file.read_bytes().split():
                    notes.append("its checks.py differs from the instructor's, and was not used")
        return files, notes

    def _add(self, file: Path, name: str) -> None:
        if file.suffix.lower() != ".zip":
            self._members[name.replace("\\", "/")] = file, None
            return
        try:
            with zipfile.ZipFile(file) as archive:  # never unpacked, so its names and sizes can do no harm
                for inner in archive.namelist():
                    parts = inner.replace("\\", "/").split("/")
                    if parts[-1] and not any(_is_litter(part) for part in parts if part != "."):
                        self._members["/".join([name, *parts])] = file, inner
        except (*_UNREADABLE, ValueError) as error:
            self.notes.append(f"{name} cannot be opened ({error})")

    def _choose(self, wanted: str, lab: Lab, project: Collection[str], notes: list[str]) -> str:
        names = self._ending_in(wanted)
        if not names:  # handed in without its folders; but the project has other files of the same name
            short = PurePosixPath(wanted).name
            twins = {name for other in project if other.endswith(f"/{short}") for name in self._ending_in(other)}
            names = [name for name in self._ending_in(short) if name not in twins]
        if not names:
            strangers = {PurePosixPath(name).name for name in self._members} - {PurePosixPath(p).name for p in project}
            close = difflib.get_close_matches(PurePosixPath(wanted).name, sorted(strangers), n=1, cutoff=0.75)
            raise Unusable("is missing" + (f" (is it {close[0]}?)" if close else ""))
        names = [name for name in names if not self._came_solved(name, lab)]
        if not names:
            raise Unusable("is in another lab's starter, where it came solved")
        rivals = [name for name in names[1:] if self._read(name) != self._read(names[0])]
        if rivals and rivals[0].count("/") == names[0].count("/"):
            raise Unusable(f"is there twice, as {names[0]} and {rivals[0]}, which differ")
        if rivals:
            notes.append(f"{names[0]} was graded, and not {rivals[0]}")
        return names[0]

    def _came_solved(self, name: str, lab: Lab) -> bool:
        """Whether `name` lies in a starter made without `lab`. Last week's folder would otherwise earn full marks."""
        for manifest in self._ending_in(MANIFEST):
            folder = manifest[: -len(MANIFEST)]
            if name.startswith(folder) and name[len(folder) :] in lab.files:
                with contextlib.suppress(Unusable, ValueError, LookupError, TypeError, RecursionError):
                    return lab.name not in json.loads(self._read(manifest))["labs"]
        return False

    def _ending_in(self, path: str) -> list[str]:
        """The least deep first."""
        names = [name for name in self._members if f"/{name}".lower().endswith(f"/{path}".lower())]
        return sorted(names, key=lambda name: name.count("/"))

    def _read(self, name: str) -> bytes:
        file, inner = self._members[name]
        try:
            with contextlib.ExitStack() as stack:
                opened = file.open("rb") if inner is None else stack.enter_context(zipfile.ZipFile(file)).open(inner)
                data = stack.enter_context(opened).read(_MOST_BYTES + 1)
        except _UNREADABLE as error:
            raise Unusable(f"cannot be read ({error})") from None
        if len(data) > _MOST_BYTES:
            raise Unusable("is larger than 1 MiB")
        return data


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER
