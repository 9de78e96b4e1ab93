"""JSON segments as editors save them."""

import re

import pytest

from storage import CorruptLogError, KafkaRecord, segment
from storage.tools.inspect import locate
from tests.storage.logs import everything, fill, offsets, put, snapshot, values

TEXT = '{"offset":0,"timestamp":5,"key":"é","value":"tea"}\n{ "value": "two", "offset": 1 }\n{"offset":4}\n'
RECORDS = [KafkaRecord(0, 5, "é".encode(), b"tea"), KafkaRecord(1, 0, None, b"two"), KafkaRecord(4, 0, None, None)]
SAVED = {
    "plain": TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "BOM": "\ufeff" + TEXT,
    "blank lines": "\n" + TEXT.replace("\n", "  \n\t\n") + " ",
    "no final newline": TEXT.rstrip(),
    "Notepad": "\ufeff" + TEXT.rstrip().replace("\n", "\r\n"),
}


@pytest.fixture
def log_format():
    return "json"


@pytest.fixture
def path(directory):
    directory.mkdir(parents=True)
    return directory / "0000000000.log"


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("style", SAVED)
def test_a_segment_from_an_editor_is_read_and_added_to(open_log, path, style, closed):
    path.write_bytes(SAVED[style].encode())
    if closed:
        path.with_name("0000000005.log").touch()
    with open_log(index_interval=1) as log:
        assert [log.read(offset, 1)[0] for offset in (0, 1, 2)] == RECORDS
        assert locate(log, 1)["stored"].strip() == '{ "value": "two", "offset": 1 }'
        assert locate(log, 2)["stored"].strip() == '{"offset":4}'
        assert log.append(b"new") == 5
    assert everything(open_log())[:-1] == RECORDS


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"])
def test_a_wide_encoding_is_refused_by_name_and_not_cut(open_log, path, encoding, bom):
    path.write_bytes((bom + TEXT).encode(encoding))
    with pytest.raises(CorruptLogError, match=f"{encoding}; save it as UTF-8"):
        open_log()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (TEXT.encode("latin-1"), "not UTF-8"),
        (TEXT.replace("\n", "\r").encode(), "LF or CRLF"),
        (b'{"offset":0,"value":"a"},', "not valid JSON"),
        (b'{"value":"a"}\n', 'no "offset"'),
        (b'{"offset":"0"}\n', "whole number"),
        (b'{"offset":0,"value":5}\n', "in quotes"),
        (b'{"offset":0,"valeu":"a"}\n', "unknown field 'valeu'"),
        (b'{"offset":1}\n{"offset":1}\n', "where 2 or more belongs"),
        (b"[" * 100_000 + b"\n", "nested too deeply"),
        (b'{"offset":' + b"9" * 5000 + b"}\n", "too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_explained_and_nothing_is_changed(open_log, path, data, reason):
    path.write_bytes(data)
    with pytest.raises(CorruptLogError, match=reason):
        open_log()
    assert list(snapshot(path.parent).values()) == [data]


def test_an_edited_line_is_accepted_once_its_checksum_is_removed(open_log, path):
    with open_log() as log:
        put(log, b"a", b"b", b"c")
    path.write_bytes(path.read_bytes().replace(b'"b"', b'"edited"'))
    with pytest.raises(CorruptLogError, match='remove its "crc" field'):
        open_log()
    path.write_bytes(re.sub(rb'(?<="edited"),"crc":"\w+"', b"", path.read_bytes()).replace(b"\n", b"\r\n"))
    assert values(open_log()) == [b"a", b"edited", b"c"]


def test_a_line_deleted_from_the_last_batch_is_not_taken_for_a_torn_tail(open_log, path):
    with open_log() as log:
        put(log, b"a", b"b", b"c")
    first, _, last = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(first + last)
    with pytest.raises(CorruptLogError, match="lines are missing"):
        open_log()


@pytest.mark.parametrize("row", [1, 2])
def test_a_record_can_be_deleted_by_lowering_follow_and_removing_the_state_file(open_log, path, row):
    with open_log() as log:
        put(log, b"a", b"b", b"c")
        log.roll()
    lines = path.read_bytes().splitlines(keepends=True)
    lines[0] = re.sub(rb',"crc":"\w+"', b"", lines[0]).replace(b'"follow":2', b'"follow":1')
    path.write_bytes(b"".join(lines[:row] + lines[row + 1 :]))
    path.with_suffix(".state").unlink()
    assert offsets(open_log()) == [0, 3 - row]


def test_a_hand_written_batch_with_gaps_may_span_two_reads(open_log, path):
    filler = "x" * (segment._CHUNK // 2)
    path.write_text('{"offset":0,"follow":3}\n' + "".join(f'{{"offset":{n},"value":"{filler}"}}\n' for n in (2, 4, 6)))
    assert offsets(open_log()) == [0, 2, 4, 6]


@pytest.mark.parametrize("lengths", [(3, 30, 24), (0, 0, 57)], ids=["into a line", "at a later line"])
def test_an_edit_that_moves_lines_but_keeps_the_size_does_not_mislead_the_index(open_log, path, lengths):
    def save(*lengths):
        path.write_text("".join(f'{{"offset":{n},"value":"{"x" * length}"}}\n' for n, length in enumerate(lengths)))

    save(24, 3, 30)
    with open_log(index_interval=1) as log:
        log.roll()
        fill(log, 1)
    save(*lengths)
    assert [record.offset for record in open_log().read(1)] == [1, 2, 3]
