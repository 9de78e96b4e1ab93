"""What the clients saw during a run, what the cluster held at its end, and the checks of one against the other.

Every record's value is unique: its producer's name and a number that counts up, as in "p1:42".
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

Place = tuple[str, int]  # topic and partition


class Seen(NamedTuple):
    """A record, and where someone was told that it is."""

    place: Place
    offset: int
    value: str


class Commit(NamedTuple):
    place: Place
    next_offset: int


class Stored(NamedTuple):
    """The group's offset as the cluster gave it, and the greatest that had been acknowledged before we asked."""

    place: Place
    next_offset: int
    acknowledged: int


@dataclass
class History:
    sent: dict[str, Place] = field(default_factory=dict)  # by value
    acknowledged: list[Seen] = field(default_factory=list)
    consumed: dict[str, list[Seen]] = field(default_factory=dict)  # by consumer; each reads every partition once
    processed: list[Seen] = field(default_factory=list)  # by the group's members
    commits: list[Commit] = field(default_factory=list)  # acknowledged ones
    stored: list[Stored] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # that reached a client, or that a process printed or died of
    log: list[Seen] = field(default_factory=list)  # each partition in order, read from its leader at the end
    replicas: dict[Place, dict[int, str]] = field(default_factory=dict)  # by node: a digest of its segments' bytes


def lost(history: History) -> Iterator[str]:
    """Every acknowledged record is in the log, at the offset that its producer was given."""
    log = set(history.log)
    yield from (f"{_show(seen)} was acknowledged, but is not there" for seen in history.acknowledged if seen not in log)


def doubled(history: History) -> Iterator[str]:
    """No record is in the log twice, or was handed to one consumer twice."""
    for who, records in _readers(history):
        counts = Counter(seen.value for seen in records)
        yield from (f"{who} has {value} {count} times" for value, count in counts.items() if count > 1)


def reordered(history: History) -> Iterator[str]:
    """Within a partition, offsets rise, and each producer's records are in the order in which it sent them."""
    for who, records in _readers(history):
        offsets: dict[Place, int] = {}
        numbers: dict[tuple[Place, str], int] = {}
        for seen in records:
            if seen.value in history.sent:
                producer, number = seen.value.split(":")
                if seen.offset < offsets.get(seen.place, 0) or int(number) < numbers.get((seen.place, producer), 0):
                    yield f"{who} has {_show(seen)} after a later record"
                offsets[seen.place], numbers[seen.place, producer] = seen.offset, int(number)


def phantom(history: History) -> Iterator[str]:
    """The log holds only what was sent to it, and nobody was shown a record that did not stay."""
    log = set(history.log)
    yield from (
        f"{_show(seen)} was never sent there" for seen in history.log if history.sent.get(seen.value) != seen.place
    )
    for who, records in (*history.consumed.items(), ("the group", history.processed)):
        yield from (f"{who} read {_show(seen)}, which is not there" for seen in records if seen not in log)


def skipped(history: History) -> Iterator[str]:
    """Each consumer read every record."""
    for who, records in history.consumed.items():
        yield from _missed(who, records, history.log)


def unprocessed(history: History) -> Iterator[str]:
    """The group processed every record at least once."""
    return _missed("the group", history.processed, history.log)


def commit_lost(history: History) -> Iterator[str]:
    """The group's stored offset never fell below one that had been acknowledged."""
    for place, next_offset, acknowledged in history.stored:
        if next_offset < acknowledged:
            yield f"{_name(place)}: the commit of {acknowledged} was acknowledged, but then {next_offset} was stored"


def replicas_differ(history: History) -> Iterator[str]:
    """At the end, a partition's replicas hold the same bytes."""
    for place, digests in history.replicas.items():
        if len(set(digests.values())) > 1:
            yield f"{_name(place)}: " + ", ".join(f"node {node} has {digest}" for node, digest in digests.items())


def errors(history: History) -> Iterator[str]:
    """No error reached a client, no process printed a traceback or died unasked, and the healed cluster recovered."""
    return iter(history.errors)


CHECKS: dict[str, Callable[[History], Iterator[str]]] = {
    "lost": lost,
    "doubled": doubled,
    "reordered": reordered,
    "phantom": phantom,
    "skipped by a consumer": skipped,
    "not processed by the group": unprocessed,
    "commit lost": commit_lost,
    "replicas differ": replicas_differ,
    "errors": errors,
}


def check(history: History) -> dict[str, list[str]]:
    """Every violation, by the name of its check."""
    return {name: list(find(history)) for name, find in CHECKS.items()}


def _readers(history: History) -> list[tuple[str, list[Seen]]]:
    return [("the log", history.log), *history.consumed.items()]


def _missed(who: str, records: Iterable[Seen], log: Iterable[Seen]) -> Iterator[str]:
    read = set(records)
    return (f"{who} never read {_show(seen)}" for seen in log if seen not in read)


def _name(place: Place) -> str:
    return f"{place[0]}/{place[1]}"


def _show(seen: Seen) -> str:
    return f"{seen.value} at offset {seen.offset} of {_name(seen.place)}"
