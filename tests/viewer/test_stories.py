"""Each story really shows what its captions say. A scene is a caption with the steps that it stands over."""

from typing import NamedTuple

import pytest

from broker.playground.story import SHIPPED
from broker.sim.tasks import Reply, Request
from raft.messages import AppendEntries, RequestVote, VoteReply
from raft.viewer.recording import CLIENT
from tests.support.brokers import ROOT
from tests.viewer.helpers import answers, labels, recording_of, session_of, shipped


class Scene(NamedTuple):
    steps: list

    def each(self, what):
        """Of each node, at the end of the scene."""
        return [getattr(node, what) for node in self.steps[-1].nodes]

    def logs(self, which=0):
        return [labels(logs[which]) for logs in self.each("logs")]

    def commits(self):
        return [logs[0].commit_index for logs in self.each("logs")]

    def replicas(self):
        return [" ".join(logs[1].facts()) for logs in self.each("logs")]

    def arrived(self, kind):
        flights = [step.ended for step in self.steps if step.ended and not step.ended.lost]
        return [flight for flight in flights if isinstance(flight.content, kind)]

    def votes(self, pre_vote):
        """The answers that arrive: the voter, the candidate, and whether it was granted."""
        replies = [flight for flight in self.arrived(VoteReply) if flight.content.pre_vote == pre_vote]
        return [(flight.sender, flight.to, flight.content.granted) for flight in replies]

    def told_client(self):
        return [flight.content.outcome for flight in self.arrived(Reply) if flight.to == CLIENT]

    def events(self):
        return [event.text for step in self.steps for event in step.events]


def scenes(name):
    """Unpacking these fails if a caption is added, so that none goes untested."""
    found = []
    for step in recording_of(shipped(name)).steps:
        if step.caption:
            found.append(Scene([]))
        found[-1].steps.append(step)
    return found


@pytest.mark.parametrize("name", SHIPPED)
def test_it_plays_to_its_end_and_breaks_no_rule(name):
    assert (shipped(name).problem, recording_of(shipped(name)).failure) == (None, None)


def test_every_story_file_is_listed_and_documented():
    assert sorted(SHIPPED) == sorted(path.stem for path in (ROOT / "broker/playground/stories").glob("*.txt"))
    assert [name for name in SHIPPED if f"`{name}`" not in (ROOT / "docs/viewer.md").read_text(encoding="utf-8")] == []


def test_a_first_election():
    start, asks, stands, votes, wins, commits = scenes("first-election")
    assert (start.each("role"), start.each("term"), start.logs()) == (["follower"] * 3, [0] * 3, [""] * 3)
    assert [(f.to, f.content.pre_vote, f.content.term) for f in asks.arrived(RequestVote)] == [
        (2, True, 1),
        (3, True, 1),
    ]
    assert asks.each("term") == [0, 0, 0]
    assert Scene(stands.steps[:2]).each("role")[0] == "candidate"  # after one yes
    assert (stands.each("term"), stands.each("voted_for")) == ([1, 0, 0], [1, None, None])
    assert votes.each("voted_for") == [1, 1, 1]
    assert [answers(f) for f in votes.arrived(RequestVote)] == [
        {"is_free_to_vote_for": "True", "is_up_to_date": "True"}
    ] * 2
    assert Scene(wins.steps[:2]).each("role")[0] == "leader"  # after one vote
    assert (wins.logs(), wins.commits()) == (["1@1", "", ""], [0, 0, 0])
    assert (commits.logs(), commits.commits()) == (["1@1"] * 3, [1, 1, 1])


def test_a_split_vote():
    start, stand, vote, tie, second = scenes("split-vote")
    assert start.each("role") == ["pre-candidate"] * 2 + ["follower"] * 2 and start.steps[-1].time == 0
    assert stand.votes(pre_vote=True) == [(3, 1, True), (4, 1, True), (3, 2, True), (4, 2, True)]
    assert (stand.each("role")[:2], stand.each("term")[:2]) == (["candidate"] * 2, [1, 1])
    assert vote.each("voted_for") == tie.each("voted_for") == [1, 2, 1, 2]
    assert [answers(flight) for flight in tie.arrived(RequestVote)] == [{"is_free_to_vote_for": "False"}] * 4
    assert sorted(vote for vote in tie.votes(pre_vote=False) if vote[2]) == [(3, 1, True), (4, 2, True)]
    assert "leader" not in tie.each("role") and tie.each("term") == [1] * 4
    assert (second.each("role"), second.each("term")) == (["follower", "leader", "follower", "follower"], [2] * 4)


def test_why_pre_vote():
    start, alone, refused, back = scenes("pre-vote")
    for scene in (start, alone, refused, back):
        assert scene.each("role")[0] == "leader" and scene.each("term") == [1, 1, 1]
    tries = [
        step for step in alone.steps if any(f.sender == 3 and isinstance(f.content, RequestVote) for f in step.sent)
    ]
    assert len(tries) >= 3 and all(flight.lost for step in tries for flight in step.sent if flight.sender == 3)
    assert refused.votes(pre_vote=True) == [(1, 3, False), (2, 3, False)]
    assert [answers(flight)["has_live_leader"] for flight in refused.arrived(RequestVote)] == ["True", "True"]
    assert (refused.each("role")[2], back.each("role")[2]) == ("pre-candidate", "follower")
    assert not any(flight.content.records for flight in back.arrived(AppendEntries))


