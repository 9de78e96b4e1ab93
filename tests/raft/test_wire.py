import json

import pytest

from raft import wire
from raft.messages import AppendEntries, AppendReply, InstallSnapshot, Piece, RequestVote, SnapshotReply, VoteReply
from tests.raft.scripted import records

APPEND = AppendEntries(1, 3, 7, 4, 2, records(2, 3, first=5), 4)
INSTALL = InstallSnapshot(1, 3, 7, 9, 2, 0, 2, (Piece("__consumer_offsets.dat", "é\n"),))
MESSAGES = [
    RequestVote(1, 2, 3, 1, True),
    VoteReply(1, 2, True),
    APPEND,
    AppendReply(1, 2, 3, False, 0, 4, 1),
    INSTALL,
    SnapshotReply(1, 2, 3, 9, 1),
]


@pytest.mark.parametrize("message", MESSAGES)
def test_a_message_survives_json(message):
    decoded = wire.decode(json.loads(json.dumps(wire.encode(message))))
    assert (type(decoded), decoded) == (type(message), message)


@pytest.mark.parametrize("message", MESSAGES)
def test_every_field_is_required_and_checked(message):
    fields = wire.encode(message)
    for name in fields:
        with pytest.raises(ValueError):
            wire.decode({key: value for key, value in fields.items() if key != name})
        for bad in (None, "1", -1, 1.0, 2**63, {}, [None], [{}], 1 if isinstance(fields[name], bool) else True):
            with pytest.raises(ValueError):
                wire.decode({**fields, name: bad})


@pytest.mark.parametrize(
    "message",
    [
        APPEND._replace(records=records(2, first=6)),
        APPEND._replace(records=records(3, 2, first=5)),
        APPEND._replace(records=records(4, first=5)),
        INSTALL._replace(offset=2),
        INSTALL._replace(last_term=4),
        INSTALL._replace(pieces=(Piece("a", "\ud800"),)),
        *[INSTALL._replace(pieces=(Piece(name, ""),)) for name in ("../a", "a\\b", "", "..", "a\n", "Manifest.json")],
    ],
)
def test_a_message_that_no_node_could_have_sent_is_refused(message):
    with pytest.raises(ValueError):
        wire.decode(wire.encode(message))
