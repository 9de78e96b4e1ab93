"""The tester itself: its verdicts on programs that misbehave, its reports, its relays and its check of a history."""

import os
import re
import socket
import subprocess
import sys

import pytest
from labkit.project import Failed, History, Reply
from labkit.project.network import Link, reserve_port
from labkit.project.runner import Program, run_stage

from tests.labs.kit import lab_py
from tests.project.kit import ROOT, SMALL, stage_numbered, write_program
from tests.support.brokers import wait_until

ANSWERS = """
    with listen() as server:
        while True:
            with server.accept()[0] as client:
                for line in client.makefile("rb"):
                    {}
"""
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only there are daemons found")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ('client.sendall(b"PONG\\n")', "the first line should be `OK {...}`"),
        ('client.sendall(b"OK {nope}\\n")', "is not JSON"),
        ('client.sendall(b"ERR SORRY {}\\n")', '"message" should be a string'),
        ("os._exit(3)", "node 1 ended by itself, with status 3"),
        slow('client.sendall(b"OK {}")', "'OK {}' has come, with no newline"),
        slow("time.sleep(1000)", "no reply after 3 s"),
        slow('while True: client.sendall(b"x" * 65536)', "a reply goes on for more than 16 MiB"),
        slow('while True: print("x" * 65536)', "floods its output"),
    ],
)
def test_a_program_that_misbehaves_gets_a_clear_verdict(tmp_path, answer, problem):
    command = write_program(tmp_path / "program.py", ANSWERS.format(answer))
    outcome = run_stage(stage_numbered(1), Program(command), seed=1, timeout=3)
    assert problem in outcome.problem and outcome.rule == 2 and len(outcome.explanation) < 10_000


@pytest.mark.slow
def test_a_slow_start_is_waited_for_and_one_that_never_comes_is_status_2(tmp_path):
    late = write_program(tmp_path / "late.py", "    time.sleep(3)" + ANSWERS.format('client.sendall(b"OK {}\\n")'))
    assert lab_py("project", "--stage", "1", "--", *late).returncode == 0
    run = lab_py("project", "--timeout", "1", "--", *write_program(tmp_path / "never.py", "time.sleep(1000)"))
    assert run.returncode == 2 and "does not listen on 127.0.0.1:" in run.stderr


def is_alive(pid):
    return os.path.exists(f"/proc/{pid}")


@needs_linux
def test_a_daemon_is_told_off_and_does_not_outlast_the_stage(tmp_path):
    body = f"""
        ready, tell = os.pipe()
        if os.fork():
            sys.exit(os.read(ready, 1) and 0)
        os.setsid()
        open({str(tmp_path / "pid")!r}, "w").write(str(os.getpid()))
        os.write(tell, b"!")
        time.sleep(1000)
    """
    outcome = run_stage(stage_numbered(1), Program(write_program(tmp_path / "daemon.py", body)), seed=1, timeout=20)
    assert "It must stay in the foreground" in outcome.explanation and not outcome.listened
    assert not is_alive((tmp_path / "pid").read_text())


@needs_linux
@pytest.mark.slow
def test_nothing_outlasts_a_tester_that_is_killed(tmp_path):
    body = f"""
        server = listen()
        if not os.fork():
            os.setsid()
            open({str(tmp_path / "pids")!r}, "w").write(f"{{os.getpid()}} {{os.getppid()}} {{server.getsockname()[1]}}")
        time.sleep(1000)
    """
    command = [sys.executable, "scripts/lab.py", "project", "--out", tmp_path, "--"]
    with subprocess.Popen([*command, *write_program(tmp_path / "forks.py", body)], cwd=ROOT) as tester:
        try:
            *pids, port = wait_until(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text().split())
        finally:
            tester.kill()
    wait_until(lambda: not any(map(is_alive, pids)))
    socket.create_server(("127.0.0.1", int(port))).close()


@needs_linux
@pytest.mark.slow
def test_a_broker_behind_a_script_gets_the_signals():
    script = Program(["sh", "-c", '"$@"; echo done', "sh", *SMALL.command])
    for number in (11, 15):
        outcome = run_stage(stage_numbered(number), script, seed=1, timeout=20)
        assert outcome.passed, outcome.explanation


