"""Break a real cluster again and again while clients use it, then check that nothing was lost, doubled or reordered.

Everything runs on this machine's loopback address. The status is 1 after a violation, and then the data is kept.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # so that it runs from a clone

from chaos_run.history import check
from chaos_run.run import Run, Stuck

from broker.cli.options import Parser, number
from client import MiniKafkaError

try:
    from tabulate import tabulate
except ImportError:
    sys.exit("error: this script needs tabulate; run: python3 -m pip install tabulate")

# Half the usual timeouts, so that more happens in a minute. The preferred leaders return soon, in mid-stream.
QUICK = [
    *("--heartbeat-ms", "50", "--election-ms", "400-700", "--broker-timeout-ms", "800"),
    *("--replica-lag-ms", "1500", "--preferred-leader-ms", "1500"),
]
LONGEST_FAULT = 2.5


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="minikafka-chaos-"))
    print(f"{options.faults} faults on {options.nodes} brokers, with seed {options.seed}", flush=True)
    run = Run(directory, options.nodes, options.seed, QUICK, lambda line: print(line, flush=True))
    started = time.monotonic()
    try:
        run.perform(options.faults, options.rate, LONGEST_FAULT)
        violations = check(run.history)
    except (Stuck, RuntimeError, MiniKafkaError) as error:  # the history is only a part, and cannot be judged
        violations = {"errors": [*run.history.errors, str(error)]}
    except KeyboardInterrupt:
        shutil.rmtree(directory, ignore_errors=True)
        print("interrupted; nothing was checked", file=sys.stderr)
        return 130
    print(report(run, violations, time.monotonic() - started))
    if any(violations.values()):
        print(f"FAILED. The brokers' data and run.log are kept in {directory}")
        print(f"The same faults again: python3 scripts/chaos.py --faults {options.faults} --seed {options.seed} "
              f"--nodes {options.nodes} --rate {options.rate}")  # fmt: skip
        return 1
    shutil.rmtree(directory)
    print("PASSED")
    return 0


def report(run: Run, violations: dict[str, list[str]], seconds: float) -> str:
    history = run.history
    totals = [
        ("seconds", round(seconds)),
        ("records sent", len(history.sent)),
        ("acknowledged", len(history.acknowledged)),
        ("in the logs", len(history.log)),
        *((f"read by {name}", len(records)) for name, records in history.consumed.items()),
        ("processed by the group, with repeats", len(history.processed)),
        ("offsets committed", len(history.commits)),
    ]
    verdicts = [(name, len(found), found[0] if found else "") for name, found in violations.items()]
    tables = (
        tabulate(sorted(run.caused.items()), ("fault", "times")),
        tabulate(totals, ("total", "")),
        tabulate(verdicts, ("check", "violations", "the first")),
    )
    return "".join(f"\n{table}\n" for table in tables)


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = Parser(prog="python3 scripts/chaos.py", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--faults", type=number(0, 10_000), default=20, metavar="N", help="how many, at about 2.5 s each (%(default)s)")
    add("--seed", type=number(0), default=random.randrange(10**6), metavar="S", help="picks the faults (random)")
    add("--nodes", type=number(3, 9), default=3, metavar="N", help="how many brokers (%(default)s)")
    add("--rate", type=number(20, 20_000), default=400, metavar="N", help="records a second (%(default)s)")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    sys.exit(main())
