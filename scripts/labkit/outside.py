"""Labs that are judged from outside. They blank nothing, and have one file to hand in, which is no part of the broker.

In some, the student writes a program, and the checks run it against a broker. Such a lab's folder has:

    skeleton.py                 the program, as a starter has it
    instructor/reference.py     the program, finished; alternative.py is another right answer
    instructor/solutions.py     wrong answers, as changes to the reference, or with `of_the_alternative` to that

In the others, the student types at a broker, and hands in a copy of what it has stored. `broker_data` in lab.json has
the patterns of the files to copy. The first matches only if the lab has been begun. instructor/reference.json is the
copy from one run of the handout.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from labkit import source
from labkit.catalog import KitError, Lab

_RIGHT_ANSWERS = ("reference", "alternative")
_MOST_BYTES = 1 << 20  # as for any file that is handed in
_TRIES = 5


def skeleton(lab: Lab) -> dict[str, bytes]:
    [file] = lab.files
    return {file: b"{}\n" if lab.broker_data else _text_of(lab.folder / "skeleton.py").encode()}


def solved(lab: Lab, solution: str, wrong_answers: Mapping[str, Mapping[str, str]]) -> dict[str, bytes]:
    """The lab's file with a solution in it. `wrong_answers` has the definitions in each class of solutions.py."""
    [file] = lab.files
    folder = lab.folder / "instructor"
    if solution in _RIGHT_ANSWERS:
        return {file: _text_of(folder / ("reference.json" if lab.broker_data else f"{solution}.py")).encode()}
    if solution not in wrong_answers:
        known = ", ".join([*_RIGHT_ANSWERS, *wrong_answers])
        raise KitError(f"lab {lab.name} has no solution {solution!r}; choose from {known}")
    changes = dict(wrong_answers[solution])
    del changes["loses"]
    text = _text_of(folder / ("alternative.py" if changes.pop("of_the_alternative", None) else "reference.py"))
    for name, code in changes.items():
        text = source.define(text, name, code)
    return {file: text.encode()}


def save_broker_data(labs: Sequence[Lab], root: Path) -> None:
    """For each lab that is judged by the broker's files, bring the copy that the student hands in up to date.

    The broker's files are only read, and no lock is taken, so the broker may be running. If the lab's topic is gone,
    as after `cluster --fresh` in a later week, the copy from before is kept.
    """
    for lab in labs:
        if lab.broker_data and any(root.glob(lab.broker_data[0])):
            _save_copy(lab, root)


def copy_of_handed_in(lab: Lab, files: Mapping[str, Path]) -> tuple[bytes, list[str]] | None:
    """The copy that `check` would make, from a student's files by name, and the names that it used.

    None unless they hold exactly one folder in which the lab has been begun.
    """
    first = lab.broker_data[0]
    tops = {PurePosixPath(name).parents[first.count("/")] for name in files if PurePosixPath(name).match(first)}
    if len(tops) != 1:
        return None
    [top] = tops
    inside = {PurePosixPath(name).relative_to(top): name for name in files if top in PurePosixPath(name).parents}
    wanted = {path: name for path, name in inside.items() if any(map(path.match, lab.broker_data))}
    return _copy_of({str(path): files[name] for path, name in wanted.items()}), list(wanted.values())


def _save_copy(lab: Lab, root: Path) -> None:
    """A running broker may add or replace a file while they are read, and then this starts over."""
    [name] = lab.files
    for _ in range(_TRIES):
        with contextlib.suppress(FileNotFoundError):
            paths = _matching(lab, root)
            copy = _copy_of(paths)
            if _matching(lab, root) == paths:
                break
    else:
        raise KitError("the broker's files keep changing; stop whatever is writing to it, and check again")
    if len(copy) > _MOST_BYTES:
        raise KitError(f"the lab's topics hold over 1 MiB, which is too much for {name}; start it over with less")
    scratch = root / f"{name}.tmp"
    scratch.write_bytes(copy)
    scratch.replace(root / name)
    print(f"Copied what your broker holds to {name}. That is the file to hand in.\n")


def _matching(lab: Lab, root: Path) -> dict[str, Path]:
    return {path.relative_to(root).as_posix(): path for pattern in lab.broker_data for path in root.glob(pattern)}


def _copy_of(files: Mapping[str, Path]) -> bytes:
    """JSON, with the lines of each file by its name. Reading stops once the copy is sure to be too large.

    The files are read in the order of their names. So a Raft log is read before the snapshot that may shorten it.
    """
    lines = {}
    room = _MOST_BYTES + 1
    for name, path in sorted(files.items()):
        with open(path, "rb") as file:
            data = file.read(room)
        room -= len(data)
        lines[name] = [line.decode(errors="replace") for line in data.splitlines()]
    return json.dumps(lines, indent=1).encode() + b"\n"


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8")
