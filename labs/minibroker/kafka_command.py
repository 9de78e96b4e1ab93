"""The text protocol's requests. `parse` turns a line into a command and its arguments:

    FETCH orders 0 7 wait_ms=500    ->    FETCH, {"topic": "orders", "partition": 0, "offset": 7, "wait_ms": 500}

This is the border. Whatever a client may get wrong is refused here, and the code behind can trust its arguments.
"""

import json
import re
from collections.abc import Callable
from enum import Enum
from typing import Any

from errors import Fields, KafkaError
from kafka_record import to_json

MAX_REQUEST_BYTES = 8 << 20
MAX_BATCH_RECORDS = 100_000


class KafkaCommand(Enum):
    """Each command with its usage, which is both what HELP prints and what `parse` goes by.

    <a> must be given. [b] may be, in its place or as b=. [c=] goes only by name. d... is the rest of the line.
    """

    PING = "PING"
    HELP = "HELP [command]"
    QUIT = "QUIT"
    CREATE_TOPIC = "CREATE_TOPIC <topic> [partitions] [segment_bytes=] [index_interval=] [ticket=]"
    ADD_PARTITIONS = "ADD_PARTITIONS <topic> <total> [ticket=]"
    DELETE_TOPIC = "DELETE_TOPIC <topic> [ticket=]"
    LIST_TOPICS = "LIST_TOPICS"
    DESCRIBE_TOPIC = "DESCRIBE_TOPIC <topic>"
    PRODUCE = "PRODUCE <topic> <partition|auto> [key=] [acks=] [tombstone=] [value...]"
    PRODUCE_BATCH = "PRODUCE_BATCH <topic> <partition> [acks=] [producer=] [sequence=] <records...>"
    INIT_PRODUCER = "INIT_PRODUCER"
    FETCH = "FETCH <topic> <partition> <offset|earliest|latest> [max_records] [wait_ms=] [max_bytes=] [local=]"
    FETCH_MANY = "FETCH_MANY <positions> [max_records] [wait_ms=] [max_bytes=]"
    OFFSETS = "OFFSETS <topic> <partition> [local=]"
    JOIN_GROUP = "JOIN_GROUP <group> <member> <topics> [session_ms=] [assignor=] [ticket=] [instance=] [rejoin=]"
    HEARTBEAT = "HEARTBEAT <group> <member> [generation] [wait_ms=] [instance=]"
    LEAVE_GROUP = "LEAVE_GROUP <group> <member> [ticket=] [instance=]"
    COMMIT_OFFSET = "COMMIT_OFFSET <group> <topic> <partition> <next_offset> [member=] [generation=] [ticket=]"
    COMMIT_OFFSETS = "COMMIT_OFFSETS <group> <positions> [member=] [generation=] [ticket=] [instance=]"
    FETCH_OFFSET = "FETCH_OFFSET <group> <topic> <partition>"
    FETCH_OFFSETS = "FETCH_OFFSETS <group>"
    DESCRIBE_CLUSTER = "DESCRIBE_CLUSTER"
    RAFT_STATUS = "RAFT_STATUS"
    RAFT = "RAFT <message...>"  # from one node to another

    @staticmethod
    def named(word: str) -> "KafkaCommand":
        if word.upper() not in KafkaCommand.__members__:
            raise KafkaError("UNKNOWN_COMMAND", f"the small broker has no command {word[:40]!r}; try HELP")
        return KafkaCommand[word.upper()]


def parse(line: str) -> tuple[KafkaCommand, Fields]:
    word, rest = _split_word(line)
    command = KafkaCommand.named(word)
    try:
        words = _match_usage(command.value, rest)
        arguments = {name.split("|")[0]: _convert(name, word) for name, word in words.items() if name not in IGNORED}
        return command, arguments
    except ValueError as problem:
        raise KafkaError("BAD_REQUEST", f"{problem}; usage: {command.value}") from None


def _match_usage(usage: str, rest: str) -> dict[str, str]:
    """Each argument's name, with its text as it was typed.

    The required arguments come first, in order. After them, a word is an option if it starts with an option's name
    and "=". The first word that does not is the optional argument, or begins the tail, which takes all that is left.
    """
    words = {}
    for name in re.findall(r"<([\w|]+)>", usage):
        words[name], rest = _split_word(rest)
        if not words[name]:
            raise ValueError(f"<{name}> is missing")

    options = re.findall(r"\[(\w+)=?\]", usage)
    optional = re.search(r"\[(\w+)\]", usage)
    tail = re.search(r"(\w+)\.\.\.", usage)
    while rest:
        name, equals, after = rest.partition("=")
        if equals and name.lower() in options:
            if name.lower() in words or after[:1] in ("", " ", "\t"):
                raise ValueError(f"{name}= must be given once, with a word right after it")
            words[name.lower()], rest = _split_word(after)
        elif tail:
            if left := re.sub(r"^--([ \t]+|$)", "", rest):  # "--" ends the options: "-- key=1" is the value "key=1"
                words[tail[1]] = left
            break
        elif optional and optional[1] not in words and not re.match(r"\w+=", rest):
            words[optional[1]], rest = _split_word(rest)
        else:
            raise ValueError(f"did not expect {rest[:40]!r}")
    if tail and usage.endswith(">") and tail[1] not in words:
        raise ValueError(f"<{tail[1]}...> is missing")
    return words


