"""`check` in a starter and `grade` on that starter give the same score, whatever the student has done to it."""

import pytest
from labkit import tree
from labkit.catalog import labs_named
from labkit.workspace import Workspace

from tests.labs.kit import CODE, checked_and_graded, lab_named, make_starter, overwrite

LAB = lab_named("producer")
HASH, TABLE = "client/partitioner.py", "storage/producers.py"  # worth 30 and 70 points
RIGHT = {name: CODE[name] for name in LAB.files}


def test_a_starter_builds_the_very_tree_that_the_grader_does_for_each_of_its_labs(tmp_path):
    labs = labs_named("all")
    workspace = Workspace(make_starter(tmp_path, "all"), labs)
    overwrite(tmp_path, {"storage/disk.py": b"broken(", "raft/election.py": None})
    for lab in labs:
        assert tree.tree_for(lab, {}, workspace.code_around(lab)) == tree.tree_for(lab, {}, CODE)


EDITS = {
    "helper modules": (
        RIGHT | {HASH: b"from client.hashes import *\n", "client/hashes.py": b"from my_hashes import *\n"}
        | {"my_hashes.py": RIGHT[HASH]},
        100,
        "hand in client/hashes.py, my_hashes.py too",
    ),
    "an edit that the lab's file needs": (
        RIGHT | {TABLE: RIGHT[TABLE] + b"from storage.errors import MINE\n"}
        | {"storage/errors.py": CODE["storage/errors.py"] + b"MINE = 1\n"},
        0,
        "your changes to storage/errors.py do not count",
    ),
    "other files spoiled": (
        RIGHT | {"storage/disk.py": b"def (\n", "storage/index.py": b"def (\n", "storage/record.py": None},
        100,
        "your changes to storage/disk.py, storage/record.py do not count",
    ),
    "a syntax error": (RIGHT | {HASH: b"def (\n"}, 70, f"{HASH} has a syntax error on line 1"),
    "only borrowed code": (
        {HASH: None, TABLE: None} | {f"borrowed/unzipped/{name}": data for name, data in RIGHT.items()},
        0,
        f"{HASH} is missing",
    ),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("case", EDITS)
def test_check_and_grade_agree_and_check_says_why(case, tmp_path):
    edits, score, note = EDITS[case]
    folder = make_starter(tmp_path / "ann", "index,producer")
    overwrite(folder, edits)
    checked, graded, said = checked_and_graded(LAB, folder, tmp_path / "grades")
    assert (checked, graded) == (score, score) and note in said, said


@pytest.mark.parametrize(
    ("importer", "line", "found"),
    [
        (HASH, "import bits", ["bits.py", "masks.py"]),
        (HASH, "from client import wrap", ["client/wrap.py"]),
        (HASH, "from .wrap import *", ["client/wrap.py"]),
        (HASH, "def late():\n    from . import wrap", ["client/wrap.py"]),
        (HASH, "import mine.deep", ["mine/__init__.py", "mine/deep.py"]),
        (HASH, "import json, nowhere\nfrom client import errors, Errors\nfrom client.errors import wrap", []),
        ("programs/orders.py", "import ledger", ["programs/ledger.py"]),
    ],
)
def test_helpers_are_the_students_own_modules_that_a_labs_files_import(importer, line, found):
    theirs = dict.fromkeys(["client/wrap.py", "mine/deep.py", "programs/ledger.py", "unused.py"], b"x = 1\n")
    theirs |= dict.fromkeys(["json.py", "client/errors.py", "client/Errors.py", "client/errors/wrap.py"], b"x = 1\n")
    theirs |= {"bits.py": b"import masks\n", "masks.py": b"import bits\n", "mine/__init__.py": b""}
    helpers, notes = tree.helpers_of({importer: line.encode()}, CODE, theirs.get)
    assert (sorted(helpers), notes) == (found, [])


def test_a_helper_that_cannot_count_is_left_out_with_the_reason():
    theirs = {"labkit/__init__.py": b"", "common.py": b"x = 1\n", "bits.py": b"def (\n"}
    helpers, notes = tree.helpers_of({HASH: b"import labkit, common, bits\n"}, CODE, theirs.get)
    assert helpers == {} and len(notes) == 3
    assert "common.py needs another name" in notes[1] and "bits.py has a syntax error on line 1" in notes[2]


def test_an_endless_chain_of_helpers_is_cut_at_the_limit():
    def next_link(name):
        return None if "/" in name else f"import {name[:-3]}x\n".encode()

    helpers, [note] = tree.helpers_of({HASH: b"import x\n"}, CODE, next_link)
    assert len(helpers) == tree.MOST_HELPERS and "one too many" in note
