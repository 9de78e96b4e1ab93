"""A term in one starter: each week a lab is done, checked, tried on the starter's own broker, and graded.

The term here is short. For the whole of it, which takes some minutes, set TERM_LABS=all.
"""

import os
import re
import shutil

import pytest
from labkit import starter
from labkit.catalog import ROOT, labs_named
from labkit.exercises.kinds import KINDS

from broker.cli import local_cluster
from tests.labs.kit import (
    CODE,
    CODING_LABS,
    borrowed_labs,
    checked_and_graded,
    lab_py,
    make_starter,
    overwrite,
    running_broker,
)
from tests.labs.test_broker_data import ON_YOUR_OWN
from tests.labs.test_handouts import follow
from tests.support import sessions

TERM = os.environ.get("TERM_LABS", "3,5")
STAGES = ROOT / "labs" / "project" / "stages"


def a_wrong_solution(lab):
    return next(name for name, parts in starter.solutions(lab).items() if "loses" in parts)


@pytest.mark.slow
@pytest.mark.parametrize("writes_well", [True, False], ids=["right every week", "wrong every week"])
def test_each_weeks_lab_can_be_done_whatever_became_of_the_earlier_ones(writes_well, tmp_path, monkeypatch):
    folder = make_starter(tmp_path / "ann", "all")
    # The handouts' brokers run from the copy of the code that this module seems to be in.
    monkeypatch.setattr(local_cluster, "__file__", str(folder / "broker" / "cli" / "local_cluster.py"))
    # The reference's replies are held to a schema, down to the length of a message. A student's wording is their own.
    monkeypatch.setattr(sessions, "check_reply", lambda request, answer: None)
    still_borrowed = [lab.number for lab in CODING_LABS]

    for lab in labs_named(TERM):
        assert "Score: 0/100" in lab_py("check", lab.name, "--timeout", 120, cwd=folder).stdout
        handout = (folder / lab.handout).read_text(encoding="utf-8")
        if "cluster --fresh" in handout:  # `follow` expects an empty folder, and so leaves that option out
            shutil.rmtree(folder / "kafka-cluster", ignore_errors=True)
        if lab.broker_data:
            follow(handout + ON_YOUR_OWN * (lab.name == "netcat"), folder, check=lambda port: None)
        else:
            overwrite(folder, starter.solved(lab, CODE, "alternative" if writes_well else a_wrong_solution(lab)))

        checked, graded, said = checked_and_graded(lab, folder, tmp_path / f"grades-{lab.number}")
        print(f"lab {lab.number}: check gives {checked}, and grade gives {graded}")
        assert checked == graded and (checked == 100) == (writes_well or bool(lab.broker_data)), said

        if lab in CODING_LABS:
            if writes_well:
                still_borrowed.remove(lab.number)
            if writes_well or lab.name != "command":  # there is no TAIL to borrow
                follow(handout, folder)
        with running_broker(folder) as (talker, said):
            assert borrowed_labs(said) == still_borrowed
            talker.ok(f"CREATE_TOPIC week-{lab.number}")
            talker.ok(f"PRODUCE week-{lab.number} auto key=ann done")


def test_the_syllabus_has_fourteen_weeks_with_every_story_every_sheet_and_each_stage_of_the_project_in_order():
    page = (ROOT / "docs" / "course.md").read_text(encoding="utf-8")
    rows = [line.split("|")[1:-1] for line in page.splitlines() if re.match(r"\| \d+ \|", line)]
    weeks, *_, stories, sheets, stages = (" ".join(column) for column in zip(*rows))
    assert weeks.split() == [str(week) for week in range(1, 15)]
    assert set(re.findall("`(.*?)`", stories)) == {path.stem for path in ROOT.glob("broker/playground/stories/*.txt")}
    assert set(re.findall("`(.*?)`", sheets)) == {*KINDS, "all"}
    spans = [range(int(first), int(last or first) + 1) for first, last in re.findall(r"(\d+)(?:-(\d+))?", stages)]
    assert [number for span in spans for number in span] == list(range(1, len(list(STAGES.glob("*.md"))) + 1))
