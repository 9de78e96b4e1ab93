"""Finding a lab's files in what a student handed in: a whole starter or only the files, by any name, at any depth."""

import codecs
import contextlib
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from labkit import outside, tree
from labkit.catalog import MANIFEST, PACKAGES, Files, Lab, all_labs
from labkit.grading.archives import File, gather
from labkit.lending import NOT_THE_STUDENTS
from labkit.tree import Unusable

STARTERS_OWN = "came with the starter, and is not one of this lab's files"
_BORROWED = "is code that the starter lends, and never counts"

_KIT = re.compile(  # what a starter or this repository has besides the broker
    r"(^|/)(scripts/lab(kit/|\.py$)|docs/.*\.(md|png|svg)$|labs/(common|minibroker|project)/"
    r"|labs/[0-9]+-[^/]*/(instructor/|(checks\.py|skeleton\.py|lab\.json|README\.md)$))"
)
_COPY_MARK = re.compile(r"([-_ ]{0,3}(\([0-9]+\)|copy)|[- ][0-9]+){1,3}(?=\.[^.]*$)")  # recovery-1.py, recovery (2).py
_DEFINITION = re.compile(rb"^[ \t]*(?:def|class) +(\w+)", re.MULTILINE)
_UNWRITTEN = re.compile(rb"^[ \t]*raise NotImplementedError\(.* is not written yet", re.MULTILINE)


class Rank(NamedTuple):
    """Of several copies of one file, the one with the lowest rank is graded. Earlier fields count for more."""

    is_untouched: bool
    is_unusable: bool
    unwritten_functions: int
    earliness: int  # only Canvas tells in which order files were uploaded
    is_renamed: bool
    lacks_its_folders: bool
    depth: int


