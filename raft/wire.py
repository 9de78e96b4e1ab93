"""Messages as JSON-ready dicts. Whatever comes in is checked here, so that the rules can trust its form."""

import json
import re
from typing import Any

from raft.log import RaftRecord
from raft.messages import (
    AppendEntries,
    AppendReply,
    InstallSnapshot,
    Message,
    Piece,
    RequestVote,
    SnapshotReply,
    VoteReply,
)

MAX_RECORD_BYTES = 4 * 1024 * 1024  # a record too large for the transport would block the log behind it for ever
MANIFEST = "manifest.json"

_CLASSES: dict[str, type[Message]] = {
    "request_vote": RequestVote,
    "vote_reply": VoteReply,
    "append_entries": AppendEntries,
    "append_reply": AppendReply,
    "install_snapshot": InstallSnapshot,
    "snapshot_reply": SnapshotReply,
}
_KINDS = {message_class: kind for kind, message_class in _CLASSES.items()}
_FILE_NAME = re.compile(r"[A-Za-z0-9_]([A-Za-z0-9_.-]{0,98}[A-Za-z0-9_])?")


def encode(message: Message) -> dict[str, Any]:
    fields = {"kind": _KINDS[type(message)], **message._asdict()}
    if isinstance(message, AppendEntries):
        fields["records"] = [record._asdict() for record in message.records]
    elif isinstance(message, InstallSnapshot):
        fields["pieces"] = [piece._asdict() for piece in message.pieces]
    return fields


def decode(fields: object) -> Message:
    """The message that `encode` turned into `fields`. Anything else raises ValueError."""
    if not isinstance(fields, dict) or not isinstance(fields.get("kind"), str) or fields["kind"] not in _CLASSES:
        raise ValueError(f"a Raft message is an object whose 'kind' is one of {', '.join(_CLASSES)}")
    message_class = _CLASSES[fields["kind"]]
    values: list[Any] = [_decode_field(fields, name) for name in message_class._fields]
    message = message_class(*values)
    if isinstance(message, AppendEntries):
        _check_records_follow(message)
    if isinstance(message, InstallSnapshot) and message.offset + len(message.pieces) > message.total:
        raise ValueError("a snapshot cannot have more pieces than its total")
    if isinstance(message, InstallSnapshot) and message.last_term > message.term:
        raise ValueError("a snapshot cannot be of a later term than its sender")
    return message


def decode_record(fields: object) -> RaftRecord:
    if not isinstance(fields, dict):
        raise ValueError("a Raft record must be an object")
    data = plain_data(fields.get("type"), fields.get("data"))
    return RaftRecord(number(fields, "index"), number(fields, "term"), fields["type"], data)


def plain_data(type_: object, data: object) -> dict[str, Any]:
    """`data` as it will come back from the disk or the network, so that the leader applies what the followers apply."""
    if not isinstance(type_, str) or not isinstance(data, dict):
        raise ValueError("a Raft record's type must be a string, and its data an object")
    try:
        text = json.dumps(data, allow_nan=False)
        plain: dict[str, Any] = json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"a Raft record's data must be plain JSON: {error}") from None
    if len(text) + len(type_) > MAX_RECORD_BYTES:
        raise ValueError(f"a Raft record may have {MAX_RECORD_BYTES} bytes, and this one has {len(text)}; split it up")
    return plain


def number(fields: dict[str, Any], name: str) -> int:
    value = fields.get(name)
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{name!r} must be a whole number, 0 or more")
    return value


def check_file_name(name: object) -> None:
    """A snapshot's names become paths, so none may leave its directory or replace its manifest."""
    if not isinstance(name, str) or not _FILE_NAME.fullmatch(name) or name.lower() == MANIFEST:
        raise ValueError(f"a snapshot's file needs a plain name (A-Z a-z 0-9 . _ -) other than {MANIFEST}")


def _decode_field(fields: dict[str, Any], name: str) -> object:
    value = fields.get(name)
    if name in ("pre_vote", "granted", "success"):
        if not isinstance(value, bool):
            raise ValueError(f"{name!r} must be true or false")
        return value
    if name in ("records", "pieces"):
        if not isinstance(value, list):
            raise ValueError(f"{name!r} must be a list")
        return tuple(map(decode_record if name == "records" else _decode_piece, value))
    return number(fields, name)


def _decode_piece(fields: object) -> Piece:
    if not isinstance(fields, dict) or not isinstance(fields.get("text"), str):
        raise ValueError("a piece of a snapshot must be an object with a name and a text")
    check_file_name(fields.get("name"))
    fields["text"].encode()  # a lone surrogate raises UnicodeEncodeError, which is a ValueError
    return Piece(fields["name"], fields["text"])


def _check_records_follow(message: AppendEntries) -> None:
    index, term = message.previous_index, message.previous_term
    for record in message.records:
        if record.index != index + 1 or not term <= record.term <= message.term:
            raise ValueError(f"record {record.index} of term {record.term} cannot follow record {index} of term {term}")
        index, term = record.index, record.term
