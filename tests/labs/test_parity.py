"""`check` in a starter and `grade` on that starter give the same score, whatever the student has done to it."""

import json
import re

import pytest
from labkit import starter, tree
from labkit.catalog import labs_named
from labkit.workspace import Workspace

from tests.labs.kit import CODE, lab_named, lab_py, make_starter

LAB = lab_named("producer")
HASH, TABLE = "client/partitioner.py", "storage/producers.py"  # worth 30 and 70 points
RIGHT = {name: CODE[name] for name in LAB.files}


def overwrite(folder, files):
    """None deletes a file."""
    for name in files:
        (folder / name).unlink(missing_ok=True)
    starter.write({name: data for name, data in files.items() if data is not None}, folder)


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
