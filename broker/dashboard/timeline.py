"""The timeline: the broker's latest events. Its log lines are made from the same ones, so page and terminal agree."""

import itertools
import logging
import os
import threading
import time
from collections import deque

from broker.broker import KafkaBroker
from broker.metadata.model import Fields
from storage.events import Event, EventKind

KEPT = 120
KEPT_ROUTINE = 30  # rolls and cleaning are kept apart, or a busy topic would push an election out within seconds
_LONGEST_TEXT = 1000


class Timeline:
    """Listens to one broker's events, and keeps a bounded number of them, numbered in the order of their arrival.

    An event arrives on whichever thread emits it, perhaps with a partition's lock held. So `_lock` is held only for a
    moment, and no other lock is taken under it.
    """

    def __init__(self, broker: KafkaBroker) -> None:
        self._data_prefix = f"{broker.data.path}{os.sep}"
        self._notable: deque[Fields] = deque(maxlen=KEPT)
        self._routine: deque[Fields] = deque(maxlen=KEPT_ROUTINE)
        self._ids = itertools.count(1)
        self._lock = threading.Lock()
        broker.events.listeners.append(self._add)

    def events(self) -> list[Fields]:
        """Oldest first."""
        with self._lock:
            return sorted([*self._notable, *self._routine], key=lambda event: event["id"])

    def _add(self, event: Event) -> None:
        # Paths are shown from the data directory on. But an error may give a command to run, which needs all of one.
        text = event.text if event.level >= logging.ERROR else event.text.replace(self._data_prefix, "")
        shown = {"time": time.time_ns() // 1_000_000, "kind": event.kind.value, "text": text[:_LONGEST_TEXT]}
        kept = self._routine if event.kind in (EventKind.ROLL, EventKind.CLEANING) else self._notable
        with self._lock:
            kept.append({"id": next(self._ids), **shown})
