import random
import tracemalloc

import pytest

from client.commands import BY_NAME, KafkaCommand
from client.errors import MiniKafkaError
from client.protocol.messages import Close, Raw, Reply
from client.protocol.text_codec import TextClientCodec, TextCodec
from client.protocol.text_syntax import parse_request
from storage.formats.record_json import dumps
from tests.client.samples import events, mutated, random_text, split_anywhere

PING = parse_request("PING")


def typed(*chunks, limit=200):
    return events(TextCodec(limit), *chunks)


@pytest.mark.parametrize(
    "data",
    [
        b"PING\r\n",
        b"PING\r\0",
        b"PING\r\0\r\n",
        b"\xef\xbb\xbfPING\n",
        b"\n \t\r\n# caf\xe9 \x1b\nPING\n",
        b"\x08PINX\x08G\n",
        "PIN日😀\x7f\x7fG\n".encode(),
        b"PI\xff\xf1NG\n",
        b"\xff\xfa\x1f\x00\x50\x00\x18\xff\xf0PING\n",
    ],
)
def test_what_terminals_add_to_a_line_is_understood(data):
    assert typed(data) == typed(*(bytes([byte]) for byte in data)) == [PING]


def test_ctrl_c_in_telnet_is_answered_and_drops_the_line():
    assert typed(b"DELETE_TOP\xff\xf4\xff\xfd\x06") == [Raw(b"\xff\xfc\x06")]
    assert typed(b"DELETE_TOP\xff\xf4\xff\xfd\x06PING\r\n")[1:] == [PING]


def test_puttys_negotiation_is_refused():
    *answers, request = typed(bytes.fromhex("fffb1f fffb20 fffb18 fffb27 fffd01 fffb03 fffd03") + b"PING\r\n")
    assert b"".join(raw.data for raw in answers) == bytes.fromhex("fffe1f fffe20 fffe18 fffe27 fffc01 fffe03 fffc03")
    assert request == PING


@pytest.mark.parametrize("ctrl_d", [b"\x04", b"\xff\xec"])
def test_ctrl_d_closes_without_waiting_for_a_newline(ctrl_d):
    assert typed(b"PING\n" + ctrl_d) == [PING, Close()]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"\x1b[APING", "arrow keys"),
        ("PRODUCE t 0 café".encode("cp1252"), "not UTF-8"),
        ("PRODUCE t 0 ÿes".encode("cp1252"), "not UTF-8"),
        ("PING".encode("utf-16"), "UTF-16"),
        (b"PRODUCE t 0 a\x04b", "0x04"),
        (b"PING\rPING", "0x0D"),
    ],
)
def test_what_cannot_be_used_is_named_and_the_next_line_works(line, cause):
    (code, message), request = typed(line + b"\nPING\n")
    assert (code, request) == ("BAD_REQUEST", PING) and cause in message


def test_an_unterminated_last_line_is_refused_and_not_run():
    first, (code, message), last = typed(b"PING\nPRODUCE t 0 hal", b"")
    assert (first, code, last) == (PING, "BAD_REQUEST", Close()) and "newline" in message
    assert typed(b"PING\n# bye", b"") == [PING, Close()]


@pytest.mark.parametrize("start", [b"POST / HTTP/1.1\r\n", b"POST /" + b"a" * 500 + b" HTTP/1.1\r\n", b"\x16\x03\x01"])
def test_a_web_page_cannot_post_commands(start):
    page, last = typed(start, b"Host: x\r\n\r\nDELETE_TOPIC orders\n")
    assert page.data.startswith(b"HTTP/1.1 400") and b"dashboard" in page.data and last == Close()


def test_an_endless_line_is_refused_once_at_once_and_not_kept():
    codec, chunk = TextCodec(100_000), b"x" * 65536
    assert [code for code, _ in events(codec, chunk, chunk)] == ["TOO_LARGE"]
    tracemalloc.start()
    try:
        assert events(codec, *[chunk] * 300) == []
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
    assert events(codec, b"\nPING\n") == [PING]


def test_the_limit_can_be_raised_between_two_lines_of_one_chunk():
    codec = TextCodec(10)
    codec.feed(b"PING\nDESCRIBE_TOPIC orders\n")
    assert codec.next_event() == PING
    codec.max_request_bytes = 100
    assert codec.next_event().command is KafkaCommand.DESCRIBE_TOPIC


def test_mutated_input_gives_the_same_events_however_it_is_split():
    rng = random.Random(3)
    examples = [command.example.encode() for command in BY_NAME.values()]
    for _ in range(1500):
        alphabet = rng.choice([bytes(range(256)), b'\xff\xff\xfd\xfa\xf0\r\0\n\x08 ="'])
        data = b"\r\n".join(mutated(rng, example, alphabet) for example in rng.choices(examples, k=3))
        whole = typed(data, b"", limit=100)
        assert typed(*split_anywhere(rng, data), b"", limit=100) == whole, data
        assert whole[-1] == Close()


def test_the_shortcut_for_produce_replies_agrees_with_json():
    rng = random.Random(4)
    for key in [None, *(random_text(rng) for _ in range(200))]:
        fields = {"partition": rng.randrange(9), "offset": rng.randrange(2**63), "key": key}
        assert TextCodec(1).encode(0, Reply(fields)) == f"OK {dumps(fields)}\n".encode()


def test_pipelined_replies_are_read_back_however_they_are_split():
    rng, server = random.Random(5), TextCodec(1)
    sent = [Reply({"a": 1}), Reply({}, ["x", "é"]), MiniKafkaError("NO", "a\nb", n=1), Reply({"b": 2}, [{"i": 1}] * 3)]
    data = b"".join(server.encode(0, reply) for reply in sent)
    assert data.startswith(b'OK {"a":1}\nOK {"lines":2}\nx\n')
    for _ in range(200):
        client, got = TextClientCodec(), []
        for chunk in split_anywhere(rng, data):
            client.feed(chunk)
            got += iter(client.next_reply, None)
        assert b"".join(server.encode(0, reply) for reply in got) == data
