import random
import tracemalloc
import zlib

import pytest

from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.protocol.binary_codec import HEADER_BYTES, MAGIC, BinaryClientCodec, BinaryCodec, encode_frame
from client.protocol.messages import Close, Reply, Request
from storage.formats.json_format import JsonBatch
from storage.formats.packed import pack
from storage.record import ANONYMOUS, Records
from tests.client.samples import events, mutated, random_arguments, split_anywhere

PING = encode_frame(KafkaCommand.PING.number, 9, {})
PINGED = Request(KafkaCommand.PING, {}, 9)
TEA = Records([b"bob"], [b"tea"])


def random_frame(rng):
    command = rng.choice([*KafkaCommand, *[KafkaCommand.PRODUCE, KafkaCommand.PRODUCE_BATCH] * 10])
    given = random_arguments(rng, command)
    return BinaryClientCodec().encode(command, given), Request(command, command.defaults | given, 1)


def with_body(frame, body):
    header = frame[:4] + len(body).to_bytes(4, "big") + frame[8:18]
    return header + zlib.crc32(header + body).to_bytes(4, "big") + body


def test_any_requests_survive_however_their_bytes_are_split():
    rng = random.Random(1)
    for _ in range(300):
        frames, requests = zip(*(random_frame(rng) for _ in range(3)))
        assert events(BinaryCodec(9999), *split_anywhere(rng, b"".join(frames)), b"") == [*requests, Close()]


def test_no_flipped_bit_and_no_cut_gets_a_frame_run():
    frame = encode_frame(KafkaCommand.PRODUCE_BATCH.number, 1, {"topic": "t", "partition": 0}, pack(TEA))
    flips = [(int.from_bytes(frame, "big") ^ 1 << bit).to_bytes(len(frame), "big") for bit in range(8 * len(frame))]
    for damaged in flips + [frame[:size] for size in range(1, len(frame))]:
        (code, _), last = events(BinaryCodec(9999), damaged, b"")
        assert code in ("BAD_REQUEST", "TOO_LARGE") and last == Close()


def test_a_mutated_body_with_a_good_checksum_is_run_or_refused_and_the_connection_goes_on():
    rng, refused = random.Random(2), 0
    for _ in range(3000):
        frame, _ = random_frame(rng)
        body = mutated(rng, frame[HEADER_BYTES:], rng.choice([bytes(range(256)), b'0-1"[]{}\xff\0']))
        first, last = events(BinaryCodec(9999), with_body(frame, body.ljust(len(frame) - HEADER_BYTES)) + PING)
        assert last == PINGED
        refused += not isinstance(first, Request)
    assert 1000 < refused < 3000


def test_a_json_value_of_any_type_is_taken_or_refused_for_any_argument():
    rng = random.Random(3)
    for command in KafkaCommand:
        for name in command.arguments:
            for odd in [True, -1, 1.5, 2**64, "", "\ud800", [], [[]], [["t", 0, -1]], {}, [{}]]:
                given = {k: v for k, v in random_arguments(rng, command).items() if not isinstance(v, bytes | Records)}
                frame = encode_frame(command.number, 1, given | {name: odd})
                assert events(BinaryCodec(9999), frame + PING)[1:] == [PINGED]


@pytest.mark.parametrize(
    ("command", "fields", "raw", "says"),
    [
        (999, {}, b"", "no command has the number 999"),
        (1, {}, b"x", "takes no raw part"),
        (14, {"topik": "t"}, b"", "did you mean 'topic'?"),
        (22, {"topic": "t", "partition": True, "offset": 0}, b"", "partition must be"),
        (20, {"topic": "t", "partition": 0, "value": "v"}, b"", "belongs in the frame's raw part"),
        (20, {"topic": "t", "partition": 0}, pack(Records([None] * 2, [b"a", b"b"])), "one record"),
        (21, {"topic": "t", "partition": 0}, b"", "<records...> is missing"),
        (21, {"topic": "t", "partition": 0}, pack(TEA)[:-1], "add up to"),
        (21, {"topic": "t", "partition": 0}, b"\xff\xff\xff\xff\0", "at most 100000"),
    ],
)
def test_a_bad_request_in_a_good_frame_is_explained(command, fields, raw, says):
    [(_, message)] = events(BinaryCodec(9999), encode_frame(command, 1, fields, raw))
    assert says in message


def test_a_length_field_allocates_nothing_and_an_oversized_frame_is_skipped():
    def header(length):
        return MAGIC + length.to_bytes(4, "big") + PING[8:HEADER_BYTES]

    codec, chunk = BinaryCodec(1000), bytes(65536)
    tracemalloc.start()
    try:
        assert events(BinaryCodec(2**32), header(2**32 - 1)) == []
        assert [code for code, _ in events(codec, header(300 * len(chunk)))] == ["TOO_LARGE"]
        assert events(codec, *[chunk] * 300, PING) == [PINGED]
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def answered(reply):
    client = BinaryClientCodec()
    client.encode(KafkaCommand.PEER_RAFT, {"body": {}})  # gets no reply, and must not be waited for
    client.encode(KafkaCommand.PING, {})
    client.feed(BinaryCodec(1).encode(2, reply))
    return client.next_reply()


def test_each_kind_of_reply_comes_back():
    assert answered(Reply({"a": 1}, blob=b"\0\xff")) == Reply({"a": 1}, blob=b"\0\xff")
    assert answered(Reply({}, ["é", {"i": 1}])) == Reply({"lines": 2}, ["é", {"i": 1}])
    error = answered(MiniKafkaError("NOT_LEADER", "go", leader=2))
    assert (error.code, error.message, error.fields) == ("NOT_LEADER", "go", {"leader": 2})
    fetched = answered(Reply({}, batches=[JsonBatch.encode(TEA, [7], 0, ANONYMOUS, 123)]))
    assert (fetched.fields, fetched.records()) == ({"lines": 1}, [(7, 123, b"bob", b"tea", (), 0)])


def test_a_client_understands_an_error_in_text_and_distrusts_a_damaged_reply():
    client = BinaryClientCodec()
    client.feed(b'ERR TOO_MANY_CONNECTIONS {"message":"later"}\n')
    assert client.next_reply().code == "TOO_MANY_CONNECTIONS"
    client.feed(PING[:-1] + b"!")
    with pytest.raises(ConnectionError, match="checksum"):
        client.next_reply()
