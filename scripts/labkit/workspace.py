"""A student's starter, as `check` sees it: what was handed out, what they have made of it, and what will count."""

import functools
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from labkit import lending, tree, unwritten
from labkit.catalog import PACKAGES, Files, KitError, Lab


class Work(NamedTuple):
    """A student's files for one lab, helpers included, and what they should be told about them."""

    files: Files
    notes: list[str]


class Workspace:
    """The starter in `root`, which holds `labs`.

    The grader lays a lab's files over the instructor's code. A starter can put the same code together from two zips:
    its own code as it was handed out, and the borrowed code for the files that had functions taken out.
    """

    def __init__(self, root: Path, labs: Sequence[Lab]) -> None:
        self._root = root
        self._labs = labs
        self._original = self._unzip(lending.ORIGINAL)
        self._borrowed = self._unzip(unwritten.CODE) if (root / unwritten.CODE).exists() else {}

    def can_borrow(self, lab: Lab) -> bool:
        return any(name in self._borrowed for name in lab.files)

    def has_begun(self, lab: Lab) -> bool:
        return any(self._is_edited(name) for name in lab.files)

    def code_around(self, lab: Lab) -> Files:
        """What this lab's files are laid over. Where nothing can be borrowed, the student's other labs stand in."""
        code = self._handed_out | {name: data for name, data in self._borrowed.items() if name not in lab.files}
        for other in self.stand_ins(lab):
            code |= self.work_on(other).files
        return code

    def stand_ins(self, lab: Lab) -> list[Lab]:
        """The other labs for which `check` has to use the student's code, where the grader uses working code."""
        if self._borrowed:
            return []
        code = self._handed_out
        return [other for other in self._labs if other != lab and any(other.files.get(name) for name in code)]

    def work_on(self, lab: Lab) -> Work:
        files, notes = {}, []
        for name in lab.files:
            try:
                if (data := self._read(name)) is None:
                    raise tree.Unusable("is missing")
                files[name] = tree.as_source(data, name)
            except tree.Unusable as reason:
                notes.append(f"{name} {reason}, so it is graded as not written")
        helpers, left_out = tree.helpers_of(files, self._handed_out, self._read)
        files |= helpers
        if helpers:
            notes.append(f"hand in {', '.join(helpers)} too, in the same folders: this lab's files need that code")
        for name, data in files.items():
            if data != self._read(name):
                notes.append(f"save {name} as UTF-8. It is graded as it is, but your own broker cannot run it")
        return Work(files, notes + left_out)

    def edits_that_do_not_count(self) -> list[str]:
        """Notes on the files that belong to no lab, and are not as they were handed out."""
        graded = {name for lab in self._labs for name in lab.files}
        edited = [name for name in self._original if name not in graded and self._is_edited(name)]
        code = [name for name in edited if _in_a_package(name)]
        checks = [name for name in edited if not _in_a_package(name)]
        notes = []
        if code:
            notes.append(f"your changes to {_some_of(code)} do not count, here or in grading: only a lab's files do")
        if checks:
            notes.append(f"you have changed {_some_of(checks)}. Grading uses the original, so its score may differ")
        return notes

    def record(self, lab: Lab, passed: Work | None) -> None:
        """Remember the work that has passed this lab's checks, or that none has. The broker goes by this."""
        before = unwritten.passes_in(self._root)
        passes = {name: files for name, files in before.items() if name != lab.name}
        if passed is not None:
            passes[lab.name] = {name: unwritten.fingerprint(data) for name, data in passed.files.items()}
        if passes != before:
            (self._root / unwritten.PASSED).write_text(json.dumps(passes, indent=2) + "\n", encoding="utf-8")

    def _read(self, name: str) -> bytes | None:
        path = self._root / name
        return path.read_bytes() if path.is_file() else None

    def _is_edited(self, name: str) -> bool:
        return not unwritten.unchanged(self._root, {name: unwritten.fingerprint(self._original.get(name, b""))})

    @functools.cached_property
    def _handed_out(self) -> Files:
        return {name: lending.without_hooks(data) for name, data in self._original.items() if _in_a_package(name)}

    def _unzip(self, name: str) -> Files:
        try:
            with zipfile.ZipFile(self._root / name) as archive:
                return {inner: archive.read(inner) for inner in archive.namelist()}
        except (OSError, zipfile.BadZipFile) as error:
            raise KitError(f"{name} cannot be read ({error}). Copy it from the starter that you were given") from None


def _in_a_package(name: str) -> bool:
    return name.partition("/")[0] in PACKAGES


def _some_of(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
