"""The text of a story: one move a line. docs/viewer.md describes each move."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from client.errors import did_you_mean, quoted

MAX_STORY_BYTES = 40_000  # in base64, it still fits the body of one request
MAX_CAPTION = 240

_STORIES = Path(__file__).parent / "stories"
SHIPPED = ("first-election", "split-vote", "pre-vote", "figure-8", "lost-record", "truncation-by-epoch")

_NODE = r"(?P<node>[1-9])"
_MESSAGE = r"(?P<sender>[1-9]|client) ?-> ?(?P<to>[1-9]|client)(?::(?P<place>[1-9][0-9]{0,3}))?"
_SECONDS = r"(?P<seconds>[0-9]{1,2}(?:\.[0-9]{1,3})?)"
_PARTITION = r"(?P<topic>[^ /]{1,100})(?:/(?P<partition>[0-9]))?"

# Each verb, with the pattern of what follows it, and an example.
_GRAMMAR = {
    "raft": (r"(?P<size>[1-5])(?: batch=(?P<batch>[1-9]))?", "raft 3"),
    "brokers": (r"(?P<size>[1-5])", "brokers 3"),
    "title": (r"(?P<text>.{1,60})", "title Up to 60 characters"),
    "say": (rf"(?P<text>.{{1,{MAX_CAPTION}}})", f"say A caption of up to {MAX_CAPTION} characters"),
    "show": (_PARTITION, "show orders/0"),
    "next": ("", "next"),
    "wait": (rf"{_SECONDS}(?: until=(?P<kind>election|leader|isr|recovery))?", "wait 1.5, or wait 5 until=leader"),
    "deliver": (rf"all(?P<nodes>(?: [1-9])*)|{_MESSAGE}", "deliver 1->2, deliver all, or deliver all 1 2"),
    "drop": (rf"all|{_MESSAGE}", "drop 1->2, or drop all"),
    "delay": (rf"{_MESSAGE}(?: {_SECONDS})?", "delay 1->2, or delay 1->2 0.5"),
    "repeat": (_MESSAGE, "repeat 1->2"),
    "timeout": (_NODE, "timeout 1"),
    "crash": (_NODE, "crash 1"),
    "restart": (_NODE, "restart 1"),
    "cut": (rf"{_NODE}(?: (?P<other>[1-9]))?", "cut 1, or cut 1 2"),
    "heal": (f"{_NODE}?", "heal, or heal 1"),
    "write": (rf"{_NODE} (?P<text>.{{1,40}})", "write 1 a value of up to 40 characters"),
    "create": (
        r"(?P<topic>[^ ]{1,100})(?: (?P<partitions>[1-4]))?"
        r"(?: replicas=(?P<replicas>[1-5])| min_isr=(?P<min_isr>[1-5]))*",
        "create orders, or create orders 2 replicas=3 min_isr=2, with up to 4 partitions",
    ),
    "produce": (
        rf"{_PARTITION} acks=(?P<acks>1|all)(?: to=(?P<node>[1-9]))? (?P<text>.{{1,40}})",
        "produce orders/0 acks=all a value of up to 40 characters",
    ),
}
OPENINGS = ("raft", "brokers")


class StoryError(Exception):
    """A move or a story is wrong. The message says how, to the person who wrote it."""


class Move(NamedTuple):
    """One line of a story."""

    verb: str
    arguments: dict[str, str]  # by the names in the verb's pattern; those that were left out are missing
    text: str  # as it is saved
    line: int = 0  # its number in the file that it came from


def parse_move(text: str, line: int = 0) -> Move:
    """Letter case matters only in names, values and captions, and any run of spaces is one."""
    verb, _, rest = " ".join(text.split()).partition(" ")
    verb = verb.lower()
    if verb not in _GRAMMAR:
        hint = did_you_mean(verb, _GRAMMAR) or f"; the moves are {', '.join(_GRAMMAR)}"
        raise StoryError(f"there is no move {quoted(verb)}{hint}")
    pattern, example = _GRAMMAR[verb]
    match = re.fullmatch(pattern, rest, re.IGNORECASE | re.ASCII)
    if match is None:
        raise StoryError(f"cannot read {quoted(f'{verb} {rest}'.strip())}; write it as: {example}")
    if re.search("[\ud800-\udfff]", rest):
        raise StoryError("the move has half of a character in it")
    arguments = {name: value for name, value in match.groupdict().items() if value is not None}
    return Move(verb, arguments, f"{verb} {rest}".strip(), line)


def parse_story(data: bytes) -> list[Move]:
    """The moves of a file, of which the first says what to simulate. Empty lines and `#` comments are skipped."""
    if len(data) > MAX_STORY_BYTES:
        raise StoryError(f"a story may have {MAX_STORY_BYTES:,} bytes, and this has more")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise StoryError("this is not a text file in UTF-8; save it again with that encoding") from None
    moves = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                moves.append(parse_move(line, number))
            except StoryError as error:
                raise StoryError(f"line {number}: {error}") from None
    if not moves or moves[0].verb not in OPENINGS:
        raise StoryError("a story begins with what to simulate, such as `raft 3` or `brokers 3`")
    return moves


def as_text(moves: list[Move]) -> str:
    return "".join(f"{move.text}\n" for move in moves)


def shipped_story(name: str) -> bytes:
    if name not in SHIPPED:
        raise StoryError(f"there is no story {quoted(name)}; choose from {', '.join(SHIPPED)}")
    return (_STORIES / f"{name}.txt").read_bytes()
