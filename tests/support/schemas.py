"""Checks replies against the JSON Schemas in tests/schemas/."""

import functools
import json
from pathlib import Path

from jsonschema import Draft202012Validator

SCHEMAS = Path(__file__).resolve().parents[1] / "schemas"
_LINES = {"FETCH": "record", "FETCH_MANY": "record", "RAFT_LOG": "raft_record"}


@functools.cache
def _replies():
    return json.loads((SCHEMAS / "replies.json").read_text(encoding="utf-8"))["$defs"]


@functools.cache
def _validator(name):
    return Draft202012Validator({"$defs": _replies(), "$ref": f"#/$defs/{name}"})


def check_reply(request, answer):
    """A command that a student has added has no schema, and passes."""
    command = request.split()[0].upper()
    if answer.code != "OK":
        _validator("error").validate({"code": answer.code, **answer.fields})
    elif command in _replies():
        _validator(command).validate(answer.fields)
        for line in answer.records if command in _LINES else ():
            _validator(_LINES[command]).validate(line)
