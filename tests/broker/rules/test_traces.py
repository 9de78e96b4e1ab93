"""The lessons in traces/ are true. After a deliberate change, renew them: python3 -m tests.broker.rules.test_traces"""

from pathlib import Path

import pytest

from raft.sim import Violation
from tests.broker.rules.planted import PLANTED
from tests.broker.rules.scripted import play

TRACES = Path(__file__).parent / "traces"
LESSONS = {
    "kip_101": "truncates_to_the_watermark",
    "kip_279": "exchanges_epochs_only_once",
    "rebalance": "commits_without_the_ownership_check",
}


@pytest.mark.parametrize("name", LESSONS)
def test_the_script_produces_the_trace_written_beneath_it(name):
    script = (TRACES / f"{name}.txt").read_text(encoding="utf-8")
    assert play(script) == script


@pytest.mark.parametrize("name, bug", LESSONS.items())
def test_without_its_rule_the_lesson_ends_in_a_violation(name, bug, monkeypatch):
    PLANTED[bug](monkeypatch)
    with pytest.raises(Violation) as caught:
        play((TRACES / f"{name}.txt").read_text(encoding="utf-8"))
    assert caught.value.rule in PLANTED[bug].breaks


if __name__ == "__main__":
    for path in TRACES.glob("*.txt"):
        path.write_bytes(play(path.read_text(encoding="utf-8")).encode())
