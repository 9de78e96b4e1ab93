"""`python3 -m broker.sim`: watch one simulated run of a cluster, or check many."""

import argparse
import contextlib
import multiprocessing
import os
import random
import signal
import sys
from collections.abc import Iterator

from broker.sim.run import failure_report, simulate
from raft.sim.arguments import add_seed_options, count_up_to

MAX_JOBS = 60  # Windows can wait on no more


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m broker.sim",
        description="Simulate a cluster and its clients under crashes, lost data and network faults, and check it.",
    )
    add_seed_options(parser)
    parser.add_argument(
        "--jobs", type=count_up_to(MAX_JOBS), default=1, metavar="N", help="processes to share --seeds (default: 1)"
    )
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


if __name__ == "__main__":
    sys.exit(main())
