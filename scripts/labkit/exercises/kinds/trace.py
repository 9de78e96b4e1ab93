"""Which rule does this faulty trace break? Two clusters of RaftCores get the same steps, and one has a fault in it.

The step to find is the first in which they differ. The fault is then taken out, so that every other step is sound.
The fault and its place are drawn first, so each is as likely as any other. Every trace has twelve steps, with votes and
appends among them, and a sound refusal.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

from labkit.exercises import pictures
from labkit.exercises.kinds.trace_faults import RULES, Rule
from labkit.exercises.question import Answer, Part, Question, first_that_suits
from labkit.exercises.stages import RaftCluster
from raft.core import RaftCore
from raft.errors import ForkedHistoryError
from raft.log import DurableState, RaftLog, RaftRecord, Vote
from raft.messages import AppendEntries, AppendReply, Message, RequestVote, VoteReply
from raft.state import RaftLimits

_NODES = (1, 2, 3)
_STEPS = 12
_MOST_RECORDS = 9
_LIMITS = RaftLimits(append_records=2)  # small appends, so that a follower is often only part of the way


class State(NamedTuple):
    """All that a sheet shows of a node."""

    role: str
    term: int
    voted_for: int | None
    commit_index: int
    log: tuple[int, ...]


class Action(NamedTuple):
    """Something that happens to one node: a message, or else a timeout, or a client's write if it leads."""

    node: int
    message: Message | None = None


class Step(NamedTuple):
    """An action, and what came of it."""

    action: Action
    before: State
    after: State
    sent: list[tuple[int, Message]]

    @property
    def reply(self) -> str:
        for _, message in self.sent:
            if isinstance(message, VoteReply):
                return "grants" if message.granted else "refuses"
            if isinstance(message, AppendReply):
                return "accepts" if message.success else "refuses"
        return ""


def draw(chance: random.Random) -> Question:
    rule = chance.choice(RULES)
    place = chance.randrange(_STEPS)
    return first_that_suits(lambda: _try(chance, rule, place))


def _try(chance: random.Random, rule: Rule, place: int) -> Question | None:
    start = DurableState(Vote(1), log=RaftLog(records=[RaftRecord(1, 1, "write", {})]), commit_index=1)
    past = RaftCluster(dict.fromkeys(_NODES, start))
    for _ in range(2):
        past.play_short_term(chance, writes=chance.randint(0, 2))
    faulty, sound = RaftCluster(past.disks(), _LIMITS), RaftCluster(past.disks(), _LIMITS)

    steps: list[Step] = []
    states = [_states(faulty)]
    sound_until = place + chance.randint(0, 8)
    try:
        while True:
            action = _next_action(faulty, chance, also=sound)
            expected = _take(sound, action)
            steps.append(_take(faulty, action, rule.fault if len(steps) >= sound_until else RaftCore))
            states.append(_states(faulty))
            if steps[-1] != expected:
                break
            if len(expected.after.log) > _MOST_RECORDS:
                return None
        wrong = steps[-1]
        first = len(steps) - 1 - place
        while len(steps) < first + _STEPS:
            steps.append(_take(faulty, _next_action(faulty, chance)))
    except ForkedHistoryError:  # the fault has done such harm that a node halts
        return None
    if (wrong.after, wrong.reply) == (expected.after, expected.reply) or not _suits(steps[first:]):
        return None

    first_number = chance.randint(11, 80)
    number = first_number + place
    parts = [
        Part("In which step is a rule broken?", Answer((number,)), _explain(number, wrong, expected)),
        Part(
            "Which rule is it? Give its name.",
            Answer(name=rule.name),
            f"{rule.name}: {rule.text} {rule.harm}",
            names={each.name: each.other_names for each in RULES},
        ),
    ]
    return Question("Which rule does this trace break?", _body(states[first], steps[first:], first_number), parts)


def _next_action(cluster: RaftCluster, chance: random.Random, also: RaftCluster | None = None) -> Action:
    """Usually one of the latest messages arrives. Some are left behind, to arrive late or never."""
    while True:
        node, roll = chance.choice(_NODES), chance.random()
        has_leader = any(map(cluster.leads, _NODES))
        if roll < 0.8 and cluster.in_flight:
            choices = len(cluster.in_flight) if chance.random() < 0.25 else min(3, len(cluster.in_flight))
            return Action(*cluster.in_flight.pop(-1 - chance.randrange(choices)))
        if not cluster.leads(node):
            if not has_leader or chance.random() < 0.4:
                return Action(node)
        elif chance.random() < 0.3:
            return Action(node)
        else:
            for each in filter(None, (cluster, also)):  # sending a heartbeat changes nothing that a sheet shows
                each.cores[node].heartbeat_due = True
                each.end_turn(node)


