"""What a starter does about the labs that are not done yet: it borrows working code for them, and says so.

A starter has a copy of this file at its top. Each of the four packages calls `borrow` before it imports anything, so
even a file with a syntax error cannot stop another lab. Your own files for a lab run once `lab.py check` has passed
them as they are now, or when you ask for them with `lab.py try`. Without the folder borrowed/, they always run.

The checks never come here: they run on a copy of the code that has no call of `borrow`.
"""

from __future__ import annotations  # this is imported before the packages have checked that Python is new enough

import hashlib
import json
import os
import re
import shlex
import sys
import zipimport
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple

FOLDER = "borrowed"
CODE = f"{FOLDER}/working-code.zip"
LABS = f"{FOLDER}/labs.json"
PASSED = f"{FOLDER}/passed.json"  # by lab, the fingerprint of each of the files with which it passed
OWN_LABS = "MINIKAFKA_OWN_LABS"  # in the environment: the labs whose own files run, with commas between them

_HERE = Path(__file__).resolve().parent


class Loan(NamedTuple):
    """A lab for which there is working code. `files` has the fingerprint of each file as it was handed out."""

    number: int
    name: str
    files: dict[str, str]


class Borrower:
    """An import hook. It loads the modules of some labs from the borrowed code, and leaves all others to Python."""

    def __init__(self, loans: list[Loan]) -> None:
        self.loans = loans
        self.files = {name for loan in loans for name in loan.files}

    def find_spec(self, module: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = module.replace(".", "/") + ".py"
        if file not in self.files:
            return None
        return zipimport.zipimporter(str((_HERE / CODE / file).parent)).find_spec(module)


def borrow() -> Borrower:
    """Decide which labs to borrow, and put the hook in place. A later call only returns the same hook."""
    for hook in sys.meta_path:
        if isinstance(hook, Borrower):
            return hook
    loans, passed = loans_in(_HERE), passes_in(_HERE)
    if OWN_LABS not in os.environ:  # a cluster's nodes inherit this, so that all of them run the same code
        own = [loan.name for loan in loans if loan.name in passed and unchanged(_HERE, passed[loan.name])]
        os.environ[OWN_LABS] = ",".join(own) or "none"
    borrower = Borrower([loan for loan in loans if loan.name not in os.environ[OWN_LABS].split(",")])
    sys.meta_path.insert(0, borrower)
    return borrower


def announce(program: str, list_borrowed: bool = True) -> None:
    """Say what `python3 -m program` borrows, whose changes it therefore ignores, and what it has to do without."""
    if "--stop-with-stdin" in sys.argv:  # a node of a cluster, whose launcher has said all this once
        return
    borrower = borrow()
    loaded = {module.replace(".", "/") + ".py" for module in list(sys.modules)}
    loans = [loan for loan in borrower.loans if program == "broker" or not loaded.isdisjoint(loan.files)]
    lines = []
    if loans and list_borrowed:
        lines.append(f"Borrowed, in place of your own files (see {FOLDER}/README.md):")
        lines += [f"  lab {loan.number:<3}{loan.name:<13}{', '.join(loan.files)}" for loan in loans]
    passed = passes_in(_HERE)
    for loan in loans:
        has_passed = loan.name in passed and unchanged(_HERE, passed[loan.name])
        if not has_passed and not unchanged(_HERE, loan.files):
            lines.append(f"Your code for lab {loan.number} is NOT running: it has not passed its checks as it is now.")
            command = shlex.join(["python3", "scripts/lab.py", "try", loan.name, "-m", program, *sys.argv[1:]])
            lines.append(f"  To run it anyway: {command}")
    lines += _not_written(borrower.files)
    if lines:
        print("\n".join(lines), file=sys.stderr)


def _not_written(borrowed: set[str]) -> list[str]:
    lines = []
    for name in json.loads((_HERE / "starter.json").read_bytes())["files"]:
        if name not in borrowed and name[:-3].replace("/", ".") in sys.modules:
            text = (_HERE / name).read_text(encoding="utf-8", errors="replace")
            if functions := re.findall(r'^ +raise NotImplementedError\("(\S+) is not written yet', text, re.MULTILINE):
                lines.append(f"Not written yet, in {name}: {', '.join(functions)}.")
    if lines:
        lines.append("Whatever needs one will fail with its name. See: python3 scripts/lab.py check")
    return lines


def loans_in(starter: Path) -> list[Loan]:
    if not (starter / CODE).exists():
        return []
    return [Loan(**fields) for fields in json.loads((starter / LABS).read_bytes())]


def passes_in(starter: Path) -> dict[str, dict[str, str]]:
    try:
        return dict(json.loads((starter / PASSED).read_bytes()))
    except (OSError, ValueError, TypeError):  # nothing has passed yet, or a merge has spoiled the file: check again
        return {}


def unchanged(starter: Path, fingerprints: dict[str, str]) -> bool:
    try:
        return all(fingerprint((starter / name).read_bytes()) == known for name, known in fingerprints.items())
    except OSError:
        return False


def fingerprint(data: bytes) -> str:
    """Git may change a file's line ends on the way to another computer, and that is no change to the code."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
