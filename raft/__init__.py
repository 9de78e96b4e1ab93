"""Raft: a few machines agree on one list of records, while any minority of them is down, slow or cut off.

Time is divided into numbered terms, each with at most one leader. A node that stops hearing from a leader asks the
others for their votes, and gets them only if its log is at least as complete as theirs. The leader appends each new
record to its log and copies it to the followers. Once a majority has stored a record it is committed: any later leader
needs a vote from one of that majority, so it has the record too. Every node applies the committed records in order to
its own state machine, and so they all reach the same state.

The rules hold no thread, socket, file or clock. Messages and the time go in; what to save, send and apply comes out.
`RaftNode` drives them with real threads and files, and the simulator drives the very same objects with a seed.

Reading order:

    log.py          records, the log, snapshots, and what must survive a crash
    messages.py     the six messages (wire.py turns them into JSON and back)
    state.py        what a node knows, and how it changes role
    election.py     who becomes leader
    replication.py  how records are copied and committed
    transfer.py     how a follower that is far behind gets a snapshot
    core.py         the rules put together, and the duties of whoever drives them
    errors.py       what a caller can be told, and whether it may try again
    store/          the files on disk
    node.py         the threaded shell (with inbox.py, callers.py and applier.py)
    sim/            the simulator: try `python3 -m raft --seed 1`
    viewer/         a simulated run as a page to step through: add `--html run.html`

A section such as 5.2 is in Ongaro and Ousterhout, "In Search of an Understandable Consensus Algorithm" (extended
version). "Thesis" is Ongaro's "Consensus: Bridging Theory and Practice".

Left out, and what it costs:

    membership changes    the voters are fixed at first start
    leadership transfer   stopping the leader costs one election timeout
    pipelining            one batch of records is in flight to a follower, so a round trip limits throughput
    leases                each linearizable read costs a round of heartbeats, and in return no clock is trusted
    client sessions       a proposal that is retried after OutcomeUnknownError may be applied twice
"""

import storage  # noqa: F401 (first, because it checks that Python is new enough for what follows)
from raft.applier import StateMachine
from raft.errors import NotLeaderError, OutcomeUnknownError
from raft.log import RaftRecord
from raft.node import RaftNode, Transport
from raft.state import RaftState, RaftStatus, RaftTiming

__all__ = [
    "NotLeaderError",
    "OutcomeUnknownError",
    "RaftNode",
    "RaftRecord",
    "RaftState",
    "RaftStatus",
    "RaftTiming",
    "StateMachine",
    "Transport",
]
