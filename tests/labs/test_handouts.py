"""Every handout's sessions are typed at real brokers, started as the handout says.

Besides the blocks that tests/support/sessions.py runs, a `console` block holds `$ command` lines and their output.
The labs that are judged from outside are followed in test_broker_data.py and test_programs.py, which also check them.
"""

import contextlib
import functools
import os
import re
import shlex
import subprocess
import sys
import time

import pytest

from broker.cli import local_cluster
from broker.cli.launcher import run_command
from tests.labs.kit import CODING_LABS, LABS, ROOT, make_starter, name_of
from tests.support.brokers import ProcessBroker, ask, process_cluster, wait_until
from tests.support.sessions import run_sessions

CONSOLE = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_console(block, directory):
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        program, *arguments = shlex.split(command)
        if program == "cat":
            actual = (directory / arguments[0]).read_text(encoding="utf-8")
        else:
            assert program == "python3"
            environment = {**os.environ, "PYTHONPATH": str(ROOT)}
            actual = subprocess.check_output([sys.executable, *arguments], cwd=directory, env=environment, text=True)
        pattern = ".*".join(map(re.escape, expected.strip().split("...")))
        assert re.fullmatch(pattern, actual.strip()), f"{command}\nprinted:\n{actual}"


@contextlib.contextmanager
def brokers_for(handout, directory):
    """Yields the ports, the actions and the prompt."""
    [words] = [line.split() for line in re.findall(r"^```sh\npython3 -m broker(.*)\n```", handout, re.MULTILINE)]
    if words[:2] == ["cluster", "--fresh"]:
        with process_cluster(directory / "kafka-cluster", options=words[2:]) as cluster:

            def prompt(line):
                assert re.fullmatch(r"node \d is \w+|every cut .*", run_command(cluster, line.split()))
                assert not line.startswith("start") or listening(cluster.ports[int(line.split()[1])])

            # The only sign that a follower has lagged for too long is the reply to a write, which cannot be repeated.
            yield cluster.ports, {"wait": lambda seconds: time.sleep(float(seconds))}, prompt
    else:
        with ProcessBroker(directory / "kafka-data", *words) as broker:
            yield {1: broker.port}, {"start": broker.start, "stop": broker.stop, "kill": broker.kill}, None


def follow(handout, directory, **more_actions):
    """Do all that a handout shows, with the brokers' data in `directory`. Each further action gets the first port."""
    remaining = iter(CONSOLE.findall(handout))
    with brokers_for(handout, directory) as (ports, actions, prompt):
        actions["console"] = lambda: run_console(next(remaining), directory)
        actions |= {name: functools.partial(action, ports[1]) for name, action in more_actions.items()}
        assert run_sessions(CONSOLE.sub("<!-- do: console -->", handout), ports, actions, prompt) >= 3
    assert next(remaining, None) is None


def listening(port):
    def answers():
        with contextlib.suppress(OSError):
            return ask(port, "PING")

    return wait_until(answers)


@pytest.mark.slow
@pytest.mark.parametrize("lab", CODING_LABS, ids=name_of)
def test_the_sessions_in_a_handout_are_what_a_broker_says(lab, tmp_path, monkeypatch):
    if lab.name == "command":  # the brokers run from the copy of the code that this module seems to be in
        solved = make_starter(tmp_path / "solved", lab.name, "reference")
        monkeypatch.setattr(local_cluster, "__file__", str(solved / "broker" / "cli" / "local_cluster.py"))
    follow((ROOT / lab.handout).read_text(encoding="utf-8"), tmp_path)


@pytest.mark.parametrize("lab", LABS, ids=name_of)
def test_a_handout_has_its_parts_and_the_notes_answer_each_question(lab):
    handout = (ROOT / lab.handout).read_text(encoding="utf-8")
    assert handout.startswith(f"# Lab {lab.number}: {lab.title}\n\nAbout {lab.minutes / 60:g} hour")
    assert "```text" in handout and "## How Kafka differs" in handout and handout.count("<details>") >= 2
    for file, functions in lab.files.items():
        assert f"`{file}`" in handout
        assert [name for name in functions if not re.search(rf"[`.]{name.rpartition('.')[2]}[`(]", handout)] == []

    def numbers_under(heading, page):
        return re.findall(r"^(\d+)\. ", page.split(f"## {heading}\n")[1].split("\n## ")[0], re.MULTILINE)

    notes = (lab.folder / "instructor" / "notes.md").read_text(encoding="utf-8")
    assert numbers_under("Questions", handout) == numbers_under("Answers", notes) != []


def test_the_syllabus_and_the_index_list_every_lab():
    syllabus, index = ((ROOT / name).read_text(encoding="utf-8") for name in ("docs/course.md", "labs/README.md"))
    for lab in LABS:
        assert re.search(rf"\| {lab.number} `{lab.name}`[^|]*\| {lab.minutes / 60:g} \|", syllabus)
        assert f"[{lab.number}. {lab.title}]({lab.folder.name}/README.md)" in index
