"""The lines of a file as people save it: any line ends, with or without a BOM, UTF-8 or UTF-16."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from client.console.common import ConsoleError

MAX_LINE_BYTES = 64 << 20
_MARKS = {  # the longer ones first: UTF-32's starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: None,
}
_DOS_END_OF_FILE = b"\x1a"


def read_chunks(source: Any) -> Iterator[bytes]:
    """Whatever a binary file has ready each time, so that a line from a slow pipe does not wait for the next."""
    return iter(lambda: source.read1(1 << 16), b"")


def read_lines(chunks: Iterable[bytes], encoding: str | None = None) -> Iterator[list[bytes]]:
    """The lines that each chunk completes, without their ends. Bytes in no known encoding stay as they are."""
    partial = bytearray()
    line_end = None
    count = 0
    for chunk in _as_utf8(iter(chunks), encoding):
        searched = max(0, len(partial) - 1)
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
    start = b""
    while len(start) < 4 and not start.endswith(b"\n") and (chunk := next(chunks, b"")):
        start += chunk
    encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), encoding or _unmarked(start))
    if encoding is None:
        yield from chain([start], chunks)
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in chain([start], chunks):
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise ConsoleError(f"the input is not valid {encoding} ({error}); name its encoding with --encoding") from None


def _unmarked(start: bytes) -> str | None:
    """UTF-16 without a BOM gives itself away: in Latin script, every other byte is a NUL."""
    sample = start[:4096]
    for name, high, low in (("utf-16-le", sample[1::2], sample[0::2]), ("utf-16-be", sample[0::2], sample[1::2])):
        if len(sample) >= 4 and high.count(0) > max(len(high) // 2, 10 * low.count(0)):
            return name
    return None
