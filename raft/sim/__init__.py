"""A simulator that drives the production rules through faults, and checks them after every step.

It is outside the reading path: no broker runs any of it.

There is one thread, one virtual clock and one random generator, so a seed replays a run exactly.

    world.py         the clock, the scheduled actions, the trace and the network; they know nothing of Raft
    node.py          a Raft node with a simulated disk, around any state machine; it can pause and crash
    checker.py       the safety properties
    run.py           one run of Raft alone: clients, healing, and the check for progress
    faults.py        what goes wrong during that run, and when
    describe.py      a message as one short line
    command_line.py  --seed, --seeds and --html, which the cluster's simulator has too

Left out: threads, sockets and real files. RaftNode and RaftStore have tests of their own.
"""

from raft.sim.checker import SafetyChecker
from raft.sim.node import SimNode
from raft.sim.run import simulate
from raft.sim.world import Network, Violation, World

__all__ = ["Network", "SafetyChecker", "SimNode", "Violation", "World", "simulate"]
