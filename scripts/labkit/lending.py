"""Making the parts of a starter that let each lab work before the others are done. unwritten.py uses them there."""

import io
import json
import zipfile
from collections.abc import Sequence

from labkit import source, unwritten
from labkit.catalog import PACKAGES, Files, Lab

ORIGINAL = "scripts/as-handed-out.zip"  # the starter's own code, without the functions that its labs ask for

# A starter that is handed in whole has these names in it. They hold working code, which the grader must never take for
# the student's.
NOT_THE_STUDENTS = (unwritten.FOLDER, "working-code.zip", "as-handed-out.zip")

_MARK = "  # only in a starter"
_PROGRAMS = {"broker": True, "broker.sim": True, "raft": True, "client": False, "storage": False}  # lists its loans?

_README = """\
# Borrowed code

The broker needs the code of every lab, and you write one lab at a time. So it borrows what you have not finished from
`working-code.zip`, and lists that as it starts. A lab that you skipped, left half done or got wrong stops no other.

| Command | Runs your own files for | And borrows |
|---|---|---|
| `python3 -m broker`, or any other program | Each lab that has passed all its checks, until you edit it | The rest |
| `python3 scripts/lab.py try LAB` | That lab, as it is | The rest |
| `python3 scripts/lab.py check LAB`, and grading | That lab, as it is | The rest |

`try` starts the broker. For another program, add what you would type after `python3`:

```sh
python3 scripts/lab.py try {example} -m broker cluster --fresh
python3 scripts/lab.py try {example} -m raft --seed 7
```

If a lab has passed and you suspect it all the same, `try none` borrows everything. If wrong code has spoiled the
broker's data, stop the broker and delete `kafka-data/`.

**The zip holds the answers to these labs.** It is not locked, and is a zip only so that a search in your editor does
not show you an answer by accident. Your course's rules on copying apply to it. Nothing here counts towards a score.
"""


def borrowed_folder(labs: Sequence[Lab], code: Files, handed_out: Files) -> Files:
    """The working code for each lab that has another beside it. So a starter of one lab never holds its answer."""
    loans = []
    for lab in labs:
        files = {name: unwritten.fingerprint(handed_out[name]) for name in lab.files if name in code}
        if files:
            loans.append(unwritten.Loan(lab.number, lab.name, files))
    if len(labs) == 1 or not loans:
        return {}
    return {
        unwritten.CODE: zipped({name: code[name] for loan in loans for name in loan.files}),
        unwritten.LABS: json.dumps([loan._asdict() for loan in loans], indent=2).encode() + b"\n",
        f"{unwritten.FOLDER}/README.md": _README.format(example=loans[-1].name).encode(),
    }


def with_hooks(code: Files) -> Files:
    """Add the calls of unwritten.py. The reference has none, so that its packages know nothing of the labs."""
    hooked = dict(code)
    for package in PACKAGES:
        name = f"{package}/__init__.py"
        hooked[name] = source.after_docstring(code[name].decode(), _marked("unwritten.borrow()")).encode()
    for program, lists_loans in _PROGRAMS.items():
        name = program.replace(".", "/") + "/__main__.py"
        call = f'unwritten.announce("{program}", list_borrowed={lists_loans})'
        hooked[name] = source.before_main(code[name].decode(), _marked(call)).encode()
    return hooked


def without_hooks(data: bytes) -> bytes:
    return b"\n".join(line for line in data.split(b"\n") if not line.endswith(_MARK.encode()))


def _marked(call: str) -> list[str]:
    return ["import unwritten" + _MARK, call + _MARK]


def zipped(files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():  # a ZipInfo has a fixed date, so the same files always give the same zip
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()