class Submission:
    """One student's files. Ask for each lab's with `files_for`; `fates` then says what became of every one."""

    def __init__(self, uploads: Sequence[File], scratch: Path) -> None:
        """Archives are unpacked into `scratch`."""
        self.is_unclear = False  # a file was graded as not written, though it may be here
        self._all = [
            file._replace(left_out=_BORROWED) if _is_borrowed(file.name) else file
            for file in gather(uploads, scratch, keep_shut=_is_borrowed)
        ]
        self._files = [file for file in self._all if not file.left_out]
        self._fates: dict[File, str] = {}
        self._project: Collection[str] = ()

    def files_for(self, lab: Lab, blanked: Files, project: Collection[str]) -> tuple[Files, list[str]]:
        """The lab's files that can be graded, in UTF-8, with the student's own modules that they import; and notes.

        `blanked` has the lab's files as its starter has them, and `project` the path of every file of the broker.
        """
        self._project = project
        lost = [f"{file.name} {file.left_out}" for file in self._all if file.is_lost]
        files, chosen, notes = {}, {}, lost[:3]
        for wanted in lab.files:
            try:
                if copy := self._from_broker_data(lab, wanted, blanked[wanted]):
                    files[wanted] = tree.as_source(copy, wanted)
                    continue
                chosen[wanted] = self._choose(wanted, lab, blanked[wanted], notes)
                files[wanted] = tree.as_source(_read(chosen[wanted]), wanted)
                self._fates[chosen[wanted]] = f"is graded as {wanted}"
            except Unusable as reason:
                notes.append(f"{wanted} {reason}, so it is graded as not written")
                if wanted in chosen:
                    self._fates[chosen.pop(wanted)] = str(reason)
            self.is_unclear |= bool(lost) and _is_same_text(files.get(wanted, blanked[wanted]), blanked[wanted])

        scripts = {name: data for name, data in files.items() if name.endswith(".py")}
        helpers, left_out = tree.helpers_of(scripts, dict.fromkeys(project, b""), lambda n: self._helper(n, chosen))
        for file in self._ending_in(f"labs/{lab.folder.name}/checks.py")[:1]:
            with contextlib.suppress(Unusable):
                if not _is_same_text(_read(file), lab.checks_file.read_bytes()):
                    notes.append("its checks.py differs from the instructor's, and was not used")
        return files | helpers, notes + left_out

    def fates(self) -> list[tuple[str, str]]:
        """Each file's name, and what became of it."""
        starters = [file.name[: -len(MANIFEST)] for file in self._ending_in(MANIFEST)]
        at_the_top = {top + name for top in starters for name in (MANIFEST, "README.md", "LICENSE", "unwritten.py")}
        fates = []
        for file in self._all:
            if file.name in at_the_top or self._is_the_projects(file):
                otherwise = STARTERS_OWN
            else:
                otherwise = "is not one of this lab's files, and none of those imports it"
            fates.append((file.name, file.left_out or self._fates.get(file, otherwise)))
        return fates

    def _choose(self, wanted: str, lab: Lab, blank: bytes, notes: list[str]) -> File:
        copies = self._ending_in(wanted)
        copies += [file for file in self._files if file not in copies and self._is_stray_copy(file, wanted, blank)]
        if not copies and lab.from_outside:
            copies = self._only_file_like(wanted)
        if not copies:
            raise Unusable("is missing")
        for file in [file for file in copies if self._came_solved(file, wanted, lab)]:
            self._fates[file] = "is in another lab's starter, where it came solved"
            copies.remove(file)
        if not copies:
            raise Unusable("is in another lab's starter, where it came solved")

        ranks = {file: _rank(file, wanted, blank) for file in copies}
        best, *others = sorted(copies, key=ranks.__getitem__)
        rivals = []
        for file in others:
            if ranks[file].is_untouched:
                self._fates[file] = "is as the starter had it"
            elif _are_alike(file, best):
                self._fates[file] = f"is the same as {best.name}"
            else:
                self._fates[file] = f"is another copy of {wanted}, and {best.name} comes before it"
                rivals.append(file)
        if rivals and ranks[rivals[0]] == ranks[best]:
            self.is_unclear = True
            self._fates |= dict.fromkeys([best, *rivals], f"is one of several copies of {wanted}, which differ")
            raise Unusable(f"is there twice, as {best.name} and {rivals[0].name}, which differ")
        if rivals:
            notes.append(f"{best.name} was graded, and not {rivals[0].name}")
        return best

    def _from_broker_data(self, lab: Lab, wanted: str, blank: bytes) -> bytes | None:
        """For a lab without code: a student may hand in the broker's folder, and never have had `check` copy it."""
        found = lab.broker_data and outside.copy_of_handed_in(lab, {file.name: file.path for file in self._files})
        if not found:
            return None
        copies = [file for file in self._files if self._is_stray_copy(file, wanted, blank)]
        if any(not _rank(file, wanted, blank).is_untouched for file in copies):
            return None
        copy, used = found
        self._fates |= {file: f"is graded as a part of {wanted}" for file in self._files if file.name in used}
        return copy

    def _is_stray_copy(self, file: File, wanted: str, blank: bytes) -> bool:
        """Whether it is the wanted file without its folders, or renamed. A new name may say nothing, but code does."""
        name, short = _original_name(file), PurePosixPath(wanted.lower())
        if not name.endswith(short.suffix) or self._is_the_projects(file):  # which has other files of the same name
            return False
        if name == short.name:
            return True
        given = set(_DEFINITION.findall(blank))
        if len(given) < 3:
            return short.stem in name and not name.startswith("test")
        with contextlib.suppress(Unusable):
            data = _read(file).replace(b"\0", b"")  # UTF-16 has a zero beside each letter
            return len(given & set(_DEFINITION.findall(data))) > len(given) * 2 / 3
        return False

    def _only_file_like(self, wanted: str) -> list[File]:
        """A program of the student's own may share neither name nor code with its skeleton, and yet be all there is."""
        of_labs = {name for lab in all_labs() for name in lab.files}
        files = [file for file in self._files if file.name.lower().endswith(PurePosixPath(wanted).suffix)]
        if len(files) != 1 or self._is_the_projects(files[0]) or _original_name(files[0]) in of_labs:
            return []
        return files

    def _is_the_projects(self, file: File) -> bool:
        parts = file.name.split("/")
        tails = ["/".join(parts[place:]) for place, part in enumerate(parts) if part in PACKAGES]
        return any(tail in self._project for tail in tails) or bool(_KIT.search(file.name))

    def _came_solved(self, file: File, wanted: str, lab: Lab) -> bool:
        """Whether it lies in a starter made without `lab`. Last week's folder would otherwise earn full marks."""
        for manifest in self._ending_in(MANIFEST):
            if file.name == manifest.name[: -len(MANIFEST)] + wanted:
                with contextlib.suppress(Unusable, ValueError, LookupError, TypeError, RecursionError):
                    return lab.name not in json.loads(_read(manifest))["labs"]
        return False

    def _helper(self, name: str, chosen: dict[str, File]) -> bytes | None:
        """A module lies where Python would find it. Beside a file that has no folders, it may have lost its own."""
        for wanted, file in chosen.items():
            folder, wanted_folder = PurePosixPath(file.name).parent, PurePosixPath(wanted).parent
            has_its_folders = f"/{folder}".endswith(f"/{wanted_folder}")
            top = folder.parents[len(wanted_folder.parts) - 1] if has_its_folders and wanted_folder.name else folder
            found = [other for other in self._files if other.name == str(top / name)]
            if not has_its_folders or not wanted_folder.name:
                found = found or self._loose_files_called(PurePosixPath(name).name, folder)
            if found:
                self._fates[found[0]] = f"is imported as {name}"
                return _read(found[0])
        return None

    def _loose_files_called(self, name: str, folder: PurePosixPath) -> list[File]:
        """The latest upload first."""
        beside = [file for file in self._files if PurePosixPath(file.name).parent == folder]
        found = [file for file in beside if _original_name(file) == name.lower() != "__init__.py"]
        return sorted(found, key=lambda file: -file.order)

    def _ending_in(self, path: str) -> list[File]:
        """The least deep first."""
        files = [file for file in self._files if _ends_in(file, path)]
        return sorted(files, key=lambda file: file.name.count("/"))


