"""The proposals and reads that the rules have taken on, and whose callers still wait."""

from concurrent.futures import Future
from typing import Any

from raft.core import PendingRead, RaftCore
from raft.errors import NotLeaderError, OutcomeUnknownError
from raft.log import RaftRecord
from raft.state import RaftState

Proposal = Future[tuple[int, object]]  # its result is the record's index, and what the state machine returned
Read = Future[int]  # its result is an index up to which the state machine has applied the log


class Callers:
    """Remembers who waits for which record or read, so that each caller gets exactly one answer.

    A caller leaves here either with an error, or by being handed to the Applier. Only the Raft thread uses this object.
    """

    def __init__(self, core: RaftCore) -> None:
        self._core = core
        self._proposals: dict[tuple[int, int], Proposal] = {}  # by index and term: another leader may reuse the index
        self._unsaved: list[tuple[int, int]] = []
        self._reads: dict[Read, PendingRead] = {}

    def propose(self, type: str, data: dict[str, Any], caller: Proposal) -> None:
        try:
            record = self._core.propose(type, data)
            self._proposals[record.index, record.term] = caller
            self._unsaved.append((record.index, record.term))
        except NotLeaderError as error:
            caller.set_exception(error)

    def read(self, caller: Read) -> None:
        try:
            self._reads[caller] = self._core.begin_read()
        except NotLeaderError as error:
            caller.set_exception(error)

    def saved(self) -> None:
        self._unsaved.clear()

    def fail_unsaved(self, error: Exception) -> None:
        for key in self._unsaved:
            self._proposals.pop(key).set_exception(error)
        self._unsaved.clear()

    def take_proposer(self, record: RaftRecord) -> Proposal | None:
        return self._proposals.pop((record.index, record.term), None)

    def take_confirmed_reads(self) -> list[tuple[Read, int]]:
        """The reads that may go ahead, each with the index that must be applied first."""
        confirmed = []
        for caller, read in list(self._reads.items()):
            try:
                if (index := self._core.read_index(read)) is not None:
                    del self._reads[caller]
                    confirmed.append((caller, index))
            except NotLeaderError as error:
                del self._reads[caller]
                caller.set_exception(error)
        return confirmed

    def fail_if_deposed(self) -> None:
        """A node that is cut off may never learn what became of its records, so their callers hear at once."""
        if self._core.state is not RaftState.LEADER:
            self.fail_all("this node stopped being the Raft leader")

    def fail_all(self, reason: str) -> None:
        for proposal in self._proposals.values():
            proposal.set_exception(OutcomeUnknownError(f"the change may or may not take effect: {reason}"))
        for read in self._reads:
            read.set_exception(NotLeaderError(None, reason))
        self._proposals.clear()
        self._unsaved.clear()
        self._reads.clear()
