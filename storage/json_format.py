"""The readable segment format: one record a line.

    {"offset":7,"timestamp":1798156800000,"epoch":2,"follow":1,"key":"alice","value":"tea","crc":"5ff1c1a9"}

`crc` is the CRC32 of the bytes before `,"crc"`, so it is checked without parsing. A batch's first line says how many
lines `follow`, and names its producer. A field with its default value is left out.

There are two readers. `_read_carefully` parses line by line, and takes whatever an editor may have saved.
`_read_quickly` gives the same batch for lines exactly as the broker wrote them, and gives up on any other.
"""

import codecs
import json
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any
from zlib import crc32

from storage.batch import Damage, Parsed, StoredBatch
from storage.errors import InvalidRecordError
from storage.packed import PackedRecords
from storage.record import ANONYMOUS, MAX_BATCH_RECORDS, MAX_EPOCH, MAX_NUMBER, NO_PRODUCER, Origin, Records
from storage.record_json import (
    RECORD_FIELDS,
    escape_unprintable,
    loads,
    parse_fetched,
    records_from_json,
    render_content,
)

_CHECKSUM = b',"crc":"%08x"}'
_CHECKSUM_SIZE = len(_CHECKSUM % 0)
_LIMITS = {
    "offset": MAX_NUMBER - 1,
    "epoch": MAX_EPOCH,
    "follow": MAX_BATCH_RECORDS,
    "producer": MAX_NUMBER,
    "producer_epoch": MAX_EPOCH,
    "sequence": MAX_NUMBER,
}
_STORED_FIELDS = RECORD_FIELDS | set(_LIMITS)
_FIRST_LINE = re.compile(
    rb'\{"offset":(\d{1,19}),"timestamp":(\d{1,19})(?:,"epoch":(\d{1,10}))?(?:,"follow":(\d{1,6}))?'
    rb'(?:,"producer":(\d{1,19})(?:,"producer_epoch":(\d{1,10}))?(?:,"sequence":(\d{1,19}))?)?,"key'
)
_LATER_LINE = re.compile(rb'\n\{"offset":(\d{1,19}),"timestamp":(\d{1,19})(?:,"epoch":\d+)?,"key')


class JsonBatch(StoredBatch):
    """`data` is always lines as the broker writes them, even if the file's were written by hand."""

    FORMAT = "json"
    SMALLEST_HOLE = 8  # JSON never holds a zero byte, but one flipped bit turns a space into one
    __slots__ = ()

    @classmethod
    def encode(
        cls, records: Records | PackedRecords, offsets: Sequence[int], epoch: int, origin: Origin, now: int
    ) -> "JsonBatch":
        columns = records.unpack()
        timestamps = columns.timestamps_or(now)
        stamp = f',"epoch":{epoch}' if epoch else ""
        stamps = [stamp] * len(offsets)
        stamps[0] += _batch_fields(len(offsets) - 1, origin)
        texts = [
            f'{{"offset":{offset},"timestamp":{timestamp}{stamp},{key},{value}'
            for offset, timestamp, stamp, key, value in zip(offsets, timestamps, stamps, *render_content(columns))
        ]
        bodies = escape_unprintable("\n".join(texts)).encode().split(b"\n")
        data = b"".join([b'%b,"crc":"%08x"}\n' % (body, crc32(body)) for body in bodies])
        return cls(data, offsets, epoch, origin, max(timestamps))

    @classmethod
    def parse(cls, data: bytes, at_end: bool) -> Parsed:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return Parsed([], 0, Damage(0, 2, "the file is UTF-16; save it as UTF-8"))
        lines = data.split(b"\n")
        unterminated = lines.pop()
        if at_end and _is_whole(unterminated):
            lines.append(unterminated)  # an editor left out the final newline
        batches: list[tuple[int, StoredBatch]] = []
        row = position = 0
        while row < len(lines):
            first = _FIRST_LINE.match(lines[row])
            count = 1 + int(first[4] or 0) if first else 1
            if row + count > len(lines) and not at_end:
                break
            batch = _read_quickly(first, lines[row : row + count], count) if first else None
            if batch is not None:
                size = len(batch.data)
            elif _is_blank(lines[row]):
                count, size = 1, len(lines[row]) + 1
            else:
                found = _read_carefully(lines, row, position)
                if found is None or isinstance(found, Damage):
                    return Parsed(batches, position, found)
                batch, count, size = found
            if batch is not None:
                batches.append((position, batch))
            row += count
            position += size
        return Parsed(batches, min(position, len(data)))

    @classmethod
    def salvage(cls, data: bytes) -> Iterator[StoredBatch | Damage]:
        lines = data.split(b"\n")
        row = position = 0
        while row < len(lines):
            count, size = 1, len(lines[row]) + 1
            if not _is_blank(lines[row]):
                found = _read_carefully(lines, row, position)
                if found is None or isinstance(found, Damage):
                    try:  # its batch is broken, but this line may be whole
                        yield _batch_of([_read_line(lines[row].rpartition(b"\0")[2])], ANONYMOUS)
                    except InvalidRecordError as error:
                        yield Damage(position, min(position + size, len(data)), str(error))
                else:
                    batch, count, size = found
                    yield batch
            row += count
            position += size

    def columns(self) -> Records:
        return parse_fetched(self.data)[1]

    def row_sizes(self) -> list[int]:
        return [len(line) + 1 for line in self.data.split(b"\n")[:-1]]


