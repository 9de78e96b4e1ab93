"""RaftNode: the rules, driven by a real thread, clock, disk and network.

One thread owns the rules and the files. Other threads leave tasks in its inbox, and read what it last published.
Everything that arrives during one fsync is handled in the next turn, and shares the next fsync.
"""

import concurrent.futures
import random
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from raft import wire
from raft.applier import Applier, StateMachine, Work
from raft.callers import Callers, Proposal, Read
from raft.core import DEFAULT_LIMITS, DEFAULT_TIMING, Output, RaftCore
from raft.errors import ForkedHistoryError, NotLeaderError, OutcomeUnknownError
from raft.inbox import Inbox
from raft.log import RaftRecord, SavedState, Snapshot
from raft.state import RaftState, RaftStatus, RaftTiming
from raft.store import RaftStore
from storage.disk import Disk
from storage.errors import StorageError, UncertainWriteError
from storage.events import EventKind, EventLog


class Transport(Protocol):
    """The network, as Raft sees it. The Raft thread calls it."""

    def send(self, to: int, message: dict[str, Any]) -> None:
        """Deliver `message` to that node's `receive`, or drop it. Never block, and do not change it."""


class RaftNode:
    """One voter. The constructor loads `directory` and restores the snapshot, or raises StorageError.

    Any thread may call its methods. It has two threads of its own: the Raft thread, and the Applier's. No message
    leaves, and no record is applied, before what it rests on is on disk.

    `on_change` is told when state, term, leader, ready or problem changes. It runs between two calls of the state
    machine, on the same thread and with no lock held. So neither may call `propose`, `read_index` or `stop`.
    `may_use_reserve` says which records are worth the room that `disk` holds back for when it is full.
    `events` is told of elections and of trouble with the disk, mostly on the Raft thread.
    """

    def __init__(
        self,
        node_id: int,
        voters: Iterable[int],
        directory: Path,
        transport: Transport,
        state_machine: StateMachine,
        *,
        timing: RaftTiming = DEFAULT_TIMING,
        disk: Disk | None = None,
        snapshot_every: int = 1000,
        keep_records: int = DEFAULT_LIMITS.keep_records,
        on_change: Callable[[RaftStatus], None] | None = None,
        may_use_reserve: Callable[[RaftRecord], bool] = lambda record: True,
        events: EventLog | None = None,
    ) -> None:
        voters = sorted(set(voters))
        if node_id not in voters or voters[0] < 0:
            raise ValueError(f"the voters {voters} must include this node's id, {node_id}, and none may be negative")
        if snapshot_every < 1 or keep_records < 0:
            raise ValueError("snapshot_every must be 1 or more, and keep_records 0 or more")
        self.node_id = node_id
        self.contradicted = False  # it has halted, because a leader contradicted a committed record
        self._transport = transport
        self._disk = disk or Disk()
        self._may_use_reserve = may_use_reserve
        self._events = events or EventLog("raft")
        self._store = RaftStore(Path(directory), node_id, voters, self._disk, self._events)
        durable = self._store.durable
        limits = DEFAULT_LIMITS._replace(keep_records=keep_records)
        self._core = RaftCore(node_id, voters, durable, time.monotonic(), random.Random(), timing, limits)
        self._callers = Callers(self._core)
        self._inbox = Inbox()
        self._thread = threading.Thread(target=self._run, name=f"raft-{node_id}", daemon=True)
        self._start_stop_lock = threading.Lock()
        self._stopped = False
        self._problem: str | None = None
        self._halted = False  # for good: after a failed fsync, or a bug
        self._own_snapshot: Snapshot | None = None  # taken, and waiting to be saved
        self._status = self._core.status()
        self._votes = {self._core.term: self._core.voted_for}  # as stored, by term
        self._applier = Applier(
            state_machine, self._status, snapshot_every, self._on_snapshot, self._on_apply_failure, on_change
        )
        if durable.snapshot.last_index > 0:
            try:
                self._applier.restore(durable.snapshot)
            except (ValueError, LookupError, TypeError) as error:
                raise StorageError(
                    f"the snapshot in {directory} is whole, but cannot be understood: {error!r}. "
                    "Use the version of this program that wrote it, or a new data directory"
                ) from error

    def start(self) -> None:
        with self._start_stop_lock:
            if self._stopped or self._thread.ident is not None:
                raise RuntimeError("a RaftNode starts only once; make a new one on the same directory")
            self._inbox.closed = False
            self._applier.thread.start()
            self._thread.start()

    def stop(self) -> None:
        """Fail the callers that wait, apply what is committed, and take a snapshot. It may be called twice."""
        with self._start_stop_lock:
            was_running = self._thread.ident is not None and not self._stopped
            self._stopped = True
            if not was_running:
                return
            self._inbox.close()
            self._thread.join()
            self._applier.thread.join()
            if self._halted or self._applier.failed or self._applier.applied[0] <= self._core.snapshot.last_index:
                return
            try:
                self._save_own_snapshot(self._applier.take_snapshot())
            except UncertainWriteError as error:
                self._report(str(error))
            self._status = self._current_status()._replace(state=RaftState.FOLLOWER, leader=None, ready=False)

    def receive(self, message: dict[str, Any]) -> None:
        """Take a message from a peer. A malformed one, or one from a stranger, raises ValueError."""
        decoded = wire.decode(message)
        if decoded.sender not in self._core.peers:
            raise ValueError(f"node {decoded.sender} is not one of node {self.node_id}'s peers, {self._core.peers}")
        self._inbox.put(lambda: self._core.receive(decoded, time.monotonic()), droppable=True)

    def propose(self, type: str, data: dict[str, Any], timeout: float) -> tuple[int, object]:
        """Append a record, wait until it is committed and applied here, and return its index and `apply`'s result.

        After NotLeaderError, StorageError or ValueError (the data is not JSON) it will never be applied. After
        OutcomeUnknownError it may be.
        """
        plain = wire.plain_data(type, data)
        caller = Proposal()
        try:
            self._ask(caller, lambda: self._callers.propose(type, plain, caller))
            return caller.result(_bounded(timeout))
        except concurrent.futures.TimeoutError:
            caller.cancel()
            raise OutcomeUnknownError(f"the change was not applied within {timeout:g} s, but it may yet be") from None
        except NotLeaderError:
            if self._problem is not None and (self._halted or not self._core.peers):
                raise StorageError(self._problem) from None  # waiting for a leader would not help
            raise

    def read_index(self, timeout: float) -> int:
        """Wait until the state machine holds everything that was committed, anywhere, before this call."""
        caller = Read()
        self._ask(caller, lambda: self._callers.read(caller))
        try:
            return caller.result(_bounded(timeout))
        except concurrent.futures.TimeoutError:
            caller.cancel()
            raise NotLeaderError(None, f"this node could not confirm within {timeout:g} s that it leads") from None

    def status(self) -> RaftStatus:
        return self._applier.as_applied(self._status)

    def voted_for(self, term: int) -> int | None:
        """Whom this node has voted for in a term that `status` has shown."""
        return self._votes.get(term)

    def records(self, from_index: int, limit: int) -> list[RaftRecord]:
        """Up to `limit` records, committed or not, from `from_index` or else the oldest held. Do not change them."""
        log = self._store.durable.log  # the store replaces its log and never changes it, so no lock is needed
        first = max(from_index, log.base_index + 1)
        return log.between(first, first + limit - 1)

    def saved_state(self) -> SavedState:
        return self._store.durable.saved_state()

    def forget_peer(self, node_id: int) -> None:
        """That peer has lost its disk and been readmitted. Takes effect before any message that is received later."""
        self._inbox.put(lambda: self._core.forget_peer(node_id))

    def _ask(self, caller: Proposal | Read, begin: Callable[[], None]) -> None:
        """Have the Raft thread run `begin`, which starts the proposal or the read that `caller` waits for."""

        def task() -> None:
            if caller.set_running_or_notify_cancel():  # else its caller has given up
                begin()

        if not self._inbox.put(task, caller):
            raise NotLeaderError(None, self._problem or "this Raft node is not running")

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        def task() -> None:
            self._own_snapshot = snapshot

        self._inbox.put(task)

    def _on_apply_failure(self, reason: str) -> None:
        self._inbox.put(lambda: self._halt(reason))

    # The Raft thread.

    def _run(self) -> None:
        try:
            if self._core.peers:
                self._core.now = time.monotonic()
                self._core.reset_election_timer()  # however long ago the constructor ran
            while not self._inbox.closed:
                self._turn()
                # Tasks run before the next tick: after a pause, a heartbeat that has been waiting beats the timeout.
                self._inbox.run_tasks(wait_until=self._core.deadline())
        except UncertainWriteError as error:
            self._halt(str(error))
        except ForkedHistoryError as error:
            self.contradicted = True
            self._halt(str(error))
        except Exception as error:
            self._events.exception("Raft failed")
            self._halt(f"Raft failed with {error!r}")
        self._leave()

    def _turn(self) -> None:
        """Steps 2 to 4 of the turn that core.py describes."""
        self._core.tick(time.monotonic())
        output = self._core.take_output()
        while not self._save(output):
            output = self._core.take_output()  # after a roll-back it has nothing new to write
        self._votes[self._core.term] = self._core.voted_for
        for event in output.events:
            self._events.emit(event)
        for to, message in output.messages:
            self._transport.send(to, wire.encode(message))
        committed = [(record, self._callers.take_proposer(record)) for record in output.committed]
        self._publish(Work(output.snapshot, committed, self._callers.take_confirmed_reads(), self._current_status()))
        self._callers.fail_if_deposed()

        if self._own_snapshot is not None:
            self._save_own_snapshot(self._own_snapshot)
            self._own_snapshot = None
            self._publish(Work(None, [], [], self._current_status()))

    def _save(self, output: Output) -> bool:
        """False if the disk refused. The rules are then rolled back, and nothing of `output` may be used."""
        log_before = self._store.durable.log
        try:
            self._store.save(output, use_reserve=any(map(self._may_use_reserve, output.records)))
        except UncertainWriteError:
            raise
        except StorageError as error:
            self._report(str(error))
            self._core.roll_back(self._store.durable)
            self._status = self._status._replace(problem=self._problem)
            self._callers.fail_unsaved(error)
            return False
        self._callers.saved()
        if self._problem is not None and self._store.durable.log is not log_before:
            self._events.info(EventKind.RAFT, f"node {self.node_id} can write to its disk again", node=self.node_id)
            self._problem = None
        return True

    def _save_own_snapshot(self, snapshot: Snapshot) -> None:
        try:
            self._store.save_snapshot(snapshot, self._core.limits.keep_records)
        except UncertainWriteError:
            raise
        except StorageError as error:
            self._report(str(error))  # nothing is lost: the log stays longer until the next snapshot
        self._core.compact(self._store.durable.snapshot)

    def _report(self, problem: str) -> None:
        if self._problem is None and not self._disk.is_abandoned:  # once, however often it is retried
            self._events.error(f"node {self.node_id} {problem}", node=self.node_id)
        self._problem = problem

    def _current_status(self) -> RaftStatus:
        return self._core.status()._replace(problem=self._problem)

    def _publish(self, work: Work) -> None:
        self._status = work.status
        self._applier.submit(work)

    def _halt(self, reason: str) -> None:
        self._problem = f"node {self.node_id} has stopped taking part in Raft: {reason}"
        self._halted = True
        self._events.error(self._problem, node=self.node_id)
        self._inbox.close()

    def _leave(self) -> None:
        """The rules may be ahead of the disk by now, so the last status is made from the one before."""
        status = self._status._replace(state=RaftState.FOLLOWER, leader=None, ready=False, problem=self._problem)
        self._publish(Work(None, [], [], status))
        self._applier.finish()
        reason = self._problem or "this Raft node is stopping"
        self._callers.fail_all(reason)
        self._inbox.fail_waiting(reason)


def _bounded(timeout: float) -> float:
    return min(timeout, threading.TIMEOUT_MAX)
