import random

import pytest

from client.commands import BY_NAME, KafkaCommand, help_lines
from client.errors import MiniKafkaError
from client.protocol.arguments import BYTES, named
from client.protocol.terminal import clean_line
from client.protocol.text_syntax import format_request, parse_plain_produce, parse_request
from tests.client.samples import mutated, random_arguments


def error_of(line):
    with pytest.raises(MiniKafkaError) as caught:
        parse_request(line)
    return caught.value


@pytest.mark.parametrize("command", BY_NAME.values(), ids=BY_NAME)
def test_every_example_parses_to_every_declared_argument_and_is_in_the_help(command):
    request = parse_request(command.example)
    assert (request.command, request.args.keys()) == (command, command.arguments.keys())
    assert help_lines(command.name.lower())[-1].endswith(command.example)
    assert any(line.startswith(command.name + " ") for line in help_lines(None))


def test_case_and_spacing_do_not_matter_and_optional_arguments_work_by_name():
    expected = parse_request("FETCH Orders 0 earliest 5 local=true")
    assert parse_request(" \tfetch  Orders\t0 EARLIEST Local=TRUE Max_Records=5 ") == expected
    assert expected.args == {
        **{"topic": "Orders", "partition": 0, "offset": "earliest", "max_records": 5},
        **{"wait_ms": 0, "max_bytes": 1 << 20, "local": True},
    }


