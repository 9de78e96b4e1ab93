"""The pieces from which a message's layout is declared. Each reads its value from bytes, and writes it back.

Numbers are big-endian. A string, a run of bytes or an array has its length in front, and a length of -1 is null.
Nothing on the wire names a field, so both sides must agree on the version of the layout.

A Kind never changes once it is made, so every connection's thread uses the same ones.
"""

import struct
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]

MAX_ITEMS = 20_000  # in all the arrays of one message, since an item of two bytes can take a hundred in memory


class MalformedError(Exception):
    """The bytes do not fit the layout. It is raised and caught on the connection's thread."""


@dataclass
class Reader:
    """One message's bytes, and how far they have been read. Only the connection's thread that made it uses it."""

    data: bytes
    position: int = 0
    items_left: int = MAX_ITEMS

    def take(self, size: int) -> bytes:
        start, self.position = self.position, self.position + size
        if size < 0 or self.position > len(self.data):
            raise MalformedError("a length does not fit the message")
        return self.data[start : self.position]


class Kind(ABC):
    """A type of the wire protocol: how one value is read and written, in a given version. Any thread may use one."""

    @abstractmethod
    def read(self, reader: Reader, version: int) -> Any: ...

    @abstractmethod
    def write(self, value: Any, version: int, parts: list[bytes]) -> None: ...

    def decode(self, data: bytes, version: int = 0) -> Any:
        """Bytes left over are ignored, as Kafka ignores them."""
        return self.read(Reader(data), version)

    def encode(self, value: Any, version: int = 0) -> bytes:
        parts: list[bytes] = []
        self.write(value, version, parts)
        return b"".join(parts)


class Fixed(Kind):
    """A number or a boolean of a fixed size, given by its code in the `struct` module."""

    def __init__(self, code: str) -> None:
        self.format = struct.Struct(code)

    def read(self, reader: Reader, version: int) -> Any:
        return self.format.unpack(reader.take(self.format.size))[0]

    def write(self, value: Any, version: int, parts: list[bytes]) -> None:
        parts.append(self.format.pack(value))


BOOL, INT8, INT16, INT32, INT64 = map(Fixed, (">?", ">b", ">h", ">i", ">q"))


@dataclass
class Bytes(Kind):
    """A run of bytes, with its length in front."""

    nullable: bool = False
    length = INT32

    def read(self, reader: Reader, version: int) -> Any:
        size = self.length.read(reader, version)
        return None if size == -1 and self.nullable else reader.take(size)

    def write(self, value: Any, version: int, parts: list[bytes]) -> None:
        self.length.write(-1 if value is None else len(value), version, parts)
        parts.append(value or b"")


class String(Bytes):
    """Text in UTF-8, with a shorter length in front than Bytes has."""

    length = INT16

    def read(self, reader: Reader, version: int) -> Any:
        data = super().read(reader, version)
        try:
            return None if data is None else data.decode()
        except UnicodeDecodeError:
            raise MalformedError("a string is not UTF-8") from None

    def write(self, value: Any, version: int, parts: list[bytes]) -> None:
        super().write(None if value is None else value.encode(), version, parts)


BYTES, NULLABLE_BYTES, STRING, NULLABLE_STRING = Bytes(), Bytes(nullable=True), String(), String(nullable=True)


@dataclass
class Array(Kind):
    """A count, and then that many items of one kind. Its value is a list."""

    item: Kind
    nullable: bool = False

    def read(self, reader: Reader, version: int) -> Any:
        count = INT32.read(reader, version)
        if count == -1 and self.nullable:
            return None
        if not 0 <= count <= reader.items_left:
            raise MalformedError(f"its arrays must hold 0 to {MAX_ITEMS} items in all")
        reader.items_left -= count
        return [self.item.read(reader, version) for _ in range(count)]

    def write(self, value: Any, version: int, parts: list[bytes]) -> None:
        INT32.write(-1 if value is None else len(value), version, parts)
        for item in value or ():
            self.item.write(item, version, parts)


@dataclass
class Default(Kind):
    """A field that a handler may leave out, and that is on the wire only from version `since` on."""

    kind: Kind
    value: Any
    since: int = 0

    def read(self, reader: Reader, version: int) -> Any:
        return self.kind.read(reader, version) if version >= self.since else self.value

    def write(self, value: Any, version: int, parts: list[bytes]) -> None:
        if version >= self.since:
            self.kind.write(value, version, parts)


class Struct(Kind):
    """Fields in the order given. Its value is a dict."""

    def __init__(self, **fields: Kind) -> None:
        self.fields = fields

    def read(self, reader: Reader, version: int) -> Any:
        return {name: kind.read(reader, version) for name, kind in self.fields.items()}

    def write(self, value: Any, version: int, parts: list[bytes]) -> None:
        for name, kind in self.fields.items():
            kind.write(value.get(name, kind.value) if isinstance(kind, Default) else value[name], version, parts)


def rows(**fields: Kind) -> Array:
    return Array(Struct(**fields))
