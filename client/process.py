"""What the program around a client can do to it: fork, exit, or interrupt it.

A fork copies a client's memory and sockets, but none of its threads, and a lock that one of them held stays locked.
So each client forgets in the child what belongs to the parent, and starts afresh when it is next used.

An interruption is a signal handler or a `__del__`, which runs in the middle of a call and in that call's thread. It
may raise, as Ctrl-C does, or call the same client again. Python runs a signal handler only at a call or a jump, so a
few assignments in a row happen all or not at all. Comments that say "in one step" mean that.
"""

import atexit
import contextlib
import functools
import logging
import operator
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol

log = logging.getLogger("minikafka.client")


# Forking


class Inherited(Protocol):
    def _after_fork(self) -> None:
        """Runs in the child, while it has one thread. It must take no lock, start no thread and send nothing."""


_inherited: dict[int, weakref.ref[Inherited]] = {}  # a WeakSet tidies up in Python code, which would swallow a Ctrl-C


def reset_after_fork(thing: Inherited) -> None:
    _inherited[id(thing)] = weakref.ref(thing, functools.partial(_inherited.pop, id(thing)))


def _in_child() -> None:
    _closers.clear()
    for reference in list(_inherited.values()):
        if (thing := reference()) is not None:
            thing._after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_in_child)


# Exiting

_closers: set[Callable[[], None]] = set()


def close_at_exit(close: Callable[[], None]) -> None:
    _closers.add(close)
    if "multiprocessing" in sys.modules:
        _watch_for_worker_exit(os.getpid())


def closed_already(close: Callable[[], None]) -> None:
    _closers.discard(close)


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:  # which calls them all, even if one raises
        for close in list(_closers):
            stack.callback(close)


@functools.cache  # once for each process
def _watch_for_worker_exit(pid: int) -> None:
    """A worker of `multiprocessing` skips `atexit`. It runs its own finalizers, and then waits for its threads."""
    from multiprocessing import parent_process, util

    def on_exit() -> None:
        if parent_process() is not None and _closers:
            threading.Thread(target=_close_after_other_threads, name="minikafka-exit", daemon=False).start()

    def register(_: object = None) -> None:
        util.Finalize(None, on_exit, exitpriority=0)

    register()
    util.register_after_fork(_close_all, register)  # a worker drops the finalizers made while it imported its program


def _close_after_other_threads() -> None:
    """They may have more to send."""
    others = [each for each in threading.enumerate() if each.name != "minikafka-exit" and not each.daemon]
    for thread in others:
        thread.join()
    _close_all()


# Interruptions


def held_here(lock: Any) -> bool:
    """Whether this thread holds the RLock or Condition. At the start of a call, that means it interrupts another."""
    return bool(lock._is_owned())


def join_all(threads: Iterable[threading.Thread], seconds: float, needed: threading.Condition) -> None:
    """Give each thread some time to end, unless this one is in its way by holding the lock that is `needed`."""
    for thread in threads:
        if thread.is_alive() and thread is not threading.current_thread() and not held_here(needed):
            thread.join(seconds)


class Condition(threading.Condition):
    """The standard one has gaps where Ctrl-C leaves its lock held after a `with`, or not held after a `wait`."""

    if not TYPE_CHECKING:  # straight to the lock, with no Python code in between
        __enter__ = property(operator.attrgetter("_lock.__enter__"))
        __exit__ = property(operator.attrgetter("_lock.__exit__"))

    def wait(self, timeout: float | None = None) -> bool:
        try:
            return super().wait(timeout)
        except BaseException:
            if not held_here(self):
                self.acquire()
            raise


class Flag:
    """Like an Event, whose `set()` in a signal handler can deadlock with the `wait()` that it interrupts."""

    def __init__(self) -> None:
        self._set = False
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()  # its `put` is safe anywhere

    def is_set(self) -> bool:
        return self._set

    def set(self) -> None:
        if not self._set:
            self._set = True
            self._wakeups.put(None)

    def clear(self) -> None:
        self._wakeups = queue.SimpleQueue()
        self._set = False

    def wait(self, seconds: float) -> bool:
        if not self._set:
            with contextlib.suppress(queue.Empty):
                self._wakeups.put(self._wakeups.get(timeout=seconds))  # pass it on to the next waiter
        return self._set


class Caretaker:
    """A thread for work that could deadlock where the need for it arises. `do` is safe anywhere, and never waits."""

    def __init__(self) -> None:
        self._chores: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="minikafka-caretaker", daemon=True)
        self._thread.start()

    def do(self, chore: Callable[[], object]) -> None:
        self._chores.put(chore)

    def dismiss(self) -> None:
        """It ends once it has done what it has been given."""
        self._chores.put(None)

    def join(self, seconds: float) -> None:
        if self._thread is not threading.current_thread() and not sys.is_finalizing():
            self._thread.join(seconds)

    def _run(self) -> None:
        while chore := self._chores.get():
            try:
                chore()
            except Exception:  # a logging handler raised, so logging is no way to say so
                sys.excepthook(*sys.exc_info())