@pytest.mark.parametrize(
    ("rest", "key", "value"),
    [
        ("a  b\t c ", None, b"a  b\t c "),
        ("KEY=a=b acks=1 v", b"a=b", b"v"),
        ('key="" v', b"", b"v"),
        ('key="a \\"b\\""\t-- -- x', b'a "b"', b"-- x"),
        ("x=1 key=a", None, b"x=1 key=a"),
        ("--verbose", None, b"--verbose"),
        ('"C:\\path"', None, b'"C:\\path"'),
        ('"\\ud83d\\ude00"', None, "😀".encode()),
        ('{"a": 1}', None, b'{"a": 1}'),
        ("key=a\xa0b c\u2028d", "a\xa0b".encode(), "c\u2028d".encode()),
        ("tombstone=false v", None, b"v"),
    ],
)
def test_a_value_is_the_rest_of_the_line_as_typed(rest, key, value):
    args = parse_request(f"PRODUCE t 0 {rest}").args
    assert (args["key"], args["value"]) == (key, value)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("PRODUCE t 0", "<value...> is missing"),
        ("PRODUCE t 0 key=a", "<value...> is missing"),
        ("PRODUCE t 0 --", "<value...> is missing"),
        ("PRODUCE t", "<partition|auto> is missing"),
        ("PRODUCE t hello there", "or auto, not 'hello'"),
        ("PRODUCE t key=a 2 teas", "partition must be"),
        ("PRODUCE t 0 acks=al v", "acks must be 1 or all"),
        ("PRODUCE t 0 acks= 1 v", "acks must be 1 or all"),
        ("PRODUCE t 0 key= v", 'key=""'),
        ('PRODUCE t 0 key="a v', "one whole JSON string"),
        ('PRODUCE t 0 key="a"b v', "one whole JSON string"),
        ("PRODUCE t 0 key=a key=b v", "put --"),
        ("PRODUCE t 0 key=a tombstone=true v", "a tombstone has no value"),
        ('PRODUCE t 0 "\\ud800"', "surrogate"),
        ("PRODUCE_BATCH t 0 []", "one or more"),
        ("PRODUCE_BATCH t 0 ack=1 [{}]", "did you mean 'acks'?"),
        ("PRODUCE_BATCH t 0 producer=1 [{}]", "go together"),
        ('PRODUCE_BATCH t 0 [{},{"value":1}]', "record 2"),
        ('PRODUCE_BATCH t 0 [{"timestamp":NaN}]', "NaN"),
        ("PRODUCE_BATCH t 0 " + "[" * 100_000, "nested too deeply"),
        ("FETCH t 0 1_0", "offset must be"),
        ("FETCH t 0 ٣", "offset must be"),
        ("FETCH t 0 " + "9" * 5000, "offset must be"),
        ("FETCH t 0 9223372036854775808", "offset must be"),
        ("FETCH t 0 0 0", "max_records must be"),
        ("FETCH t 0 0 wait=5", "did you mean 'wait_ms'?"),
        ("FETCH t 0 0 wait_ms=300001", "from 0 to 300000"),
        ("FETCH t 0 0 5 max_records=5", "twice"),
        ("FETCH_MANY t:0", "topic:partition:offset"),
        ("COMMIT_OFFSET g t 0 -1", "from 0 up, not '-1'"),
        ("JOIN_GROUP g m a, b", "no spaces"),
        ("OFFSETS t 0 time=2027-02-30", "a time like"),
        ("PING now", "one argument too many"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named_in_a_short_message(line, says):
    error = error_of(line)
    assert error.code == "BAD_REQUEST" and says in error.message and len(error.message) < 500


def test_a_misspelt_command_gets_a_suggestion_and_peer_commands_do_not_exist():
    assert "did you mean 'PRODUCE'?" in error_of("prodcue t 0 v").message
    assert error_of("PEER_RAFT {}").code == "UNKNOWN_COMMAND"
    assert "PEER" not in " ".join(help_lines(None))


def test_too_many_records_are_too_large_but_asking_for_too_many_is_capped():
    assert error_of("PRODUCE_BATCH t 0 [" + "{}," * 100_000 + "{}]").code == "TOO_LARGE"
    assert parse_request("FETCH t 0 0 999999999").args["max_records"] == 100_000


@pytest.mark.parametrize(
    ("text", "milliseconds"),
    [
        ("86400000", 86_400_000),
        ("1970-01-02", 86_400_000),
        ("1970-01-02T00:01", 86_460_000),
        ("1970-01-02t00:00:01.5z", 86_401_500),
        ("1970-01-02T00:00:00,123456789", 86_400_123),
        ("1970-01-02T02:00:00+02:00", 86_400_000),
        ("1970-01-01T22:30:00-0130", 86_400_000),
        ("0001-01-01T00:00+05", 0),
    ],
)
def test_a_time_is_milliseconds_or_iso_8601_and_utc_without_a_zone(text, milliseconds):
    assert parse_request(f"OFFSETS t 0 time={text}").args["time"] == milliseconds


@pytest.mark.parametrize("name", ["a b", "a\nDELETE_TOPIC b", "", "partitions=3", "a\x08"])
def test_a_name_that_would_change_the_line_is_refused_before_it_is_sent(name):
    with pytest.raises(MiniKafkaError, match="INVALID_TOPIC"):
        format_request(KafkaCommand.CREATE_TOPIC, {"topic": name})


def test_any_request_survives_being_written_and_read():
    rng = random.Random(1)
    for command in [*BY_NAME.values()] * 30 + [KafkaCommand.PRODUCE, KafkaCommand.PRODUCE_BATCH] * 300:
        given = random_arguments(rng, command)
        line = format_request(command, given)
        assert parse_request(clean_line(line.encode())).args == command.defaults | given, line


def test_the_shortcut_for_plain_produce_lines_agrees_with_the_parser():
    rng, taken = random.Random(2), 0
    for _ in range(10_000):
        line = rng.choice([b"PRODUCE t 0 key=a acks=1 v", b"PRODUCE a.b auto key=k x y\r", b'PRODUCE t 12 -x"a"'])
        line = mutated(rng, line, b' \t"=-#ak0\r\x7f\xc3')
        if (quick := parse_plain_produce(line)) is not None:
            assert quick == parse_request(clean_line(line)), line
            taken += 1
    assert taken > 300


@pytest.mark.parametrize(("typed", "key"), [("key=alice", b"alice"), ('key="Ann Lee"', b"Ann Lee")])
def test_a_new_command_can_take_bytes_without_taking_the_rest_of_the_line(monkeypatch, typed, key):
    monkeypatch.setitem(KafkaCommand.OFFSETS.arguments, "key", named("key", BYTES, "as a student might add it"))
    args = parse_request(f"OFFSETS orders 0 {typed} local=true").args
    assert (args["key"], args["local"]) == (key, True)
