"""Where other threads leave work for the Raft thread, which sleeps here until there is some or a deadline comes."""

import collections
import threading
import time
from collections.abc import Callable

from raft.callers import Proposal, Read
from raft.errors import NotLeaderError

MAX_WAITING = 4096  # while the disk stalls, messages beyond this many are dropped, as the network might have done


class Inbox:
    """A queue of tasks for the Raft thread. Because all work goes through it, the rules need no lock.

    Any thread may `put`, under the lock `_changed`. Only the Raft thread takes tasks out, oldest first.
    """

    def __init__(self) -> None:
        self.closed = True  # until its node starts
        self._changed = threading.Condition()
        self._tasks: collections.deque[tuple[Callable[[], None], Proposal | Read | None]] = collections.deque()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify()

    def put(self, task: Callable[[], None], caller: Proposal | Read | None = None, *, droppable: bool = False) -> bool:
        """Never blocks. False means that the task will not run."""
        with self._changed:
            if self.closed or (droppable and len(self._tasks) >= MAX_WAITING):
                return False
            self._tasks.append((task, caller))
            self._changed.notify()
            return True

    def run_tasks(self, wait_until: float) -> None:
        """Wait for a task or for that time. Run the tasks that are there by then; later ones wait for the next call."""
        with self._changed:
            timeout = min(wait_until - time.monotonic(), threading.TIMEOUT_MAX)
            self._changed.wait_for(lambda: self._tasks or self.closed, timeout)
            count = len(self._tasks)
        for _ in range(count):
            if self.closed:
                return
            task, _caller = self._tasks.popleft()
            task()

    def fail_waiting(self, reason: str) -> None:
        """After `close`: tell the callers whose tasks never ran."""
        while self._tasks:
            _task, caller = self._tasks.popleft()
            if caller is not None and caller.set_running_or_notify_cancel():
                caller.set_exception(NotLeaderError(None, reason))
