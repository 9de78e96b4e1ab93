"""What is the high watermark? A Leadership hears fetches, proposes changes to the ISR, and has them accepted.

Every run has sixteen steps, and is asked about in the same three situations, in any order: a member that is on its way
out holds the watermark back, a replica that is on its way in does, and a replica outside the ISR is left behind.
"""

import random
from dataclasses import replace
from typing import NamedTuple

from broker.metadata.model import PartitionState
from broker.replication.leadership import Leadership
from labkit.exercises import pictures
from labkit.exercises.question import Answer, Part, Question, first_that_suits, listed

_BROKERS = (1, 2, 3, 4)
_STEPS = 16
_LAG_LIMIT = 7.0  # a step takes one second


class Step(NamedTuple):
    """What happened, and what the leader knew afterwards."""

    text: str
    fetcher: int | None
    leader_end: int
    fetched: dict[int, int]  # the offset of each follower's latest fetch
    isr: tuple[int, ...]
    proposed: tuple[int, ...] | None
    high_watermark: int

    def holders(self) -> list[int]:
        """The followers whose logs end just at the watermark."""
        return [node for node, offset in self.fetched.items() if offset == self.high_watermark]

    def situation(self) -> str | None:
        if len(self.holders()) != 1:
            return None
        [holder] = self.holders()
        if self.proposed is not None and (holder in self.isr) != (holder in self.proposed):
            return "leaving" if holder in self.isr else "joining"
        return "left behind" if min(self.fetched.values()) < self.high_watermark else None


def draw(chance: random.Random) -> Question:
    return first_that_suits(lambda: _try(chance))


def _try(chance: random.Random) -> Question | None:
    leader = chance.choice(_BROKERS)
    steps = _run(chance, leader)
    asked: list[int] = []
    for situation in ("leaving", "joining", "left behind"):
        used = [steps[number].high_watermark for number in (0, *asked)]
        fitting = [
            number
            for number, step in enumerate(steps)
            if step.high_watermark not in used and step.situation() == situation
        ]
        if not fitting:
            return None
        asked.append(chance.choice(fitting))
    parts = [
        Part(
            f"What is the high watermark after step {number}?",
            Answer((steps[number].high_watermark,)),
            _explain(steps[number]),
        )
        for number in sorted(asked)
    ]
    return Question("What is the high watermark?", _body(steps, leader), parts)


def _run(chance: random.Random, leader: int) -> list[Step]:
    """Step 0 is the start, when every follower has fetched once."""
    followers = [node for node in _BROKERS if node != leader]
    outsider = chance.choice(followers)
    state = PartitionState(_BROKERS, tuple(node for node in _BROKERS if node != outsider), leader)
    end = chance.randint(40, 900)
    leadership = Leadership(state, 2, _LAG_LIMIT, epoch_start=0, high_watermark=0, now=0.0)
    # A fetch brings a follower all that the leader then has, and its next fetch is from there.
    copied = dict(zip(followers, chance.sample(range(end - 4, end + 1), len(followers))))
    fetched = {node: copied[node] - chance.randint(2, 6) - 8 * (node == outsider) for node in followers}
    for node, offset in fetched.items():
        leadership.note_fetch(node, offset, copied[node], 0.0)
    steps: list[Step] = []

    def note(text: str, fetcher: int | None = None) -> None:
        leadership.advance_high_watermark(end)
        isr, proposed = leadership.state.isr, leadership.proposed_isr
        steps.append(Step(text, fetcher, end, dict(fetched), isr, proposed, leadership.high_watermark))

    note(f"The ISR is {_members(state.isr)}. The latest fetches were from:")
    for now in range(1, _STEPS + 1):
        end += chance.randint(1, 4)
        pending = leadership.proposed_isr
        if pending is None and (proposed := leadership.propose_isr(_BROKERS, now)):
            note(f"The leader proposes the ISR {_members(proposed)}")
        elif pending is not None and chance.random() < 0.25:
            leadership.update(replace(leadership.state, isr=pending, version=leadership.state.version + 1))
            note("The controller accepts the proposal")
        else:
            node = chance.choice(followers)
            fetched[node], copied[node] = copied[node], end
            leadership.note_fetch(node, fetched[node], end, now)
            note(f"Broker {node} fetches from offset", node)
    return steps


def _members(nodes: tuple[int, ...]) -> str:
    return "{" + ", ".join(map(str, nodes)) + "}"


def _explain(step: Step) -> str:
    [holder] = step.holders()
    pending = "no proposal is open" if step.proposed is None else f"{_members(step.proposed)} is only proposed"
    ends = listed(f"broker {node} has reached {offset}" for node, offset in step.fetched.items())
    match step.situation():
        case "leaving":
            reason = f"Broker {holder} still counts, since the controller could make it leader until it accepts that."
        case "joining":
            reason = f"Broker {holder} counts already, since the controller may have accepted that without our knowing."
        case _:
            behind = [node for node, offset in step.fetched.items() if offset < step.high_watermark]
            reason = f"Nobody waits for {listed(f'broker {node}' for node in behind)}, outside the ISR."
    return (
        f"The ISR is {_members(step.isr)}, and {pending}. By their latest fetches, {ends}. {reason} "
        f"The least of those that count is broker {holder}'s {step.high_watermark}."
    )


def _body(steps: list[Step], leader: int) -> str:
    followers = list(steps[0].fetched)
    titles = ["Step", "What happens", *(f"Broker {node}" for node in followers), "The leader's log end"]
    rows = [[*map(pictures.heading, titles)]]
    for number, step in enumerate(steps):
        lanes = [
            pictures.box(step.fetched[node], node) if number == 0 or node == step.fetcher else pictures.cell()
            for node in followers
        ]
        event = pictures.cell(step.text, "event")
        rows.append([pictures.cell(number or "start"), event, *lanes, pictures.cell(step.leader_end)])
    return (
        pictures.paragraph(
            f"Broker {leader} leads a partition with replicas on brokers 1 to 4, and min_isr=2. Producers write all "
            f"the time. At the start, the high watermark is {steps[0].high_watermark}. Take the leader's proposals as "
            "given."
        )
        + pictures.table("lanes", rows)
        + pictures.rules(
            "A follower that fetches from an offset has all the records before it. That offset is its log end, as far "
            "as the leader knows.",
            "After each step, the high watermark rises to the least log end of those that count. It never falls.",
            "The members of the ISR count. A proposal changes the ISR only when the controller accepts it; until then, "
            "the members of the proposed ISR count as well.",
        )
    )
