"""Runs the instructor's solutions of the labs in which students write a program, and says if any is misjudged.

    python3 scripts/program_labs.py                    every solution, against every check
    python3 scripts/program_labs.py --repeat 10 --few  ten seeds; a wrong solution meets only the checks that it loses

A right solution must pass every check, and a wrong one must lose those that it names. The alternatives need
confluent-kafka and kafka-python. The status is 1 if a solution was misjudged.
"""

import argparse
import ast
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from labkit import report, starter, tree
from labkit.catalog import KitError, Lab, labs_named
from labkit.runner import DEFAULT_SECONDS, Settings


class Run(NamedTuple):
    """One solution of one lab, on one seed. `loses` is empty for a right solution."""

    lab: Lab
    solution: str
    loses: list[str]
    seed: int


def runs_of(lab: Lab, seed: int) -> list[Run]:
    runs = [Run(lab, name, [], seed) for name in ("reference", "alternative")]
    for name, parts in starter.solutions(lab).items():
        runs.append(Run(lab, name, ast.literal_eval(parts["loses"].partition("=")[2].strip()), seed))
    return runs


def judge(run: Run, few: bool, timeout: float) -> tuple[bool, str]:
    """Whether the checks judged the solution rightly, and what to say about that."""
    checks = [check for check in run.lab.checks() if check.name in run.loses or not (few and run.loses)]
    code = starter.reference_code()
    settings = Settings(timeout, range(run.seed, run.seed + 1))
    results = tree.check_files(run.lab, starter.solved(run.lab, code, run.solution), code, checks, settings)
    lost = {result.check.name: result for result in results if result.verdict != "passed"}
    line = "{} {}, seed {}: {}/{}".format(run.lab.name, run.solution, run.seed, *report.score(results))
    if not run.loses and lost:
        return False, "\n".join([f"MISJUDGED {line}", *(report.explain(run.lab, result) for result in lost.values())])
    if kept := [name for name in run.loses if name not in lost]:
        return False, f"MISJUDGED {line}; it passed {', '.join(kept)}"
    reasons = [f"    {name}: {result.detail.splitlines()[0]}" for name, result in lost.items()]
    return True, "\n".join([line, *reasons])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labs", nargs="?", default="all", help="names or numbers, with commas between them (all)")
    parser.add_argument("--solution", action="append", metavar="NAME", help="only this one; may be repeated")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="with each seed from 1 to N (1)")
    parser.add_argument("--few", action="store_true", help="give a wrong solution only the checks that it should lose")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="runs at one time (2)")
    parser.add_argument("--timeout", type=float, default=DEFAULT_SECONDS, metavar="SECONDS", help="as for lab.py")
    options = parser.parse_args()
    try:
        labs = [lab for lab in labs_named(options.labs) if lab.from_outside and not lab.broker_data]
    except KitError as error:
        parser.error(str(error))
    runs = [run for seed in range(1, options.repeat + 1) for lab in labs for run in runs_of(lab, seed)]
    runs = [run for run in runs if options.solution is None or run.solution in options.solution]
    if not runs or options.jobs < 1:
        parser.error("that leaves nothing to run")
    misjudged = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for is_right, text in pool.map(lambda run: judge(run, options.few, options.timeout), runs):
            print(report.printable(text), flush=True)
            misjudged += not is_right
    print(f"{len(runs)} runs, {misjudged} misjudged")
    return 1 if misjudged else 0


if __name__ == "__main__":
    sys.exit(main())
