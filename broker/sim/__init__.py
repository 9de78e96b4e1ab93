"""A whole cluster on one thread: the production rules, driven through faults and checked after every step.

It builds on raft/sim, whose clock, network and Raft node it uses. Each thread of a real broker is a generator here,
which yields where the thread would wait. One seed decides everything, so it replays a run exactly.

    tasks.py           processes that sleep, wait, call each other, pause and die
    log.py             a partition's log, in memory
    node.py            one broker: its disk, its start, and its way to the controller
    office.py          being the controller
    partitions.py      a broker's replicas: roles, fetches, writes and reads
    clients.py         producers and a consumer; members.py has a group
    check_records.py   what must hold of the logs
    check_metadata.py  what must hold of the metadata and the group
    faults.py          what goes wrong, and when
    run.py             one run: set-up, faults, healing, and the check for progress

Left out: threads, sockets, files, compaction and topic deletion. So a race between two threads is not found here.
"""

from broker.sim.run import simulate

__all__ = ["simulate"]
