"""One function a URL. Each takes the query's or the body's fields, and returns a Response or raises MiniKafkaError."""

import json
import threading
import time
from collections.abc import Callable
from importlib import resources
from typing import NamedTuple

from broker.broker import KafkaBroker
from broker.dashboard import controls, metrics
from broker.dashboard.state import Picture, Window
from broker.dashboard.survey import ask_peer
from broker.dashboard.timeline import Timeline
from broker.dashboard.view import QUESTIONS
from broker.metadata.model import Fields
from broker.runtime.threads import after
from client.errors import MiniKafkaError, bad_request, did_you_mean, quoted
from storage.record import MAX_NUMBER

_MOST_ROWS = 200
_FRESH = 0.2  # for this long, a room full of pages shares one answer
_SHARE = 0.05  # and for longer, if describing the state would otherwise take more than this share of a core
_PEER_PATIENCE = 2.0
# Not from `mimetypes`: on Windows that reads the registry, where another program may have made .js plain text.
_FILE_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


class Response(NamedTuple):
    body: bytes
    content_type: str = "application/json"
    status: int = 200


class Route(NamedTuple):
    method: str
    answer: Callable[[Fields], Response]
    fields: tuple[str, ...] | None = None  # those that it takes; None if it ignores them
    needs_token: bool = True


def as_json(fields: Fields, status: int = 200) -> Response:
    return Response(json.dumps(fields, separators=(",", ":")).encode() + b"\n", status=status)


class Api:
    def __init__(self, broker: KafkaBroker, timeline: Timeline) -> None:
        self._broker = broker
        self._picture = Picture(broker, timeline)
        self._describing = threading.Lock()
        self._recent: dict[Window, tuple[float, Response]] = {}  # each with the time until which it will do
        replica = ("topic", "partition", "node_id")
        self.routes = {
            **_page_routes(),
            "/healthz": Route("GET", self._health, needs_token=False),
            "/metrics": Route("GET", self._metrics),
            "/api/state": Route("GET", self._state, Window._fields),
            "/api/records": Route("GET", self._records, (*replica, "offset", "limit")),
            "/api/location": Route("GET", self._location, (*replica, "offset")),
            "/api/segments": Route("GET", self._segments, replica),
            "/api/command": Route("POST", self._command, ("line",)),
            "/api/isolate": Route("POST", self._isolate, ("node_id",)),
            "/api/heal": Route("POST", self._heal, ()),
        }

    def answer(self, route: Route, given: Fields) -> Response:
        for name in given:
            if route.fields is not None and name not in route.fields:
                hint = did_you_mean(name, route.fields) or f"; it takes {', '.join(route.fields) or 'none'}"
                raise bad_request(f"this URL takes no field {quoted(name)}{hint}")
        response = route.answer(given)
        if route.method == "POST":
            with self._describing:
                self._recent.clear()  # whoever made a change expects to see it
        return response

    def _health(self, given: Fields) -> Response:
        broker = self._broker
        status = "starting" if not broker.ready.is_set() else "ok"
        if status == "ok" and broker.raft.status().leader is None:
            status = "no_controller"
        return as_json({"status": status, "node_id": broker.config.node_id}, 200 if status == "ok" else 503)

    def _metrics(self, given: Fields) -> Response:
        return Response(metrics.render(self._broker).encode(), metrics.CONTENT_TYPE)

    def _state(self, given: Fields) -> Response:
        window = Window(given.get("filter", ""), _number(given, "skip") or 0, _limit(given, 10))
        with self._describing:
            now, cpu_before = time.monotonic(), time.thread_time()
            self._recent = {key: kept for key, kept in self._recent.items() if kept[0] > now}
            if window not in self._recent:
                response = as_json(self._picture.describe(window))
                cost = time.thread_time() - cpu_before
                self._recent[window] = after(min(2.0, max(_FRESH, cost / _SHARE))), response
            return self._recent[window][1]

    def _records(self, given: Fields) -> Response:
        return self._ask_replica("records", given, offset=_number(given, "offset"), limit=_limit(given, 20))

    def _location(self, given: Fields) -> Response:
        return self._ask_replica("location", given, offset=_required(given, "offset"))

    def _segments(self, given: Fields) -> Response:
        return self._ask_replica("segments", given)

    def _ask_replica(self, question: str, given: Fields, **more: int | None) -> Response:
        """Put a question to the node that `given` names, or else to the partition's leader."""
        broker, number, node = self._broker, _required(given, "partition"), _number(given, "node_id")
        if "topic" not in given:
            raise bad_request("topic is missing; add topic=orders, or whichever you mean")
        state = broker.metadata.topic(given["topic"]).partition(number)
        if node is None:
            node = state.replicas[0] if state.leader is None else state.leader
        if node not in state.replicas:
            raise bad_request(f"node {node} has no replica of this partition; nodes {list(state.replicas)} do")
        arguments = {"topic": given["topic"], "partition": number, **more}
        if node == broker.config.node_id:
            return as_json({"node_id": node, **QUESTIONS[question](broker, **arguments)})
        try:
            return as_json({"node_id": node, **ask_peer(broker, node, question, arguments, _PEER_PATIENCE)})
        except OSError:
            message = f"node {node} cannot be reached from node {broker.config.node_id}; choose another replica"
            raise MiniKafkaError("UNREACHABLE", message) from None

    def _command(self, given: Fields) -> Response:
        if not isinstance(given.get("line"), str):
            raise bad_request('send the command as text, such as {"line":"LIST_TOPICS"}')
        return as_json(controls.run_command(self._broker, given["line"]))

    def _isolate(self, given: Fields) -> Response:
        return as_json(controls.isolate(self._broker, given.get("node_id")))

    def _heal(self, given: Fields) -> Response:
        return as_json(controls.heal(self._broker))


def _page_routes() -> dict[str, Route]:
    """A route for each of the page's files, so that no part of a URL is ever used as a path."""

    def route(name: str, content_type: str) -> Route:
        def read(given: Fields) -> Response:
            return Response(files.joinpath(name).read_bytes(), f"{content_type}; charset=utf-8")

        return Route("GET", read, needs_token=False)

    files = resources.files("broker.dashboard.static")
    types = {file.name: _FILE_TYPES.get(file.name.rpartition(".")[2]) for file in files.iterdir()}
    return {"/" + name.removesuffix("index.html"): route(name, kind) for name, kind in types.items() if kind}


def _number(given: Fields, name: str) -> int | None:
    text = given.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= MAX_NUMBER):
        raise bad_request(f"{name} must be a whole number, 0 or more, not {quoted(text)}")
    return None if text is None else int(text)


def _required(given: Fields, name: str) -> int:
    number = _number(given, name)
    if number is None:
        raise bad_request(f"{name} is missing; add {name}=0, or whichever you mean")
    return number


def _limit(given: Fields, default: int) -> int:
    limit = _number(given, "limit")
    if limit is not None and not 1 <= limit <= _MOST_ROWS:
        raise bad_request(f"limit must be from 1 to {_MOST_ROWS}; ask again for the next page")
    return limit or default
