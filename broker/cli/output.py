"""What a broker process prints: lines for people, or with --json-events the same lines as events for a program.

    {"kind": "topic", "text": "10:00:00.000 topic orders is deleted", "level": 20, "facts": {"index": 7}}

`text` is exactly what people would have been shown. Two events are not in the broker's log, because they are about the
process: one with the fact `ready`, which also has `address` and `dashboard_url`, and one with `start_error`.
"""

import contextlib
import json
import logging
import sys

from storage.events import Event, EventKind


def encode_event(event: Event) -> str:
    return json.dumps({**event._asdict(), "kind": event.kind.value}, default=str)


def decode_event(line: str) -> Event:
    """A line that is no event, such as Python's own report of a crash, becomes a plain note."""
    try:
        fields = json.loads(line)
        return Event(EventKind(fields["kind"]), fields["text"], fields["level"], fields["facts"])
    except (ValueError, TypeError, KeyError):
        return Event(EventKind.NOTE, line, logging.WARNING, {})


class Output(logging.Formatter):
    """Formats the process's log, and prints its two other events. It never changes, so any thread may use it."""

    def __init__(self, as_json: bool = False) -> None:
        super().__init__("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S")
        self._as_json = as_json

    def start_logging(self) -> None:
        handler = logging.StreamHandler(sys.stdout if self._as_json else sys.stderr)
        handler.setFormatter(self)
        logging.basicConfig(level=logging.INFO, handlers=[handler])
        logging.raiseExceptions = False  # a closed pipe or a full disk under the log is no reason for a traceback

    def format(self, record: logging.LogRecord) -> str:
        event = getattr(record, "event", Event(EventKind.NOTE, "", record.levelno, {}))  # see EventLog.emit
        return self._line(event._replace(text=super().format(record)))

    def ready(self, text: str, address: str, dashboard_url: str | None) -> None:
        facts = {"ready": True, "address": address, "dashboard_url": dashboard_url}
        self._print(Event(EventKind.BROKER, text, logging.INFO, facts))

    def start_error(self, reason: str) -> None:
        self._print(Event(EventKind.PROBLEM, f"error: {reason}", logging.ERROR, {"start_error": reason}))

    def _line(self, event: Event) -> str:
        return encode_event(event) if self._as_json else event.text

    def _print(self, event: Event) -> None:
        stream = sys.stderr if event.kind is EventKind.PROBLEM and not self._as_json else sys.stdout
        with contextlib.suppress(OSError):  # the broker runs on even if nobody listens
            # With its newline in the same write, so that another thread's log line cannot land before it.
            print(self._line(event) + "\n", end="", file=stream, flush=True)
