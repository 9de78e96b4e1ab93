"""What the tools share: connecting, tables, and the progress line."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from client.admin import MiniKafkaAdmin
from client.arguments import Kind


class ConsoleError(Exception):
    """A problem that one line explains."""


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def typed(kind: Kind) -> Callable[[str], Any]:
    """An argparse type that accepts just what the protocol does."""

    def convert(word: str) -> Any:
        try:
            return kind.from_text(word)
        except ValueError:
            raise argparse.ArgumentTypeError(f"must be {kind.expected}, not {word!r}") from None

    return convert


def separator(word: str) -> bytes:
    """A tab is hard to type in most shells, so \\t and tab stand for it."""
    if not word:
        raise argparse.ArgumentTypeError("must not be empty")
    return b"\t" if word in ("\\t", "tab") else word.encode(errors="surrogateescape")


def read_token(options: argparse.Namespace) -> str | None:
    if options.token_file is None:
        return None
    try:
        with open(options.token_file, "rb") as file:
            data = file.read(65536)
        token = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise ConsoleError(f"cannot read the token file {options.token_file}: {error}") from None
    if not token:
        raise ConsoleError(f"the token file {options.token_file} is empty; copy the broker's")
    return token


def connecting(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments that all three clients take."""
    return {"bootstrap": options.bootstrap, "protocol": options.protocol, "token": read_token(options)}


def open_admin(options: argparse.Namespace) -> MiniKafkaAdmin:
    return MiniKafkaAdmin(**connecting(options), retry_timeout=options.timeout)


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = [list(titles), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "-"
    return "-" if value is None else str(value)


class Progress:
    """One line on standard error that rewrites itself. It appears only on a terminal, and only if the work lasts."""

    def __init__(self, verb: str, wanted: bool) -> None:
        self._verb = verb
        self._wanted = wanted and sys.stderr.isatty()
        self._started = self._shown_at = time.monotonic()
        self._width = 0

    def show(self, count: int) -> None:
        now = time.monotonic()
        if self._wanted and now - self._shown_at >= 0.25:
            text = f"{self._verb} {counted(count, 'record')} ({count / (now - self._started):,.0f} a second)"
            print("\r" + text.ljust(self._width), end="", file=sys.stderr, flush=True)
            self._shown_at, self._width = now, len(text)

    def clear(self) -> None:
        if self._width:
            print("\r" + " " * self._width + "\r", end="", file=sys.stderr, flush=True)
            self._width = 0