def fetch_lines(batch: StoredBatch) -> bytes:
    """A batch of either format as the lines of a FETCH reply: the stored lines, less their checksums."""
    if not isinstance(batch, JsonBatch):
        batch = JsonBatch.encode(batch.columns(), batch.offsets, batch.epoch, batch.origin, 0)
    return b"}\n".join([line[:-_CHECKSUM_SIZE] for line in batch.data.split(b"\n")])


def _batch_fields(follow: int, origin: Origin) -> str:
    text = f',"follow":{follow}' if follow else ""
    if origin.producer != NO_PRODUCER:
        text += f',"producer":{origin.producer}'
        text += f',"producer_epoch":{origin.producer_epoch}' if origin.producer_epoch else ""
        text += f',"sequence":{origin.sequence}' if origin.sequence else ""
    return text


def _read_quickly(first: re.Match[bytes], lines: list[bytes], count: int) -> JsonBatch | None:
    if len(lines) < count:
        return None
    for line in lines:
        if not line.endswith(_CHECKSUM % crc32(line[:-_CHECKSUM_SIZE])):
            return None
    data = b"\n".join([*lines, b""])
    offset, timestamp, epoch, _, producer, producer_epoch, sequence = first.groups(b"0")
    offsets, max_timestamp = [int(offset)], int(timestamp)
    if count > 1:
        later = _LATER_LINE.findall(data)
        offsets += [int(pair[0]) for pair in later]
        if len(offsets) < count or not all(map(operator.lt, offsets, offsets[1:])):
            return None
        max_timestamp = max(max_timestamp, *map(int, {pair[1] for pair in later}))
    origin = ANONYMOUS if first[5] is None else Origin(int(producer), int(producer_epoch), int(sequence))
    return JsonBatch(data, offsets, int(epoch), origin, max_timestamp)


def _read_carefully(lines: list[bytes], row: int, position: int) -> tuple[JsonBatch, int, int] | Damage | None:
    """The batch that starts at `lines[row]`, with the lines and bytes that it takes. None if the lines run out first."""
    items: list[dict[str, Any]] = []
    size = 0
    for last_row in range(row, len(lines)):
        line = lines[last_row]
        start, size = position + size, size + len(line) + 1
        if _is_blank(line):
            continue
        try:
            item = _read_line(line)
            if items and item["offset"] <= items[-1]["offset"]:
                raise InvalidRecordError(f"offset {item['offset']} comes after {items[-1]['offset']}")
            if items and (item.get("epoch") != items[0].get("epoch") or "follow" in item or "producer" in item):
                raise InvalidRecordError(f'the batch at offset {items[0]["offset"]} has fewer lines than its "follow"')
        except InvalidRecordError as error:
            return Damage(start, position + size, str(error))
        items.append(item)
        if len(items) > items[0].get("follow", 0):
            origin = Origin(*(items[0].get(name, default) for name, default in zip(Origin._fields, ANONYMOUS)))
            return _batch_of(items, origin), last_row + 1 - row, size
    if items[-1]["offset"] - items[0]["offset"] >= len(items):  # a crash takes lines from the end, never the middle
        return Damage(position, position + len(lines[row]), 'lines are missing from a batch; see its "follow"')
    return None


def _batch_of(items: list[dict[str, Any]], origin: Origin) -> JsonBatch:
    offsets = [item["offset"] for item in items]
    return JsonBatch.encode(records_from_json(items, _STORED_FIELDS), offsets, items[0].get("epoch", 0), origin, 0)


def _read_line(line: bytes) -> dict[str, Any]:
    line = line.removeprefix(codecs.BOM_UTF8).strip()
    item = loads(line)
    if isinstance(item, dict) and "crc" in item:
        if not line.endswith(_CHECKSUM % crc32(line[:-_CHECKSUM_SIZE])):
            raise InvalidRecordError(
                'the line does not match its checksum (to keep a line that you edited, remove its "crc" field)'
            )
        del item["crc"]
    records_from_json([item], _STORED_FIELDS)
    if "offset" not in item:
        raise InvalidRecordError('the line has no "offset"')
    for name, limit in _LIMITS.items():
        if type(item.get(name, 0)) is not int or not 0 <= item.get(name, 0) <= limit:
            raise InvalidRecordError(f'"{name}" must be a whole number from 0 to {limit}')
    return dict(item)


def _is_blank(line: bytes) -> bool:
    return not line.removeprefix(codecs.BOM_UTF8).strip()


def _is_whole(line: bytes) -> bool:
    """Whether a last line without a newline is complete. No shorter piece of one of our lines is valid JSON."""
    try:
        return _is_blank(line) or isinstance(json.loads(line.removeprefix(codecs.BOM_UTF8).decode("latin-1")), dict)
    except (ValueError, RecursionError):
        return False
