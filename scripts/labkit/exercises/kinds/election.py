"""Which nodes may win this election? Seven RaftCores live through a few short terms, and then each tries its luck.

The longest log never wins, and the winners' logs part ways, later than the others' do. The node whose votes are asked
for gets one from a longer log, and is refused by a log that is no longer than its own.
"""

import random
from collections.abc import Iterable, Mapping

from labkit.exercises import pictures
from labkit.exercises.question import Answer, Part, Question, first_that_suits, listed
from labkit.exercises.stages import RaftCluster
from raft.core import RaftCore
from raft.log import DurableState, RaftLog, Snapshot, Vote
from raft.messages import RequestVote, VoteReply

_NODES = range(1, 8)
_MOST_TERMS = 7
_LENGTHS = range(7, 14)  # of the longest log, as far as it is shown

Disks = Mapping[int, DurableState]


def draw(chance: random.Random) -> Question:
    return first_that_suits(lambda: _try(chance))


def _try(chance: random.Random) -> Question | None:
    index, term = chance.randint(10, 90), chance.randint(1, 5)
    start = DurableState(Vote(term), Snapshot(index, term, {}), RaftLog(index, term))
    cluster = RaftCluster(dict.fromkeys(_NODES, start))
    for _ in range(_MOST_TERMS):
        cluster.play_short_term(chance, writes=chance.choice([0, 1, 3, 6]))
        for down in chance.sample(_NODES, len(_NODES)):
            if candidates := _tricky_candidates({node: core for node, core in cluster.cores.items() if node != down}):
                return _ask(cluster.disks(), down, chance.choice(candidates))
    return None


def _tricky_candidates(cores: Mapping[int, RaftCore]) -> list[int]:
    """The nodes whose votes are worth asking about; none if these logs do not suit. No answer comes from here."""
    logs = {node: core.log for node, core in cores.items()}
    longest = max(len(log.records) for log in logs.values())
    if longest not in _LENGTHS or len({(log.last_index, log.last_term) for log in logs.values()}) < 5:
        return []
    backers = {}
    for node, log in logs.items():
        request = RequestVote(node, 0, log.last_index, log.last_term)
        backers[node] = [other for other, core in cores.items() if other != node and core.is_up_to_date(request)]
    strong = [logs[node] for node in logs if 1 + len(backers[node]) >= cores[node].majority]
    if any(len(log.records) == longest for log in strong):
        return []
    if not _last_shared_index(logs.values()) < _last_shared_index(strong) < min(log.last_index for log in strong):
        return []
    return [node for node in logs if _length_misleads(logs, node, backers[node])]


def _ask(disks: Disks, down: int, candidate: int) -> Question:
    logs = {node: disks[node].log for node in _NODES if node != down}
    votes = {node: _votes_for(disks, node, down) for node in logs}
    outcomes = {node: outcome for node in logs if (outcome := _outcome(disks, node, down))}
    safe = _last_shared_index(outcomes.values())

    tally = "; ".join(f"node {node} ({_end(logs[node])}) gets {len(votes[node]) + 1}" for node in logs)
    after = ", ".join(f"node {node} has term {logs[node].term_at(safe + 1)}" for node in outcomes)
    parts = [
        Part(
            f"If node {candidate} asks for votes in a new term, which other nodes vote for it? List them.",
            Answer(tuple(votes[candidate])),
            _explain_votes(logs, candidate, votes[candidate]),
            is_list=True,
        ),
        Part(
            "If any node may be the first to ask, which nodes could become the next leader? List them.",
            Answer(tuple(outcomes)),
            f"A winner needs 4 of the 7 votes, and node {down} gives none. Counting its own, {tally}. "
            "So the longest log does not win: the last term counts first.",
            is_list=True,
        ),
        Part(
            "What is the highest index at which all those possible leaders have the same record?",
            Answer((safe,)),
            f"The logs of nodes {listed(outcomes)} agree up to index {safe}. At index {safe + 1}, {after}, so which "
            "record stays there depends on who wins.",
        ),
    ]
    return Question("Which nodes may win this election?", _body(logs, down), parts)


def _outcome(disks: Disks, candidate: int, down: int) -> RaftLog | None:
    """The candidate's log once it leads, if it is the only node to time out. None if it cannot win."""
    cluster = RaftCluster(disks)
    core = cluster.cores[candidate]
    for _ in range(2):  # the first round may do no more than tell it the latest term
        core.tick(core.deadline())
        cluster.end_turn(candidate)
        cluster.deliver_among(set(disks) - {down}, only_ballots=True)
        if cluster.leads(candidate):
            return core.log
    return None


def _votes_for(disks: Disks, candidate: int, down: int) -> list[int]:
    cluster = RaftCluster(disks)
    log = disks[candidate].log
    new_term = 1 + max(disk.vote.term for disk in disks.values())
    for voter in sorted(set(disks) - {candidate, down}):
        cluster.cores[voter].receive(RequestVote(candidate, new_term, log.last_index, log.last_term), 0.0)
        cluster.end_turn(voter)
    return [reply.sender for _, reply in cluster.in_flight if isinstance(reply, VoteReply) and reply.granted]


def _last_shared_index(logs: Iterable[RaftLog]) -> int:
    first, *others = logs
    index = first.base_index
    while index < first.last_index and all(log.term_at(index + 1) == first.term_at(index + 1) for log in others):
        index += 1
    return index


def _length_misleads(logs: Mapping[int, RaftLog], candidate: int, voters: list[int]) -> bool:
    """Whether going by length would be wrong about one node, and going by the last term alone about another."""
    own = logs[candidate]
    refusers = [log for node, log in logs.items() if node != candidate and node not in voters]
    has_longer_voter = any(logs[voter].last_index > own.last_index for voter in voters)
    return len(voters) >= 2 and has_longer_voter and any(log.last_term == own.last_term for log in refusers)


def _end(log: RaftLog) -> str:
    return f"term {log.last_term} at index {log.last_index}"


def _explain_votes(logs: Mapping[int, RaftLog], candidate: int, voters: list[int]) -> str:
    granting = [f"node {node} ({_end(logs[node])})" for node in voters]
    refusing = [f"node {node} ({_end(log)})" for node, log in logs.items() if node not in (candidate, *voters)]
    return (
        f"Node {candidate}'s log ends with {_end(logs[candidate])}. That is at least as up to date as the log of "
        f"{listed(granting)}. It is behind that of {listed(refusing)}."
    )


def _body(logs: Mapping[int, RaftLog], down: int) -> str:
    shown = {f"Node {node}": [log.base_term, *(record.term for record in log.records)] for node, log in logs.items()}
    first = min(log.base_index for log in logs.values())
    return (
        pictures.paragraph(
            f"A Raft cluster has seven nodes and no leader. Node {down} is down, and stays down. The other six can all "
            "reach each other, and no message is on its way. Each box is a record, and shows its term. Before index "
            f"{first}, the logs are the same."
        )
        + pictures.logs(shown, "Index", first)
        + pictures.rules(
            "In a new term, a node grants its vote if the candidate's log is at least as up to date as its own: the "
            "candidate's last record has a later term, or has the same term and an index that is no lower.",
            "A candidate votes for itself, and wins with the votes of a majority of the whole cluster.",
            "Two records are the same if they have the same index and term. No log changes until there is a leader.",
        )
    )
