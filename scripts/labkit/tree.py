"""The code that a lab's checks run on. `check` and `grade` both build it here, which is why their scores agree.

The tree is the working code, less the lab's functions, with the student's files for that one lab laid over it. Those
are the files that the lab names, and any modules of the student's own that they import. No other edit gets in.
"""

import ast
import codecs
import importlib.util
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from labkit import starter
from labkit.catalog import PACKAGES, Check, Files, Lab
from labkit.runner import Result, Settings, run_checks

MOST_BYTES = 1 << 20  # in one file
MOST_HELPERS = 50
_NAMES_OF_THE_KIT = ("common", "labkit", "unwritten")  # a helper of such a name would take the place of the checks' own


class Unusable(Exception):
    """Why one file cannot be graded. The message follows the file's name, as in "is empty"."""


def tree_for(lab: Lab, theirs: Files, code: Files) -> Files:
    """Every file of the tree. A file of the lab that `theirs` lacks is there as the starter had it."""
    return code | starter.blanked(lab, code) | theirs


def check_files(lab: Lab, theirs: Files, code: Files, checks: Sequence[Check], settings: Settings) -> list[Result]:
    """Run the checks on a student's files for one lab, in a tree of their own."""
    return check_tree(lab, tree_for(lab, theirs, code), checks, settings)


def check_tree(lab: Lab, files: Files, checks: Sequence[Check], settings: Settings) -> list[Result]:
    """Threads may call this. They must not call `tree_for`: in some versions of Python, two cannot parse at once."""
    with tempfile.TemporaryDirectory(prefix="lab-", ignore_cleanup_errors=True) as folder:
        starter.write(files, Path(folder))
        return run_checks(lab, Path(folder), checks, settings)


def as_source(data: bytes, name: str) -> bytes:
    """What an editor saved, as a file that Python can import. It is parsed, and not run."""
    if len(data) > MOST_BYTES:
        raise Unusable("is larger than 1 MiB")
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16").encode()
        try:
            importlib.util.decode_source(data)
        except (UnicodeDecodeError, SyntaxError):
            data = data.decode("cp1252", "replace").encode()  # an accent in a comment, saved in a Windows code page
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(ast.parse(data, name), name, "exec", dont_inherit=True)
    except SyntaxError as error:
        where = f" on line {error.lineno}" if error.lineno else ""
        raise Unusable(f"has a syntax error{where} ({error.msg})") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Unusable(f"is not Python source ({error})") from None
    if not data.strip():
        raise Unusable("is empty")
    return data


def helpers_of(theirs: Files, code: Files, read: Callable[[str], bytes | None]) -> tuple[Files, list[str]]:
    """The student's own modules that `theirs` import, directly or through one another, and notes on any left out.

    `read` gives the student's file at a path such as `storage/holes.py`, or None if there is no such file.
    """
    helpers: Files = {}
    notes: list[str] = []
    asked_for = set(theirs)
    importers = list(theirs.items())
    while importers:
        for name in _modules_not_in(code, *importers.pop()):
            if name in asked_for:
                continue
            asked_for.add(name)
            try:
                if (data := read(name)) is None:
                    continue
                if len(helpers) == MOST_HELPERS:
                    return helpers, [*notes, f"only {MOST_HELPERS} helper modules count, and {name} is one too many"]
                helpers[name] = _as_helper(data, name)
                importers.append((name, helpers[name]))
            except Unusable as reason:
                notes.append(f"{name} {reason}, so it is left out")
    return helpers, notes


def _as_helper(data: bytes, name: str) -> bytes:
    top = name.partition("/")[0].removesuffix(".py")
    if top in _NAMES_OF_THE_KIT:
        raise Unusable(f"needs another name, since the checks have a module `{top}` of their own")
    return as_source(data, name) if data.strip() else data  # a package's __init__.py is often empty


def _modules_not_in(code: Files, importer: str, data: bytes) -> Iterator[str]:
    """Each path at which a module that this file imports could lie, unless the working code has that module."""
    known = {name.lower() for name in code}  # on macOS and Windows, storage/Disk.py would be storage/disk.py
    tops = [PurePosixPath()]
    if importer.partition("/")[0] not in PACKAGES:
        tops.append(PurePosixPath(importer).parent)  # Python also looks beside a program
    for module in _imported_by(importer, data):
        if module[0] in sys.stdlib_module_names:
            continue
        for path in tops:
            for part in module:  # importing a.b.c imports a and a.b first
                path = path / part
                if f"{path}.py".lower() in known:
                    break
                if f"{path}/__init__.py".lower() not in known:
                    yield f"{path}.py"
                    yield f"{path}/__init__.py"


def _imported_by(importer: str, data: bytes) -> Iterator[list[str]]:
    """Full names, split at their dots. In `from a import b`, b may be a module too, so that gives a.b."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nodes = ast.walk(ast.parse(data))
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = importer.split("/")[: -node.level] if node.level else []
            package += node.module.split(".") if node.module else []
            for alias in node.names:
                if module := package if alias.name == "*" else [*package, alias.name]:
                    yield module
