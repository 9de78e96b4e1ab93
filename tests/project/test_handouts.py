"""The handouts, their checks and the wrong versions stay in step, and the examples are true."""

import re
import runpy
from collections import Counter

import pytest
from labkit.project import Node, Segment
from labkit.project.starter import solution_files, wrong_versions

from tests.project.kit import FULL, ROOT, STAGES, stage_numbered, trial
from tests.support.sessions import run_sessions


def text_of(path):
    return path.read_text(encoding="utf-8")


def test_each_rule_is_checked_and_each_check_has_its_rule():
    index = text_of(ROOT / "labs/project/README.md")
    for stage in STAGES:
        named = {
            int(rule) for rule in re.findall(r"(?:t\.rule\(|_rule=|^ +\()(\d+)", text_of(stage.code), re.MULTILINE)
        }
        assert sorted(named) == list(stage.rules) == list(range(1, len(named) + 1)), stage.name
        assert text_of(stage.handout).startswith(f"# Stage {stage.number}: ")
        assert f"/{stage.handout.name})" in index


def test_every_error_code_that_a_stage_expects_is_in_a_handout_by_then():
    known = ""
    for stage in STAGES:
        known += text_of(stage.handout)
        codes = re.findall(r'"([A-Z]+(?:_[A-Z]+)+)\b', text_of(stage.code))
        assert [code for code in codes if code not in known] == [], stage.name


def test_every_stage_has_two_wrong_versions_whose_edits_still_apply():
    versions = wrong_versions()
    assert {number for number, count in Counter(v.stage for v in versions).items() if count >= 2} == {
        stage.number for stage in STAGES
    }
    assert len({version.name for version in versions}) == len(versions)
    for version in versions:
        files = solution_files(version.name)
        for file in {file for file, _, _ in version.edits}:
            compile(files[f"broker/{file}"], version.name, "exec")


def test_the_worked_examples_of_the_hash_and_the_checksum(tmp_path):
    keys = stage_numbered(8)
    partition_of = runpy.run_path(str(keys.code))["partition_of"]
    rows = re.findall(r"^\| `(.+)` \| −?(\d+) \| (\d) \|", text_of(keys.handout), re.MULTILINE)
    assert len(rows) == 4
    for key, size, partition in rows:
        assert (partition_of(key, 2**32), partition_of(key, 7)) == (int(size), int(partition))
    lines = re.findall(rb'^\{"offset".*\n', stage_numbered(10).handout.read_bytes(), re.MULTILINE)
    assert [record["offset"] for record in Segment(tmp_path, lines, 0).records()] == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("stage", [s for s in STAGES if "```session" in text_of(s.handout)], ids=lambda s: s.name)
def test_the_sessions_in_a_handout_are_what_the_full_broker_says(stage, tmp_path):
    with trial(tmp_path, FULL) as t:
        broker = Node(t).start()
        broker.connect().ok("LIST_TOPICS")
        assert run_sessions(text_of(stage.handout), {1: broker.port}) >= 1
