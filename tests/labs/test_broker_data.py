"""Labs 1 and 7 are done as their handouts say, and checked by what the brokers then hold."""

import json
import re
import shutil

import pytest
from labkit import outside, starter, tree
from labkit.catalog import KitError
from labkit.runner import Settings

from tests.labs.kit import CODE, ROOT, lab_named, lab_py, make_starter
from tests.labs.test_handouts import follow
from tests.support.brokers import Brokers, Talker, ask, wait_until

NETCAT, FAILURES = lab_named("netcat"), lab_named("failures")

ON_YOUR_OWN = """
```session window=3
PRODUCE cafe 0 key=dave cake
OK {"partition":0,"offset":3,"key":"dave"}
COMMIT_OFFSET waiter cafe 0 4
OK {"next_offset":4}
CREATE_TOPIC brief retention_ms=1
OK {...}
PRODUCE brief 0 gone
OK {...}
```
<!-- do: close 2 -->
```session eventually
COMMIT_OFFSET kitchen cafe 0 0
OK {"next_offset":0}
COMMIT_OFFSET kitchen cafe 1 2
OK {"next_offset":2}
FETCH brief 0 0
ERR OFFSET_OUT_OF_RANGE {...}
```
<!-- do: check -->
"""

# Lab 1 in short, by the check that each part earns. Ann and Ben share a connection, so they name themselves.
PARTS = {
    "the_orders_are_written": [
        "PRODUCE cafe 0 key=Alice a",
        "PRODUCE cafe 0 key=alice b",
        "PRODUCE cafe 0 key=carol c",
    ],
    "billing_has_kept_its_place": ["COMMIT_OFFSET billing cafe 0 3"],
    "the_log_has_outlived_the_broker": ["restart"],
    "the_waiter_has_read_daves_order": ["PRODUCE cafe 0 key=dave d", "commit as waiter"],
    "the_kitchen_will_read_from_the_start": ["COMMIT_OFFSET kitchen cafe 0 0"],
    "ann_and_ben_have_shared_the_work": [
        "JOIN_GROUP kitchen ann cafe",
        "JOIN_GROUP kitchen ben cafe",
        "HEARTBEAT kitchen ann",
        "COMMIT_OFFSET kitchen cafe 1 1 member=ben",
    ],
    "ann_has_taken_over": ["LEAVE_GROUP kitchen ben", "COMMIT_OFFSET kitchen cafe 1 2 member=ann"],
    "offset_0_is_gone": ["PRODUCE brief 0 gone", "wait for retention"],
}


def lost_by(lab, files):
    results = tree.check_files(lab, files, CODE, lab.checks(), Settings(seconds=120))
    return {result.check.name: result for result in results if result.verdict != "passed"}


def copy_of(lab, folder):
    outside.save_broker_data([lab], folder)
    return {name: (folder / name).read_bytes() for name in lab.files}


