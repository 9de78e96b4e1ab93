"""`python3 -m raft`: watch one simulated run, or check many."""

import argparse
import sys

from raft.sim import simulate
from raft.sim.command_line import add_seed_options, check, count_up_to, exit_status, show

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
    return exit_status(lambda: _run(options.seed, options.seeds, options.nodes))


def _run(seed: int | None, seeds: range | None, nodes: int) -> int:
    if seeds is None:
        return show("python3 -m raft", seed, lambda seed: simulate(seed, nodes), f" --nodes {nodes}")
    results = (simulate(seed, nodes) for seed in seeds)
    return check(seeds, (result.report if result.failure else None for result in results), f", with --nodes {nodes}")


if __name__ == "__main__":
    sys.exit(main())
