"""An HTTP client for a broker's admin port, which checks every JSON reply against its schema."""

import contextlib
import functools
import http.client
import json
from typing import NamedTuple
from urllib.parse import urlencode

from jsonschema import Draft202012Validator

from tests.support.brokers import wait_until
from tests.support.schemas import SCHEMAS

DEFINITIONS = json.loads((SCHEMAS / "api.json").read_text(encoding="utf-8"))["$defs"]


@functools.cache
def _validator(name):
    return Draft202012Validator({"$defs": DEFINITIONS, "$ref": f"#/$defs/{name}"})


class HttpReply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: object  # parsed, if it is JSON

    @property
    def error(self):
        return self.status, self.body["code"]


class AdminPort:
    def __init__(self, server, token=None):
        self.port = server.dashboard.port
        self.headers = {} if token is None else {"Authorization": b"Bearer " + token.encode()}

    def request(self, method, url, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, url, body, {**self.headers, **(headers or {})})
            response = connection.getresponse()
            data = response.read()
        if response.headers["Content-Type"] != "application/json" or method == "HEAD":
            return HttpReply(response.status, response.headers, data.decode())
        fields = json.loads(data)
        _validator("error" if "code" in fields else url.partition("?")[0].rpartition("/")[2]).validate(fields)
        return HttpReply(response.status, response.headers, fields)

    def get(self, path, headers=None, **query):
        return self.request("GET", f"{path}?{urlencode(query)}" if query else path, headers=headers)

    def post(self, path, headers=None, **fields):
        return self.request("POST", path, json.dumps(fields), {"Content-Type": "application/json", **(headers or {})})

    def ok(self, path, **query):
        reply = self.get(path, **query)
        assert reply.status == 200, reply.body
        return reply.body

    def command(self, line):
        return self.post("/api/command", line=line).body

    def state_when(self, condition, **query):
        return wait_until(lambda: condition(state := self.ok("/api/state", **query)) and state)

    def event(self, kind, words):
        """Waits for a line of the timeline."""
        self.state_when(lambda state: any(e["kind"] == kind and words in e["text"] for e in state["timeline"]))
