"""The kinds of question. Each module has `draw`, which runs the real rules and makes a question of what they did.

A kind is fair because it keeps only the runs of one shape: the same size, and the same traps for a rule that is half
understood. Its docstring says which. No module works an answer out for itself.
"""

import random
from collections.abc import Callable

from labkit.exercises.kinds import election, groups, index, recovery, trace, truncation, watermark
from labkit.exercises.question import Question

# In the order in which the course meets them.
KINDS: dict[str, Callable[[random.Random], Question]] = {
    "index": index.draw,
    "recovery": recovery.draw,
    "groups": groups.draw,
    "election": election.draw,
    "trace": trace.draw,
    "watermark": watermark.draw,
    "truncation": truncation.draw,
}
