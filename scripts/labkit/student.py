"""What the kit does inside a starter: checking the work on one lab, and running a program on it."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from labkit import outside, tree, unwritten
from labkit.catalog import ROOT, Check, KitError, Lab
from labkit.runner import Result, Settings
from labkit.workspace import Workspace


class Checked(NamedTuple):
    """One lab's results, the notes on its files that the grader would make too, and advice for the student."""

    results: list[Result]
    notes: Sequence[str] = ()
    advice: Sequence[str] = ()


def check_lab(workspace: Workspace, lab: Lab, checks: Sequence[Check], settings: Settings) -> Checked:
    """Check the student's work as the grader will, and note whether the broker may now run it."""
    advice = []
    try:
        outside.save_broker_data([lab], ROOT)
    except KitError as error:  # which must not keep the other labs from being checked
        advice.append(f"This score is for the copy that you had already: {error}.")
    work = workspace.work_on(lab)
    results = tree.check_files(lab, work.files, workspace.code_around(lab), checks, settings)
    passed = all(result.verdict == "passed" for result in results)
    if not passed and (others := workspace.stand_ins(lab)):
        advice.append(
            f"This starter borrows nothing, so these checks ran on your own code for the other labs too "
            f"({', '.join(other.name for other in others)}). Grading uses working code for those, and may give more."
        )
    if workspace.can_borrow(lab) and not passed:
        workspace.record(lab, None)
        results = [_replayed_on_own_code(lab, result) for result in results]
        if workspace.has_begun(lab):
            advice.append(f"The broker borrows this lab until it passes. To run yours: {_try(lab)}")
    elif workspace.can_borrow(lab) and list(checks) == lab.checks() and settings.seeds is None:
        workspace.record(lab, work)
        advice.append("From its next start, and until you edit these files, the broker runs your code for this lab.")
    return Checked(results, work.notes, advice)


def run_on_own_code(labs: Sequence[Lab], arguments: Sequence[str]) -> int:
    """Run Python with the student's files for these labs, whatever state they are in, and borrow all the rest."""
    command = [sys.executable, *(arguments or ["-m", "broker"])]
    environment = dict(os.environ)
    environment[unwritten.OWN_LABS] = ",".join(lab.name for lab in labs) or "none"
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    if sys.platform != "win32":
        os.execve(sys.executable, command, environment)  # in place of this process, so that a kill reaches the broker
    process = subprocess.Popen(command, env=environment)
    while process.returncode is None:
        with contextlib.suppress(KeyboardInterrupt):  # the program gets Ctrl-C too, and stops in its own time
            process.wait()
    return process.returncode


def _replayed_on_own_code(lab: Lab, result: Result) -> Result:
    """A failure may quote a simulator's command. Typed as it is, that would run borrowed code, and show no failure."""
    return result._replace(detail=result.detail.replace("`python3 -m ", f"`{_try(lab)} -m "))


def _try(lab: Lab) -> str:
    return f"python3 scripts/lab.py try {lab.name}"
