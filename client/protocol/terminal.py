"""From what netcat, telnet, PuTTY and PowerShell really send, to clean lines of text.

TelnetFilter  takes telnet's commands out of the stream, and answers them
LineReader    cuts the stream into lines, in bounded memory
clean_line    applies backspaces, and explains what cannot be used
"""

import re
from collections import deque
from collections.abc import Iterator

from client.errors import MiniKafkaError, bad_request
from client.protocol.messages import Close, Raw, Refusal

IAC = b"\xff"  # telnet's "a command follows" (RFC 854). UTF-8 never has this byte.
WILL, WONT, DO, DONT = b"\xfb", b"\xfc", b"\xfd", b"\xfe"
CTRL_D = b"\x04"
BOM = b"\xef\xbb\xbf"

_TELNET_COMMAND = re.compile(rb"(\xff(?:[\xfb-\xfe].|\xfa[^\n]{0,64}?\xff\xf0|[\xec-\xf9\xff]))", re.DOTALL)
_UNFINISHED_COMMAND = re.compile(rb"\xff(?:[\xfb-\xfe]|\xfa[^\n]{0,65})?\Z")
_TYPED_AS = {b"\xff\xec": CTRL_D, b"\xff\xf7": b"\b", b"\xff\xff": IAC}
_DROP_THE_LINE = (b"\xff\xf4", b"\xff\xf8")  # Ctrl-C, and "erase line"
_CONTROL = bytes([*range(0x09), *range(0x0A, 0x20), 0x7F])  # all but the tab
_BACKSPACE = re.compile(rb"[\x08\x7f]")
_WEB_REQUEST = re.compile(rb"(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) /|[A-Z]+ \S+ HTTP/\d\.\d\r?\Z|\x16\x03")


class DropLine:
    """The user gave up the line they were typing."""


class WebRequest:
    """The other end speaks HTTP or TLS."""


class TelnetFilter:
    def __init__(self) -> None:
        self._held = b""  # the start of something whose end is in the next chunk

    def split(self, chunk: bytes) -> Iterator[bytes | Raw | DropLine]:
        """The text in `chunk`, and in their places whatever its commands call for."""
        chunk, self._held = self._held + chunk, b""
        position = 0
        while (start := chunk.find(IAC, position)) >= 0:
            yield chunk[position:start]
            if match := _TELNET_COMMAND.match(chunk, start):
                yield self._answer(match[0])
                position = match.end()
            elif _UNFINISHED_COMMAND.match(chunk, start):
                self._held = chunk[start:]
                return
            else:
                yield IAC  # not telnet after all, so the line will be refused as not UTF-8
                position = start + 1
        yield chunk[position:]

    @staticmethod
    def _answer(command: bytes) -> bytes | Raw | DropLine:
        verb, option = command[1:2], command[2:]
        if verb == DO:  # after Ctrl-C, telnet asks DO TIMING-MARK and hides all output until it hears back
            return Raw(IAC + WONT + option)
        if verb == WILL:
            return Raw(IAC + DONT + option)
        return DropLine() if command in _DROP_THE_LINE else _TYPED_AS.get(command, b"")


