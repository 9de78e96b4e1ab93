"""One seeded run of Raft alone, recorded."""

from raft.core import RaftCore
from raft.sim.run import Result, Run
from raft.viewer.raft_views import raft_rules, view_message, view_node
from raft.viewer.recorder import Recorder
from raft.viewer.recording import Recording


def record(seed: int, nodes: int = 3, rules: type[RaftCore] = RaftCore) -> tuple[Result, Recording]:
    """What `raft.sim.simulate` returns for these arguments, and every step that led to it."""
    run = Run(seed, nodes, rules)
    recording = Recording(run.command, view_message, raft_rules(rules))
    recorder = Recorder(run.world, recording, lambda: tuple(view_node(n, run.network) for n in run.nodes.values()))
    result = run.result()
    recorder.finish(result.failure)
    return result, recording
