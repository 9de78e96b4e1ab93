"""`python3 -m broker.sim`: watch one simulated run of a cluster, or check many."""

import argparse
import contextlib
import multiprocessing
import os
import random
import re
import signal
import sys
from collections.abc import Iterator

from broker.sim.run import failure_report, simulate

MAX_JOBS = 60  # Windows can wait on no more


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m broker.sim",
        description="Simulate a cluster and its clients under crashes, lost data and network faults, and check it.",
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--seed", type=_number, metavar="N", help="show this run (default: a random one)")
    which.add_argument("--seeds", type=_seeds, metavar="A-B", help="check these runs, and show only the first failure")
    parser.add_argument("--jobs", type=_jobs, default=1, metavar="N", help="processes to share --seeds (default: 1)")
    options = parser.parse_args(argv)
    try:
        if options.seeds is not None:
            status = _check(options.seeds, options.jobs)
        else:
            status = _show(random.randrange(100_000) if options.seed is None else options.seed)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough; keep Python's last flush from failing too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    return status


def _show(seed: int) -> int:
    result = simulate(seed)
    print(f"python3 -m broker.sim --seed {seed}    (times are simulated seconds, and * marks a fault)")
    print(*result.trace, result.report, sep="\n")
    return 0 if result.failure is None else 1


def _check(seeds: range, jobs: int) -> int:
    with _reports(seeds, jobs) as reports:
        for seed, report in zip(seeds, reports):
            if report is not None:
                print(report)
                return 1
            if sys.stderr.isatty():
                print(f"seed {seed} of {seeds[-1]}", end="\r", file=sys.stderr)
    print(f"every rule held for seeds {seeds[0]} to {seeds[-1]}")
    return 0


@contextlib.contextmanager
def _reports(seeds: range, jobs: int) -> Iterator[Iterator[str | None]]:
    """In the order of the seeds, so that the failure shown does not depend on --jobs."""
    if jobs == 1:
        yield map(failure_report, seeds)
    else:  # only this process answers Ctrl-C, and it ends the others as it leaves the block
        with multiprocessing.Pool(jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
            yield pool.imap(failure_report, seeds, chunksize=5)


def _number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError("give a whole number of up to 18 digits, such as 7")
    return int(text)


def _jobs(text: str) -> int:
    if text not in [str(count) for count in range(1, MAX_JOBS + 1)]:
        raise argparse.ArgumentTypeError(f"give a number from 1 to {MAX_JOBS}")
    return int(text)


def _seeds(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError("give the first and the last seed, such as 1-1000")
    return range(int(match[1]), int(match[2]) + 1)


if __name__ == "__main__":
    sys.exit(main())
