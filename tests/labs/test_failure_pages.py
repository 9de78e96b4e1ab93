"""What a student gets when a simulator's check fails, in a real starter with a wrong solution."""

import json
import re

import pytest

from tests.labs.kit import lab_py, python

pytestmark = pytest.mark.slow

CHECK = "the_cluster_survives_the_simulator"


def recording_in(page):
    return json.loads(re.search(r'id="recording">(.*?)</script>', page.read_text(encoding="utf-8"))[1])


@pytest.fixture(scope="module")
def wrong_election(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    assert lab_py("start", "election", folder, "--solution", "votes_twice").returncode == 0
    return folder


def test_it_prints_the_last_messages_and_each_log_once_and_writes_the_page(wrong_election):
    output = lab_py("check", "--only", CHECK, cwd=wrong_election).stdout
    [page] = (wrong_election / "failed-runs").iterdir()
    assert output.count(page.as_uri()) == output.count("; the answer is term 2: vote granted") == 1
    assert re.findall(r"node (\d): \w+, term \d.* \[1@1 2@1 3@1\]", output) == ["1", "2", "3"]
    recording = recording_in(page)
    assert recording["failure"] in output
    assert recording["messages"][str(recording["suspect"])]["calls"][0] == [
        "is_free_to_vote_for",
        "candidate=2",
        "True",
    ]


def test_the_starters_playground_runs_the_students_rules(wrong_election):
    done = python("-m", "broker", "playground", "split-vote", "--html", "story.html", cwd=wrong_election)
    assert done.returncode == 1 and "a rule is broken" in done.stderr
    assert "voted for both" in recording_in(wrong_election / "story.html")["failure"]


def test_grading_reports_the_logs_and_writes_no_page(wrong_election, tmp_path):
    assert lab_py("grade", "election", wrong_election, "--one", "--out", tmp_path, "--seeds", "1").returncode == 0
    report = (tmp_path / "report.txt").read_text(encoding="utf-8")
    assert report.count("Each node at the end:") == 1 and "file:" not in report


def test_a_clusters_failure_shows_the_replicas(tmp_path):
    assert lab_py("start", "isr", tmp_path, "--solution", "commits_on_min_isr_copies").returncode == 0
    output = lab_py("check", "--only", CHECK, "--timeout", "200", cwd=tmp_path).stdout
    assert re.search(r"orders/0: leader, epoch \d+, ISR [\d,]+, HW \d+ \[", output)
    [page] = (tmp_path / "failed-runs").iterdir()
    assert recording_in(page)["failure"] in output


def test_a_lab_that_is_not_written_yet_gets_no_page(tmp_path):
    assert lab_py("start", "election", tmp_path).returncode == 0
    assert "to do" in lab_py("check", "--only", CHECK, cwd=tmp_path).stdout
    assert not (tmp_path / "failed-runs").exists()