def test_a_failure_shows_the_rule_the_exchanges_and_the_output_and_repeats_with_its_seed(tmp_path):
    answer = 'print("saw \\x1b[2J", flush=True); client.sendall(b"OK {}\\n")'
    command = write_program(tmp_path / "program.py", ANSWERS.format(answer))
    first = lab_py("project", "--stage", "errors,3", "--out", tmp_path / "out", "--", *command)
    assert first.returncode == 1 and "Passed 0 of 2" in first.stdout
    assert "Rule 1 of labs/project/stages/02-errors.md:\n    A line whose first word is no command" in first.stdout
    assert "saw \\x1b[2J" in first.stdout
    [request] = re.findall(r"^    ([A-Z]{8})\n    OK \{\}$", first.stdout, re.MULTILINE)
    assert request in (tmp_path / "out/02-errors/transcript.txt").read_text(encoding="utf-8")
    [repeat] = re.findall(r"python3 scripts/lab.py (project --stage 2 --seed \d+) -- ", first.stdout)
    assert request in lab_py(*repeat.split(), "--", *command).stdout


def test_out_replaces_only_its_own_folders(tmp_path):
    (tmp_path / "01-ping").mkdir()
    (tmp_path / "01-ping" / "mine.txt").touch()
    run = lab_py("project", "--out", tmp_path, "--", *SMALL.command)
    assert run.returncode == 2 and "name another --out" in run.stderr and (tmp_path / "01-ping" / "mine.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("project", "name the program after --"),
        ("project --stage 99 -- x", "there is no stage '99'"),
        ("project -- ./no-such-broker", "cannot run ./no-such-broker"),
    ],
)
def test_a_mistaken_command_says_what_to_do(arguments, advice):
    run = lab_py(*arguments.split())
    assert run.returncode == 2 and advice in run.stdout + run.stderr and "Traceback" not in run.stderr


def test_a_cut_link_is_silent_and_its_connections_end_when_it_heals():
    with socket.create_server(("127.0.0.1", 0)) as server:
        link = Link(server.getsockname()[1])
        with socket.create_connection(("127.0.0.1", link.port), timeout=20) as near, server.accept()[0] as far:
            near.sendall(b"before")
            assert far.recv(100) == b"before"
            link.cut()
            near.sendall(b"during")
            far.settimeout(0.1)
            with pytest.raises(TimeoutError):
                far.recv(100)
            link.heal()
            far.settimeout(20)
            assert far.recv(100) == b""
        with socket.create_connection(("127.0.0.1", link.port), timeout=20) as near, server.accept()[0] as far:
            far.sendall(b"after")
            assert near.recv(100) == b"after"
        link.close()


def test_a_reserved_port_is_free_for_its_node_and_not_for_another_tester(monkeypatch):
    with reserve_port() as port:
        socket.create_server(("127.0.0.1", port)).close()
        monkeypatch.setattr("random.sample", lambda ports, count: [port])
        with pytest.raises(OSError, match="no free port"), reserve_port():
            pass


def history():
    """a and b are acknowledged, c and d are a batch that got no answer, x was refused, and a consumer has seen a."""
    made = History()
    made.write("ann", 0, ["a"]).hear(Reply("", "OK", {"offset": 0}))
    made.write("ann", 0, ["b"]).hear(Reply("", "OK", {"offset": 1}))
    made.write("bob", 0, ["c", "d"]).hear(None)
    made.write("bob", 0, ["x"]).hear(Reply("", "NOT_LEADER", {}))
    made.read(0, [{"offset": 0, "value": "a"}])
    return made


def kinds(made, values):
    log = [{"offset": offset, "value": value} for offset, value in enumerate(values)]
    return {violation.kind for violation in made.violations({0: log})}


@pytest.mark.parametrize(
    ("log", "found"),
    [
        ("ab", set()),
        ("abcd", set()),
        ("a", {"lost"}),
        ("abb", {"doubled"}),
        ("acdb", {"reordered"}),
        ("ba", {"reordered", "phantom"}),
        ("abx", {"phantom"}),
        ("abz", {"phantom"}),
        ("abc", {"split"}),
    ],
)
def test_the_history_names_each_kind_of_violation(log, found):
    assert kinds(history(), log) == found


def test_a_record_that_was_shown_and_taken_back_is_a_phantom():
    made = history()
    made.read(0, [{"offset": 2, "value": "c"}])
    assert (kinds(made, "abcd"), kinds(made, "ab")) == (set(), {"phantom"})


def test_offsets_that_go_backwards_or_change_on_a_retry_are_caught():
    made = History()
    made.write("ann", 0, ["a"]).hear(Reply("", "OK", {"offset": 1}))
    (second := made.write("ann", 0, ["b"])).hear(Reply("", "OK", {"offset": 0}))
    assert kinds(made, "ba") == {"reordered"}
    with pytest.raises(Failed, match="doubled"):
        second.hear(Reply("", "OK", {"offset": 2}))
