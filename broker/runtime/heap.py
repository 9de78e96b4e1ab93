"""Requests to Linux's C library, about when memory is shared, kept and given back.

They do nothing on another system, or with another C library.
"""

import contextlib
import sys

_M_TOP_PAD, _M_ARENA_MAX = -2, -8  # from glibc's malloc.h
_KEPT_FREE = 16 << 20


def set_up_heap() -> None:
    """Call this before any thread starts. It changes the whole process, so only `python3 -m broker` does.

    Threads would get separate heaps, and what one has freed would be no use to the others: the process would grow to
    twice its buffer budget. Python runs one thread at a time, so it would gain nothing in return.

    The heap also keeps some free memory. Otherwise each large reply gives its pages back to the system, and the next
    has them cleared and mapped again, which takes as long as the rest of the fetch.
    """
    _call("mallopt", _M_ARENA_MAX, 1)
    _call("mallopt", _M_TOP_PAD, _KEPT_FREE)


def give_back_freed_memory() -> None:
    """A buffer that grows is moved, and leaves a hole that still counts as the process's. This returns the holes."""
    _call("malloc_trim", 0)


def _call(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes  # here, since Python can be built without it

            getattr(ctypes.CDLL(None), function)(*arguments)