class LineReader:
    """Gives the same lines and events however the bytes were split on their way."""

    def __init__(self) -> None:
        self._telnet = TelnetFilter()
        self._chunks: deque[bytes] = deque()
        self._ready: deque[bytes | Refusal | Raw | Close] = deque()
        self._partial = bytearray()
        self._discarding = False  # the rest of a line that has been refused already
        self._after_return = False

    def feed(self, data: bytes | memoryview) -> None:
        self._chunks.append(bytes(data))

    def next_line(self, limit: int) -> bytes | Refusal | Raw | Close | WebRequest | None:
        while not self._ready:
            if len(self._partial) > limit or self._partial.startswith((CTRL_D, b"\x16\x03")):
                # No need to wait for this line's end, and with Ctrl-D or a TLS greeting there will be none.
                self._ready.append(bytes(self._partial))
                self._partial.clear()
                self._discarding = True
            elif self._chunks:
                self._take(self._chunks.popleft())
            else:
                return None
        line = self._ready.popleft()
        if not isinstance(line, bytes):
            return line
        if line[:1] == CTRL_D:
            return Close()
        if _WEB_REQUEST.match(line):  # before the length, or a long URL would smuggle the request's body in
            return WebRequest()
        if len(line) > limit:
            message = (
                f"the line is longer than this broker's limit of {limit} bytes, and was dropped; send less at once"
            )
            return Refusal(MiniKafkaError("TOO_LARGE", message))
        return line

    def _take(self, chunk: bytes) -> None:
        if not chunk:
            self._end_input()
            return
        for piece in self._telnet.split(chunk):
            if isinstance(piece, bytes):
                self._add_text(piece)
            elif isinstance(piece, Raw):
                self._ready.append(piece)
            else:
                self._partial.clear()
                self._discarding = False

    def _add_text(self, text: bytes) -> None:
        if b"\0" in text:  # telnet may end a line with CR NUL
            if self._after_return and text[0] == 0:
                text = b"\n" + text[1:]
            text = text.replace(b"\r\0", b"\r\n")
        if text:
            self._after_return = text.endswith(b"\r")
        *lines, unfinished = text.split(b"\n") if b"\n" in text else [text]
        if lines:
            lines[0] = b"" if self._discarding else b"".join((self._partial, lines[0]))
            self._partial.clear()
            self._discarding = False
            self._ready.extend(filter(None, lines))
        if not self._discarding:
            self._partial += unfinished

    def _end_input(self) -> None:
        # A client that dies in mid-line may have sent half a value, so what is left is never run.
        if not _is_silent(bytes(self._partial).removeprefix(BOM).rstrip(b"\r")):
            self._ready.append(Refusal(bad_request("the last line has no newline, so it was not run; end it with one")))
        self._partial.clear()
        self._ready.append(Close())


def _is_silent(line: bytes) -> bool:
    return line.lstrip(b" \t")[:1] in (b"", b"#")


def clean_line(line: bytes) -> str | None:
    """The text of a line, or None for a blank line or a comment. Raises BAD_REQUEST with the likely cause."""
    line = line.rstrip(b"\r").removeprefix(BOM)
    has_controls = len(line.translate(None, _CONTROL)) < len(line)
    if has_controls and len(line) <= 65536:  # nobody types more, and a million backspaces would hold up every client
        line = _apply_backspaces(line)
    if _is_silent(line):
        return None
    if has_controls:
        _refuse_controls(line)
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        raise bad_request(
            f"the line is not UTF-8 (byte 0x{line[error.start]:02X} at position {error.start + 1}); set your terminal "
            "or file to UTF-8 (on Windows: chcp 65001), or send raw bytes as value_b64 in PRODUCE_BATCH"
        ) from None


def _apply_backspaces(line: bytes) -> bytes:
    first, *pieces = _BACKSPACE.split(line)
    kept = bytearray(first)
    for piece in pieces:
        while kept and kept.pop() & 0xC0 == 0x80:  # a character is a first byte and its continuation bytes
            pass
        kept += piece
    return bytes(kept)


def _refuse_controls(line: bytes) -> None:
    if b"\x1b" in line:
        raise bad_request(
            "the line holds an escape sequence, as the arrow keys send; type it again without them, or use "
            "python3 -m client shell, which has line editing"
        )
    if b"\0" in line:
        raise bad_request("the line holds NUL bytes, as UTF-16 text does; send UTF-8")
    for byte in _CONTROL:
        if byte in line:
            raise bad_request(
                f"the line holds the control character 0x{byte:02X}; end lines with LF or CRLF, and to store such a "
                f'character write the value as a JSON string, like "\\u{byte:04x}"'
            )
