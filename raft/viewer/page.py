"""A recording as JSON, and as one HTML file that needs no server and no network."""

import base64
import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from raft.viewer.recording import Flight, LogView, NodeView, Recording, Step

Json = dict[str, Any]

_STATIC = Path(__file__).parent / "static"
# The dashboard's colours and its way of drawing. They are only read as text: Raft imports nothing of the broker.
_DASHBOARD = Path(__file__).parents[2] / "broker" / "dashboard" / "static"
_SHARED = ("theme.css", "dom.js", "format.js")

# Scripts and styles are all in the file, and the policy lets it fetch nothing. `<script>` parses no HTML within it.
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>Mini-Kafka</title>
<style>{styles}</style>
<script type="importmap">{modules}</script>
<script type="module">import "standalone.js";</script>
<script type="application/json" id="recording">{recording}</script>
<div id="viewer"><noscript>This page needs JavaScript.</noscript></div>
</html>
"""


def static_files() -> dict[str, bytes]:
    """The viewer's scripts and styles, by name."""
    paths = [*(_DASHBOARD / name for name in _SHARED), *sorted(_STATIC.glob("*.css")), *sorted(_STATIC.glob("*.js"))]
    return {path.name: path.read_bytes() for path in paths}


def write_page(recording: Recording, path: Path) -> None:
    files = static_files()
    page = _PAGE.format(
        styles="".join(data.decode() for name, data in files.items() if name.endswith(".css")),
        modules=json.dumps({"imports": {name: _module(data) for name, data in files.items() if name.endswith(".js")}}),
        # Without a "<", no caption or value can end the element that holds it.
        recording=json.dumps(as_json(recording), separators=(",", ":")).replace("<", "\\u003c"),
    )
    path.write_text(page, encoding="utf-8")


def _module(source: bytes) -> str:
    """A script as a data URL. It has no folder, so it imports the others by their bare names in the import map."""
    return (
        "data:text/javascript;charset=utf-8;base64," + base64.b64encode(source.replace(b'from "./', b'from "')).decode()
    )


def as_json(recording: Recording) -> Json:
    """What static/run.js reads."""
    encoder = _Encoder(recording)
    steps = [encoder.step(step) for step in recording.steps]
    return {
        "title": recording.title,
        "rules": recording.rules,
        "hasClients": recording.has_clients,
        "stepsDropped": recording.steps_dropped,
        "failure": recording.failure,
        "suspect": recording.suspect and recording.suspect.number,
        "shownLog": recording.shown_log,
        "steps": steps,
        "messages": encoder.messages,
        "nodes": encoder.nodes,
        "logs": encoder.logs,
        "cells": list(encoder.cells),
    }


class _Encoder:
    """A step changes one node at most times, and a log one record. So each state, log and cell is written only once, in
    a table, and is referred to by its position there."""

    def __init__(self, recording: Recording) -> None:
        self._describe = recording.describe
        self.messages: dict[int, Json] = {}
        self.nodes: list[Json] = []
        self.logs: list[Json] = []
        self.cells: dict[Hashable, int] = {}
        self._latest_nodes: dict[int, tuple[NodeView, int]] = {}  # each with its position
        self._latest_logs: dict[tuple[int, str], tuple[LogView, int]] = {}

    def step(self, step: Step) -> Json:
        return _without_blanks(
            time=round(step.time, 3),
            nodes=[self._node(node) for node in step.nodes],
            ended=step.ended and self._message(step.ended),
            sent=[self._message(flight) for flight in step.sent],
            events=[{"kind": event.kind.value, "text": event.text} for event in step.events],
            caption=step.caption,
        )

    def _node(self, node: NodeView) -> int:
        if node.node not in self._latest_nodes or self._latest_nodes[node.node][0] != node:
            self._latest_nodes[node.node] = (node, len(self.nodes))
            logs = [self._log(node.node, log) for log in node.logs]
            state = {"role": node.role, "term": node.term, "vote": node.voted_for, "troubles": node.troubles}
            self.nodes.append({"id": node.node, **_plain(state), "logs": logs})
        return self._latest_nodes[node.node][1]

    def _log(self, node: int, log: LogView) -> int:
        key = (node, log.name)
        if key not in self._latest_logs or self._latest_logs[key][0] != log:
            self._latest_logs[key] = (log, len(self.logs))
            cells = [self.cells.setdefault(cell, len(self.cells)) for cell in log.cells()]
            bounds = {"first": log.first, "committedEnd": log.committed_end}
            self.logs.append({"name": log.name, **bounds, "facts": log.facts(), "cells": cells})
        return self._latest_logs[key][1]

    def _message(self, flight: Flight) -> int:
        if flight.number not in self.messages:
            view = self._describe(flight.content)
            self.messages[flight.number] = _without_blanks(
                sender=flight.sender,
                to=flight.to,
                name=view.name,
                label=view.label,
                text=view.text,
                fields=_plain(view.fields),
                logs=view.logs,
                isHeartbeat=view.is_heartbeat,
                isRefusal=view.is_refusal,
                answers=flight.answers and flight.answers.number,
                lost=flight.lost,
                found=flight.found,
                calls=flight.calls,
                reply=flight.reply and self._describe(flight.reply).text,
            )
        return flight.number


def _without_blanks(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None and value is not False and value != []}


def _plain(value: object) -> Any:
    """Any value as JSON can hold it. Wrong code may put anything into a message."""
    if value is None or isinstance(value, int | str):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return f"{value:.3f}" if isinstance(value, float) else repr(value)
