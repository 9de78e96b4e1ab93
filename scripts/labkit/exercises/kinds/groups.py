"""Who owns what after these heartbeats? The records of a group are applied to real metadata, one step at a time.

Every run has three changes of membership and five heartbeats. Each part asks about a member in mid-rebalance, which
owns neither its share nor what it began with. At least one still holds what it must give up, and one is kept waiting.
"""

import random
from typing import NamedTuple

from broker.groups.assignors import TopicPartition
from broker.metadata.model import Fields, PartitionState, Topic, TopicConfig
from broker.metadata.records import apply_record
from broker.metadata.view import ClusterMetadata
from labkit.exercises import pictures
from labkit.exercises.question import Answer, Part, Question, first_that_suits, listed

_MEMBERS = ("ash", "birch", "cedar", "elm", "fir", "larch", "maple", "oak", "pine", "yew")
_CHANGES = 3
_HEARTBEATS = 5
_FIRST_ASKED = 3

Shares = dict[str, list[int]]  # partitions, by member


class Step(NamedTuple):
    """What happened, and how the group stood afterwards."""

    text: str
    shares: Shares
    owned: Shares


class Stage:
    """One group that reads one topic, with the range assignor."""

    def __init__(self, partitions: int) -> None:
        self._metadata = ClusterMetadata()
        config = TopicConfig(1, 1, "json", 1 << 20, 100, None, None, "delete")
        self._metadata.topics["orders"] = Topic("orders", "id", config, [PartitionState((1,), (1,), 1)] * partitions)

    def join(self, member: str) -> Step:
        fields = {"topics": ["orders"], "assignor": "range", "session_ms": 10_000, "connection": None}
        return self._apply("join_group", member, fields, f"{member} joins")

    def heartbeat(self, member: str) -> Step:
        return self._apply("let_go", member, {"generation": None}, f"{member} sends a heartbeat")

    def leave(self, member: str) -> Step:
        return self._apply("leave_group", member, {"reason": "it left"}, f"{member} leaves")

    def _apply(self, record_type: str, member: str, fields: Fields, text: str) -> Step:
        data = {"group": "readers", "member": member, **fields}
        if error := apply_record(self._metadata, self._metadata.applied_index + 1, record_type, data):
            raise error
        members = sorted(self._metadata.groups["readers"].members.items())
        shares = {name: _numbers(each.target) for name, each in members}
        return Step(text, shares, {name: _numbers(set(each.owned)) for name, each in members})


def _numbers(partitions: set[TopicPartition]) -> list[int]:
    return sorted(number for _, number in partitions)


def draw(chance: random.Random) -> Question:
    partitions = chance.randint(11, 16)
    return first_that_suits(lambda: _try(chance, partitions))


def _try(chance: random.Random, partitions: int) -> Question | None:
    steps = _run(chance, partitions)
    numbers = [*sorted(chance.sample(range(_FIRST_ASKED, len(steps) - 1), 2)), len(steps) - 1]
    asked: dict[str, int] = {}  # the step, by member
    for number in numbers:
        step = steps[number]
        unsettled = [
            member
            for member, owned in step.owned.items()
            if member not in asked and owned not in ([], step.shares[member], steps[0].owned.get(member))
        ]
        if not unsettled:
            return None
        asked[chance.choice(unsettled)] = number
    holdings = [(set(steps[number].owned[name]), set(steps[number].shares[name])) for name, number in asked.items()]
    if not any(owned - share for owned, share in holdings) or not any(share - owned for owned, share in holdings):
        return None
    parts = [
        Part(
            f"Which partitions does {member} own after step {number}? List them.",
            Answer(tuple(steps[number].owned[member])),
            _explain(steps[: number + 1], member),
            is_list=True,
            echoes=[member],
        )
        for member, number in asked.items()
    ]
    return Question("Who owns what after these heartbeats?", _body(steps, partitions), parts)


def _run(chance: random.Random, partitions: int) -> list[Step]:
    """Step 0 is a settled group of three."""
    stage = Stage(partitions)
    outsiders = chance.sample(_MEMBERS, len(_MEMBERS))
    founders = [outsiders.pop() for _ in range(3)]
    for member in founders:
        stage.join(member)
    steps = [stage.heartbeat(member) for member in founders][-1:]
    later = ["change"] * (_CHANGES - 1) + ["heartbeat"] * _HEARTBEATS
    chance.shuffle(later)
    for action in ["change", *later]:
        members = list(steps[-1].owned)
        if action == "heartbeat":
            others = [name for name in members if name not in steps[-1].text]  # nobody acts twice in a row
            steps.append(stage.heartbeat(chance.choice(others)))
        elif len(members) < 3 or (len(members) < 5 and chance.random() < 0.6):
            steps.append(stage.join(outsiders.pop()))
        else:
            steps.append(stage.leave(chance.choice(members)))
    return steps


def _explain(steps: list[Step], member: str) -> str:
    sentences = [f"At the start, {member} owns {listed(steps[0].owned.get(member, []))}."]
    for number, (before, step) in enumerate(zip(steps, steps[1:]), 1):
        had, has = before.owned.get(member, []), step.owned.get(member, [])
        effects = []
        if step.shares.get(member) != before.shares.get(member):
            effects.append(f"{member}'s share becomes {listed(step.shares[member])}")
        if released := [partition for partition in had if partition not in has]:
            effects.append(f"{member} lets go of {listed(released)}")
        if granted := [partition for partition in has if partition not in had]:
            effects.append(f"{member} is granted {listed(granted)}, which nobody owns any more")
        if effects:
            sentences.append(f"Step {number} ({step.text}): {'; '.join(effects)}.")
    owned, share = steps[-1].owned[member], steps[-1].shares[member]
    if kept := [partition for partition in owned if partition not in share]:
        sentences.append(f"It keeps {listed(kept)} until its next heartbeat.")
    for other, theirs in steps[-1].owned.items():
        if other != member and (awaited := [partition for partition in share if partition in theirs]):
            sentences.append(f"It is still waiting for {other} to let go of {listed(awaited)}.")
    return " ".join(sentences)


def _body(steps: list[Step], partitions: int) -> str:
    """The picture has an empty row for each step, in which to work."""
    start = steps[0].owned
    owners = [pictures.box(member, shade) for shade, member in enumerate(start) for _ in start[member]]
    rows = [
        [pictures.heading("Partition"), *map(pictures.heading, range(partitions))],
        [pictures.heading("Owner at the start"), *owners],
    ]
    for number, step in enumerate(steps[1:], 1):
        rows.append([pictures.heading(f"{number}. {step.text}"), *[pictures.cell(style="blank")] * partitions])
    return (
        pictures.paragraph(
            f"A group reads a topic of {partitions} partitions, with the range assignor. These steps happen in order, "
            "and nothing else does. The empty rows are for your working."
        )
        + pictures.table("owners", rows)
        + pictures.rules(
            "When a member joins or leaves, each member's share is worked out anew. The partitions are cut into "
            "consecutive runs of equal length, one for each member in alphabetical order. If some are left over, the "
            "first members get one more each.",
            "A member goes on owning a partition that is no longer in its share. With a heartbeat (these name no "
            "generation) it lets go of all that is outside its share at that moment. By leaving, it lets go of all.",
            "A partition that nobody owns goes at once to the member in whose share it is, without a heartbeat.",
        )
    )
