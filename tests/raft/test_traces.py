"""The lessons in traces/ are true. After a deliberate change, renew them with: python3 -m tests.raft.test_traces"""

from pathlib import Path

import pytest

from raft.sim import Violation
from tests.raft.planted import CommitsOldTermByCounting, VotesTwice
from tests.raft.scripted import play

TRACES = Path(__file__).parent / "traces"


@pytest.mark.parametrize("name", ["figure_8", "split_vote", "snapshot_catch_up"])
def test_the_script_produces_the_trace_written_beneath_it(name):
    script = (TRACES / f"{name}.txt").read_text(encoding="utf-8")
    assert play(script) == script


@pytest.mark.parametrize("name, bug", [("figure_8", CommitsOldTermByCounting), ("split_vote", VotesTwice)])
def test_without_its_rule_the_lesson_ends_in_a_violation(name, bug):
    with pytest.raises(Violation) as caught:
        play((TRACES / f"{name}.txt").read_text(encoding="utf-8"), bug)
    assert caught.value.rule in bug.breaks


if __name__ == "__main__":
    for path in TRACES.glob("*.txt"):
        path.write_bytes(play(path.read_text(encoding="utf-8")).encode())
