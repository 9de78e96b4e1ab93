"""Recording leaves a run as it was, and says truly what happened in it."""

import functools
import json
import re
import sys

import pytest

from broker import sim as cluster
from broker.sim import __main__ as cluster_command
from broker.sim import views
from raft import __main__ as raft_command
from raft.core import RaftCore
from raft.messages import RequestVote, VoteReply
from raft.sim import simulate
from raft.viewer import record, recording
from raft.viewer.page import as_json
from tests.broker.rules.planted import PLANTED
from tests.raft import planted
from tests.viewer.helpers import answers


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def arrivals(run):
    return [step.ended for step in run.steps if step.ended]


def recording_in(page):
    [data] = re.findall(r'id="recording">(.*?)</script>', page.read_text(encoding="utf-8"))
    return json.loads(data)


def first_failure(rules):
    seed = next(seed for seed in range(1, 200) if simulate(seed, 3, rules).failure)
    return record(seed, 3, rules)


@pytest.mark.parametrize("seed", [1, *slow(*range(2, 12))])
def test_recording_does_not_change_a_run_of_raft(seed):
    nodes = 3 if seed % 2 else 5
    result, run = record(seed, nodes)
    assert result == simulate(seed, nodes) and sys.getprofile() is None
    assert len({node.logs[0].committed_end for node in run.steps[-1].nodes}) == 1
    assert [step.time for step in run.steps] == sorted(step.time for step in run.steps)


@pytest.mark.parametrize("seed", slow(*range(1, 9)))
def test_recording_does_not_change_a_run_of_a_cluster(seed):
    result, run = views.record(seed)
    assert result == cluster.simulate(seed)
    told = [event.text for step in run.steps for event in step.events]
    assert told == [line[9:].removeprefix("* ") for line in result.trace]
    names = {message["name"] for message in as_json(run)["messages"].values()}
    assert {"RequestVote", "Replica fetch", "Replica fetch reply", "Produce", "Fetch", "join_group", "beat"} <= names


def test_every_message_is_sent_before_it_arrives_and_every_reply_names_its_request():
    _, run = record(1)
    sent = set()
    for step in run.steps:
        assert step.ended is None or step.ended in sent
        sent.update(step.sent)
    replies = [flight for flight in sent if isinstance(flight.content, VoteReply)]
    assert len(replies) > 5 and any(flight.lost for flight in sent)
    for reply in replies:
        request = reply.answers
        assert isinstance(request.content, RequestVote) and (request.sender, request.to) == (reply.to, reply.sender)
        assert request.content.pre_vote == reply.content.pre_vote


def test_the_reason_for_a_wrong_vote_is_the_wrong_codes_own():
    result, run = first_failure(planted.VotesTwice)
    assert run.failure == str(result.failure) and "voted for both" in run.failure
    assert run.suspect.reply.granted and any(fact.startswith("voted for ") for fact in run.suspect.found)
    assert answers(run.suspect) == {"is_free_to_vote_for": "True", "is_up_to_date": "True"}


def test_a_rule_that_the_code_never_calls_is_not_given_as_a_reason():
    class NeverLooksAtTheLog(RaftCore):
        def on_request_vote(self, request):
            self.send(request.sender, VoteReply(self.node_id, self.term, self.is_free_to_vote_for(request.sender)))

    _, run = record(1, 3, NeverLooksAtTheLog)
    votes = [flight for flight in arrivals(run) if isinstance(flight.reply, VoteReply) and not flight.reply.pre_vote]
    assert votes and all(list(answers(flight)) == ["is_free_to_vote_for"] for flight in votes)


def test_of_an_overridden_rule_only_the_answer_that_counted_is_given():
    class Contrary(RaftCore):
        def is_up_to_date(self, request):
            return not super().is_up_to_date(request)

    first = next(flight for flight in arrivals(record(1, 2, Contrary)[1]) if flight.calls)
    assert [(call.name, call.answer) for call in first.calls] == [("is_up_to_date", "False")]


