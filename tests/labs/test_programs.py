"""Labs 11 and 12, whose checks judge a program from outside. scripts/program_labs.py runs every solution of both."""

import contextlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import program_labs
import pytest
from labkit import starter, tree
from labkit.runner import Settings

from tests.labs.kit import CODE, ROOT, lab_named, lab_py, make_starter, name_of
from tests.labs.test_handouts import follow
from tests.support.brokers import Talker

ORDERS, WINDOWS = lab_named("orders"), lab_named("windows")
PATIENT = 120  # seconds. These tests are not about the time limit, and the machine may be busy

# Each of these is caught only if a fault is placed at the right step.
SUBTLE_MISTAKES = [
    "commits_without_a_flush",
    "checks_and_then_charges",
    "keeps_a_stale_state",
    "stops_at_an_empty_poll",
]

JOINS = """
import os, subprocess, sys, time
from client import MiniKafkaConsumer, MiniKafkaProducer
consumer = MiniKafkaConsumer(sys.argv[1], group="billing")
consumer.subscribe(["orders"])
"""


def misjudged(runs):
    """The runs spend most of their time waiting, so they go together."""
    with ThreadPoolExecutor(3) as pool:
        verdicts = pool.map(lambda run: program_labs.judge(run, few=True, timeout=PATIENT), runs)
    return [text for is_right, text in verdicts if not is_right]


def one_result(lab, files, check_name, seconds=PATIENT):
    checks = [check for check in lab.checks() if check.name == check_name]
    [result] = tree.check_files(lab, files, CODE, checks, Settings(seconds))
    return result


def verdict_on(program, seconds=PATIENT):
    result = one_result(ORDERS, {"pipeline.py": program.encode()}, ORDERS.checks()[0].name, seconds)
    assert result.verdict == "failed"
    return result.detail


@pytest.mark.parametrize("lab", [ORDERS, WINDOWS], ids=name_of)
def test_a_lab_is_worth_100_points_and_each_check_is_lost_by_a_wrong_solution(lab):
    wrong = [run for run in program_labs.runs_of(lab, seed=1) if run.loses]
    assert sum(check.points for check in lab.checks()) == 100
    assert {name for run in wrong for name in run.loses} == {check.name for check in lab.checks()}
    for run in wrong:
        [(file, text)] = starter.solved(lab, CODE, run.solution).items()
        assert compile(text, file, "exec") and text.endswith(b"])\n")  # nothing was added after the program's start


@pytest.mark.slow
def test_the_references_score_100_and_subtle_mistakes_lose_their_points():
    runs = [run for lab in (ORDERS, WINDOWS) for run in program_labs.runs_of(lab, seed=1)]
    assert misjudged([run for run in runs if run.solution in ("reference", *SUBTLE_MISTAKES)]) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lab", "client", "check_name"),
    [
        (ORDERS, "confluent_kafka", "a_copy_that_was_given_up_does_no_harm"),
        (WINDOWS, "kafka", "sales_that_come_again_count_once"),
    ],
    ids=["confluent-kafka", "kafka-python"],
)
def test_a_program_may_use_a_stock_client(lab, client, check_name):
    pytest.importorskip(client)
    result = one_result(lab, starter.solved(lab, CODE, "alternative"), check_name)
    assert result.verdict == "passed", result.detail


@pytest.mark.slow
def test_an_untouched_starter_scores_0_in_check_and_in_grade_and_holds_no_solution(tmp_path):
    folder = make_starter(tmp_path / "ann", "orders,windows")
    assert not [path for path in folder.rglob("*") if "instructor" in path.parts or path.name == "borrowed"]
    checked = lab_py("check", "windows", "--timeout", PATIENT, cwd=folder)
    assert (checked.returncode, checked.stderr) == (1, "")
    assert "Score: 0/100\nNothing is broken" in checked.stdout, checked.stdout
    graded = lab_py("grade", "orders", folder, "--one", "--out", tmp_path / "grades", "--timeout", PATIENT)
    assert graded.returncode == 0, graded.stderr
    results = json.loads((tmp_path / "grades" / "results.json").read_bytes())
    assert results["score"] == 0 and all("run is not written yet" in test["output"] for test in results["tests"])


@pytest.mark.slow
def test_a_program_that_hangs_is_told_what_the_judge_waited_for():
    detail = verdict_on("import time\ntime.sleep(1000)", seconds=1.5)
    assert detail.startswith("no result after 3 s in which nothing happened: copy 1 has not joined the group billing")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loop", "verdict"),
    [
        ("print('x' * 100_000)", "copy 1 of the program floods its output"),
        ("MiniKafkaProducer(sys.argv[1]).send('orders', 'x' * 1_000_000).result()", "the program floods the broker"),
    ],
    ids=["its output", "the broker"],
)
def test_a_program_that_floods_is_stopped(loop, verdict):
    assert verdict_on(f"{JOINS}\nwhile True:\n    {loop}").startswith(verdict)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only there is a process found after it has left its group")
def test_a_program_that_goes_into_the_background_is_told_so_and_leaves_nothing_behind():
    child = "[sys.executable, '-c', 'import time; time.sleep(1000)']"
    detail = verdict_on(f"import subprocess, sys\nprint('pid', subprocess.Popen({child}, start_new_session=True).pid)")
    assert "ended by itself" in detail and "It must stay in the foreground" in detail
    with pytest.raises(ProcessLookupError):
        os.kill(int(re.search(r"pid (\d+)", detail)[1]), 0)


@contextlib.contextmanager
def running(*arguments):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def follow_with_the_reference(lab, folder, *more_arguments):
    with contextlib.ExitStack() as programs:

        def run(port):
            reference = lab.folder / "instructor" / "reference.py"
            programs.enter_context(running(reference, f"127.0.0.1:{port}", *more_arguments))

        follow((ROOT / lab.handout).read_text(encoding="utf-8"), folder, run=run)


@pytest.mark.slow
def test_the_handout_of_lab_11_shows_what_the_bank_and_the_broker_say(tmp_path):
    [block] = re.findall(r"```bank\n(.*?)```", (ROOT / ORDERS.handout).read_text(encoding="utf-8"), re.DOTALL)
    with running(ROOT / "labs" / "common" / "bank.py", 0) as bank:
        port = int(re.search(rb"127.0.0.1:(\d+)", bank.stdout.readline())[1])
        with Talker(port) as talker:
            requests, replies = block.splitlines()[::2], block.splitlines()[1::2]
            talker.send(*requests)
            assert [talker.file.readline().decode().strip() for _ in requests] == replies
            for mistake in ("CHARGE zoe", "CHARGE zoe 0", "READ zoe 1", f"CHARGE zoe 1 memo={'x' * 41}", "PAY zoe 1"):
                assert talker.ask(mistake).code == "BAD_REQUEST"
            follow_with_the_reference(ORDERS, tmp_path, f"127.0.0.1:{port}")
            assert talker.ok("READ alice")["balance"] == -450


@pytest.mark.slow
def test_the_handout_of_lab_12_shows_what_the_broker_says(tmp_path):
    follow_with_the_reference(WINDOWS, tmp_path)
