"""The lines of a file as people save it: any line ends, with or without a BOM, UTF-8 or UTF-16."""

import codecs
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from client.console.common import ConsoleError

MAX_LINE_BYTES = 64 << 20
_WITH_BOM = ("utf-8-sig", "utf-16", "utf-32")  # what `json.detect_encoding` calls input that starts with a BOM
_DOS_END_OF_FILE = b"\x1a"


def read_chunks(source: Any) -> Iterator[bytes]:
    """Whatever a binary file has ready each time, so that a line from a slow pipe does not wait for the next."""
    return iter(lambda: source.read1(1 << 16), b"")


def read_lines(chunks: Iterable[bytes], encoding: str | None = None) -> Iterator[list[bytes]]:
    """The lines that each chunk completes, without their ends. Bytes in no known encoding stay as they are."""
    partial = bytearray()  # the line whose end has not come yet
    line_end = None  # LF or CR, once the first one has been seen
    count = 0
    for chunk in _as_utf8(iter(chunks), encoding):
        searched = max(0, len(partial) - 1)  # all but the last byte, which may be a CR
        partial += chunk
        line_end = line_end or _line_end_in(partial[searched:])
        end = partial.rfind(line_end, searched) if line_end else -1
        if end >= 0:
            lines = [_trimmed(line) for line in bytes(partial[:end]).split(line_end)]
            del partial[: end + 1]
            count += len(lines)
            yield lines
        if len(partial) > MAX_LINE_BYTES:
            raise ConsoleError(f"line {count + 1} is over {MAX_LINE_BYTES >> 20} MiB long; is this a text file?")
    if partial.removeprefix(codecs.BOM_UTF8) not in (b"", _DOS_END_OF_FILE):
        yield [_trimmed(bytes(partial))]


def _line_end_in(text: bytearray) -> bytes | None:
    """LF, unless there is none and a CR has text after it, as in what Excel for Mac saves."""
    if b"\n" in text:
        return b"\n"
    return b"\r" if b"\r" in text.rstrip(b"\r") else None


def _trimmed(line: bytes) -> bytes:
    return line.strip(b"\n").rstrip(b"\r").removeprefix(codecs.BOM_UTF8)  # files joined by `cat` have a BOM each


def _as_utf8(chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """The chunks, converted from the encoding that a BOM names, or else from `encoding`, or else from UTF-16."""
    start = b""
    while len(start) < 4 and not start.endswith(b"\n") and (chunk := next(chunks, b"")):
        start += chunk
    detected = json.detect_encoding(start)
    # Without a BOM, a guess of UTF-32 is not believed, since any input that starts with zeros gets it.
    if detected in _WITH_BOM or (encoding is None and detected.startswith("utf-16")):
        encoding = detected
    if encoding is None or detected == "utf-8-sig":
        yield from chain([start], chunks)
        return
    try:
        yield from map(str.encode, codecs.iterdecode(chain([start], chunks), encoding))
    except UnicodeError as error:
        raise ConsoleError(f"the input is not valid {encoding} ({error}); name its encoding with --encoding") from None
