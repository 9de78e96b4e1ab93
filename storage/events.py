"""Typed events: what a broker, its Raft node and its logs have to tell people.

Code emits an event once, and says what kind it is. The log line, the dashboard's timeline, the launcher's output and
the simulator's trace are all made from that, so none of them has to read another's wording. This module is in `storage`
only because every other package may import from there.
"""

import enum
import logging
from collections.abc import Callable
from typing import Any, NamedTuple


class EventKind(enum.Enum):
    """What an event is about. The values are the `kind` in the dashboard's JSON."""

    ELECTION = "election"  # in Raft
    RAFT = "raft"  # anything else that Raft does
    BROKER = "broker"
    TOPIC = "topic"
    LEADER = "leader"  # of a partition
    ISR = "isr"
    GROUP = "group"
    FAULT = "fault"
    RECOVERY = "recovery"
    ROLL = "roll"
    CLEANING = "cleaning"
    PROBLEM = "problem"
    NOTE = "note"  # none of the above


class Event(NamedTuple):
    """One thing that has happened.

    The fact `index` is reserved for an event that comes from applying a Raft record, and is that record's index. Every
    broker applies the record and emits the same events, and by the index the launcher shows them only once. The
    fact `time` is then when the controller wrote the record, in epoch milliseconds, or None if the record does not say.
    """

    kind: EventKind
    text: str  # for people; no program should parse it
    level: int  # as in `logging`
    facts: dict[str, Any]  # for programs, such as {"partition": "orders/0", "leader": 2}


class EventLog:
    """Writes each event to a logger, and hands it to the listeners. It has no lock: they run on the caller's thread."""

    def __init__(self, logger: str, listeners: list[Callable[[Event], None]] | None = None) -> None:
        self._logger = logging.getLogger(logger)
        self.listeners = [] if listeners is None else listeners
        self._warned: set[str] = set()

    def named(self, logger: str) -> "EventLog":
        """The same listeners, with another logger: for one broker's "raft" or "storage"."""
        return EventLog(logger, self.listeners)

    def emit(self, event: Event, *, traceback: bool = False) -> None:
        """A logging handler that wants more than the text finds the whole event in its record, as `record.event`."""
        self._logger.log(event.level, "%s", event.text, exc_info=traceback or None, extra={"event": event})
        for listener in self.listeners:
            listener(event)

    def info(self, kind: EventKind, text: str, **facts: Any) -> None:
        self.emit(Event(kind, text, logging.INFO, facts))

    def warning(self, kind: EventKind, text: str, **facts: Any) -> None:
        self.emit(Event(kind, text, logging.WARNING, facts))

    def warn_once(self, reason: str, prefix: str = "") -> None:
        """For what is tried again several times a second. A reason may quote a stranger, so only so many are kept."""
        if reason not in self._warned and len(self._warned) < 200:
            self._warned.add(reason)
            self.warning(EventKind.NOTE, prefix + reason)

    def error(self, text: str, **facts: Any) -> None:
        self.emit(Event(EventKind.PROBLEM, text, logging.ERROR, facts))

    def exception(self, text: str) -> None:
        """For a bug, from inside an `except` block. The log gets the traceback too."""
        self.emit(Event(EventKind.PROBLEM, text, logging.ERROR, {}), traceback=True)