_JSON_STRING = re.compile(r'"[^"\\]*(\\.[^"\\]*)*"(?=[ \t]|$)')


def _split_word(rest: str) -> tuple[str, str]:
    """The first word, and what follows the spaces after it. A JSON string is one word, whatever is in it."""
    quoted = _JSON_STRING.match(rest)
    word = quoted[0] if quoted else re.split(r"[ \t]", rest, maxsplit=1)[0]
    return word, rest.removeprefix(word).lstrip(" \t")


def _convert(name: str, word: str) -> Any:
    try:
        return ARGUMENTS[name](word)
    except (ValueError, RecursionError) as problem:  # RecursionError: JSON that is nested too deep
        raise ValueError(f"{name} cannot be {word[:40]!r}: {problem}") from None


# The kinds of argument. Each takes the text, and returns the value or raises ValueError.


def number(least: int = 0, most: int = 2**63 - 1) -> Callable[[str], int]:
    def convert(word: str) -> int:
        if not (re.fullmatch("[0-9]{1,19}", word) and least <= int(word) <= most):  # int() alone would take 1_0
            raise ValueError(f"give a whole number from {least} to {most}")
        return int(word)

    return convert


def flag(word: str) -> bool:
    if word.lower() not in ("true", "false"):
        raise ValueError("give true or false")
    return word.lower() == "true"


def text(word: str) -> str:
    """As typed, unless it is exactly one JSON string. That is the way to send a newline, or nothing at all."""
    try:
        decoded = json.loads(word) if _JSON_STRING.fullmatch(word) else word
    except ValueError:
        return word
    return str(decoded).encode().decode()  # raises for \ud800, which JSON can say and UTF-8 cannot


def key(word: str) -> str:
    """A broken quote is refused, since the rest of the key would otherwise be stored as part of the value."""
    if word.startswith('"') and text(word) == word:
        raise ValueError('it starts with a quote, so it must be one whole JSON string, as in key="two words"')
    return text(word)


def positions(word: str) -> list[tuple[str, int, int]]:
    triples = [position.split(":") for position in word.split(",")]
    if any(len(triple) != 3 for triple in triples):
        raise ValueError("give topic:partition:offset, with commas between several")
    return [(topic, number()(partition), number()(offset)) for topic, partition, offset in triples]


def records(array: str) -> list[Fields]:
    batch = json.loads(array)
    if not (isinstance(batch, list) and 1 <= len(batch) <= MAX_BATCH_RECORDS):
        raise ValueError(f"give a JSON array of 1 to {MAX_BATCH_RECORDS} records")
    for record in batch:
        if not (isinstance(record, dict) and record.keys() <= {"key", "value", "timestamp"}):
            raise ValueError("a record is an object with key, value and timestamp; the full broker takes more")
        if not all(isinstance(record.get(field), str | None) for field in ("key", "value")):
            raise ValueError("a key or a value is a string or null")
        number()(to_json(record.get("timestamp", 0)))
    to_json(batch).encode()  # raises for \ud800, as in `text`
    return list(batch)


ARGUMENTS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["topic", "group", "member", "command"], str),
    **dict.fromkeys(["partition", "next_offset", "producer", "sequence", "generation"], number()),
    **dict.fromkeys(["partitions", "total"], number(1, 100)),
    **dict.fromkeys(["local", "tombstone"], flag),
    "partition|auto": lambda word: "auto" if word.lower() == "auto" else number()(word),
    "offset|earliest|latest": lambda word: word.lower() if word.lower() in ("earliest", "latest") else number()(word),
    "segment_bytes": number(1, 2**31 - 1),  # a position has to fit in an index entry
    "index_interval": number(1),
    "max_records": number(1, MAX_BATCH_RECORDS),
    "max_bytes": number(1, 16 << 20),
    "wait_ms": number(0, 300_000),
    "session_ms": number(1),
    "key": key,
    "value": text,
    "topics": lambda word: word.split(","),
    "positions": positions,
    "records": records,
    "message": json.loads,
}

# The full broker's clients send these. Here every write is as with acks=all, and there is one way to assign partitions.
IGNORED = ("acks", "assignor", "ticket", "instance", "rejoin")
