"""In a starter of several labs, no lab that is unwritten, half written or wrong stops another."""

import io
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from labkit import lending, source, starter, unwritten
from labkit.catalog import labs_named

from broker.cli.ports import free_ports
from tests.labs.kit import (
    CODE,
    borrowed_labs,
    lab_named,
    lab_py,
    make_starter,
    overwrite,
    python,
    running_broker,
)

PRODUCER, ELECTION = lab_named("producer"), lab_named("election")
HASH = "client/partitioner.py"


def whose_partitioner(folder, *command):
    run = python(*command, "-c", "import client.partitioner as module; print(module.__file__)", cwd=folder)
    assert run.returncode == 0, run.stderr
    return "borrowed" if "working-code.zip" in run.stdout else "own"


def test_the_four_packages_know_nothing_of_borrowing():
    assert [name for name, data in CODE.items() if re.search(rb"import unwritten|borrowed/|MINIKAFKA_OWN", data)] == []


@pytest.mark.parametrize("names", ["1,8", "2,3", "1,6,7,8,9,10", "all"])
def test_the_borrowed_folder_holds_the_files_of_the_starters_labs_and_no_others(names):
    labs = labs_named(names)
    handed_out = {name: b"" for lab in labs for name in lab.files}
    archive = zipfile.ZipFile(io.BytesIO(lending.borrowed_folder(labs, CODE, handed_out)[unwritten.CODE]))
    lent = {name: archive.read(name) for name in archive.namelist()}
    assert lent == {name: data for name, data in CODE.items() if name in handed_out}


@pytest.mark.slow
@pytest.mark.parametrize(("names", "borrowed"), [("1,6,7,8,9,10", [6, 8, 9, 10]), ("1,2,3,4,5", [2, 3, 4, 5])])
def test_an_untouched_starters_broker_works_and_lists_what_it_borrows(names, borrowed, tmp_path):
    with running_broker(make_starter(tmp_path / "my term é", names)) as (talker, said):
        assert borrowed_labs(said) == borrowed and "Not written" not in said and "NOT running" not in said
        talker.ok("CREATE_TOPIC cafe 2")
        assert talker.ok("PRODUCE cafe auto key=bob tea")["partition"] == 1
        assert talker.ok("JOIN_GROUP kitchen ann cafe")["assignment"] == {"cafe": [0, 1]}


@pytest.mark.slow
def test_a_cluster_runs_though_each_earlier_lab_was_left_in_another_bad_state(tmp_path):
    make_starter(tmp_path, "all")
    half_written = source.blank(CODE["raft/election.py"].decode(), ["Election.count_vote"], [], ELECTION.handout)
    overwrite(tmp_path, starter.solved(PRODUCER, CODE, "hashes_bytes"))
    overwrite(
        tmp_path,
        {
            "storage/index.py": b"def (\n",
            "storage/recovery.py": None,
            "client/commands.py": CODE["client/commands.py"] + b"no_such_name\n",
            "raft/election.py": half_written.encode(),
            unwritten.PASSED: b"<<<<<<< HEAD\n",
        },
    )
    port = free_ports(3)[0]
    run = subprocess.run(
        [sys.executable, "-m", "broker", "cluster", "--base-port", str(port), "--admin-port", "off"],
        cwd=tmp_path, input="status\nquit\n", capture_output=True, text=True, timeout=120,
    )  # fmt: skip
    assert run.returncode == 0 and " LEADER " in run.stdout, run.stdout + run.stderr
    assert borrowed_labs(run.stderr) == [2, 3, 4, 5, 6, 8, 9, 10] and "Borrowed" not in run.stdout
    assert re.findall(r"Your code for lab (\d+) is NOT running", run.stderr) == ["2", "3", "4", "5", "8"]


@pytest.mark.slow
def test_a_labs_own_code_runs_from_when_it_passes_until_it_is_edited_and_whenever_it_is_tried(tmp_path):
    make_starter(tmp_path, "netcat,producer")
    right = starter.solved(PRODUCER, CODE, "alternative")
    overwrite(tmp_path, right)
    assert whose_partitioner(tmp_path, "scripts/lab.py", "try", "producer") == "own"
    assert lab_py("check", "5", "--only", PRODUCER.checks()[0].name, cwd=tmp_path).returncode == 0
    assert whose_partitioner(tmp_path) == "borrowed"

    assert "the broker runs your code for this lab" in lab_py("check", "5", cwd=tmp_path).stdout
    assert whose_partitioner(tmp_path) == "own"
    assert whose_partitioner(tmp_path, "scripts/lab.py", "try", "none") == "borrowed"
    overwrite(tmp_path, {HASH: right[HASH].replace(b"\n", b"\r\n")})
    assert whose_partitioner(tmp_path) == "own"
    overwrite(tmp_path, {HASH: right[HASH] + b"oops\n"})
    assert whose_partitioner(tmp_path) == "borrowed"

    overwrite(tmp_path, {HASH: right[HASH] + "# café\n".encode("cp1252")})  # graded, but Python cannot import it
    assert f"save {HASH} as UTF-8" in lab_py("check", "5", cwd=tmp_path).stdout
    assert whose_partitioner(tmp_path) == "borrowed"


@pytest.mark.slow
def test_the_simulators_command_in_a_failure_runs_the_students_code_and_fails_again(tmp_path):
    overwrite(make_starter(tmp_path, "election,replication"), starter.solved(ELECTION, CODE, "votes_twice"))
    said = lab_py("check", "8", "--only", "the_cluster_survives_the_simulator", cwd=tmp_path).stdout
    problem, command = re.search(r"Problem: (.*) \(this run is also `python3 (.*?)`", said).groups()
    again = python(*command.split(), cwd=tmp_path)
    assert again.returncode == 1 and problem in again.stdout
    assert 9 in borrowed_labs(again.stderr) and 8 not in borrowed_labs(again.stderr)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["--no-borrow", "deleting the folder"])
def test_borrowing_can_be_turned_off_and_check_then_says_that_grading_may_give_more(how, tmp_path):
    run = lab_py("start", "8,9", tmp_path, *[how] * (how == "--no-borrow"))
    assert ("which is their answers" in run.stdout) == (tmp_path / "borrowed").exists() == (how != "--no-borrow")
    shutil.rmtree(tmp_path / "borrowed", ignore_errors=True)
    original = zipfile.ZipFile(tmp_path / lending.ORIGINAL)
    assert b"is not written yet" in original.read("raft/election.py")
    assert python("-m", "raft", "--seed", 1, cwd=tmp_path).stderr.startswith("Not written yet, in raft/election.py")

    overwrite(tmp_path, {"raft/election.py": CODE["raft/election.py"]})
    last = ("--only", "the_cluster_survives_the_simulator", "--seeds", 1)
    assert "(replication). Grading uses working code" in lab_py("check", "8", *last, cwd=tmp_path).stdout
    overwrite(tmp_path, {"raft/replication.py": CODE["raft/replication.py"]})
    assert lab_py("check", "8", *last, cwd=tmp_path).returncode == 0