def as_stored(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def score_in(folder, lab):
    run = lab_py("check", lab.name, "--timeout", 120, cwd=folder)
    assert run.stderr == ""
    return int(re.search(r"^Score: (\d+)/100$", run.stdout, re.MULTILINE)[1])


@pytest.mark.slow
def test_lab_1_scores_0_untouched_and_100_when_done_whether_the_broker_runs_or_not(tmp_path):
    folder = make_starter(tmp_path / "ann", "netcat")
    scores = [score_in(folder, NETCAT)]
    handout = (ROOT / NETCAT.handout).read_text(encoding="utf-8")
    follow(handout + ON_YOUR_OWN, folder, check=lambda port: scores.append(score_in(folder, NETCAT)))
    (folder / "netcat.json").unlink()
    before = as_stored(folder / "kafka-data")
    assert [*scores, score_in(folder, NETCAT)] == [0, 100, 100]
    assert as_stored(folder / "kafka-data") == before

    download = tmp_path / "download"  # as Canvas names it
    download.mkdir()
    shutil.copy(folder / "netcat.json", download / "ann_101_9001_netcat-1.json")
    shutil.make_archive(download / "ben_102_9002_data", "zip", folder, "kafka-data")
    starter.write({"cai_103_9003_netcat.json": b"{}\n"}, download)
    (folder / "netcat.json").write_text("{}\n")  # as if `check` had never been run
    shutil.make_archive(download / "dee_104_9004_lab1", "zip", tmp_path, "ann")
    graded = lab_py("grade", "netcat", download, "--out", tmp_path / "grades", "--timeout", 120)
    assert graded.returncode == 0, graded.stderr
    assert re.findall(r"(\d+)/100", graded.stdout) == ["100", "100", "0", "100"], graded.stdout


def do_lab_1(brokers, lines):
    talker = Talker(brokers.port)
    for line in ["CREATE_TOPIC cafe 2", "CREATE_TOPIC brief retention_ms=1", "PRODUCE cafe 1 key=bob tea", *lines]:
        if line == "restart":
            talker.close()
            brokers.stop()
            brokers.start()
            talker = Talker(brokers.port)
        elif line == "commit as waiter":
            talker.ok(f"COMMIT_OFFSET waiter cafe 0 {talker.ok('OFFSETS cafe 0')['log_end']}")
        elif line == "wait for retention":
            wait_until(lambda: ask(brokers.port, "FETCH brief 0 0").code == "OFFSET_OUT_OF_RANGE")
        else:
            talker.ok(line)
    talker.ok("PRODUCE cafe 1 key=bob more tea")
    talker.close()


@pytest.mark.slow
@pytest.mark.parametrize("every_other", [0, 1])
def test_each_part_of_lab_1_that_is_skipped_loses_its_points_and_no_others(every_other, tmp_path):
    skipped = set(list(PARTS)[every_other::2])
    if "ann_and_ben_have_shared_the_work" in skipped:  # she cannot take over from a member who never came
        skipped.add("ann_has_taken_over")
    with Brokers(tmp_path, data_dir=tmp_path / "kafka-data") as brokers:
        do_lab_1(brokers, [line for part, lines in PARTS.items() if part not in skipped for line in lines])
    assert lost_by(NETCAT, copy_of(NETCAT, tmp_path)).keys() == skipped


@pytest.mark.slow
def test_each_experiment_of_lab_7_earns_its_points_and_no_later_ones(tmp_path):
    handout = (ROOT / FAILURES.handout).read_text(encoding="utf-8")
    handout = re.sub(r"^## (\d\.|What to hand in)", "<!-- do: copy -->", handout, flags=re.MULTILINE)
    copies = []
    follow(handout, tmp_path, copy=lambda port: copies.append(copy_of(FAILURES, tmp_path)))
    names = [check.name for check in FAILURES.checks()]
    assert [list(lost_by(FAILURES, copy)) for copy in copies] == [names[done:] for done in range(1, 7)]
    assert copy_of(FAILURES, tmp_path) == copies[-1]  # now that the cluster has stopped


@pytest.mark.slow
def test_the_records_of_lab_7_typed_at_a_healthy_cluster_earn_only_the_first_points():
    values = ["one", "two", "three", "hasty", "four", "lonely", "five"]
    lines = [json.dumps({"offset": offset, "key": None, "value": value}) for offset, value in enumerate(values)]
    copy = {f"kafka-cluster/node-{node}/bank/partition-0/0000000000.log": lines for node in (1, 2, 3)}
    lost = lost_by(FAILURES, {"failures.json": json.dumps(copy).encode()})
    assert list(lost) == [check.name for check in FAILURES.checks()[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("lab", [NETCAT, FAILURES], ids=["netcat", "failures"])
def test_the_instructors_copy_scores_100(lab):
    assert lost_by(lab, starter.solved(lab, CODE, "reference")) == {}


@pytest.mark.slow
def test_a_file_that_check_did_not_write_is_told_so():
    lost = lost_by(NETCAT, {"netcat.json": b'["CREATE_TOPIC cafe 2"]'})
    assert len(lost) == len(NETCAT.checks())
    assert all("is not as `lab.py check` writes it" in result.detail for result in lost.values())


def test_the_copy_is_kept_once_the_topic_is_gone_and_when_it_has_grown_too_large(tmp_path):
    segment = tmp_path / "kafka-cluster/node-1/bank/partition-0/0000000000.log"
    segment.parent.mkdir(parents=True)
    segment.write_bytes(b'{"offset":0,"key":null,"value":"one"}\n{"offset":1,"ke\xff')
    first = copy_of(FAILURES, tmp_path)
    segment.write_bytes(b"x" * (2 << 20))
    with pytest.raises(KitError, match="over 1 MiB"):
        copy_of(FAILURES, tmp_path)
    segment.unlink()
    assert copy_of(FAILURES, tmp_path) == first and b"one" in first["failures.json"]
