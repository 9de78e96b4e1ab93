"""The kinds of argument a command can have. A kind reads a typed word, checks a JSON value, and writes a word.

A kind raises ValueError for what it does not accept. `Argument` words the error, so that all read alike.
"""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from enum import Enum, auto
from typing import Any

from client.errors import MiniKafkaError, bad_request, quoted
from storage.record import MAX_NUMBER

MAX_WORD_LENGTH = 1000
MAX_LIST_LENGTH = 20_000


class Kind:
    expected = "anything"  # completes the sentence "<argument> must be ..."
    keywords: tuple[str, ...] = ()
    code = "BAD_REQUEST"

    def check(self, value: Any) -> Any:
        """The value that a handler gets, from what a binary frame or a caller gave."""
        return value

    def from_text(self, word: str) -> Any:
        return self.check(word)

    def to_text(self, value: Any) -> str:
        return str(value)


class Word(Kind):
    """A name. The broker decides whether it is a good one."""

    _PLAIN = re.compile(r"[^\x00-\x20\x7f=]+")

    def __init__(self, expected: str, code: str = "BAD_REQUEST") -> None:
        self.expected = expected
        self.code = code

    def check(self, value: Any) -> Any:
        if not isinstance(value, str) or len(value) > MAX_WORD_LENGTH:
            raise ValueError
        value.encode()  # JSON can spell half a surrogate pair, which no file name or reply can hold
        return value

    def to_text(self, value: Any) -> str:
        if not self._PLAIN.fullmatch(value):  # a space would start another argument, and a newline another command
            raise ValueError
        return str(value)


class Number(Kind):
    """A whole number, or one of some keywords. A `capped` one is an upper limit, so asking for more is no mistake."""

    def __init__(self, least: int = 0, most: int = MAX_NUMBER, *keywords: str, capped: bool = False) -> None:
        self.least, self.most, self.keywords, self.capped = least, most, keywords, capped
        limits = f"from {least} up" if capped or most == MAX_NUMBER else f"from {least} to {most}"
        self.expected = " or ".join([f"a whole number {limits}", *keywords])

    def check(self, value: Any) -> Any:
        if type(value) is int:  # not isinstance: True is an int too
            if value < self.least or (value > self.most and not self.capped):
                raise ValueError
            return value if value <= self.most else self.most
        if isinstance(value, str) and value.lower() in self.keywords:
            return value.lower()
        raise ValueError

    def from_text(self, word: str) -> Any:
        # int() alone would take "1_0" and "٣", and spend quadratic time on a megabyte of digits.
        return self.check(int(word) if len(word) <= 20 and word.isascii() and word.isdigit() else word)


class Choice(Kind):
    def __init__(self, *keywords: str) -> None:
        self.keywords = keywords
        self.expected = " or ".join(keywords)

    def check(self, value: Any) -> Any:
        keyword = str(value).lower() if isinstance(value, str | int) else None
        if keyword not in self.keywords:
            raise ValueError
        return keyword


class Flag(Choice):
    def __init__(self) -> None:
        super().__init__("true", "false")

    def check(self, value: Any) -> Any:
        return super().check(value) == "true"

    def to_text(self, value: Any) -> str:
        return "true" if value else "false"


class Time(Number):
    """Milliseconds since 1970. Read by hand because `fromisoformat` takes different forms in each Python version."""

    _ISO = re.compile(
        r"(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?(?:Z|([+-])(\d\d)(?::?([0-5]\d))?)?)?",
        re.ASCII | re.IGNORECASE,
    )

    def __init__(self) -> None:
        super().__init__()
        self.expected = "milliseconds since 1970, or a time like 2027-01-31T09:30:00Z"

    def check(self, value: Any) -> Any:
        match = self._ISO.fullmatch(value) if isinstance(value, str) else None
        if match is None:
            return super().check(value)
        year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
        fraction, sign, zone_hours, zone_minutes = match.groups()[6:]
        shift = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0))
        moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone(-shift if sign == "-" else shift))
        return max(0, int(moment.timestamp()) * 1000 + int((fraction or "").ljust(3, "0")[:3]))


