"""Finds out why a node did what it did, by noting which rules its code calls and what they return.

Working the answer out again would give the reason of the right code, even when a student's wrong code has decided.
So this uses Python's profiling hook, which sees the real calls and changes none of them.
"""

import inspect
import sys
from collections.abc import Collection
from types import FrameType

from raft.viewer.recording import RuleCall


def summaries(owner: object, *names: str) -> dict[str, str]:
    """The first paragraph of the docstring of each of these functions of a class or a module."""
    functions = {name: getattr(owner, name) for name in names if hasattr(owner, name)}
    paragraphs = {name: (inspect.getdoc(function) or "").partition("\n\n")[0] for name, function in functions.items()}
    return {name: " ".join(paragraph.split()) for name, paragraph in paragraphs.items()}


class Witness:
    """Between `listen` and `stop`, notes this thread's calls of the functions that have these names."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = frozenset(names)
        self._calls: list[RuleCall] | None = None
        self._running: list[tuple[str, str]] = []  # the rules that have been called, and have not yet returned

    def listen(self, calls: list[RuleCall]) -> None:
        """From now on, add each call to that list."""
        self._calls = calls
        sys.setprofile(self._on_profile_event)

    def stop(self) -> None:
        if self._calls is not None:
            sys.setprofile(None)
            self._calls = None
            self._running.clear()

    def _on_profile_event(self, frame: FrameType, event: str, returned: object) -> None:
        name = frame.f_code.co_name
        if name not in self._names or self._calls is None:
            return
        if event == "call":
            numbers = [f"{argument}={value}" for argument, value in frame.f_locals.items() if type(value) is int]
            self._running.append((name, ", ".join(numbers)))
        elif event == "return" and self._running:
            _, arguments = self._running.pop()
            call = RuleCall(name, arguments, f"{returned!r:.80}")
            # A subclass may call the rule that it overrides, and then answer otherwise. Only its own answer counts.
            is_overridden = any(outer == name for outer, _ in self._running)
            if not is_overridden and call not in self._calls:
                self._calls.append(call)
