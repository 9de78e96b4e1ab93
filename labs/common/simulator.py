"""The two simulators as checks. Each is imported only when used, so that a Raft lab needs nothing of the broker."""

from labkit import Broken


def simulated_raft(t, nodes):
    from raft.sim import simulate

    _judge(t, simulate(t.seed, nodes), f"python3 -m raft --seed {t.seed} --nodes {nodes}")


def simulated_cluster(t):
    from broker.sim import simulate

    _judge(t, simulate(t.seed), f"python3 -m broker.sim --seed {t.seed}")


def _judge(t, result, command):
    t.trace = result.trace
    if result.failure is not None:
        raise Broken(f"{result.failure} (this run is also `{command}`)") from result.failure.__cause__
