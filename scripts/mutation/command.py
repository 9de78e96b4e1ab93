"""The command line, and the run of one lab."""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from labkit import starter
from labkit.catalog import KitError, Lab, labs_named

from mutation.ledger import NO_CHECK, Ledger
from mutation.mutants import Mutant, mutants_of
from mutation.runner import Runner


def main(description: str | None) -> int:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labs", help="names or numbers with commas between them, or all")
    parser.add_argument("--once-survived", action="store_true", help="only those, each against the check that kills it")
    parser.add_argument("--no-simulator", action="store_true", help="leave out the simulator, which is the slow check")
    parser.add_argument("--record", action="store_true", help="list new survivors in mutants.json, and who kills each")
    parser.add_argument("--solution", default="reference", help="mutate another right answer from solutions.py")
    options = parser.parse_args()
    if options.solution != "reference" and (options.record or options.once_survived):
        parser.error("mutants.json is about the reference, so --solution goes with neither of its options")
    os.environ["PYTHONHASHSEED"] = "0"  # as when a lab is graded
    all_well = True
    try:
        labs = [lab for lab in labs_named(options.labs) if lab.files and not lab.from_outside]
        if not labs:
            raise KitError(f"lab {options.labs} asks for no code in the broker or its library; name one that does")
        for lab in labs:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                all_well &= process.submit(run_lab, lab, options).result()
    except KitError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0 if all_well else 1


def run_lab(lab: Lab, options: argparse.Namespace) -> bool:
    """Print what needs attention, and then the lab's score. True if nothing needs any."""
    code = starter.reference_code()
    answer = starter.solved(lab, code, options.solution)
    ledger = Ledger(lab)
    mutants = mutants_of(lab, answer)
    checks = [check for check in lab.checks() if not (options.no_simulator and "simulator" in check.name)]
    gone = sorted({*ledger.equivalent, *ledger.once_survived} - {mutant.name for mutant in mutants})
    if options.solution != "reference":
        gone = []
    for name in gone:
        print(f"listed, but the code has changed: {name}")
        ledger.equivalent.pop(name, None)
        ledger.once_survived.pop(name, None)
    if options.once_survived:
        mutants = [mutant for mutant in mutants if mutant.name in ledger.once_survived]
        if not options.record:
            checks = [check for check in checks if check.name in ledger.once_survived.values()]

    with tempfile.TemporaryDirectory(prefix="answer-") as tree:
        starter.write(code | answer, Path(tree))
        sys.dont_write_bytecode = False  # or each fork would compile whatever a check imports late
        runner = Runner(lab, Path(tree), checks)
        fates = Counter(judge(mutant, runner, ledger, options) for mutant in mutants)
    if options.record:
        ledger.save()
    print(
        f"Lab {lab.number}: {len(mutants)} mutants, {fates['killed'] + fates['endless']} killed "
        f"({fates['endless']} by the CPU limit), {fates['equivalent']} equivalent, {fates['survived']} survived. "
        f"These checks take {sum(runner.cpu_seconds.values()):.1f} s of CPU on the right answer.",
        flush=True,
    )
    return not (gone or fates["survived"] or fates["wrongly listed"])


def judge(mutant: Mutant, runner: Runner, ledger: Ledger, options: argparse.Namespace) -> str:
    """Try one mutant, note the outcome in the ledger, and return its fate."""
    only = ledger.once_survived[mutant.name] if options.once_survived and not options.record else None
    kill = runner.attempt(mutant, only)
    if mutant.name in ledger.equivalent:
        if kill is None:
            return "equivalent"
        print(f"listed as equivalent, but fails {kill.check}: {mutant.name}", flush=True)
        return "wrongly listed"
    if kill is None:
        print(f"survived: {mutant.name}", flush=True)
        ledger.once_survived[mutant.name] = NO_CHECK
        return "survived"
    if mutant.name in ledger.once_survived:
        ledger.once_survived[mutant.name] = kill.check
    if kill.endless:
        print(f"killed by the CPU limit: {mutant.name}", flush=True)
    return "endless" if kill.endless else "killed"