def _take(cluster: RaftCluster, action: Action, rules: type[RaftCore] = RaftCore) -> Step:
    """The node keeps all that it knows, and follows `rules` for this one step."""
    core = cluster.cores[action.node]
    before = _state(core)
    core.__class__ = rules
    if action.message is not None:
        core.receive(action.message, core.now)
    elif cluster.leads(action.node):
        core.propose("write", {})
    else:
        core.start_election()
    sent = cluster.end_turn(action.node)
    core.__class__ = RaftCore
    return Step(action, before, _state(core), sent)


def _state(core: RaftCore) -> State:
    log = tuple(record.term for record in core.log.records)
    return State(core.state.name.lower(), core.term, core.voted_for, core.commit_index, log)


def _states(cluster: RaftCluster) -> dict[int, State]:
    return {node: _state(core) for node, core in cluster.cores.items()}


def _suits(steps: list[Step]) -> bool:
    def count(is_such: Callable[[Step], bool]) -> int:
        return sum(map(is_such, steps))

    return (
        count(lambda step: isinstance(step.action.message, RequestVote)) >= 2
        and count(lambda step: isinstance(step.action.message, AppendEntries)) >= 2
        and count(lambda step: step.reply == "refuses") >= 1
        and count(lambda step: step.after.role == "leader") >= 2
        and count(lambda step: len(step.after.log) > _MOST_RECORDS) == 0
    )


def _event(step: Step) -> str:
    match message := step.action.message:
        case None:
            return "A client writes a record" if step.before.role == "leader" else "It times out"
        case RequestVote():
            text = f"vote for me; my log ends at {message.last_index}@{message.last_term}"
        case VoteReply():
            text = "vote granted" if message.granted else "vote refused"
        case AppendEntries():
            records = " ".join(f"{record.index}@{record.term}" for record in message.records) or "nothing"
            text = f"append {records} after {message.previous_index}@{message.previous_term}; "
            text += f"commit {message.commit_index}"
        case AppendReply(success=True):
            text = f"stored up to {message.match_index}"
        case _:
            text = "append refused"
    return f"From {message.sender}, term {message.term}: {text}"


def _explain(number: int, wrong: Step, expected: Step) -> str:
    before = wrong.before
    vote = "no vote cast" if before.voted_for is None else f"its vote cast for node {before.voted_for}"
    return (
        f"Before step {number}, node {wrong.action.node} is a {before.role} in term {before.term}, with {vote}, "
        f'commit index {before.commit_index} and {_log(before)}. The event is "{_event(wrong)}". '
        f"It {_conduct(wrong, expected)}. A sound node {_conduct(expected, wrong)}."
    )


def _log(state: State) -> str:
    return "the log [" + " ".join(f"{index}@{term}" for index, term in enumerate(state.log, 1)) + "]"


def _conduct(step: Step, other: Step) -> str:
    """What the node does in `step`, as far as that differs from `other`."""
    if step.reply != other.reply:
        return step.reply
    if step.after.role != other.after.role:
        return f"is then a {step.after.role}"
    if step.after.log != other.after.log:
        return f"is left with {_log(step.after)}"
    return f"is left with commit index {step.after.commit_index}"


def _body(start: dict[int, State], steps: list[Step], first_number: int) -> str:
    width = max(len(state.log) for state in [*start.values(), *(step.after for step in steps)])

    def row(number: object, node: int, event: str, reply: str, state: State) -> list[str]:
        facts = [reply, state.role, state.term, state.voted_for or "\N{EN DASH}", state.commit_index]
        cells = [pictures.cell(number), pictures.cell(node), pictures.cell(event, "event")]
        return [*cells, *map(pictures.cell, facts), *pictures.log_boxes(state.log, width)]

    titles = ["Step", "Node", "What happens to it", "It", "Role", "Term", "Vote", "Commit", *range(1, width + 1)]
    rows = [
        [pictures.heading("", 4), pictures.heading("Afterwards", 4), pictures.heading("Log, by index", width)],
        [*map(pictures.heading, titles)],
        *(row("start", node, "", "", state) for node, state in start.items()),
    ]
    for number, step in enumerate(steps, first_number):
        rows.append(row(number, step.action.node, _event(step), step.reply, step.after))
    return (
        pictures.paragraph(
            "These are twelve steps from the middle of a run of three Raft nodes. In exactly one, a node breaks one of "
            "the rules below. Judge each step by that node's row before it: only its own steps change a node. "
            "Messages may be lost, or arrive late and in any order, and pre-votes are left out. 4@2 is the record at "
            "index 4, of term 2, and each box in a log shows a record's term. A node that sees a later term first "
            "moves to it, as a follower that has not voted. A new leader appends one record at once."
        )
        + pictures.table("trace", rows)
        + pictures.table("names", ([pictures.heading(rule.name), pictures.cell(rule.text)] for rule in RULES))
    )
