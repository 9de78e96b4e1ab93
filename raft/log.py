"""Records, the log that holds them, and the snapshot that stands in for its oldest part."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

NO_OP = "no_op"  # the type of the record that each new leader appends


class RaftRecord(NamedTuple):
    """One entry of the log. Indexes start at 1, and `term` is that of the leader that created it."""

    index: int  # type: ignore[assignment]  # hides tuple.index, which nobody needs here
    term: int
    type: str
    data: dict[str, Any]


class Vote(NamedTuple):
    """The latest term that a node has seen, and whom it voted for in that term."""

    term: int = 0
    voted_for: int | None = None


class Snapshot(NamedTuple):
    """The state machine's files, as they were after the record at `last_index` was applied."""

    last_index: int
    last_term: int
    files: dict[str, bytes]


class RaftLog:
    """Records with consecutive indexes, in memory.

    Old records are dropped once a snapshot covers them. The index and term of the last one dropped stay as the *base*,
    because AppendEntries names the record before those it carries. A new log has the base 0, of term 0.
    """

    def __init__(self, base_index: int = 0, base_term: int = 0, records: Iterable[RaftRecord] = ()) -> None:
        self.base_index = base_index
        self.base_term = base_term
        self.records = list(records)
        self.unsaved_from: int | None = None  # the first index at which this log may differ from the one on disk

    @property
    def last_index(self) -> int:
        return self.base_index + len(self.records)

    @property
    def last_term(self) -> int:
        return self.records[-1].term if self.records else self.base_term

    def term_at(self, index: int) -> int | None:
        """None if `index` is before the base or past the end."""
        if index == self.base_index:
            return self.base_term
        position = index - self.base_index - 1
        return self.records[position].term if 0 <= position < len(self.records) else None

    def between(self, first: int, last: int) -> list[RaftRecord]:
        """Those of the records `first` to `last`, inclusive, that the log holds."""
        return self.records[max(first - self.base_index - 1, 0) : max(last - self.base_index, 0)]

    def indexes_of_term(self, term: int) -> list[int]:
        return [record.index for record in self.records if record.term == term]

    def append(self, record: RaftRecord) -> None:
        if record.index != self.last_index + 1:
            raise ValueError(f"record {record.index} cannot follow record {self.last_index}")
        self.records.append(record)
        self._mark_unsaved(record.index)

    def truncate_from(self, index: int) -> None:
        """Remove the record at `index` and all that follow it."""
        if index <= self.base_index:
            raise ValueError(f"record {index} is in a snapshot and cannot be removed")
        if index <= self.last_index:
            del self.records[index - self.base_index - 1 :]
            self._mark_unsaved(index)

    def copy(self) -> "RaftLog":
        return RaftLog(self.base_index, self.base_term, self.records)

    def replaced_from(self, index: int, records: Iterable[RaftRecord]) -> "RaftLog":
        """A new log, with `records` in the place of everything from `index` on."""
        return RaftLog(self.base_index, self.base_term, [*self.between(0, index - 1), *records])

    def compacted(self, snapshot: Snapshot, keep: int) -> "RaftLog":
        """A new log, without what `snapshot` covers, but for the last `keep` of those records.

        A log that lacks the snapshot's last record is too short or has gone astray, and all of it goes (section 7).
        """
        if self.term_at(snapshot.last_index) != snapshot.last_term:
            return RaftLog(snapshot.last_index, snapshot.last_term)
        dropped = self.between(0, snapshot.last_index - keep)
        if not dropped:
            return self.copy()
        return RaftLog(dropped[-1].index, dropped[-1].term, self.records[len(dropped) :])

    def _mark_unsaved(self, index: int) -> None:
        if self.unsaved_from is None or index < self.unsaved_from:
            self.unsaved_from = index


class SavedState(NamedTuple):
    """How far a node's promises go. It only ever rises, unless old files are put back."""

    term: int
    has_voted: bool
    last_index: int  # 0 unless the last record is of `term`: only such records are never replaced within a term


@dataclass
class DurableState:
    """All that a node remembers after a crash. The log always holds the snapshot's last record, or has it as base."""

    vote: Vote = Vote()
    snapshot: Snapshot = Snapshot(0, 0, {})
    log: RaftLog = field(default_factory=RaftLog)
    commit_index: int = 0  # a lower bound. Raft needs none, but with it a node notices a leader that contradicts it

    def saved_state(self) -> SavedState:
        log = self.log  # before the vote: if another thread is saving both, the result is then no older than either
        term, voted_for = self.vote
        return SavedState(term, voted_for is not None, log.last_index if log.last_term == term else 0)
