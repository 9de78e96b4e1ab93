"""What can go wrong although every disk works. The first two differ in whether a retry is safe."""

from storage.errors import StorageError


class NotLeaderError(Exception):
    """Nothing was appended, so it is safe to try again: at `leader`, if this node knows of one."""

    def __init__(self, leader: int | None = None, message: str | None = None) -> None:
        advice = "no leader is known, so try again shortly" if leader is None else f"ask node {leader}"
        super().__init__(message or f"this node is not the Raft leader; {advice}")
        self.leader = leader


class OutcomeUnknownError(Exception):
    """The record may yet be committed, or may be overwritten. Look before you repeat it."""


class ForkedHistoryError(AssertionError):
    """A leader contradicts a committed record. Raft rules that out, unless some node has been given old files."""


class VotersChangedError(StorageError):
    """A node was started with other voters than its files name. Majorities of two different sets need not overlap."""
