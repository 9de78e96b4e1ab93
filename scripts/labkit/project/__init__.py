"""The project's tester: it starts any program as a broker, and judges it through sockets, signals and files alone.

A stage is a handout with numbered rules, and a Python file that holds a program to them. Both are in labs/project/.

    catalog.py      the stages, and their rules
    trial.py        one run of one stage: the seed, the rule in force, the clock
    node.py         the program, as one broker; process.py runs it, and warden.py clears up after it
    client.py       a connection to it; replies.py checks what comes back
    segments.py     its files
    cluster.py      several nodes, and finding the one that can answer; network.py has the links between them
    history.py      what was written, acknowledged and read, held against what the logs have in the end
    transcript.py   all that was said, and the parts of it that a failure shows
    runner.py       running a stage, and explaining the result
    scripts.py      building and starting a solution by its own two scripts
    starter.py      the files that a student gets
    grading.py      a class's submissions
    commands.py     the command line

The names below are what a stage is written with. See docs/project.md.
"""

from labkit.project.client import Client, NoReply
from labkit.project.cluster import Cluster, Session, Status
from labkit.project.history import History
from labkit.project.node import Node, NotListening
from labkit.project.replies import Record, Reply, expect_records, fetched_records
from labkit.project.segments import Segment, read_segments, stored_line, wait_until_stored
from labkit.project.trial import Failed, Trial, compact

__all__ = [
    "Client", "Cluster", "Failed", "History", "NoReply", "Node", "NotListening", "Record", "Reply", "Segment",
    "Session", "Status", "Trial", "compact", "expect_records", "fetched_records", "read_segments", "stored_line",
    "wait_until_stored",
]  # fmt: skip
