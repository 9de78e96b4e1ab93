"""Records packed into one run of bytes: the payload of a binary frame, on disk and on the wire.

    count     u32
    columns   u8       which of the optional arrays follow: 1 keys, 2 headers, 4 timestamps
    lengths   i32 a record, for the values; then for the keys; then for the headers. -1 is null.
    times     i64 a record. -1 is "when the broker appended it".
    bytes     all the values, then all the keys, then all the headers

Numbers are big-endian. With all the lengths in one array, `sum` and `min` check a whole batch, so the broker can store
what a producer packed without looking at a single record.
"""

import struct
import sys
from array import array
from collections.abc import Iterable, Sequence
from io import BytesIO

from storage.errors import InvalidRecordError
from storage.record import MAX_BATCH_RECORDS, NO_TIMESTAMP, Headers, Records

_PREFIX = struct.Struct(">IB")
_HEADER_LENGTHS = struct.Struct(">ii")
_KEYS, _HEADERS, _TIMESTAMPS = 1, 2, 4
_NULL = -1


class PackedRecords:
    """A payload whose structure has been checked. Raises InvalidRecordError if `data` is not one."""

    __slots__ = ("data", "timestamps", "_lengths", "_content_start", "_count")

    def __init__(self, data: bytes) -> None:
        if len(data) < _PREFIX.size:
            raise InvalidRecordError("packed records start with a count and a columns byte, and these are missing")
        count, columns = _PREFIX.unpack_from(data)
        if not 1 <= count <= MAX_BATCH_RECORDS or columns > _KEYS | _HEADERS | _TIMESTAMPS:
            raise InvalidRecordError(
                f"packed records need a count from 1 to {MAX_BATCH_RECORDS} and a columns byte below 8, "
                f"not {count} and {columns}"
            )
        self.data = data
        self._count: int = count
        self._content_start = _PREFIX.size
        self._lengths = [
            self._take_array("i") if present else None for present in (True, columns & _KEYS, columns & _HEADERS)
        ]
        self.timestamps = self._take_array("q") if columns & _TIMESTAMPS else None
        sizes = [0 if lengths is None else sum(lengths) + lengths.count(_NULL) for lengths in self._lengths]
        if self._content_start + sum(sizes) != len(data):
            raise InvalidRecordError(
                f"the packed lengths add up to {sum(sizes)} bytes, but {len(data) - self._content_start} follow them"
            )
        if self._lengths[2] is not None:
            self.unpack()  # headers have a structure of their own, and reading them is the way to check it

    def _take_array(self, item_type: str) -> "array[int]":
        end = self._content_start + self._count * array(item_type).itemsize
        if end > len(self.data):
            raise InvalidRecordError(f"{len(self.data)} bytes are too few for {self._count} packed records")
        numbers = unpack_numbers(item_type, self.data[self._content_start : end])
        if min(numbers) < _NULL:
            raise InvalidRecordError(f"a packed length or timestamp is {min(numbers)}; the least allowed is -1")
        self._content_start = end
        return numbers

    def __len__(self) -> int:
        return self._count

    def unpack(self) -> Records:
        content = BytesIO(self.data)
        content.seek(self._content_start)
        values, keys, headers = [None if lengths is None else _cut(content, lengths) for lengths in self._lengths]
        return Records(
            keys or [None] * self._count,
            values or [],
            None if headers is None else [_unpack_headers(blob or b"") for blob in headers],
            None if self.timestamps is None else self.timestamps.tolist(),
        )

    def spans(self, row: int) -> dict[str, tuple[int, int]]:
        """Where in `data` one record's value, key and headers start, and their sizes. Empty ones are left out."""
        found = {}
        column_start = self._content_start
        for name, lengths in zip(("value", "key", "headers"), self._lengths):
            sizes = [max(length, 0) for length in lengths or ()]
            if sizes and sizes[row]:
                found[name] = column_start + sum(sizes[:row]), sizes[row]
            column_start += sum(sizes)
        return found

    def max_timestamp(self, now: int) -> int:
        if self.timestamps is None:
            return now
        return max(max(self.timestamps), now if NO_TIMESTAMP in self.timestamps else 0)


def pack(records: Records) -> bytes:
    """The payload for `records`. A column that says nothing is left out."""
    columns = 0
    blobs = [records.values]
    if records.keys.count(None) < len(records):
        columns |= _KEYS
        blobs.append(records.keys)
    if records.headers is not None and any(records.headers):
        columns |= _HEADERS
        blobs.append(list(map(_pack_headers, records.headers)))
    arrays = [pack_numbers("i", [_NULL if item is None else len(item) for item in column]) for column in blobs]
    if records.timestamps is not None:
        columns |= _TIMESTAMPS
        arrays.append(pack_numbers("q", records.timestamps))
    parts = [_PREFIX.pack(len(records), columns), *arrays]
    for column in blobs:
        parts.extend(filter(None, column))
    return b"".join(parts)


def pack_numbers(item_type: str, numbers: Iterable[int]) -> bytes:
    packed = array(item_type, numbers)
    if sys.byteorder == "little":
        packed.byteswap()
    return packed.tobytes()


def unpack_numbers(item_type: str, data: bytes) -> "array[int]":
    numbers = array(item_type, data)
    if sys.byteorder == "little":
        numbers.byteswap()
    return numbers


def _cut(content: BytesIO, lengths: Sequence[int]) -> list[bytes | None]:
    if _NULL in lengths:
        return [None if length == _NULL else content.read(length) for length in lengths]
    return list(map(content.read, lengths))  # the same, with no Python step for each record


def _pack_headers(headers: Headers) -> bytes:
    """Each header is the length of its name, the length of its value (-1 for null), the name and the value."""
    parts = []
    for name, value in headers:
        encoded = name.encode()
        parts += [_HEADER_LENGTHS.pack(len(encoded), _NULL if value is None else len(value)), encoded, value or b""]
    return b"".join(parts)


def _unpack_headers(blob: bytes) -> Headers:
    headers = []
    position = 0
    while position < len(blob):
        try:
            name_length, value_length = _HEADER_LENGTHS.unpack_from(blob, position)
            name_start = position + _HEADER_LENGTHS.size
            value_start = name_start + name_length
            position = value_start + max(value_length, 0)
            if name_length < 0 or value_length < _NULL or position > len(blob):
                raise InvalidRecordError("a packed header's lengths do not fit its record")
            name = blob[name_start:value_start].decode()
        except (struct.error, UnicodeDecodeError):
            raise InvalidRecordError("a packed header is cut short, or its name is not UTF-8") from None
        headers.append((name, None if value_length == _NULL else blob[value_start:position]))
    return tuple(headers)
