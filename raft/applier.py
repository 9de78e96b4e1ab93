"""The thread that runs the application's code, so that a slow state machine cannot hold up a heartbeat."""

import copy
import logging
import queue
import threading
from collections.abc import Callable
from typing import NamedTuple, Protocol

from raft import wire
from raft.callers import Proposal, Read
from raft.errors import NotLeaderError, OutcomeUnknownError
from raft.log import RaftRecord, Snapshot
from raft.state import RaftStatus

logger = logging.getLogger("raft")


class StateMachine(Protocol):
    """Called from one thread at a time. It may call any method of its node that does not wait."""

    def apply(self, record: RaftRecord) -> object:
        """Must depend only on the records so far. The result goes to the proposer. An exception stops the node."""

    def snapshot(self) -> dict[str, bytes]:
        """The whole state, as file names and their UTF-8 text."""

    def restore(self, index: int, files: dict[str, bytes]) -> None:
        """Replace the whole state with a snapshot, taken after the record at `index`."""


class Work(NamedTuple):
    """What one turn of the Raft thread leaves to do, in this order."""

    snapshot: Snapshot | None
    committed: list[tuple[RaftRecord, Proposal | None]]
    reads: list[tuple[Read, int]]
    status: RaftStatus


def announced_fields(status: RaftStatus) -> tuple[object, ...]:
    """The fields of a status whose change is reported to `on_change`."""
    return status.state, status.term, status.leader, status.ready, status.problem


class Applier:
    """Applies committed records to the state machine, each once and in order, and then answers their proposers.

    The Raft thread calls `submit`, and the rest runs on `thread`. A queue joins the two, so there is no other lock.
    After the state machine has raised an exception, nothing more is applied.
    """

    def __init__(
        self,
        machine: StateMachine,
        status: RaftStatus,
        snapshot_every: int,
        on_snapshot: Callable[[Snapshot], None],
        on_failure: Callable[[str], None],
        on_change: Callable[[RaftStatus], None] | None,
    ) -> None:
        self.applied = (0, 0)  # index and term, as one value so that other threads see the two together
        self.failed = False
        self.thread = threading.Thread(target=self._run, name=f"raft-{status.node_id}-apply", daemon=True)
        self._queue: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._machine = machine
        self._submitted = self._announced = announced_fields(status)
        self._snapshot_every = snapshot_every
        self._snapshot_index = 0
        self._on_snapshot = on_snapshot
        self._on_failure = on_failure
        self._on_change = on_change

    def submit(self, work: Work) -> None:
        """Most turns are a heartbeat and leave nothing to do. They do not wake this thread."""
        if work.snapshot or work.committed or work.reads or announced_fields(work.status) != self._submitted:
            self._submitted = announced_fields(work.status)
            self._queue.put(work)

    def finish(self) -> None:
        """End the thread, after the work that it has been given."""
        self._queue.put(None)

    def restore(self, snapshot: Snapshot) -> None:
        self._machine.restore(snapshot.last_index, dict(snapshot.files))
        self.applied = (snapshot.last_index, snapshot.last_term)
        self._snapshot_index = snapshot.last_index

    def take_snapshot(self) -> Snapshot:
        files = dict(self._machine.snapshot())
        for name, content in files.items():  # fail now, and not on the day when a follower first needs it
            wire.check_file_name(name)
            content.decode()
        self._snapshot_index = self.applied[0]
        return Snapshot(*self.applied, files)

    def as_applied(self, status: RaftStatus) -> RaftStatus:
        """`status`, corrected for how far the state machine has really got."""
        index, term = self.applied
        ready = status.ready and term >= status.term
        return status._replace(applied_index=min(index, status.commit_index), ready=ready)

    def _run(self) -> None:
        while (work := self._queue.get()) is not None:
            try:
                if not self.failed:
                    self._apply(work)
            except Exception as error:  # going on without that record would make this node differ from the others
                logger.exception("the state machine failed after record %d", self.applied[0])
                self.failed = True
                self._on_failure(f"its state machine failed after record {self.applied[0]}: {error!r}")
            if self.failed:
                self._abandon(work)
            self._announce(self.as_applied(work.status))

    def _apply(self, work: Work) -> None:
        if work.snapshot is not None:
            self.restore(work.snapshot)
        for record, proposer in work.committed:
            # A copy, since a state machine that kept and changed part of the data would be changing the log.
            result = self._machine.apply(record._replace(data=copy.deepcopy(record.data)))
            self.applied = (record.index, record.term)
            if proposer is not None:
                proposer.set_result((record.index, result))
        for reader, index in work.reads:
            reader.set_result(index)
        if self.applied[0] - self._snapshot_index >= self._snapshot_every:
            self._on_snapshot(self.take_snapshot())

    def _abandon(self, work: Work) -> None:
        for _, proposer in work.committed:
            if proposer is not None and not proposer.done():
                proposer.set_exception(OutcomeUnknownError("the change is committed, but this node could not apply it"))
        for reader, _ in work.reads:
            if not reader.done():
                reader.set_exception(NotLeaderError(None, "this node's state machine has failed"))

    def _announce(self, status: RaftStatus) -> None:
        if self._on_change is not None and announced_fields(status) != self._announced:
            self._announced = announced_fields(status)
            try:
                self._on_change(status)
            except Exception:
                logger.exception("on_change failed")
