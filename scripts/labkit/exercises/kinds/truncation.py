"""Where does this follower cut back? Replicas take turns to lead, and follow by the rules of divergence.py.

The follower always needs two exchanges (KIP-279). The leader's first answer, the first cut and the last cut are three
different offsets, and none of them is the follower's high watermark or the end of a log.
"""

import random
from typing import NamedTuple

from broker.replication.divergence import EndOfEpoch, find_divergence, truncation_point
from labkit.exercises import pictures
from labkit.exercises.question import Answer, Part, Question, first_that_suits
from storage.state import EpochHistory

_EPOCHS = 6  # played after the one that all share
_WIDTHS = range(14, 19)  # of the picture, in records


class Exchange(NamedTuple):
    """A fetch that the leader answered with an epoch and its end, and what the follower did then."""

    last_epoch: int
    log_end: int
    epoch: int
    end: int
    cut: int


class Replica:
    """A log of which only the end is of interest: the epoch of each record from offset `first` on."""

    def __init__(self, first: int, epochs: list[int]) -> None:
        self.first = first
        self.epochs = list(epochs)

    @property
    def log_end(self) -> int:
        return self.first + len(self.epochs)

    def end_of_epoch(self) -> EndOfEpoch:
        history = EpochHistory()
        for offset, epoch in enumerate(self.epochs, self.first):
            history.assign(epoch, offset)
        return lambda epoch: history.end_of(epoch, self.log_end)

    def agree_with(self, leader: "Replica") -> list[Exchange]:
        """Fetch and cut back until the leader has no objection."""
        exchanges = []
        while answer := find_divergence(leader.end_of_epoch(), self.epochs[-1], self.log_end):
            cut = truncation_point(self.end_of_epoch(), *answer)
            exchanges.append(Exchange(self.epochs[-1], self.log_end, *answer, cut))
            del self.epochs[cut - self.first :]
        return exchanges


def draw(chance: random.Random) -> Question:
    return first_that_suits(lambda: _try(chance))


def _try(chance: random.Random) -> Question | None:
    first, epoch = chance.randint(20, 900), chance.randint(1, 9)
    committed = chance.randint(1, 3)
    replicas = [Replica(first, [epoch] * committed) for _ in range(3)]
    for _ in range(_EPOCHS + 1):
        leader, follower, _ = chance.sample(replicas, 3)  # the third hears nothing, so nothing more is committed
        leader.epochs += [epoch] * chance.randint(1, 5)
        if chance.random() < 0.4:
            follower.agree_with(leader)
            follower.epochs = leader.epochs[: chance.randint(len(follower.epochs), len(leader.epochs))]
        epoch += chance.randint(1, 2)

    follower = chance.choice([replica for replica in replicas if replica is not leader])
    logs = {"Leader": leader.epochs, "Follower": list(follower.epochs)}
    high_watermark = first + committed
    exchanges = follower.agree_with(leader)
    if len(exchanges) != 2 or max(map(len, logs.values())) not in _WIDTHS:
        return None
    one, two = exchanges
    if len({one.end, one.cut, two.cut, high_watermark, one.log_end, leader.log_end}) < 6:
        return None
    parts = [
        Part("Which offset is in the leader's answer to the first fetch?", Answer((one.end,)), _explain_answer(one)),
        Part("To which offset does the follower cut back after that answer?", Answer((one.cut,)), _explain_cut(one)),
        Part(
            "What is the follower's log end when the leader first has no objection, before anything is copied?",
            Answer((follower.log_end,)),
            f"One exchange is not enough. {_explain_answer(two)} {_explain_cut(two)} Now its log is a prefix of the "
            f"leader's. The high watermark, {high_watermark}, plays no part.",
        ),
    ]
    return Question("Where does this follower cut back?", _body(logs, first, high_watermark), parts)


def _explain_answer(exchange: Exchange) -> str:
    return (
        f"The follower fetches with last epoch {exchange.last_epoch} and log end {exchange.log_end}. The leader's "
        f"greatest epoch up to {exchange.last_epoch} is {exchange.epoch}, which ends at {exchange.end} in its log."
    )


def _explain_cut(exchange: Exchange) -> str:
    if exchange.cut == exchange.end:
        return f"The follower's epochs up to {exchange.epoch} end no sooner, so it cuts back to {exchange.cut}."
    return (
        f"The follower's own epochs up to {exchange.epoch} end at {exchange.cut}, sooner than the leader's "
        f"{exchange.end}, so it cuts back to {exchange.cut}."
    )


def _body(logs: dict[str, list[int]], first: int, high_watermark: int) -> str:
    return (
        pictures.paragraph(
            "After several changes of leader, a follower starts to fetch again. Each box is a record, and shows its "
            f"leader epoch. Before offset {first}, the logs are the same. The follower's high watermark is "
            f"{high_watermark}."
        )
        + pictures.logs(logs, "Offset", first)
        + pictures.rules(
            "A log, or an epoch in it, ends at the offset after its last record. To cut back to an offset is to make "
            "that the log end.",
            "A fetch carries the epoch of the follower's last record, and its log end. The leader has no objection if "
            "it has that very epoch, and the epoch ends in its log no sooner than the follower's log does.",
            "Otherwise the leader answers with its greatest epoch that is no greater than the follower's, and the "
            "offset at which that ends in the leader's log.",
            "The follower finds its own greatest epoch that is no greater than the one in the answer, and where that "
            "ends in its own log. It cuts back to the lesser of the two offsets, and fetches again.",
        )
    )
