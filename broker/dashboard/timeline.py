"""The timeline is the broker's own log lines, which are in plain words already: the page and the terminal agree.

Loggers belong to the whole process, and that makes two difficulties. A program that embeds a broker may not have asked
for INFO lines, and must not start to get them because we do. And several brokers may be logging at once.
"""

import inspect
import itertools
import logging
import os
import re
import threading
from collections import deque

from broker.broker import KafkaBroker
from broker.metadata.model import Fields

KEPT = 120
KEPT_ROUTINE = 30  # rolls and cleaning are kept apart, or a busy topic would push an election out within seconds
_LONGEST = 1000
_OUR_LEVEL = logging.INFO - 1  # lets INFO through, and is told apart from any level that the program sets
_KINDS = {
    "fault": r"fault: ",
    "group": r"group ",
    "topic": r"topic ",
    "broker": r"broker \d",
    "roll": r"roll: ",
    "cleaning": r"(retention|compaction): ",
    "isr": r"\S+: the in-sync replicas",
    "leader": r"\S+: (broker \d+ leads|no replica can lead)",
    "recovery": r"recovery: |rebuilt |adopting |\S+: (cutting back|moved the damaged|the leader's log now)",
}


class Timeline:
    def __init__(self, broker: KafkaBroker) -> None:
        self._parts = (broker, broker.raft, broker.metadata_cache, broker.faults, broker.background)
        self._data_prefix = f"{broker.data.path}{os.sep}"
        self._events: deque[Fields] = deque(maxlen=KEPT)
        self._routine: deque[Fields] = deque(maxlen=KEPT_ROUTINE)
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        for tap in _TAPS:
            tap.add(self)

    def close(self) -> None:
        for tap in _TAPS:
            tap.remove(self)

    def events(self) -> list[Fields]:
        """Oldest first."""
        with self._lock:
            return sorted([*self._events, *self._routine], key=lambda event: event["id"])

    def offer(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO and self._is_our_broker_calling():
            text = record.getMessage()
            if record.levelno < logging.ERROR:  # an error may give a command to run, which needs the whole path
                text = text.replace(self._data_prefix, "")
            event = {"time": int(record.created * 1000), "kind": _kind(record, text), "text": text[:_LONGEST]}
            kept = self._routine if event["kind"] in ("roll", "cleaning") else self._events
            with self._lock:
                kept.append({"id": next(self._numbers), **event})

    def _is_our_broker_calling(self) -> bool:
        """A log record does not say whose it is, but the call stack does. Lines are rare, so this may be slow."""
        frame = inspect.currentframe()
        while frame is not None:
            if any(frame.f_locals.get(name) is part for name in ("self", "broker") for part in self._parts):
                return True
            frame = frame.f_back
        return False


def _kind(record: logging.LogRecord, text: str) -> str:
    if record.levelno >= logging.ERROR:
        return "problem"
    if record.name == "raft":
        return "election" if re.search(r"\bterm \d", text) else "raft"
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, text)), "note")


class _Tap(logging.Filter):
    """Sees every line of one logger, and passes on only those that would have been logged without it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._logger = logging.getLogger(name)
        self._lock = threading.Lock()
        self._timelines: tuple[Timeline, ...] = ()
        self._level_before = logging.NOTSET

    def add(self, timeline: Timeline) -> None:
        with self._lock:
            self._timelines += (timeline,)
            self._logger.addFilter(self)
            if self._logger.getEffectiveLevel() > logging.INFO:
                self._level_before = self._logger.level
                self._logger.setLevel(_OUR_LEVEL)

    def remove(self, timeline: Timeline) -> None:
        with self._lock:
            self._timelines = tuple(other for other in self._timelines if other is not timeline)
            if not self._timelines:
                if self._logger.level == _OUR_LEVEL:
                    self._logger.setLevel(self._level_before)
                self._logger.removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        for timeline in self._timelines:
            timeline.offer(record)
        return self._logger.level != _OUR_LEVEL or record.levelno >= (self._level_before or logging.root.level)


_TAPS = [_Tap(name) for name in ("broker", "raft", "storage")]
