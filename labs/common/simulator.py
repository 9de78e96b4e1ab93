"""The two simulators as checks. Each is imported only when used, so that a Raft lab needs nothing of the broker.

A run that fails is played a second time and recorded, to show its messages and its logs. One that passes never is.
"""

import contextlib
import io
from unittest import mock

from labkit import Broken

_MOST_LINES = 2000  # as many as `check --only` shows


def simulated_raft(t, nodes):
    from raft.sim import simulate
    from raft.viewer import record

    command = f"python3 -m raft --seed {t.seed} --nodes {nodes}"
    _judge(t, simulate(t.seed, nodes), lambda: record(t.seed, nodes), command)


def simulated_cluster(t):
    from broker.sim import simulate
    from broker.sim.views import record

    _judge(t, simulate(t.seed), lambda: record(t.seed), f"python3 -m broker.sim --seed {t.seed}")


def _judge(t, result, record, command):
    t.trace = result.trace
    if result.failure is None:
        return
    t.failure = Broken(f"{result.failure} (this run is also `{command}`)")
    t.failure.__cause__ = result.failure.__cause__
    if not isinstance(t.failure.__cause__, NotImplementedError):  # else the lab is only not written yet
        _explain(t, result, record)
    raise t.failure


def _explain(t, result, record):
    from raft.viewer import last_messages, node_states, write_page

    # What the solution prints has been seen once, and its breakpoints have been stopped at.
    unseen = io.StringIO()
    with contextlib.redirect_stdout(unseen), contextlib.redirect_stderr(unseen), mock.patch("sys.breakpointhook"):
        again, recording = record()
    if again.trace != result.trace:
        t.findings = ["The same seed gave another run the second time. Does your code use `random` or `time` itself?"]
        return
    t.trace = last_messages(recording, _MOST_LINES, with_events=True)
    t.findings = ["Each node at the end:", *node_states(recording)]
    if t.page is not None:
        try:
            t.page.parent.mkdir(exist_ok=True)
            write_page(recording, t.page)
            t.findings.append(f"To step back from the broken rule, open {t.page.as_uri()}")
        except OSError as error:
            t.findings.append(f"This run could not be written to {t.page}: {error.strerror}")
