"""The files that a student gets. They are chosen by a list of what may go, so a new kind of file cannot leak."""

import ast
import json
from collections.abc import Sequence
from pathlib import Path

from labkit import lending, outside, source
from labkit.catalog import MANIFEST, PACKAGES, ROOT, Files, KitError, Lab

_CODE = (".py", ".typed", ".html", ".css", ".js", ".svg", ".txt")
_PAGES = (".md", ".png", ".svg")
_FOR_INSTRUCTORS = ("docs/course.md", "docs/exercises.md", "docs/grading.md", "docs/writing-labs.md")

_README = """\
# Mini-Kafka: your starter

This is a whole message broker, less the parts that you are going to write. It needs Python 3.10 or later, and nothing
else. Run every command in this folder. On Windows, type `py` for `python3`.

| Handout | Files to edit and hand in |
|---|---|
{rows}

```sh
python3 scripts/lab.py check LAB    # what works so far; LAB is a lab's number or name
python3 -m broker                   # your own broker; its dashboard is at http://127.0.0.1:8080/
nc 127.0.0.1 9092                   # in another terminal; without netcat: python3 -m client shell
```

A lab is judged on its files in the table, and on any modules of your own that those import, so hand those in too. Edits
to other files do not count, and `check` says so. A failed check prints a command that runs it alone, with its whole
trace and whatever your code prints. To use `breakpoint()` there, add `--timeout 3600`.

{borrowing}To get a file back as it was handed out, copy it from `scripts/as-handed-out.zip`.

The manual is in `docs/`. Each package's `__init__.py` says in which order to read it.
"""

_BORROWING = """\
Until a lab passes its checks, the broker [borrows working code](borrowed/README.md) for it, so no lab waits for
another. To run the broker on your own code before then, use `python3 scripts/lab.py try LAB`.

"""


def reference_code() -> Files:
    return {name: data for package in PACKAGES for name, data in _files_under(package, _CODE).items()}


def blanked(lab: Lab, code: Files) -> Files:
    """The lab's own files, as its starter has them."""
    if lab.from_outside:
        return outside.skeleton(lab)
    return {
        name: source.blank(code[name].decode(), functions, lab.given, lab.handout).encode()
        for name, functions in lab.files.items()
    }


def solutions(lab: Lab) -> dict[str, dict[str, str]]:
    """Each class in the lab's instructor/solutions.py, as the code of its definitions by name."""
    path = lab.folder / "instructor" / "solutions.py"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return {
        node.name: {name: source.code_of(text, part) for name, part in source.definitions(node.body).items()}
        for node in ast.parse(text).body
        if isinstance(node, ast.ClassDef)
    }


def solved(lab: Lab, code: Files, solution: str) -> Files:
    """The lab's own files with a solution in them.

    `alternative` is written into the starter, as a student would. Any other is a change to the reference, which is the
    real code, together with the class `reference` if the lab asks for something that the broker does not have.
    """
    if lab.from_outside:
        return outside.solved(lab, solution, solutions(lab))
    known = {"reference": {}, **solutions(lab)}
    if solution not in known:
        raise KitError(f"lab {lab.name} has no solution {solution!r}; choose from {', '.join(known)}")
    if solution == "alternative":
        files, parts = blanked(lab, code), known[solution]
    else:
        files, parts = {name: code[name] for name in lab.files}, known["reference"] | known[solution]
    texts = {name: data.decode() for name, data in files.items()}
    for name, part in parts.items():
        if name != "loses":
            top = name.partition(".")[0]
            homes = [file for file, text in texts.items() if top in _top_level_names(text)] or list(texts)
            texts[homes[-1]] = source.define(texts[homes[-1]], name, part)
    return {name: text.encode() for name, text in texts.items()}


def starter_files(labs: Sequence[Lab], solution: str | None = None, borrow: bool = True) -> Files:
    code = reference_code()
    files = code | _files_under("docs", _PAGES) | _files_under("scripts/labkit", _CODE)
    files |= _files_under("labs/common", _CODE)
    for page in _FOR_INSTRUCTORS:
        files.pop(page, None)
    files = {name: data for name, data in files.items() if not name.startswith("scripts/labkit/exercises/")}
    files |= {name: _read(ROOT / name) for name in ("scripts/lab.py", "LICENSE", ".gitignore")}
    for lab in labs:
        files |= solved(lab, code, solution) if solution and lab.files else blanked(lab, code)
        for name in ("README.md", "lab.json", "checks.py", "skeleton.py"):
            if (lab.folder / name).exists():
                files[f"labs/{lab.folder.name}/{name}"] = _read(lab.folder / name)
    files["unwritten.py"] = files["scripts/labkit/unwritten.py"]
    files = lending.with_hooks(files)
    files[lending.ORIGINAL] = lending.zipped(_original(labs, code, files))
    borrowed = lending.borrowed_folder(labs, code, files) if borrow and not solution else {}
    files |= borrowed
    manifest = {"labs": [lab.name for lab in labs], "files": [name for lab in labs for name in lab.files]}
    files[MANIFEST] = json.dumps(manifest, indent=2).encode() + b"\n"
    rows = [f"| [{lab.title}]({lab.handout}) | {', '.join(f'`{n}`' for n in lab.files) or 'None'} |" for lab in labs]
    files["README.md"] = _README.format(rows="\n".join(rows), borrowing=_BORROWING if borrowed else "").encode()
    return files


def _original(labs: Sequence[Lab], code: Files, files: Files) -> Files:
    """The files on which a score depends: the packages, the labs' own files, and their checks."""
    graded = {name for lab in labs for name in lab.files}
    checks = {name for name in files if name.startswith("labs/") and name.endswith((".py", "lab.json"))}
    return {name: data for name, data in files.items() if name in code or name in graded or name in checks}


def write_starter(files: Files, directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise KitError(f"{directory} exists and is not an empty folder. It may hold someone's work; name a new one")
    for copied in (*PACKAGES, "docs", "labs", "scripts"):
        if directory.resolve().is_relative_to(ROOT / copied):
            raise KitError(f"{directory} is inside {copied}/, from which starters are made; name a folder elsewhere")
    write(files, directory)


def write(files: Files, directory: Path) -> None:
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with open(directory / name, "xb") as file:
            file.write(data)


def _files_under(folder: str, suffixes: tuple[str, ...]) -> Files:
    paths = [path.relative_to(ROOT) for path in sorted((ROOT / folder).rglob("*")) if path.suffix in suffixes]
    return {path.as_posix(): _read(ROOT / path) for path in paths if not any(part[0] == "." for part in path.parts)}


def _read(path: Path) -> bytes:
    data = path.read_bytes()
    return data if path.suffix == ".png" else data.replace(b"\r\n", b"\n")


def _top_level_names(text: str) -> set[str]:
    return {name.partition(".")[0] for name in source.definitions(ast.parse(text).body)}
