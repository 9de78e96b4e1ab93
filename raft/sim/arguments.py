"""Command-line values that this simulator and the cluster's share."""

import argparse
import re
from collections.abc import Callable


def seed_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError("give a whole number of up to 18 digits, such as 7")
    return int(text)


def seed_range(text: str) -> range:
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
