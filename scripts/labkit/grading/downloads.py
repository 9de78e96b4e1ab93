"""Who handed in what, going by the names that each LMS gives to the files of a download.

Canvas       studentb_LATE_102_9002_recovery-1.py     the name, the user's ID, the file's ID, the file
Moodle       Student A_501_assignsubmission_file/     the name and the participant's number; a folder or a prefix
Blackboard   Lab 3_sa_attempt_2026-10-02-23-41-07_recovery.py    the assignment, the user name, the time, the file
any other    a folder or an archive for each student, such as the repositories from GitHub Classroom
"""

import contextlib
import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from labkit.catalog import MANIFEST, PACKAGES, KitError
from labkit.grading.archives import LITTER, Allowance, File, is_archive, is_litter, unpack
from labkit.roster import BLACKBOARD, CANVAS, MOODLE, PLAIN

LOOSE = "loose"  # a file that is no archive and has no LMS's name; only a roster can tell whose it is

_CANVAS = re.compile(  # with anonymous grading there is no name, and the ID is like anon_Ab3dE
    r"(?:(?P<name>.+?)_)??(?P<late>LATE_)?(?P<id>(?(name)[1-9][0-9]*|anon_[A-Za-z0-9]{5}))"
    r"_(?:(?P<order>[1-9][0-9]*)_(?P<file>.+)|(?P<typed>text|link)\.html)"
)
_MOODLE = re.compile(r"(?P<name>.+?)(?:_(?P<id>[0-9]+))?_assignsubmission_(?P<kind>[a-z]+)(?:_(?P<file>.*))?")
_BLACKBOARD = re.compile(  # the word "attempt" is in the instructor's language
    r"(?P<who>.+?_.+?)_[^\W\d_]+_(?P<time>[0-9]{4}(?:-[0-9]{2}){5})(?:\.txt|_(?P<file>.+))"
)
TYPED = "is text or a link that was typed into the LMS, and only files are graded"
RECEIPT = "is Blackboard's receipt, with any text that was typed in"
_LATEST = 1 << 64  # what the instructor has added to an LMS's download comes after all that was uploaded
_MOST_NESTING = 3  # of folders and archives around a download


@dataclass
class HandIn:
    """All that a download has under one student's name. Each upload is named as the student named it."""

    source: str  # the LMS, or PLAIN or LOOSE
    name: str
    lms_id: str = ""
    uploads: list[File] = field(default_factory=list)
    other_names: list[str] = field(default_factory=list)  # for a repository, what its owner may be called
    is_late: bool = False  # the LMS says so
    time: datetime | None = None  # when it was handed in, if the LMS says

    def last_commit(self) -> datetime | None:
        """If this is a git repository. The time is the student's own claim."""
        repository = self.uploads[0].path / ".git"
        if not os.path.isdir(repository):
            return None
        command = ["git", "--git-dir", str(repository), "rev-list", "--max-count=1", "--timestamp", "HEAD"]
        with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, OverflowError):
            output = subprocess.run(command, capture_output=True, timeout=30, check=True).stdout
            return datetime.fromtimestamp(int(output.partition(b" ")[0])).astimezone()
        return None


def read_download(path: Path, scratch: Path) -> tuple[list[HandIn], list[File]]:
    """What each student handed in, and the litter that belongs to nobody. An archive is unpacked into `scratch`."""
    if not path.is_dir() and not is_archive(path.name):
        raise KitError(f"{path} is neither a folder nor an archive. If it is one student's work, add --one")
    reader = _Reader(scratch)
    entries = reader.entries(File(path.name, path))
    if not path.is_dir() and len(entries) == 1 and entries[0].is_folder and not _lms_match(entries[0].name):
        entries = reader.entries(entries[0])  # the folder itself was zipped, and not what is in it
    for entry in entries:
        if entry.name in (MANIFEST, "start.sh") or (entry.name in PACKAGES and entry.is_folder):
            raise KitError(f"{path} looks like one student's work. Add --one, or name the folder that holds them all")
    hand_ins = _hand_ins(list(reader.without_wrappers(entries, _MOST_NESTING)))
    reader.tell_owners(hand_ins)
    return hand_ins, reader.litter


