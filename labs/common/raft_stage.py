"""Raft nodes to which nothing happens unless a check says so. In a trace, `4@2` is record 4, of term 2."""

import random

from common.copies import copied
from raft.core import RaftCore
from raft.log import DurableState, RaftLog, RaftRecord, Snapshot, Vote
from raft.sim.describe import describe, describe_records
from raft.state import RaftLimits, RaftTiming

TIMING = RaftTiming()
MAJORITY_OF = {2: 2, 3: 2, 4: 3, 5: 3, 6: 4, 7: 4}


def records(*terms, first=1):
    return tuple(RaftRecord(index, term, "x", {}) for index, term in enumerate(terms, first))


class Node:
    """A follower whose log has one record of each of `terms`. Its `core` holds the rules under test.

    The voters are `size` nodes, numbered from `first_id`. `base` is the index and term of the last record that a
    snapshot has replaced. A new node begins a new case in the trace, unless it is `beside` another.
    """

    def __init__(self, t, *terms, term=None, voted_for=None, node_id=1, size=3, first_id=1, base=(0, 0), beside=False):
        self.t = t
        log = RaftLog(*base, copied(records(*terms, first=base[0] + 1)))
        term = log.last_term if term is None else term
        durable = DurableState(copied(Vote(term, voted_for)), Snapshot(*base, {}), log)
        voters = range(first_id, first_id + size)
        self.core = RaftCore(node_id, voters, durable, 0.0, random.Random(1), TIMING, RaftLimits())
        vote = "" if voted_for is None else f", where it voted for node {voted_for}"
        snapshot = f"a snapshot up to {base[0]}@{base[1]} and " if base[0] else ""
        line = f"node {node_id} of {size} is in term {term}{vote}, with {snapshot}the log "
        (t.say if beside else t.case)(line + describe_records(log.records))

    @property
    def role(self):
        return self.core.state.name.lower()

    @property
    def terms(self):
        return [record.term for record in self.core.log.records]

    def hear(self, message, at=None):
        """Deliver a message, and return those that the node sends, each with its addressee."""
        self.t.say(("" if at is None else f"at {at:.2f} s, ") + describe(self.core.node_id, message))
        self.core.receive(copied(message), self.core.now if at is None else at)
        return self.turn()

    def answer(self, message, at=None):
        """The one reply to a request."""
        sent = self.hear(message, at)
        self.t.equal("the list of nodes that get a reply", [to for to, _ in sent], [message.sender])
        return sent[0][1]

    def time_out(self):
        self.t.say(f"at {self.core.deadline():.2f} s, node {self.core.node_id}'s timer fires")
        self.core.tick(self.core.deadline())
        return self.turn()

    def become_leader(self):
        """Lead the next term, without the trouble of an election. This appends the no-op."""
        self.core.term += 1
        self.core.voted_for = self.core.node_id
        self.core.become_leader()
        self.core.term = copied(self.core.term)
        log = describe_records(self.core.log.records)
        self.t.say(f"node {self.core.node_id} now leads term {self.core.term}, with the log {log}")
        return self.turn()

    def turn(self):
        sent = self.core.take_output().messages
        for to, message in sent:
            self.t.say(describe(to, message))
        return sent
