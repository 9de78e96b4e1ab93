import codecs
import random

import pytest

from client.console.common import ConsoleError
from client.console.lines import read_lines
from tests.client.samples import split_anywhere

LINES = ["café", "", " 日本\u2028x\t", "last"]


def lines_of(*chunks, encoding=None):
    return [line for group in read_lines(chunks, encoding) for line in group]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_gives_the_same_lines_however_it_was_saved_and_arrives(encoding, line_end):
    rng = random.Random(1)
    for ending in ("", line_end, line_end + "\x1a"):
        data = (line_end.join(LINES) + ending).encode(encoding)
        for chunks in [[data], *(split_anywhere(rng, data) for _ in range(20))]:
            assert lines_of(*chunks) == [line.encode() for line in LINES]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_is_recognised_without_its_mark(encoding):
    assert lines_of("one\r\ncafé\r\n".encode(encoding)) == [b"one", "café".encode()]


def test_other_bytes_stay_as_they_are_unless_an_encoding_is_named():
    assert lines_of(b"caf\xe9\n\0\xff\n") == [b"caf\xe9", b"\0\xff"]
    assert lines_of(b"caf\xe9\n", encoding="cp1252") == ["café".encode()]


def test_zeros_at_the_start_are_not_taken_for_utf32():
    assert lines_of(bytes(8) + b"a\n") == [bytes(8) + b"a"]


def test_an_empty_file_has_no_lines():
    assert lines_of() == lines_of(codecs.BOM_UTF8) == lines_of(codecs.BOM_UTF16_LE) == []


def test_a_line_is_handed_on_without_waiting_for_more_input():
    def slow_pipe():
        yield b"a\n"
        raise AssertionError("read too far")

    assert next(read_lines(slow_pipe())) == [b"a"]


def test_utf16_that_is_cut_short_is_an_error():
    with pytest.raises(ConsoleError, match="not valid utf-16"):
        lines_of("one\ntwo".encode("utf-16")[:-1])
