"""The course kit's one command: list the labs, make a starter, check a solution, grade a class."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036 (a student's `python3` may be older, and the imports would fail obscurely)
    sys.exit("error: Mini-Kafka needs Python 3.10 or later, and this is " + sys.version.split()[0])

from labkit.commands import main

if __name__ == "__main__":
    sys.exit(main())
