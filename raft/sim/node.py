"""The simulator's counterpart of RaftNode: the same rules and the same turn, with a disk that is only an object.

A turn is a generator, which yields wherever a real node would wait for its disk. Meanwhile messages pile up in the
inbox, and a crash or a pause can strike.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from raft.applier import StateMachine
from raft.callers import Callers, Proposal, Read
from raft.core import DEFAULT_LIMITS, DEFAULT_TIMING, Output, RaftCore
from raft.errors import NotLeaderError, OutcomeUnknownError
from raft.log import DurableState, RaftRecord, Snapshot
from raft.messages import Message
from raft.sim.checker import SafetyChecker
from raft.sim.world import Action, RaftTask, World
from raft.state import RaftLimits, RaftState, RaftStatus, RaftTiming
from storage.errors import StorageError

Then = Callable[[Any], None]  # is given what RaftNode's method would return, or the exception that it would raise


class SimNode:
    """A simulated node, which is down until `start`. Like all of the simulator, it runs on one thread.

    Only `disk` survives a crash. `core` is None while the node is down, and `machine` is made anew at each start.
    """

    def __init__(
        self,
        node_id: int,
        voters: Iterable[int],
        world: World,
        checker: SafetyChecker,
        send: Callable[[int, Message], None],
        make_machine: Callable[[], StateMachine],
        *,
        rules: type[RaftCore] = RaftCore,
        timing: RaftTiming = DEFAULT_TIMING,
        limits: RaftLimits = DEFAULT_LIMITS,
        snapshot_every: int = 1000,
        on_turn: Callable[[Output], None] | None = None,
    ) -> None:
        self.node_id = node_id
        self.disk = DurableState()
        self.disk_full = False
        self.sync_seconds = (0.001, 0.01)
        self.paused = False
        self.core: RaftCore | None = None
        self.machine: StateMachine
        voters = list(voters)
        self._make_core: Callable[[], RaftCore] = lambda: rules(
            node_id, voters, self.disk, world.now, world.random, timing, limits
        )
        self._make_machine = make_machine
        self._world = world
        self._checker = checker
        self._send = send
        self._snapshot_every = snapshot_every
        self._on_turn = on_turn
        self._inbox: list[tuple[RaftTask, Future[Any] | None]] = []
        self._turn: Iterator[None] | None = None  # the turn in progress
        self._unsynced: list[RaftRecord] = []  # appended to the file, and not yet safe
        self._status: RaftStatus | None = None
        self._wake_at = math.inf
        self._trap: tuple[int, Action] | None = None

    # What RaftNode offers.

    def start(self) -> None:
        self.core = self._make_core()
        self._callers = Callers(self.core)
        self._checker.started(self.node_id, self.disk)
        self.machine = self._make_machine()
        if self.disk.snapshot.last_index:
            self.machine.restore(self.disk.snapshot.last_index, dict(self.disk.snapshot.files))
        self._wake_later(self._world.now)

    def receive(self, message: Message) -> None:
        def handle(core: RaftCore) -> None:
            core.receive(message, self._world.now)

        watcher = self._world.watcher
        self._put(handle if watcher is None else watcher.on_queued(handle))

    def propose(self, type: str, data: dict[str, Any], then: Then) -> None:
        caller = Proposal()
        self._ask(caller, lambda: self._callers.propose(type, copy.deepcopy(data), caller), then)

    def read_index(self, then: Then) -> None:
        caller = Read()
        self._ask(caller, lambda: self._callers.read(caller), then)

    def forget_peer(self, node_id: int) -> None:
        self._put(lambda core: core.forget_peer(node_id))

    def status(self) -> RaftStatus | None:
        """As of the last finished turn. None while the node is down, and until its first turn."""
        return self._status

    # Faults.

    def crash(self) -> None:
        """Lose everything but `disk`. Of the records that were not yet synced, any number may have reached it."""
        for record in self._unsynced[: self._world.random.randint(0, len(self._unsynced))]:
            self.disk.log.append(record)
        if self.core is not None:
            self._callers.fail_all("the node crashed")
            for _, caller in self._inbox:
                if caller is not None:
                    caller.set_exception(OutcomeUnknownError("the node crashed"))
        self.core = self._turn = self._trap = self._status = None
        self._inbox = []
        self._unsynced = []
        self._wake_at = math.inf
        self.paused = False

    def set_trap(self, steps: int, action: Action | None) -> None:
        """Run `action`, which may crash this node, after that many more steps of turns that write to the disk."""
        self._trap = None if action is None else (steps, action)

    def wipe(self) -> None:
        """Crash, and lose the disk too."""
        self.crash()
        self.disk = DurableState()
        self._checker.wiped(self.node_id)

    def fire_timer(self) -> None:
        """Have the timer go off now: a leader's for its heartbeats, and any other node's for an election."""
        assert self.core is not None
        if self.core.state is RaftState.LEADER:
            self.core.heartbeat_deadline = self._world.now
        else:
            self.core.election_deadline = self._world.now
        self._wake_later(self._world.now)

    def pause(self) -> None:
        self.paused = True

    def resume(self) -> None:
        if self.paused:
            self.paused = False
            self._wake_later(self._world.now)

    # The turn.

    def _ask(self, caller: Future[Any], begin: Action, then: Then) -> None:
        # `then` runs as an action of its own, because a Future would swallow a Violation that it raised.
        caller.add_done_callback(lambda _: self._world.after(0, lambda: then(caller.exception() or caller.result())))
        if self.core is None:
            caller.set_exception(NotLeaderError(None, "this Raft node is not running"))
        self._put(lambda core: begin(), caller)

    def _put(self, task: RaftTask, caller: Future[Any] | None = None) -> None:
        if self.core is not None:
            self._inbox.append((task, caller))
            if self._turn is None:
                self._wake_later(self._world.now)

    def _wake_later(self, time: float) -> None:
        """Only the earliest wake-up counts. A deadline that has moved on since just costs an empty turn."""
        if time < self._wake_at:
            self._wake_at = time
            self._world.at(time, self._wake)

    def _wake(self) -> None:
        core = self.core
        if core is None or self._world.now < self._wake_at:
            return
        self._wake_at = math.inf
        if self.paused:
            return
        self._turn = self._turn or self._take_turn(core)
        waits_for_disk = next(self._turn, "finished") != "finished"
        if self.core is not core:
            return  # it crashed
        if waits_for_disk:
            self._wake_later(self._world.now + self._world.random.uniform(*self.sync_seconds))
        else:
            self._turn = None
            self._wake_later(self._world.now if self._inbox else core.deadline())

    def _take_turn(self, core: RaftCore) -> Iterator[None]:
        tasks, self._inbox = self._inbox, []
        for task, _ in tasks:
            task(core)
        core.tick(self._world.now)
        output = core.take_output()
        writes = output.vote is not None or output.snapshot is not None or output.records_from is not None
        if writes:
            for _ in self._save(output):
                if not self._survives_step(core):
                    return
                yield
                if self.disk_full:
                    core.roll_back(self.disk)
                    self._callers.fail_unsaved(StorageError("the simulated disk is full"))
                    output = core.take_output()
                    break
            self._unsynced = []
        self._callers.saved()
        if self._world.watcher is not None:
            self._world.watcher.on_saved(self.node_id)
        self._checker.turn_saved(core, output)
        for event in output.events:
            self._world.report(event)
        for to, message in output.messages:
            if writes and not self._survives_step(core):
                return
            self._send(to, message)
        if not writes or self._survives_step(core):
            self._apply(core, output)

    def _save(self, output: Output) -> Iterator[None]:
        """The steps of RaftStore.save. Each yield is a write that has begun and is not yet synced."""
        disk = self.disk
        if output.vote is not None:
            yield
            disk.vote = output.vote
        if output.snapshot is not None and output.snapshot.last_index > disk.snapshot.last_index:
            yield
            disk.snapshot = output.snapshot
            disk.log = disk.log.compacted(output.snapshot, keep=0)
        if output.records_from is not None:
            self._unsynced = output.records if output.records_from > disk.log.last_index else []  # a rewrite is atomic
            yield
            disk.log = disk.log.replaced_from(output.records_from, output.records)

    def _survives_step(self, core: RaftCore) -> bool:
        """Count one step towards the trap of `set_trap`. False if the node has crashed."""
        if self._trap is not None:
            steps, action = self._trap
            self._trap = (steps - 1, action) if steps > 0 else None
            if steps == 0:
                action()
        return self.core is core

    def _apply(self, core: RaftCore, output: Output) -> None:
        if output.snapshot is not None:
            self.machine.restore(output.snapshot.last_index, dict(output.snapshot.files))
        for record in output.committed:
            result = self.machine.apply(record._replace(data=copy.deepcopy(record.data)))
            if proposer := self._callers.take_proposer(record):
                proposer.set_result((record.index, result))
        for reader, index in self._callers.take_confirmed_reads():
            reader.set_result(index)
        self._callers.fail_if_deposed()
        if output.committed and not self.disk_full:
            last = output.committed[-1]
            if last.index - core.snapshot.last_index >= self._snapshot_every:
                self._take_snapshot(core, Snapshot(last.index, last.term, self.machine.snapshot()))
        self._status = core.status()
        if self._on_turn is not None:
            self._on_turn(output)

    def _take_snapshot(self, core: RaftCore, snapshot: Snapshot) -> None:
        self._checker.snapshot_taken(snapshot)
        self.disk.snapshot = snapshot
        self.disk.log = self.disk.log.compacted(snapshot, core.limits.keep_records)
        core.compact(snapshot)
