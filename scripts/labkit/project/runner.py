"""Running one stage, and explaining how it went."""

import contextlib
import shutil
import tempfile
import textwrap
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from labkit.catalog import ROOT, KitError
from labkit.project.catalog import Stage
from labkit.project.client import NoReply
from labkit.project.process import last_lines
from labkit.project.trial import Failed, Trial
from labkit.report import printable

DEFAULT_TIMEOUT = 20.0
_TRANSCRIPT = "transcript.txt"


class Program(NamedTuple):
    command: Sequence[str]
    cwd: Path = Path()


class Outcome(NamedTuple):
    stage: Stage
    seconds: float = 0.0
    problem: str | None = None  # None if it passed
    rule: int | None = None  # the one that was broken
    explanation: str = ""
    listened: bool = False  # the program got as far as taking a connection

    @property
    def passed(self) -> bool:
        return self.problem is None

    def line(self) -> str:
        return (
            f"{self.stage.number:>3}  {self.stage.name:<20}{'ok' if self.passed else 'FAILED':<7}{self.seconds:5.1f} s"
        )


def run_stage(stage: Stage, program: Program, seed: int, timeout: float, out: Path | None = None) -> Outcome:
    """No process or port outlasts this. With `out`, the data, the output and the transcript are kept there."""
    run, started = stage.load(), time.monotonic()
    with _workspace(stage, out) as directory:
        t = Trial(program.command, program.cwd, directory, f"{seed} {stage.name}", timeout)
        with t.cleanup:
            failure = None
            try:
                run(t)
                t.check()
            except Failed as error:
                failure = _root_cause(t, error)
            except Exception:  # a slip in the stage's own code, or a reply of a shape that it did not foresee
                failure = Failed(f"the tester could not go on:\n{traceback.format_exc()}")
            finally:
                t.abort(Failed("the stage is over"))  # for threads that Ctrl-C has left running
        (directory / _TRANSCRIPT).write_text(printable("\n".join(t.transcript.whole())) + "\n", encoding="utf-8")
        seconds = time.monotonic() - started
        if failure is None:
            return Outcome(stage, seconds, listened=True)
        return Outcome(stage, seconds, str(failure), t.rule_in_force, _explain(stage, t, failure), t.has_listened)


def _root_cause(t: Trial, failure: Failed) -> Failed:
    """A connection closes a moment before it is known that the program has died, which is the better thing to say."""
    if isinstance(failure, NoReply):
        try:
            t.pause(0.3)
        except Failed as cause:
            return failure if cause is failure else Failed(f"{cause}; {failure}")
    return failure


def _explain(stage: Stage, t: Trial, failure: Failed) -> str:
    handout = stage.handout.relative_to(ROOT).as_posix() if stage.handout.is_relative_to(ROOT) else stage.handout.name
    parts = {
        f"Rule {t.rule_in_force} of {handout}": textwrap.wrap(stage.rules.get(t.rule_in_force, ""), 116),
        "Problem": str(failure).splitlines(),
    }
    if t.transcript.is_of_a_cluster():
        parts["Around each fault"] = t.transcript.around_faults()
    if failure.about:
        parts[f"What was said about {failure.about}"] = t.transcript.mentions(failure.about)
    parts["The last exchanges"] = t.transcript.last_exchanges(failure.at)
    logs = sorted(t.directory.glob("node-*.log"))
    for log in logs:
        heading = f"The last output of {log.stem.replace('-', ' ')}" if logs[1:] else "The program's last output"
        parts[heading] = last_lines(log, 10 if logs[1:] else 25) or ["(none)"]
    blocks = [f"{heading}:\n" + textwrap.indent("\n".join(lines), "    ") for heading, lines in parts.items() if lines]
    return printable("\n\n".join(blocks))


@contextlib.contextmanager
def _workspace(stage: Stage, out: Path | None) -> Iterator[Path]:
    if out is None:
        with tempfile.TemporaryDirectory(prefix="stage-", ignore_cleanup_errors=True) as scratch:
            yield Path(scratch)
        return
    directory = out.resolve() / stage.handout.stem
    if directory.exists():
        if not (directory / _TRANSCRIPT).exists():
            raise KitError(f"{directory} is not from an earlier run, and would be replaced; name another --out")
        shutil.rmtree(directory)
    directory.mkdir(parents=True)
    (directory / _TRANSCRIPT).touch()
    yield directory