class Joined(Kind):
    """Several values in one word, with a separator between them. In JSON they are an array."""

    def __init__(self, separator: str, expected: str) -> None:
        self.separator = separator
        self.expected = expected

    def kinds(self, count: int) -> list[Kind]:
        """The kind of each of `count` parts."""
        raise NotImplementedError

    def collect(self, parts: list[Any]) -> Any:
        return parts

    def check(self, value: Any) -> Any:
        if not isinstance(value, list | tuple) or "" in value:
            raise ValueError
        return self.collect([kind.check(part) for kind, part in zip(self.kinds(len(value)), value)])

    def from_text(self, word: str) -> Any:
        words = word.split(self.separator, MAX_LIST_LENGTH)
        if "" in words:
            raise ValueError
        return self.collect([kind.from_text(part) for kind, part in zip(self.kinds(len(words)), words)])

    def to_text(self, value: Any) -> str:
        words = [kind.to_text(part) for kind, part in zip(self.kinds(len(value)), value)]
        if any(self.separator in word for word in words):
            raise ValueError
        return self.separator.join(words)


class ListOf(Joined):
    def __init__(self, item: Kind, expected: str) -> None:
        super().__init__(",", f"{expected}, with commas but no spaces between them (at most {MAX_LIST_LENGTH})")
        self.item = item

    def kinds(self, count: int) -> list[Kind]:
        if not 1 <= count <= MAX_LIST_LENGTH:
            raise ValueError
        return [self.item] * count


class TupleOf(Joined):
    def __init__(self, *parts: Kind, expected: str = "") -> None:
        super().__init__(":", expected or f"{len(parts)} values with colons between them")
        self.parts = list(parts)

    def kinds(self, count: int) -> list[Kind]:
        if count != len(self.parts):
            raise ValueError
        return self.parts

    def collect(self, parts: list[Any]) -> Any:
        return tuple(parts)


class JsonObject(Kind):
    expected = "a JSON object"

    def check(self, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError
        return value


class Token(Kind):
    """A secret. It may hold spaces and `=`, and an error never repeats it."""

    def check(self, value: Any) -> Any:
        if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
            raise bad_request("a token must be one line of printable text")
        return value.strip()


class Content(Kind):
    """A key, a value or a batch. Each codec has its own way to carry these, so they never pass through JSON."""

    def __init__(self, expected: str) -> None:
        self.expected = expected


BYTES = Content("a word or a JSON string")
RECORDS = Content("a JSON array of records")


class Place(Enum):
    """Where an argument stands in a typed line."""

    REQUIRED = auto()  # by position
    OPTIONAL = auto()  # by position, or as name=value
    NAMED = auto()  # only as name=value
    REST = auto()  # whatever is left of the line


@dataclass(frozen=True, slots=True, eq=False)
class Argument:
    place: Place
    name: str
    kind: Kind
    help: str
    default: Any = None

    @property
    def usage(self) -> str:
        keywords = "|".join(self.kind.keywords)
        if self.place is Place.NAMED:
            return f"{self.name}={keywords}"
        if self.place is Place.REST:
            return f"<{self.name}...>"
        label = keywords if isinstance(self.kind, Choice) else "|".join([self.name, *self.kind.keywords])
        return f"<{label}>" if self.place is Place.REQUIRED else f"[{label}]"

    def check(self, value: Any) -> Any:
        try:
            return self.kind.check(value)
        except ValueError:
            raise self._refuse(value) from None

    def from_text(self, word: str) -> Any:
        try:
            return self.kind.from_text(word)
        except ValueError:
            raise self._refuse(word) from None

    def to_text(self, value: Any) -> str:
        try:
            return self.kind.to_text(value)
        except ValueError:
            raise self._refuse(value) from None

    def _refuse(self, value: Any) -> MiniKafkaError:
        return MiniKafkaError(self.kind.code, f"{self.name} must be {self.kind.expected}, not {quoted(value)}")


def required(name: str, kind: Kind, help: str) -> Argument:
    return Argument(Place.REQUIRED, name, kind, help)


def optional(name: str, kind: Kind, help: str, default: Any = None) -> Argument:
    return Argument(Place.OPTIONAL, name, kind, help, default)


def named(name: str, kind: Kind, help: str, default: Any = None) -> Argument:
    return Argument(Place.NAMED, name, kind, help, default)


def rest(name: str, kind: Kind, help: str) -> Argument:
    return Argument(Place.REST, name, kind, help)
