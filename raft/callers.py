"""The proposals and reads that the rules have taken on, and whose callers still wait. Only the Raft thread is here."""

from concurrent.futures import Future
from typing import Any

from raft.core import RaftCore, ReadTicket
from raft.errors import NotLeaderError, OutcomeUnknownError
from raft.log import RaftRecord
from raft.state import RaftState

Proposal = Future[tuple[int, object]]
Read = Future[int]


class Callers:
    def __init__(self, core: RaftCore) -> None:
        self._core = core
        self._proposals: dict[tuple[int, int], Proposal] = {}  # by index and term: another leader may reuse the index
        self._unsaved: list[tuple[int, int]] = []
        self._reads: dict[Read, ReadTicket] = {}

    def propose(self, type: str, data: dict[str, Any], caller: Proposal) -> None:
        record = self._core.propose(type, data)
        self._proposals[record.index, record.term] = caller
        self._unsaved.append((record.index, record.term))

    def read(self, caller: Read) -> None:
        self._reads[caller] = self._core.begin_read()

    def saved(self) -> None:
        self._unsaved.clear()

    def fail_unsaved(self, error: Exception) -> None:
        for key in self._unsaved:
            self._proposals.pop(key).set_exception(error)
        self._unsaved.clear()

    def take_proposer(self, record: RaftRecord) -> Proposal | None:
        return self._proposals.pop((record.index, record.term), None)

    def take_confirmed_reads(self) -> list[tuple[Read, int]]:
        confirmed = []
        for caller, ticket in list(self._reads.items()):
            try:
                index = self._core.read_index(ticket)
            except NotLeaderError as error:
                del self._reads[caller]
                caller.set_exception(error)
                continue
            if index is not None:
                del self._reads[caller]
                confirmed.append((caller, index))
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
