"""All that was said and done in a stage, and the parts of it that a failure shows."""

import itertools
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_LAST_EVENTS = 16
_BEFORE_A_FAULT = 2
_AFTER_A_FAULT = 5


class Event(NamedTuple):
    at: float
    kind: str  # "request", "reply", "note" or "fault"
    text: str
    node: int = 0
    connection: int = 0
    request: "Event | None" = None  # what a reply answers


class Transcript:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.connections = itertools.count(1)  # their numbers
        self._started = time.monotonic()

    def add(self, kind: str, text: str, node: int = 0, connection: int = 0, request: Event | None = None) -> Event:
        lines = [clip(line, 400) for line in text.split("\n")]
        if len(lines) > 5:
            lines[3:-1] = [f"# ... {len(lines) - 4} more lines"]
        event = Event(time.monotonic() - self._started, kind, "\n".join(lines), node, connection, request)
        self.events.append(event)
        return event

    def is_of_a_cluster(self) -> bool:
        return any(event.node > 1 for event in self.events)

    def last_exchanges(self, until: Event | None = None) -> list[str]:
        """As in netcat. What is neither typed nor received is a comment, which a broker would pass over."""
        events = self.events[: self.events.index(until) + 1] if until else self.events
        if self.is_of_a_cluster():  # many clients talk at once, so keep each request with its reply
            recent = [event for event in events if event.kind != "request"][-_LAST_EVENTS // 2 :]
        else:
            recent = events[-_LAST_EVENTS:]
        lines, window = [], None
        for event in recent:
            if event.connection and window != event.connection:
                window = event.connection
                lines.append(f"# connection {event.connection}, to node {event.node}")
            if event.request and event.request not in recent:
                lines.append(clip(event.request.text, 200))
            typed = event.kind in ("request", "reply")
            lines += [clip(line, 200) if typed else f"# {line}" for line in event.text.split("\n")]
        return lines

    def around_faults(self) -> list[str]:
        """Who was asked what and when: the last exchanges before each fault, and the first of each sort after it."""
        events = [event for event in self.events if event.kind in ("reply", "fault")]
        faults = [place for place, event in enumerate(events) if event.kind == "fault"]
        shown = set(faults)
        for fault, following in zip(faults, [*faults[1:], len(events)]):
            firsts: dict[object, int] = {}
            for place in range(fault + 1, following):
                firsts.setdefault(_sort_of(events[place]), place)
            news = list(firsts.values())
            shown.update(range(max(fault - _BEFORE_A_FAULT, 0), fault), news[: _AFTER_A_FAULT - 2], news[-2:])
        return timeline(events[place] for place in sorted(shown))

    def mentions(self, text: str) -> list[str]:
        """The exchanges about one record or topic."""
        replies = [event for event in self.events if event.request and text in event.request.text + event.text]
        return timeline(replies[:8])

    def whole(self) -> list[str]:
        lines = []
        for event in self.events:
            where = f"node {event.node} #{event.connection}" if event.node else ""
            lines += [f"{event.at:8.3f} s  {where:<13}{event.kind:<8}{line}" for line in event.text.split("\n")]
        return lines


def timeline(events: Iterable[Event]) -> list[str]:
    lines = []
    for event in events:
        if event.request is None:
            lines.append(f"{event.at:6.2f} s  *** {event.text}")
        else:
            took = event.at - event.request.at
            asked = f" (asked at {event.request.at:.2f} s)" if took > 0.1 else ""
            reply = clip(event.text.partition("\n")[0], 110)
            lines.append(f"{event.at:6.2f} s  node {event.node}  {clip(event.request.text, 80)}  ->  {reply}{asked}")
    return lines


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _sort_of(reply: Event) -> Sequence[object]:
    """Replies of one sort tell the same story. Each change in a node's RAFT_STATUS is a new one."""
    command = reply.request.text.partition(" ")[0] if reply.request else ""
    return reply.node, command, reply.text if command == "RAFT_STATUS" else reply.text.partition("{")[0]
