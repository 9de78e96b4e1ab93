"""The mutants that once passed every check must stay dead, and the script that tries them must be honest."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.labs.kit import CODING_LABS, ROOT, name_of

pytestmark = pytest.mark.slow  # Cosmic Ray is in the dev extra

TOY_CODE = '''\
def steps(number):
    """How many steps lead down to zero."""
    taken = 0
    while number > 0:
        number -= 1
        taken += 1
    return taken
'''
TOY_CHECKS = """\
import time

from labkit import check

from storage.toy import steps


@check(100)
def counts(t):
    t.equal("steps(3)", steps(3), 3)
    {more}
"""
LOOSE_BOUND = "steps: while number [> -> !=] 0:"


def mutate(*arguments, root=ROOT):
    command = [sys.executable, "scripts/mutate.py", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8", timeout=900)


@pytest.mark.parametrize("lab", CODING_LABS, ids=name_of)
def test_each_mutant_that_once_survived_fails_the_check_that_is_listed_for_it(lab):
    ledger = json.loads((lab.folder / "instructor" / "mutants.json").read_bytes())
    assert ledger["once_survived"].keys() <= {check.name for check in lab.checks()}
    count = sum(map(len, ledger["once_survived"].values()))
    run = mutate(lab.name, "--once-survived")
    assert run.returncode == 0 and f"{count} mutants, {count} killed" in run.stdout, run.stdout + run.stderr


class ToyKit:
    """A copy of the kit whose only lab blanks one small function."""

    def __init__(self, root):
        self.root = root
        self.ledger = root / "labs/01-toy/instructor/mutants.json"
        shutil.copytree(ROOT / "scripts", root / "scripts")
        self.ledger.parent.mkdir(parents=True)
        (root / "storage").mkdir()
        (root / "storage/__init__.py").touch()
        (root / "storage/toy.py").write_text(TOY_CODE)
        lab = {"title": "Toy", "minutes": 1, "files": {"storage/toy.py": ["steps"]}}
        (root / "labs/01-toy/lab.json").write_text(json.dumps(lab))

    def run(self, *options, more_checking="pass"):
        (self.root / "labs/01-toy/checks.py").write_text(TOY_CHECKS.format(more=more_checking))
        return mutate("toy", *options, root=self.root)


def test_a_survivor_is_reported_and_recorded_and_then_the_check_that_kills_it(tmp_path):
    kit = ToyKit(tmp_path)
    equivalent = {"The order changes nothing.": ["steps: `taken += 1` comes before `number -= 1`"]}
    kit.ledger.write_text(json.dumps({"equivalent": equivalent}))
    run = kit.run("--record")
    assert run.returncode == 1 and re.findall("survived: (.*)", run.stdout) == [LOOSE_BOUND], run.stdout + run.stderr
    assert "1 equivalent, 1 survived" in run.stdout
    assert "killed by the CPU limit: steps: [number -= 1 -> pass]\n" in run.stdout
    assert kit.run("--once-survived").returncode == 1
    assert kit.run("--once-survived", "--record", more_checking='t.equal("steps(-1)", steps(-1), 0)').returncode == 0
    assert json.loads(kit.ledger.read_bytes()) == {"equivalent": equivalent, "once_survived": {"counts": [LOOSE_BOUND]}}


def test_waiting_kills_no_mutant_since_only_cpu_time_counts(tmp_path):
    kit = ToyKit(tmp_path)
    kit.ledger.write_text(json.dumps({"once_survived": {"counts": [LOOSE_BOUND]}}))
    run = kit.run("--once-survived", more_checking="time.sleep(1.5)")
    assert run.returncode == 1 and f"survived: {LOOSE_BOUND}\n" in run.stdout


def test_a_stale_list_and_a_failing_right_answer_are_errors(tmp_path):
    kit = ToyKit(tmp_path)
    kit.ledger.write_text(json.dumps({"once_survived": {"counts": ["steps: [gone -> pass]"]}}))
    run = kit.run("--once-survived")
    assert run.returncode == 1 and "listed, but the code has changed: steps: [gone -> pass]" in run.stdout
    run = kit.run(more_checking='t.require(False, "never")')
    assert run.returncode == 2 and "the right answer fails counts" in run.stderr
