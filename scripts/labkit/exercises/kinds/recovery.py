"""What survives this torn file? A PartitionLog writes three segments, they are spoiled, and it opens each again.

Every sheet has the same three cases, in any order: a write that stopped, a hole with good batches after it, and damage
in a file whose end is torn too. The first fault is always on a later line of its batch, so whole lines go with it.
"""

import random
import re
from html import escape
from typing import NamedTuple

from labkit.exercises import pictures
from labkit.exercises.question import Answer, Part, Question, first_that_suits
from labkit.exercises.stages import ScratchDisk, append_batches, open_log, scratch_folder
from storage import CorruptLogError, LogConfig
from storage.formats.json_format import JsonBatch
from storage.segment import segment_path

_LAST_LINE = 9
VERDICTS = {"torn": ["torn tail", "cut"], "damaged": ["damage", "corrupt", "corrupted", "refused"]}
_WRONG_CHECKSUM = "wrong crc"
_CUT_SHORT = "end of file"


class File(NamedTuple):
    """A segment as the broker finds it. Line number n, counted from 0, was written for offset `base` + n."""

    base: int
    lines: list[bytes]
    remarks: dict[int, str]  # by line: what a reader could not see for themselves


def draw(chance: random.Random) -> Question:
    cases = [_stopped_write, _hole, _damage]
    chance.shuffle(cases)
    body = pictures.paragraph(
        "A broker starts, and finds these active segments in three partitions. Each was written with consecutive "
        "offsets. A whole line's crc is right unless the margin says otherwise, or the line has zero bytes in it."
    )
    parts = []
    for letter, spoil in zip("XYZ", cases):
        file, later_lines = first_that_suits(lambda: _write(chance))
        explanation = spoil(file, later_lines, chance)
        body += _picture(file, f"File {letter}")
        asks = f"What becomes of file {letter}? Give a word and an offset."
        parts.append(Part(asks, _recover(file), explanation, names=VERDICTS, echoes=["file", letter.lower()]))
    body += pictures.rules(
        'A batch is kept whole or not at all. Its first line says how many more lines "follow", if any do.',
        "Recovery reads from the top, and only the first fault that it meets decides.",
        "A crash explains a file that ends in the middle of a batch, and a line with a run of "
        f"{JsonBatch.SMALLEST_HOLE} or more zero bytes. The file is cut back to the last whole batch before the fault. "
        'Answer "torn", with the offset that the next record will get.',
        'Any other bad line is damage: nothing is cut, and the partition is refused. Answer "damaged", with that '
        "line's offset.",
    )
    return Question("What survives in these files?", body, parts)


def _write(chance: random.Random) -> tuple[File, dict[int, int]] | None:
    """A whole file; and for each line that does not start its batch, the line that does."""
    sizes = [chance.randint(1, 4) for _ in range(4)]
    if sum(sizes) != _LAST_LINE + 1 or sizes[-1] < 3 or max(sizes[1:-1]) < 2:
        return None
    base = chance.randint(10, 990)
    with scratch_folder() as folder:
        with open_log(folder, LogConfig(), ScratchDisk()) as log:
            log.restart_at(base)
            append_batches(log, sizes, chance)
        lines = segment_path(folder, base).read_bytes().splitlines(keepends=True)
    starts = [sum(sizes[:number]) for number in range(len(sizes))]
    later_lines = {line: start for start, size in zip(starts, sizes) for line in range(start + 1, start + size)}
    return File(base, lines, {}), later_lines


def _recover(file: File) -> Answer:
    """What the broker makes of the file."""
    data = b"".join(file.lines)
    with scratch_folder() as folder:
        segment_path(folder, file.base).write_bytes(data)
        try:
            with open_log(folder, LogConfig(), ScratchDisk()) as log:
                return Answer((log.log_end,), "torn")
        except CorruptLogError as error:
            return Answer((file.base + data.count(b"\n", 0, error.position),), "damaged")


# The three cases. Each spoils the file, and returns its explanation.


def _stopped_write(file: File, later_lines: dict[int, int], chance: random.Random) -> str:
    start = file.base + later_lines[_LAST_LINE]
    _stop_early(file, chance)
    return (
        f"The batch that starts at offset {start} never got all its lines, which a crash explains. It goes as a whole, "
        f"with its good lines, so the next record gets {start}."
    )


def _hole(file: File, later_lines: dict[int, int], chance: random.Random) -> str:
    line = _line_in_the_middle(later_lines, chance)
    length = chance.randint(JsonBatch.SMALLEST_HOLE, 30)
    _put_zeros(file, line, length, chance)
    _flip_bit(file, chance.randint(line + 1, _LAST_LINE))
    start = file.base + later_lines[line]
    return (
        f"The first fault is the run of {length} zero bytes at offset {file.base + line}, which a crash explains. The "
        f"file is cut where that line's batch starts, at {start}. All that follows goes too, good or bad."
    )


def _damage(file: File, later_lines: dict[int, int], chance: random.Random) -> str:
    line = _line_in_the_middle(later_lines, chance)
    if chance.random() < 0.5:
        _flip_bit(file, line)
        fault = "a wrong checksum"
    else:
        length = chance.randint(2, JsonBatch.SMALLEST_HOLE - 1)
        _put_zeros(file, line, length, chance)
        fault = f"a run of only {length} zero bytes"
    if chance.random() < 0.5:
        _stop_early(file, chance)
    else:
        _put_zeros(
            file, chance.randint(_LAST_LINE - 1, _LAST_LINE), chance.randint(JsonBatch.SMALLEST_HOLE, 30), chance
        )
    return (
        f"The first fault is {fault} at offset {file.base + line}, which no crash explains. That record may have been "
        "acknowledged, so nothing is cut, even though the end of the file looks torn."
    )


def _line_in_the_middle(later_lines: dict[int, int], chance: random.Random) -> int:
    """A later line of a batch that is neither the first nor the last."""
    return chance.choice([line for line, start in later_lines.items() if 0 < start < later_lines[_LAST_LINE]])


def _stop_early(file: File, chance: random.Random) -> None:
    """The last batch loses its last line: all of it, or only its end."""
    last = file.lines.pop()
    if chance.random() < 0.5:
        file.lines.append(last[: chance.randint(15, len(last) - 10)])
    file.remarks[len(file.lines) - 1] = _CUT_SHORT


def _put_zeros(file: File, line: int, length: int, chance: random.Random) -> None:
    data = file.lines[line]
    start = chance.randint(data.index(b"timestamp"), len(data) - length - 3)
    file.lines[line] = data[:start] + bytes(length) + data[start + length :]


def _flip_bit(file: File, line: int) -> None:
    """The first letter of the value becomes a capital."""
    before, field, value = file.lines[line].partition(b'"value":"')
    file.lines[line] = before + field + value[:1].upper() + value[1:]
    file.remarks[line] = _WRONG_CHECKSUM


def _picture(file: File, caption: str) -> str:
    rows = []
    for number, line in enumerate(file.lines):
        text = escape(line.decode().rstrip("\n"), quote=False)
        text = re.sub("\0+", lambda zeros: f'<span class="zeros">[{len(zeros[0])} zero bytes]</span>', text)
        rows.append([f"<td>{text}</td>", pictures.cell(file.remarks.get(number, ""), "remark")])
    return pictures.table("file", rows, caption)
