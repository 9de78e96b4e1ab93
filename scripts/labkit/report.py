"""Results as text, for a terminal, a report file and Gradescope alike."""

import textwrap
from collections.abc import Sequence

from labkit.catalog import Lab
from labkit.runner import Result

_SHORT_TRACE = 12
_MARKS = {"passed": "ok", "failed": "FAILED", "unwritten": "to do"}


def score(results: Sequence[Result]) -> tuple[int, int]:
    return sum(result.points for result in results), sum(result.check.points for result in results)


def describe_lab(lab: Lab, results: Sequence[Result], notes: Sequence[str] = (), whole_trace: bool = False) -> str:
    lines = [f"Lab {lab.number}: {lab.title}", *(f"Note: {note}" for note in notes), ""]
    for result in results:
        line = f"  {_MARKS[result.verdict]:<7}{result.points:>3}/{result.check.points:<4}{result.check.name}"
        lines.append(line + (f"  ({result.detail.partition(': see ')[0]})" if result.verdict == "unwritten" else ""))
    explained: set[str] = set()
    for result in results:
        if result.verdict == "failed" and result.detail not in explained:  # one syntax error fails every check
            explained.add(result.detail)
            lines += ["", f"FAILED {result.check.name}", textwrap.indent(explain(lab, result, whole_trace), "  ")]
        elif result.verdict == "passed" and whole_trace and result.trace:
            lines += ["", "Steps:", *(f"  {step}" for step in result.trace)]
    earned, possible = score(results)
    lines += ["", f"Score: {earned}/{possible}"]
    if not notes and all(result.verdict == "unwritten" for result in results):
        lines.append(f"Nothing is broken: this lab is not written yet. Start with {lab.handout}")
    return printable("\n".join(lines))


def explain(lab: Lab, result: Result, whole_trace: bool = False) -> str:
    """The broken rule, what happened, and the command that replays it."""
    if result.verdict != "failed":
        return result.detail or result.check.rule
    lines = [f"Rule: {result.check.rule}"]
    if steps := result.trace if whole_trace else result.trace[-_SHORT_TRACE:]:
        lines += ["Steps:" if len(steps) == len(result.trace) else "The last steps:", *(f"  {s}" for s in steps)]
    seed = "" if result.seed is None else f" --seeds {result.seed}"
    replay = f"python3 scripts/lab.py check {lab.name} --only {result.check.name}{seed}"
    return printable("\n".join([*lines, f"Problem: {result.detail}", f"Replay: {replay}"]))


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    """Names and messages come from students, and must not steer the instructor's terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
