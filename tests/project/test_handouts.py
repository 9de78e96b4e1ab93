"""The handouts, their checks and the wrong versions stay in step, and the examples are true."""

import re
import runpy
from collections import Counter

import pytest
from labkit.project import Node, Segment
from labkit.project.starter import solution_files, wrong_versions

from tests.project.kit import FULL, ROOT, SMALL, STAGES, stage_numbered, trial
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
def test_the_sessions_in_the_handouts_are_what_the_full_broker_says(tmp_path):
    with trial(tmp_path, FULL) as t:
        broker = Node(t).start()
        client = broker.connect()
        for text in (text_of(stage.handout) for stage in STAGES):
            for topic in client.ok("LIST_TOPICS").get("topics", list):
                client.ok(f"DELETE_TOPIC {topic}")
            assert run_sessions(text, {1: broker.port}) >= text.count("```session")


MALFORMED = [
    "PING # hello",
    f"CREATE_TOPIC big {2**63}",
    "CREATE_TOPIC sparse index_interval=0",
    "PRODUCE_BATCH t auto [{}]",
    "FETCH t auto 0",
    "OFFSETS t auto",
    "PRODUCE t 0 key= x",
    'PRODUCE t 0 key="a x',
    'PRODUCE t 0 key="a"b x',
    'PRODUCE t 0 key="\\x" x',
    "PRODUCE t 0 --",
    "PRODUCE t 0 key=a -- ",
    "PRODUCE t 0 key=a key=b x",
    "FETCH t 0 0 wait_ms=0 wait_ms=0",
    "FETCH t 0 0 colour=red",
    "FETCH t 0 0 wait_ms=300001",
]


@pytest.mark.slow
@pytest.mark.parametrize("program", [SMALL, FULL], ids=["small", "full"])
def test_both_brokers_do_what_the_handouts_say_of_the_cases_that_no_stage_tries(tmp_path, program):
    with trial(tmp_path, program) as t:
        client = Node(t).start().connect()
        client.ok("CREATE_TOPIC t 002", partition_count=2)
        client.send_bytes(b" \t# a comment\n")
        client.ok(" " * (2**20 - len("PING\n")) + "PING")
        for request in MALFORMED:
            client.refused(request, "BAD_REQUEST")
        client.refused(f"PRODUCE t {2**63 - 1} x", "UNKNOWN_PARTITION")

        for rest in ('--  "a b"', "-- -- x", "--x"):
            client.ok(f"PRODUCE t 0 {rest}")
        for value in ("first", "other"):
            client.ok(f'PRODUCE_BATCH t 0 producer=12345 sequence=0 [{{"value":"{value}"}}]', offset=3)
        client.expect_log("t", 0, [{"value": value} for value in ("a b", "-- x", "--x", "first")])
        client.ok("FETCH t 0 LATEST", next_offset=4)
        client.ok("PRODUCE t AUTO x")

        client.ok("COMMIT_OFFSET billing t 0 999", next_offset=999)
        client.ok("FETCH_OFFSET Billing t 0", next_offset=None)
        client.ok("JOIN_GROUP laundry ann t session_ms=60000")
        client.refused("HEARTBEAT laundry Ann", "UNKNOWN_MEMBER")
        client.refused("LEAVE_GROUP laundry bob", "UNKNOWN_MEMBER")
        client.refused("JOIN_GROUP laundry bob none session_ms=60000", "UNKNOWN_TOPIC")
