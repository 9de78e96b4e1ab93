"""Command-line options that this simulator and the cluster's share."""

import argparse
import re
from collections.abc import Callable


def add_seed_options(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--seed", type=_seed_number, metavar="N", help="show this run (default: a random one)")
    which.add_argument(
        "--seeds", type=_seed_range, metavar="A-B", help="check these runs, and show only the first failure"
    )


def _seed_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError("give a whole number of up to 18 digits, such as 7")
    return int(text)


def _seed_range(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", text)
    if not match or int(match[1]) > int(match[2]):
        raise argparse.ArgumentTypeError("give the first and the last seed, such as 1-1000")
    return range(int(match[1]), int(match[2]) + 1)


def count_up_to(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text not in [str(count) for count in range(1, most + 1)]:
            raise argparse.ArgumentTypeError(f"give a number from 1 to {most}")
        return int(text)

    return parse
