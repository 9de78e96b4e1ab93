"""`check` in a starter and `grade` on that starter give the same score, whatever the student has done to it."""

import json
import re

import pytest
from labkit import tree
from labkit.catalog import labs_named
from labkit.workspace import Workspace

from tests.labs.kit import CODE, lab_named, lab_py, make_starter, overwrite

LAB = lab_named("producer")
HASH, TABLE = "client/partitioner.py", "storage/producers.py"  # worth 30 and 70 points
RIGHT = {name: CODE[name] for name in LAB.files}


def scores(folder, out):
    """What `check` says, and the scores from it and from `grade`."""
    said = lab_py("check", LAB.name, "--timeout", 120, cwd=folder).stdout
    graded = lab_py("grade", LAB.name, folder, "--one", "--out", out, "--timeout", 120)
    assert graded.returncode == 0, graded.stderr
    return said, int(re.search(r"Score: (\d+)/", said)[1]), json.loads((out / "results.json").read_bytes())["score"]


def test_a_starter_builds_the_very_tree_that_the_grader_does_for_each_of_its_labs(tmp_path):
    labs = labs_named("all")
    workspace = Workspace(make_starter(tmp_path, "all"), labs)
    overwrite(tmp_path, {"storage/disk.py": b"broken(", "raft/election.py": None})
    for lab in labs:
        assert tree.tree_for(lab, {}, workspace.code_around(lab)) == tree.tree_for(lab, {}, CODE)


@pytest.mark.slow
def test_borrowed_code_earns_nothing_even_in_place_of_a_deleted_file(tmp_path):
    folder = make_starter(tmp_path / "work", "index,producer")
    assert scores(folder, tmp_path / "untouched")[1:] == (0, 0)
    overwrite(folder, {HASH: None, TABLE: None} | {f"borrowed/unzipped/{name}": RIGHT[name] for name in RIGHT})
    assert scores(folder, tmp_path / "deleted")[1:] == (0, 0)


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
