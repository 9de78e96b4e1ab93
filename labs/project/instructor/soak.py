"""Test the tester, for longer than the test suite can. Run it after changing a stage or the small broker.

    python3 labs/project/instructor/soak.py right --rounds 20 --busy   both brokers pass every stage, with each seed
    python3 labs/project/instructor/soak.py wrong --rounds 3           each wrong version fails its stage first

It prints a line for each run, and the whole report of each surprise. The status is 1 if there was any.
"""

import argparse
import contextlib
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[3] / "scripts"))

from labkit.catalog import ROOT
from labkit.project.catalog import Stage, all_stages, choose
from labkit.project.process import Process
from labkit.project.runner import DEFAULT_TIMEOUT, Program, run_stage
from labkit.project.starter import solution_files, wrong_versions
from labkit.starter import write

SMALL = Program([sys.executable, "labs/minibroker"], ROOT)
FULL = Program([sys.executable, "-m", "broker", "--admin-port", "off"], ROOT)


def right(name: str, program: Program, stages: list[Stage], seed: int, timeout: float) -> bool:
    outcomes = [run_stage(stage, program, seed, timeout) for stage in stages]
    failed = [outcome for outcome in outcomes if not outcome.passed]
    seconds = sum(outcome.seconds for outcome in outcomes)
    lines = [f"{name}, seed {seed}: passed {len(outcomes) - len(failed)} of {len(outcomes)} in {seconds:.0f} s"]
    print("\n".join(lines + [f"{outcome.line()}\n{outcome.explanation}" for outcome in failed]), flush=True)
    return not failed


def wrong(name: str, own: int, stages: list[Stage], seed: int, timeout: float) -> bool:
    with tempfile.TemporaryDirectory(prefix="wrong-") as folder:
        write(solution_files(name), Path(folder))
        program = Program([sys.executable, "broker"], Path(folder))
        for stage in stages:
            outcome = run_stage(stage, program, seed, timeout)
            if outcome.passed == (stage.number == own):
                print(f"{name}, seed {seed}: SURPRISE\n{outcome.line()}\n{outcome.explanation}", flush=True)
                return False
    print(
        f"{name}, seed {seed}: fails stage {own}, rule {outcome.rule}, and passes {len(stages) - 1} before", flush=True
    )
    return True


@contextlib.contextmanager
def busy_cores(count: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        for _ in range(count):
            spin = [sys.executable, "-c", "while True: pass"]
            stack.callback(Process(spin, ROOT, Path(scratch, "log"), lambda trouble: None).kill)
        yield


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("right", "wrong"))
    parser.add_argument("--rounds", type=int, default=1, help="each has the next seed (1)")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="of the first round")
    parser.add_argument("--stage", default="all", help="only these stages, or only their wrong versions (all)")
    parser.add_argument("--broker", choices=("small", "full"), help="for `right`: only this one (both)")
    parser.add_argument("--own-stage", action="store_true", help="do not run a wrong version's earlier stages")
    parser.add_argument("--busy", action="store_true", help="keep every core busy meanwhile")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once (1)")
    parser.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT, help="for one reply (%(default)g s)")
    options = parser.parse_args()

    stages = all_stages()
    chosen, core = choose(stages, options.stage), choose(stages, None)
    with busy_cores((os.cpu_count() or 1) if options.busy else 0), ThreadPoolExecutor(options.jobs) as pool:
        runs = []
        for seed in range(options.seed, options.seed + options.rounds):
            if options.what == "right":
                solved = [stage for stage in chosen if stage in core]
                if options.broker != "full":
                    runs.append(pool.submit(right, "the small broker", SMALL, solved, seed, options.timeout))
                if options.broker != "small":
                    runs.append(pool.submit(right, "the full broker", FULL, chosen, seed, options.timeout))
                continue
            for version in wrong_versions():
                for own in (stage for stage in chosen if stage.number == version.stage):
                    earlier = [] if options.own_stage else [stage for stage in core if stage.number < own.number]
                    runs.append(pool.submit(wrong, version.name, own.number, [*earlier, own], seed, options.timeout))
        try:
            surprises = sum(not run.result() for run in runs)
        finally:
            pool.shutdown(cancel_futures=True)  # after Ctrl-C, finish only the runs that have begun
    print(f"{len(runs)} runs, {surprises} with a surprise")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
