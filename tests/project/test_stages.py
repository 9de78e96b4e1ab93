"""Both brokers pass the stages, and each wrong version fails its own."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from labkit.project.runner import DEFAULT_TIMEOUT, Program, run_stage
from labkit.project.starter import solution_files, wrong_versions
from labkit.starter import write

from tests.project.kit import FULL, SMALL, STAGES, stage_numbered

pytestmark = pytest.mark.slow

SEED = 1
WRONG = {version.name: version for version in wrong_versions()}
RIGHT = [("small", stage.number) for stage in STAGES if stage.kind == "core"] + [("full", s.number) for s in STAGES]


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """A stage mostly waits, so those of all the selected tests are run a few at a time, the longest first."""

    def run(name, number):
        if name not in WRONG:
            return run_stage(stage_numbered(number), SMALL if name == "small" else FULL, SEED, DEFAULT_TIMEOUT)
        write(solution_files(name), folders[name])
        # Several wrong versions fail by never doing something, which takes the whole timeout to see.
        return run_stage(stage_numbered(number), Program([sys.executable, "broker"], folders[name]), SEED, timeout=7)

    selected = [item.callspec.params for item in request.session.items if "outcomes" in item.fixturenames]
    jobs = sorted(((params["name"], params["number"]) for params in selected), key=lambda job: -job[1])
    folders = {name: tmp_path_factory.mktemp("wrong") for name, _ in jobs if name in WRONG}
    with ThreadPoolExecutor(4) as pool:
        yield {job: pool.submit(run, *job) for job in jobs}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize(("name", "number"), RIGHT)
def test_a_right_broker_passes(outcomes, name, number):
    outcome = outcomes[name, number].result()
    assert outcome.passed, outcome.explanation


@pytest.mark.parametrize(("name", "number"), [(name, version.stage) for name, version in WRONG.items()])
def test_a_wrong_version_breaks_the_rule_that_it_names(outcomes, name, number):
    outcome = outcomes[name, number].result()
    assert (outcome.passed, outcome.listened, outcome.rule) == (False, True, WRONG[name].rule), outcome.explanation
    assert "the tester could not go on" not in outcome.problem
    if number in range(19, 23):
        assert "Around each fault:" in outcome.explanation and "*** start nodes 1, 2, 3" in outcome.explanation
