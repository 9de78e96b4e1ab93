"""Try a lab's checks on every small change to its right answer, and list the changes that lose no points.

python3 scripts/mutate.py election                   every mutant of one lab
python3 scripts/mutate.py all --once-survived        only those that mutants.json lists, as the tests do

It needs the `dev` extra, and a system that has fork(). See docs/writing-labs.md.
"""

import sys

from mutation.command import main

if __name__ == "__main__":
    sys.exit(main(__doc__))
