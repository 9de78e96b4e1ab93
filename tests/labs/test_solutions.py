"""The checks are themselves checked: against the reference, the starter, another right answer and wrong ones."""

import ast

import pytest
from labkit import starter
from labkit.runner import Settings, run_checks

from tests.labs.kit import CODE, CODING_LABS, lab_named, lab_py, make_starter, name_of

PATIENT = Settings(seconds=120)  # these tests are not about the time limit, and the machine may be busy
WRONG = [(lab, name) for lab in CODING_LABS for name, parts in starter.solutions(lab).items() if "loses" in parts]


def lost_by(lab, files, directory, checks=None):
    starter.write(CODE | files, directory)
    results = run_checks(lab, directory, checks or lab.checks(), PATIENT)
    return {result.check.name: result for result in results if result.verdict != "passed"}


@pytest.mark.parametrize("lab", CODING_LABS, ids=name_of)
def test_a_lab_is_worth_100_points_and_has_an_alternative_and_four_wrong_solutions(lab):
    solutions = starter.solutions(lab)
    assert sum(check.points for check in lab.checks()) == 100
    assert {name for names in lab.files.values() for name in names} <= solutions["alternative"].keys()
    assert sum(wrong is lab for wrong, _ in WRONG) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("lab", CODING_LABS, ids=name_of)
def test_the_reference_scores_100(lab):
    run = lab_py("check", lab.name, "--timeout", 120)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, "Score: 100/100"), run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("lab", CODING_LABS, ids=name_of)
def test_an_untouched_starter_scores_0_and_reads_as_not_written_yet(lab, tmp_path):
    run = lab_py("check", cwd=make_starter(tmp_path, lab.name))
    assert (run.returncode, run.stderr) == (1, "")
    assert "Score: 0/100\nNothing is broken" in run.stdout, run.stdout
    assert run.stdout.count("is not written yet)") == len(lab.checks())


@pytest.mark.slow
@pytest.mark.parametrize("lab", CODING_LABS, ids=name_of)
def test_a_differently_written_solution_scores_100_on_the_labs_seeds_and_on_others(lab, tmp_path):
    files = starter.solved(lab, CODE, "alternative")
    assert lost_by(lab, files, tmp_path) == {}
    seeded = [check for check in lab.checks() if check.seeds]
    results = run_checks(lab, tmp_path, seeded, PATIENT._replace(seeds=range(9000, 9005)))
    assert [(result.verdict, result.seed) for result in results] == [("passed", 9004)] * len(seeded)


@pytest.mark.slow
@pytest.mark.parametrize("lab", CODING_LABS, ids=name_of)
def test_a_third_right_answer_passes_the_checks_that_could_be_too_strict(lab, tmp_path):
    checks = [check for check in lab.checks() if "simulator" not in check.name]  # a simulator judges only outcomes
    assert lost_by(lab, starter.solved(lab, CODE, "another_right_answer"), tmp_path, checks) == {}


@pytest.mark.slow
@pytest.mark.parametrize(("lab", "name"), WRONG, ids=[f"{lab.name}-{name}" for lab, name in WRONG])
def test_a_wrong_solution_loses_the_points_that_it_should(lab, name, tmp_path):
    expected = set(ast.literal_eval(starter.solutions(lab)[name]["loses"].partition("=")[2].strip()))
    # Whether a few simulated runs meet a given mistake is luck, and changes with the simulator.
    checks = [check for check in lab.checks() if check.name in expected or "simulator" not in check.name]
    lost = lost_by(lab, starter.solved(lab, CODE, name), tmp_path, checks)
    assert expected and lost.keys() == expected
    assert not any("NameError" in result.detail or result.verdict == "unwritten" for result in lost.values())


@pytest.mark.slow
def test_the_follower_half_of_the_replication_lab_earns_its_points_alone(tmp_path):
    lab = lab_named("replication")
    [(file, functions)] = lab.files.items()
    leader_half = [functions[0], *functions[functions.index("Replication.on_append_reply") :]]
    half_done = starter.source.blank(CODE[file].decode(), leader_half, [], lab.handout)
    lost = lost_by(lab, {file: half_done.encode()}, tmp_path)
    assert list(lost) == [check.name for check in lab.checks()[5:]]
    assert {result.verdict for result in lost.values()} == {"unwritten"}


@pytest.mark.slow
def test_a_failure_names_its_rule_shows_steps_and_is_replayed_by_its_command(tmp_path):
    make_starter(tmp_path, "election", "votes_twice")
    last_failure = lab_py("check", cwd=tmp_path).stdout.split("FAILED the_cluster_survives_the_simulator\n")[1]
    lines = [line.strip() for line in last_failure.split("\n\n")[0].splitlines()]
    rule, heading, *steps, problem = lines[: lines.index("Each node at the end:")]
    replay = lines[-1]
    assert rule.startswith("Rule: Under crashes") and heading.endswith("teps:") and 0 < len(steps) <= 12
    assert problem.startswith("Problem: Election Safety: ") and "--seeds" in replay
    again = lab_py(*replay.removeprefix("Replay: python3 scripts/lab.py").split(), cwd=tmp_path)
    assert again.returncode == 1 and all(line in again.stdout for line in [*steps, problem, replay])
