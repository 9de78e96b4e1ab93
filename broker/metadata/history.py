"""Telling two histories of one cluster apart.

Raft never forks while its nodes keep their disks. But a node that is restored from a backup forgets what it has
acknowledged, and with another that is behind it can elect a leader that lacks committed records. Terms are no help in
noticing that, since the second history uses the same numbers again. So each controller draws a random name, which its
first record carries. One controller writes one sequence of records, so two nodes that credit the same index to the same
controller agree on everything up to it.
"""

from typing import NamedTuple

CONTROLLERS_REMEMBERED = 200  # every node must forget alike, so this is part of what a record means


class History(NamedTuple):
    """The latest controllers, oldest first: each one's name, and the index of its first record. It is never changed,
    only replaced, so any thread may read it."""

    controllers: tuple[tuple[str, int], ...] = ()

    @property
    def latest(self) -> str | None:
        return self.controllers[-1][0] if self.controllers else None

    def with_controller(self, name: str, index: int) -> "History":
        if name == self.latest:  # it proposed several records before it had seen the first applied
            return self
        return History((*self.controllers, (name, index))[-CONTROLLERS_REMEMBERED:])

    def controller_at(self, index: int) -> str | None:
        """Who wrote the record at `index`, or None if that is forgotten."""
        return next((name for name, first in reversed(self.controllers) if first <= index), None)

    def contradicts(self, other: "History", index: int) -> bool:
        """Whether two nodes, which have both applied the record at `index`, have different ones there."""
        ours, theirs = self.controller_at(index), other.controller_at(index)
        return ours is not None and theirs is not None and ours != theirs

    @classmethod
    def from_json(cls, pairs: list[tuple[str, int]]) -> "History":
        return cls(tuple([(str(name), int(index)) for name, index in pairs]))