def test_a_rule_that_raises_is_not_said_to_have_answered():
    class Unwritten(RaftCore):
        def has_live_leader(self):
            raise NotImplementedError("not yet")

    _, run = record(1, 3, Unwritten)
    assert "NotImplementedError" in run.failure and answers(run.suspect) == {"is_up_to_date": "True"}
    assert sys.getprofile() is None


def test_a_long_run_keeps_its_last_steps(monkeypatch):
    whole = record(1, 2)[1]
    monkeypatch.setattr(recording, "MAX_STEPS", 50)
    cut = as_json(record(1, 2)[1])
    assert (len(cut["steps"]), cut["stepsDropped"]) == (50, len(whole.steps) - 50)
    assert cut["steps"][-1]["events"] == as_json(whole)["steps"][-1]["events"]


def test_the_option_writes_one_page_that_refers_to_nothing_outside_it(tmp_path, capsys):
    page = tmp_path / "run.html"
    assert raft_command.main(["--seed", "1", "--html", str(page)]) == 0
    assert capsys.readouterr().out.splitlines()[1:-2] == simulate(1).trace
    assert list(tmp_path.iterdir()) == [page] and recording_in(page)["title"] == "python3 -m raft --seed 1 --nodes 3"
    assert re.findall(r'(?:src|href)="([^"]*)"|url\(|@import', page.read_text(encoding="utf-8")) == ["data:,"]


def test_a_page_that_cannot_be_written_and_a_page_of_many_seeds_are_refused(tmp_path, capsys):
    assert raft_command.main(["--seed", "1", "--nodes", "1", "--html", str(tmp_path / "missing" / "run.html")]) == 2
    assert capsys.readouterr().err.startswith("error: cannot write ")
    with pytest.raises(SystemExit):
        raft_command.main(["--seeds", "1-2", "--html", str(tmp_path / "run.html")])
    assert "give --seed and not --seeds" in capsys.readouterr().err


def test_a_failure_prints_its_last_messages_and_each_log_and_no_line_twice(monkeypatch, capsys):
    for name, function in (("simulate", simulate), ("record", record)):
        monkeypatch.setattr(raft_command, name, functools.partial(function, rules=planted.VotesTwice))
    assert raft_command.main(["--seed", "1"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == len(set(lines))
    assert lines[-7].endswith("vote for me; my log ends at 3@1; the answer is term 2: vote granted")
    assert lines[-6:-4] == ["Each node at the end:", "  node 1: candidate, term 2, voted for 2, commit 3 [1@1 2@1 3@1]"]
    assert lines[-2].startswith("BROKEN: Election Safety")


@pytest.mark.slow
def test_a_clusters_page_opens_on_the_partition_whose_rule_is_broken(monkeypatch, tmp_path, capsys):
    PLANTED["acknowledges_before_replication"](monkeypatch)
    assert cluster_command.main(["--seed", "3", "--html", str(tmp_path / "run.html")]) == 1
    run = recording_in(tmp_path / "run.html")
    assert run["failure"].startswith("Acknowledged Records") and run["shownLog"] in run["failure"]
    assert re.search(rf"    {run['shownLog']}: leader, epoch \d+, ISR [\d,]+, HW \d+ \[", capsys.readouterr().out)


@pytest.mark.parametrize(
    "rules",
    slow(planted.NoUpToDateCheck, planted.CommitsWithoutMajority, planted.NoPreviousTermCheck, planted.NeverBacksUp),
)
def test_a_planted_bug_gives_a_page_that_ends_at_its_broken_rule(rules):
    result, run = first_failure(rules)
    page = json.loads(json.dumps(as_json(run), allow_nan=False))
    assert result.failure.rule in rules.breaks
    assert page["steps"][-1]["events"][-1] == {"kind": "problem", "text": str(result.failure)}
