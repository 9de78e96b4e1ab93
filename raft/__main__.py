"""`python3 -m raft`: watch one simulated run, or check many."""

import argparse
import sys
from functools import partial

from raft.sim import simulate
from raft.sim.command_line import check, count_up_to, exit_status, parse_with_seed_options, show
from raft.viewer import record

MAX_NODES = 9


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python3 -m raft",
        description="Simulate a Raft cluster under crashes, pauses and network faults, and check that it stays safe.",
    )
    parser.add_argument(
        "--nodes", type=count_up_to(MAX_NODES), default=3, metavar="N", help=f"1 to {MAX_NODES} (default: 3)"
    )
    options = parse_with_seed_options(parser, argv)
    return exit_status(lambda: _run(options))


def _run(options: argparse.Namespace) -> int:
    seeds, nodes = options.seeds, options.nodes
    if seeds is None:
        return show(
            options,
            partial(simulate, nodes=nodes),
            partial(record, nodes=nodes),
            "python3 -m raft",
            f" --nodes {nodes}",
        )
    results = (simulate(seed, nodes) for seed in seeds)
    return check(seeds, (result.report if result.failure else None for result in results), f", with --nodes {nodes}")


if __name__ == "__main__":
    sys.exit(main())