def test_figure_8():
    start, a, b, c, copied, d, moral = scenes("figure-8")
    assert (start.logs(), start.commits()) == (["1@1"] * 5, [1] * 5)
    assert a.logs() == ["1@1 2@2", "1@1 2@2", "1@1", "1@1", "1@1"] and a.each("role")[0] == "down"
    assert b.votes(pre_vote=False) == [(2, 5, False), (3, 5, True), (4, 5, True)]
    assert b.logs() == ["1@1 2@2", "1@1 2@2", "1@1", "1@1", "1@1 2@3"] and b.each("role")[4] == "down"
    assert c.votes(pre_vote=True)[0] == (2, 1, False) and (c.each("role")[0], c.each("term")[0]) == ("leader", 4)
    assert c.logs() == ["1@1 2@2 3@4", *b.logs()[1:]]
    assert ["2@2" in log for log in copied.logs()] == [True, True, True, False, False]
    assert answers(copied.steps[-1].ended) == {"may_commit_by_counting": "False"}
    assert sorted(d.votes(pre_vote=False)) == [(2, 5, True), (3, 5, True), (4, 5, True)]
    assert d.logs()[1:] == moral.logs()[1:] == ["1@1 2@3 3@5"] * 4 and d.commits() == [None, 3, 3, 3, 3]
    for step in recording_of(shipped("figure-8")).steps:
        assert all(node.logs[0].committed_end <= 2 for node in step.nodes if "2@2" in labels(node.logs[0]))


def test_figure_8_ends_otherwise_if_the_no_op_reaches_a_majority():
    """As its last caption claims."""
    session = session_of(*[move.text for move in shipped("figure-8").stage.moves[: moves_before("figure-8", "(d)")]])
    for move in (
        "timeout 1",
        "deliver all 1 2 3",
        "drop all",
        "crash 1",
        "restart 5",
        *["timeout 5", "deliver all"] * 2,
    ):
        session.move(move)
    ending = Scene(list(recording_of(session).steps))
    assert ending.logs()[:3] == ["1@1 2@2 3@4"] * 3 and "leader" not in ending.each("role")
    assert [answers(f) for f in ending.arrived(RequestVote)[-3:-1]] == [{"is_up_to_date": "False"}] * 2


def moves_before(name, caption):
    return next(place for place, move in enumerate(shipped(name).stage.moves) if move.text.startswith(f"say {caption}"))


def test_the_lost_record():
    start, safe, risky, failover, again, cut, end = scenes("lost-record")
    assert start.replicas() == ["leader epoch 0 ISR 1,2,3 HW 0", *["follower epoch 0 ISR 1,2,3 HW 0"] * 2]
    [ok] = [step for step in safe.steps if step.ended and step.ended.to == CLIENT]
    assert Scene([ok]).logs(1) == ["a@0"] * 3 and Scene([ok]).replicas()[0].endswith("HW 1")
    assert risky.told_client() == [1] and risky.logs(1) == ["a@0 b@0", "a@0", "a@0"]
    assert risky.replicas()[0] == "leader epoch 0 ISR 1,2,3 HW 1"
    assert failover.replicas()[1] == "leader epoch 1 ISR 2,3 HW 1" and failover.logs(1)[1] == "a@0"
    assert again.told_client() == [1] and again.logs(1) == ["a@0 b@0", "a@0 c@1", "a@0 c@1"]
    assert cut.logs(1)[0] == "a@0" and answers(cut.steps[-1].ended) == {"truncation_point": "1"}
    assert end.logs(1) == ["a@0 c@1"] * 3


def test_truncation_by_epoch():
    start, late, alone, failover, asks, end = scenes("truncation-by-epoch")
    assert start.replicas()[0].startswith("leader epoch 0") and start.logs(1) == ["a@0"] * 3
    assert late.told_client() == [1] and late.logs(1) == ["a@0 b@0"] * 3
    assert [facts[-4:] for facts in late.replicas()] == ["HW 2", "HW 1", "HW 1"]
    assert alone.logs(1) == ["a@0 b@0 x@0", "a@0 b@0", "a@0 b@0"] and alone.each("role")[0] == "down"
    assert [
        text for scene in (alone, failover, asks, end) for text in scene.events() if "OK for: produce x" in text
    ] == []
    assert failover.logs(1)[:2] == ["a@0 b@0 x@0", "a@0 b@0 y@1"] and failover.replicas()[1].startswith(
        "leader epoch 1"
    )
    [fetch] = [flight for flight in asks.arrived(Request) if answers(flight).get("find_divergence") == "(0, 2)"]
    [(_, position)] = fetch.content.body["asked"]
    assert (fetch.sender, position.last_epoch, position.offset) == (1, 0, 3)
    assert any("cutting back from offset 3 to 2" in text for text in asks.events()) and asks.logs(1)[0] == "a@0 b@0"
    assert end.logs(1) == ["a@0 b@0 y@1"] * 3 and all("epoch 2 ISR 1,2,3 HW 3" in facts for facts in end.replicas())
