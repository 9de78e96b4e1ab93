"""What was written, acknowledged and read while things went wrong, held against what the logs have in the end.

Every value is written once only, so it names its record. A write that got no answer, or OUTCOME_UNKNOWN, may be in the
log or not; and it may have landed late, so nothing is asked of its place.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labkit.project.replies import Record, Reply
from labkit.project.trial import Failed


@dataclass
class Write:
    """One batch, over all the times that it was sent."""

    writer: str  # who sends its next batch only when it has finished with this one
    partition: int
    values: Sequence[str]
    offset: int | None = None  # once it is acknowledged
    may_have_landed: bool = False

    def hear(self, reply: Reply | None) -> None:
        """Take in the answer to one try. None is no answer."""
        if reply is None or reply.code == "OUTCOME_UNKNOWN":
            self.may_have_landed = True
        elif reply.code == "OK":
            offset = reply.get("offset", int)
            if self.offset not in (None, offset):
                problem = f"doubled: {self.values[0]!r} was given offset {self.offset}, and on a retry {offset}"
                raise Failed(problem, self.values[0])
            self.offset = offset
            self.may_have_landed = True


class Violation(NamedTuple):
    kind: str  # "lost", "doubled", "reordered", "phantom" or "split"
    value: str
    detail: str


class History:
    """Safe to fill from several threads."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.reads: list[tuple[int, Record]] = []

    def write(self, writer: str, partition: int, values: Sequence[str]) -> Write:
        write = Write(writer, partition, values)
        self.writes.append(write)
        return write

    def read(self, partition: int, records: Iterable[Record]) -> None:
        self.reads += [(partition, record) for record in records]

    def acknowledged(self) -> int:
        return sum(write.offset is not None for write in self.writes)

    def end(self, partition: int) -> int:
        """The offset after the last acknowledged record."""
        writes = [write for write in self.writes if write.partition == partition]
        return max((write.offset + len(write.values) for write in writes if write.offset is not None), default=0)

    def check(self, logs: Mapping[int, Sequence[Record]]) -> None:
        violations = list(self.violations(logs))
        if violations:
            kind, value, detail = violations[0]
            totals = ", ".join(f"{count} {name}" for name, count in Counter(v.kind for v in violations).items())
            raise Failed(f"{kind}: {value!r} {detail} (in all: {totals})", value)

    def violations(self, logs: Mapping[int, Sequence[Record]]) -> Iterator[Violation]:
        places: dict[str, list[tuple[int, int]]] = {}
        for partition, log in logs.items():
            for record in log:
                places.setdefault(record["value"], []).append((partition, record["offset"]))

        ends: dict[tuple[str, int], int] = {}
        for write in self.writes:
            yield from _check_write(write, places)
            if write.offset is not None:
                if write.offset < ends.get((write.writer, write.partition), 0):
                    yield Violation("reordered", write.values[0], "lies before a record that its writer sent earlier")
                ends[write.writer, write.partition] = write.offset + len(write.values)

        sent = {(write.partition, value) for write in self.writes for value in write.values}
        for value, found in places.items():
            if len(found) > 1:
                yield Violation("doubled", value, f"is at {_spoken(found[0])} and at {_spoken(found[1])}")
            elif (found[0][0], value) not in sent:
                yield Violation("phantom", value, f"is at {_spoken(found[0])}, and nobody sent it there")

        for partition, record in self.reads:
            place = (partition, record["offset"])
            if place not in places.get(record["value"], []):
                yield Violation("phantom", record["value"], f"was shown to a consumer at {_spoken(place)}, and is gone")

        for partition, log in logs.items():
            for offset, record in enumerate(log):
                if record["offset"] != offset:
                    yield Violation("lost", record["value"], f"follows a gap at {_spoken((partition, offset))}")
                    break


def _check_write(write: Write, places: Mapping[str, list[tuple[int, int]]]) -> Iterator[Violation]:
    present = [value for value in write.values if value in places]
    if write.offset is not None:
        for offset, value in enumerate(write.values, write.offset):
            promised = f"was acknowledged at {_spoken((write.partition, offset))}"
            if value not in places:
                yield Violation("lost", value, f"{promised}, and is not in the log")
            elif (write.partition, offset) not in places[value]:
                yield Violation("reordered", value, f"{promised}, and is at {_spoken(places[value][0])}")
    elif present and not write.may_have_landed:
        yield Violation("phantom", present[0], f"was refused, and is at {_spoken(places[present[0]][0])}")
    elif 0 < len(present) < len(write.values):
        yield Violation("split", present[0], "is in the log, and others of its batch are not")


def _spoken(place: tuple[int, int]) -> str:
    return f"offset {place[1]} of partition {place[0]}"
