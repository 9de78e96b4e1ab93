"""`python3 -m raft`: watch one simulated run, or check many."""

import argparse
import os
import random
import sys

from raft.sim import simulate
from raft.sim.arguments import add_seed_options, count_up_to

MAX_NODES = 9


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m raft",
        description="Simulate a Raft cluster under crashes, pauses and network faults, and check that it stays safe.",
    )
    add_seed_options(parser)
    parser.add_argument(
        "--nodes", type=count_up_to(MAX_NODES), default=3, metavar="N", help=f"1 to {MAX_NODES} (default: 3)"
    )
    options = parser.parse_args(argv)
    try:
        if options.seeds is not None:
            status = _check(options.seeds, options.nodes)
        else:
            status = _show(random.randrange(100_000) if options.seed is None else options.seed, options.nodes)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough; keep Python's last flush from failing too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    return status


def _show(seed: int, nodes: int) -> int:
    result = simulate(seed, nodes)
    print(f"python3 -m raft --seed {seed} --nodes {nodes}    (times are simulated seconds, and * marks a fault)")
    print(*result.trace, result.report, sep="\n")
    return 0 if result.failure is None else 1


def _check(seeds: range, nodes: int) -> int:
    for seed in seeds:
        result = simulate(seed, nodes)
        if result.failure is not None:
            print(result.report)
            return 1
        if sys.stderr.isatty():
            print(f"seed {seed} of {seeds[-1]}", end="\r", file=sys.stderr)
    print(f"every rule held for seeds {seeds[0]} to {seeds[-1]}, with --nodes {nodes}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