def _rank(file: File, wanted: str, blank: bytes) -> Rank:
    try:
        data, is_unusable = tree.as_source(_read(file), wanted), False
    except Unusable:
        data, is_unusable = b"", True
    return Rank(
        is_untouched=not is_unusable and _is_same_text(data, blank),
        is_unusable=is_unusable,
        unwritten_functions=len(_UNWRITTEN.findall(data)),
        earliness=-file.order,
        is_renamed=not _ends_in(file, PurePosixPath(wanted).name),
        lacks_its_folders=not _ends_in(file, wanted),
        depth=file.name.count("/"),
    )


def _read(file: File) -> bytes:
    try:
        with open(file.path, "rb") as opened:
            data = opened.read(tree.MOST_BYTES + 1)
    except OSError as error:
        raise Unusable(f"cannot be read ({error.strerror})") from None
    if len(data) > tree.MOST_BYTES:
        raise Unusable("is larger than 1 MiB")
    return data


def _are_alike(one: File, other: File) -> bool:
    with contextlib.suppress(Unusable):
        return _is_same_text(_read(one), _read(other))
    return False


def _is_same_text(one: bytes, other: bytes) -> bool:
    """Whatever an editor has done to the ends of the lines."""

    def lines(data: bytes) -> list[bytes]:
        return [line.rstrip() for line in data.removeprefix(codecs.BOM_UTF8).splitlines() if line.strip()]

    return lines(one) == lines(other)


def _ends_in(file: File, path: str) -> bool:
    return f"/{file.name}".lower().endswith(f"/{path}".lower())


def _original_name(file: File) -> str:
    """Without what a browser, an LMS or Notepad adds to a file's name."""
    name = PurePosixPath(file.name).name.lower()
    return _COPY_MARK.sub("", name.removesuffix(".txt") if name.count(".") > 1 else name)


def _is_borrowed(name: str) -> bool:
    """By the name of the file or of any folder above it, also once a zip has been renamed as a copy, or unpacked."""
    lent = {one.removesuffix(".zip") + ".zip" for one in NOT_THE_STUDENTS}
    return any(_COPY_MARK.sub("", part.removesuffix(".zip") + ".zip") in lent for part in name.lower().split("/"))