class _Reader:
    """Finds the top of a download, inside whatever archives and folders are around it."""

    def __init__(self, scratch: Path) -> None:
        self.litter: list[File] = []
        self._scratch = scratch
        self._not_unpacked: dict[Path, str] = {}  # why, by the path that each would have had

    def entries(self, folder: File) -> list[File]:
        """What is at the top of a folder or an archive, but for litter."""
        place = folder.path if folder.is_folder else self._unpack(folder)
        entries = [File(path.name, path) for path in place.iterdir()]
        for path in [path for path in self._not_unpacked if path.parent == place]:
            entries.append(File(path.name, path, self._not_unpacked.pop(path)))
        self.litter += [entry._replace(left_out=LITTER) for entry in entries if is_litter(entry.name)]
        return sorted(entry for entry in entries if not is_litter(entry.name))

    def without_wrappers(self, entries: list[File], depth: int) -> Iterator[File]:
        """A folder or a zip that holds a download, such as one section's, is not a student."""
        for entry in entries:
            if depth and _is_download(entry, is_alone=len(entries) == 1):
                yield from self.without_wrappers(self.entries(entry), depth - 1)
            else:
                yield entry

    def tell_owners(self, hand_ins: list[HandIn]) -> None:
        """A file of a student's folder that could not be unpacked is listed among that student's uploads."""
        owners = {upload.path: hand_in for hand_in in hand_ins for upload in hand_in.uploads}
        for path, why in self._not_unpacked.items():
            if folder := next((parent for parent in path.parents if parent in owners), None):
                owners[folder].uploads.append(File(path.relative_to(folder).as_posix(), path, why))

    def _unpack(self, archive: File) -> Path:
        place = Path(tempfile.mkdtemp(dir=self._scratch))
        left_out, failure = unpack(archive.path, place, Allowance(8 << 30, 500_000), lambda name: name == "__MACOSX")
        if failure:
            raise KitError(f"{archive.name} cannot be opened ({failure}). Download it again, or unpack it yourself")
        for name, why in left_out.items():
            self._not_unpacked[place / name] = why
            with contextlib.suppress(OSError):  # so that a student who has no other file is not taken for missing
                place.joinpath(*name.split("/")[:-1][: _MOST_NESTING + 1]).mkdir(parents=True, exist_ok=True)
        return place


def _is_download(entry: File, is_alone: bool) -> bool:
    if entry.left_out or _lms_match(entry.name):
        return False
    names: set[str] = set()
    with contextlib.suppress(OSError, ValueError, RuntimeError, zipfile.BadZipFile):  # then it is listed as damaged
        if entry.is_folder:
            names = set(os.listdir(entry.path))
        elif is_archive(entry.name):
            with zipfile.ZipFile(entry.path) as archive:
                names = {name.partition("/")[0] for name in archive.namelist()}
    assignment = entry.name.removesuffix("submissions")
    if assignment != entry.name and assignment.endswith("-") and any(name.startswith(assignment) for name in names):
        return True  # as `gh classroom clone student-repos` makes it
    matches = [_lms_match(name) for name in names if not is_litter(name)]
    owners = [match[1] for match in matches if match]
    if is_alone and owners and all(matches):
        return True
    return len(set(owners)) > 1 and len(owners) > len(matches) * 2 / 3  # a student's own file may look like an LMS's


def _lms_match(name: str) -> re.Match[str] | None:
    return _MOODLE.fullmatch(name) or _BLACKBOARD.fullmatch(name) or _CANVAS.fullmatch(name)


def _hand_ins(entries: list[File]) -> list[HandIn]:
    people: dict[tuple[str, str, str], HandIn] = {}

    def person(source: str, name: str, lms_id: str = "") -> HandIn:
        return people.setdefault((source, name, lms_id), HandIn(source, name, lms_id))

    attempts: dict[str, list[tuple[re.Match[str], File]]] = {}
    is_canvas = not _only_looks_like_canvas(entries)
    for entry in entries:
        if match := _MOODLE.fullmatch(entry.name):
            upload = entry._replace(name=match["file"] or "")
            if match["kind"] != "file":
                upload = entry._replace(name=match["file"] or match["kind"], left_out=TYPED)
            person(MOODLE, match["name"], match["id"] or "").uploads.append(upload)
        elif not entry.is_folder and (match := _BLACKBOARD.fullmatch(entry.name)):
            attempts.setdefault(match["who"], []).append((match, entry))
        elif not entry.is_folder and is_canvas and (match := _CANVAS.fullmatch(entry.name)):
            hand_in = person(CANVAS, match["name"] or match["id"], match["id"])
            hand_in.is_late |= bool(match["late"])
            if match["typed"]:
                hand_in.uploads.append(entry._replace(name=f"{match['typed']}.html", left_out=TYPED))
            else:
                hand_in.uploads.append(entry._replace(name=match["file"], order=int(match["order"])))
        elif entry.is_folder:
            person(PLAIN, entry.name).uploads.append(entry._replace(name="", order=_LATEST))
        else:
            stem = re.sub(r"(\.tar)?\.[^.]*$", "", entry.name, flags=re.IGNORECASE)
            source = PLAIN if is_archive(entry.name) else LOOSE
            person(source, stem or entry.name).uploads.append(entry._replace(order=_LATEST))
    _add_owners_of_repositories([hand_in for hand_in in people.values() if hand_in.source == PLAIN])
    return [*people.values(), *(_blackboard_hand_in(who, files) for who, files in attempts.items())]


def _only_looks_like_canvas(entries: list[File]) -> bool:
    """cs_101_20481_ann.zip and cs_101_20482_bob.zip are two students' archives, and not two files of user 101."""
    matches = [match for entry in entries if (match := _CANVAS.fullmatch(entry.name))]
    names = {(match["name"] or match["id"]).lower() for match in matches}
    share_an_id = len({match["id"] for match in matches}) < len(matches)
    return len(names) == 1 and share_an_id and all(is_archive(match["file"] or "") for match in matches)


def _add_owners_of_repositories(hand_ins: list[HandIn]) -> None:
    """A repository is named ASSIGNMENT-OWNER, and both halves may have hyphens. The assignment is what all share."""
    repositories = [hand_in for hand_in in hand_ins if "-" in hand_in.name]
    shared = os.path.commonprefix([hand_in.name for hand_in in repositories])
    for hand_in in repositories:
        assignment = hand_in.uploads[0].path.parent.name.removesuffix("submissions")
        if assignment.endswith("-") and hand_in.name.startswith(assignment):
            hand_in.other_names = [hand_in.name.removeprefix(assignment)]
        else:
            hand_in.other_names = [hand_in.name[place + 1 :] for place, letter in enumerate(shared) if letter == "-"]


def _blackboard_hand_in(who: str, files: list[tuple[re.Match[str], File]]) -> HandIn:
    """`who` is ASSIGNMENT_USER, and both halves may have underscores. Each attempt's receipt names the user."""
    user = who.rpartition("_")[2]
    hand_in = HandIn(BLACKBOARD, user, user)
    last = max([match["time"] for match, _ in files if match["file"]] or [match["time"] for match, _ in files])
    with contextlib.suppress(ValueError):
        hand_in.time = datetime.strptime(last, "%Y-%m-%d-%H-%M-%S")
    for match, entry in files:
        if not match["file"]:
            hand_in.uploads.append(entry._replace(left_out=RECEIPT))
            if (named := _named_in_receipt(entry)) and who.endswith(f"_{named[2]}"):
                hand_in.name, hand_in.lms_id = named[1], named[2]
        elif match["time"] == last:
            hand_in.uploads.append(entry._replace(name=match["file"]))
        else:
            hand_in.uploads.append(entry._replace(left_out="is from an earlier attempt"))
    return hand_in


def _named_in_receipt(receipt: File) -> re.Match[str] | None:
    """Its first line is like "Name: Student A (sa)"."""
    if receipt.left_out:
        return None
    with open(receipt.path, encoding="utf-8", errors="replace") as file:
        return re.fullmatch(r"[^:]*: *(.+) \((.+)\)", file.readline(1000).strip())
