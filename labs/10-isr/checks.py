"""The checks of the ISR lab. Run them with: python3 scripts/lab.py check

Unless a trace says otherwise, node 1 leads replicas 1, 2 and 3. The lag limit is 10 seconds. A log is written as the
epoch of each of its records.
"""

from common.copies import copied
from common.simulator import simulated_cluster
from labkit import Broken, check

from broker.metadata.model import PartitionState
from broker.replication.divergence import find_divergence, truncation_point
from broker.replication.leadership import Leadership
from storage.record import MAX_EPOCH
from storage.state import EpochHistory


class Leader:
    def __init__(self, t, isr=(1, 2, 3), min_isr=2, high_watermark=0, epoch_start=0, replicas=(1, 2, 3), leader=1):
        self.t = t
        state = copied(PartitionState(replicas, isr, leader))
        self.rules = Leadership(state, min_isr, 10.0, epoch_start, high_watermark, 0.0)
        t.case(f"replicas {replicas}, min_isr {min_isr}, lag limit 10 s")
        t.say(f"at 0 s node {leader} leads, with epoch_start {epoch_start}, ISR {isr} and watermark {high_watermark}")

    def fetch(self, node, offset, leader_end, now=0.0):
        self.t.say(f"at {now:g} s node {node} fetches from offset {offset}; the leader's log ends at {leader_end}")
        self.rules.note_fetch(*copied((node, offset, leader_end, now)))

    def expect_watermark(self, leader_end, expected):
        self.rules.advance_high_watermark(leader_end)
        self.t.equal(f"the high watermark, with the leader at {leader_end},", self.rules.high_watermark, expected)

    def expect_keeping_up(self, node, now, expected):
        self.t.equal(f"is_keeping_up({node}) at {now:g} s", self.rules.is_keeping_up(node, now), expected)

    def expect_isr(self, now, expected, alive=None):
        alive = alive or self.rules.state.replicas
        before = copied(self.knowledge())
        self.t.equal(f"wanted_isr at {now:g} s, with {alive} alive,", self.rules.wanted_isr(set(alive), now), expected)
        self.t.require(self.knowledge() == before, "wanted_isr changed the leader's state")

    def knowledge(self):
        return self.rules.state, self.rules.followers, self.rules.proposed_isr, self.rules.high_watermark


def end_of_epoch(epochs):
    history = EpochHistory()
    for offset, epoch in enumerate(epochs):
        history.assign(epoch, offset)
    return lambda epoch: copied(history.end_of(epoch, len(epochs)))


def reconcile(t, leader, follower):
    """Fetch and cut until the leader has no objection. The follower must be left with just what the two share."""
    t.case(f"by the epoch of each record, the leader has {leader}, and the follower {follower}")
    shared = next(
        (n for n, pair in enumerate(zip(leader, follower)) if pair[0] != pair[1]), min(map(len, (leader, follower)))
    )
    while answer := find_divergence(end_of_epoch(leader), follower[-1] if follower else -1, len(follower)):
        offset = truncation_point(end_of_epoch(follower), *answer)
        t.say(
            f"  the leader answers that epoch {answer[0]} ends at {answer[1]}, and the follower cuts back to {offset}"
        )
        if not 0 <= offset < len(follower):
            raise Broken("that cuts nothing, so the follower would ask the same again for ever")
        follower = follower[:offset]
    t.equal("the follower's log, when it starts to copy,", follower, leader[:shared])


@check(10)
def a_follower_is_judged_by_time(t):
    """A follower is caught up as of the last moment for which it has shown that it has all the leader then had."""
    leader = Leader(t)
    leader.fetch(2, 50, 50, now=4)
    t.equal("node 2's log_end", leader.rules.followers[2].log_end, 50)
    leader.expect_keeping_up(2, 13.5, True)
    leader.expect_keeping_up(2, 14.5, False)
    for now in (5, 10, 15):
        leader.fetch(2, 50 + now * 10, 100 + now * 10, now)
        leader.fetch(3, now, 100 + now * 10, now)
    leader.expect_keeping_up(3, 15, False)
    leader.expect_keeping_up(2, 19.5, True)
    leader.expect_keeping_up(2, 20.5, False)
    leader = Leader(t)
    for now, offset, leader_end, caught_up_at in [
        (1, 900, 1000, 0),
        (2, 1000, 1000, 2),
        (3, 1000, 1100, 2),
        (4, 1099, 1200, 2),
        (5, 1200, 1300, 4),
        (6, 1350, 1400, 5),
        (7, 1350, 1500, 5),
        (8, 1510, 1505, 8),
        (9, 700, 1600, 8),
    ]:
        leader.fetch(2, offset, leader_end, now)
        follower = leader.rules.followers[2]
        t.equal("node 2's caught_up_at", follower.caught_up_at, caught_up_at)
        kept = follower.log_end, follower.fetched_at, follower.leader_end_then
        t.equal("its log_end, fetched_at and leader_end_then", kept, (offset, now, leader_end))


@check(15)
def the_watermark_is_the_least_end_in_the_isr(t):
    """The high watermark is the least log end in the ISR, the leader's included. It waits for a member that has not
    fetched, ignores other replicas, and never moves back."""
    leader = Leader(t)
    leader.fetch(2, 8, 10)
    leader.expect_watermark(10, 0)
    leader.fetch(3, 5, 10)
    leader.expect_watermark(10, 5)
    leader.fetch(3, 10, 10)
    leader.expect_watermark(10, 8)
    leader.fetch(2, 3, 10)
    leader.expect_watermark(10, 8)
    leader = Leader(t, isr=(1, 2))
    leader.fetch(2, 9, 10)
    leader.expect_watermark(10, 9)
    leader.fetch(3, 1, 10)
    leader.fetch(2, 10, 10)
    leader.expect_watermark(10, 10)
    Leader(t, isr=(1,), min_isr=1).expect_watermark(7, 7)
    Leader(t, replicas=(1,), isr=(1,), min_isr=1).expect_watermark(7, 7)
    nodes = (1001, 1002, 1003, 1004)
    leader = Leader(t, replicas=nodes, isr=nodes, leader=1003, high_watermark=400, epoch_start=600)
    for node, offset, watermark in [(1001, 900, 400), (1004, 500, 400), (1002, 800, 500), (1004, 900, 800)]:
        leader.fetch(node, offset, 900)
        leader.expect_watermark(900, watermark)
    leader.fetch(1002, 900, 900)
    leader.expect_watermark(850, 850)


@check(10)
def a_pending_change_counts_both_ways(t):
    """Until the controller answers a proposal, the watermark waits for the members of the old ISR and of the proposed
    one (KIP-497)."""
    for isr, proposed in [((1, 2), (1, 2, 3)), ((1, 2, 3), (1, 2))]:
        leader = Leader(t, isr=isr)
        t.say(f"the ISR {proposed} has been proposed")
        leader.rules.proposed_isr = proposed
        leader.fetch(2, 9, 9)
        leader.expect_watermark(9, 0)
        leader.fetch(3, 4, 9)
        leader.expect_watermark(9, 4)
    leader = Leader(t, replicas=(1, 2, 3, 4), isr=(1, 2))
    t.say("the ISR (1, 2, 3) has been proposed")
    leader.rules.proposed_isr = (1, 2, 3)
    for node, offset in [(2, 9), (3, 6), (4, 1)]:
        leader.fetch(node, offset, 9)
    leader.expect_watermark(9, 6)


@check(5)
def too_few_copies_commit_nothing(t):
    """While `state.isr` is below min_isr (KIP-966), or any replica is a suspect, the watermark stays put."""
    leader = Leader(t, isr=(1,), high_watermark=3)
    leader.expect_watermark(9, 3)
    t.say("the ISR (1, 2) has been proposed")
    leader.rules.proposed_isr = (1, 2)
    leader.fetch(2, 9, 9)
    leader.expect_watermark(9, 3)
    t.say("the controller accepts that, but node 3, which may have lost data, is still a suspect")
    leader.rules.update(PartitionState((1, 2, 3), (1, 2), leader=1, version=1, suspects=(3,)))
    leader.expect_watermark(9, 3)
    t.say("the controller strikes the suspect off")
    leader.rules.update(PartitionState((1, 2, 3), (1, 2), leader=1, version=2))
    leader.expect_watermark(9, 9)
    for isr, min_isr, watermark in [((1,), 3, 0), ((1, 2), 3, 0), ((1, 2, 3), 3, 9), ((1, 2, 3), 1, 9)]:
        leader = Leader(t, isr=isr, min_isr=min_isr)
        leader.fetch(2, 9, 9)
        leader.fetch(3, 9, 9)
        leader.expect_watermark(9, watermark)


@check(10)
def laggards_leave_down_to_min_isr(t):
    """A member that is not keeping up leaves the ISR, unless fewer than min_isr would remain. Then those that
    were caught up most recently stay. Nothing else removes a member: `alive` is only for those that join."""
    leader = Leader(t, replicas=(3, 1, 2), isr=(3, 1, 2))
    leader.expect_isr(5, (3, 1, 2))
    leader.expect_isr(5, (3, 1, 2), alive=(1, 2))
    leader.fetch(3, 0, 0, now=8)
    leader.expect_isr(11, (3, 1))
    leader.expect_isr(30, (3, 1))
    leader.fetch(2, 0, 0, now=31)
    leader.expect_isr(60, (1, 2))
    Leader(t, min_isr=1).expect_isr(30, (1,))
    leader = Leader(t, isr=(1, 2))
    leader.fetch(3, 0, 0, now=30)
    leader.expect_isr(30, (1, 3))
    Leader(t, replicas=(1,), isr=(1,), min_isr=1).expect_isr(30, (1,))
    nodes = (1, 2, 3, 4, 5, 6)
    for min_isr, expected in [(1, (1, 2)), (2, (1, 2)), (3, (1, 2, 4)), (4, (1, 2, 4, 5)), (6, (1, 2, 3, 4, 5))]:
        leader = Leader(t, replicas=nodes, isr=nodes[:5], min_isr=min_isr)
        for now, node in enumerate((3, 5, 4, 6), 1):
            leader.fetch(node, 0, 0, now)
        leader.fetch(3, 0, 50, now=29)
        leader.fetch(2, 50, 50, now=30)
        leader.expect_isr(30, expected)
    leader = Leader(t, replicas=(1, 2, 3, 4), isr=(1, 2, 3), min_isr=3)
    leader.fetch(2, 0, 0, now=5)
    leader.fetch(4, 0, 0, now=30)
    leader.expect_isr(30, (1, 2, 4))
    leader = Leader(t, replicas=(1001, 1002, 1003), isr=(1001, 1002, 1003), leader=1002)
    leader.fetch(1003, 0, 0, now=5)
    leader.expect_isr(30, (1002, 1003))


@check(10)
def a_replica_rejoins_only_with_everything_committed(t):
    """A replica joins if it is alive, is keeping up, and has reached both the watermark and the epoch's start."""
    for high_watermark, epoch_start in [(20, 10), (10, 20)]:
        leader = Leader(t, isr=(1, 2), high_watermark=high_watermark, epoch_start=epoch_start)
        leader.expect_isr(1, (1, 2))
        t.say("node 3 has offsets up to 19, and was caught up a moment ago")
        leader.rules.followers[3].log_end, leader.rules.followers[3].caught_up_at = 19, 1.0
        leader.expect_isr(1, (1, 2))
        leader.fetch(3, 20, 20, now=2)
        leader.expect_isr(2, (1, 2), alive=(1, 2))
        leader.expect_isr(2, (1, 2, 3))
        leader.fetch(2, 20, 20, now=15)
        leader.expect_isr(15, (1, 2))
    for high_watermark, offset in [(0, 0), (1000, 1000), (1000, 1200)]:
        leader = Leader(t, isr=(1, 2), high_watermark=high_watermark)
        leader.fetch(3, offset, offset, now=1)
        leader.expect_isr(1, (1, 2, 3))
    leader = Leader(t)
    t.say("the controller takes node 3 out of the ISR before it has fetched, so its log_end is still None")
    leader.rules.update(PartitionState((1, 2, 3), (1, 2), leader=1, version=1))
    leader.expect_isr(1, (1, 2))


@check(10)
def the_leader_spots_a_log_that_is_no_prefix(t):
    """find_divergence gives None for a prefix of the leader's log, and otherwise the leader's answer for the
    follower's last epoch (KIP-101)."""

    def expect(log, shown, *cases):
        t.case(f"by the epoch of each record, the leader has {shown}")
        for last_epoch, end, expected in cases:
            found = find_divergence(end_of_epoch(log), last_epoch, end)
            t.equal(f"the answer to a follower that ends at {end}, in epoch {last_epoch},", found, expected)

    expect(
        [1, 1, 1, 3, 3], "[1, 1, 1, 3, 3]",
        (3, 5, None), (3, 4, None), (1, 3, None), (1, 4, (1, 3)), (3, 6, (3, 5)), (2, 3, (1, 3)), (0, 1, (-1, 0)),
        (4, 2, (3, 5)), (-1, 0, None), (-1, 5, None), (-1, 6, (-1, 5)), (-1, 9, (-1, 5)),
    )  # fmt: skip
    expect([], "no records", (-1, 0, None), (-1, 3, (-1, 0)), (0, 2, (-1, 0)))
    expect(
        [1000] * 300 + [MAX_EPOCH] * 100, f"300 records of epoch 1000, and then 100 of epoch {MAX_EPOCH}",
        (1000, 300, None), (1000, 301, (1000, 300)), (1001, 300, (1000, 300)), (-1, 400, None), (-1, 401, (-1, 400)),
    )  # fmt: skip


@check(15, seeds=100)
def a_follower_keeps_exactly_what_is_shared(t):
    """After any history of leaders, fetching and cutting leaves a follower with all that it shares with its leader,
    and nothing else (KIP-101, KIP-279)."""
    logs = [[], [], []]
    first_epoch = t.random.choice([0, 1000])
    for epoch in range(first_epoch, first_epoch + 8):
        leader = t.random.choice(logs)
        leader += [epoch] * t.random.randint(0, 3)
        for follower in logs:
            if follower is not leader:
                reconcile(t, leader, follower)
                if t.random.random() < 0.25:
                    follower[:] = leader[: t.random.randint(0, len(leader))]


@check(15, seeds=6)
def the_cluster_survives_the_simulator(t):
    """In a simulated cluster under crashes, lost data and network faults, no committed record is lost, and the
    replicas end up alike."""
    simulated_cluster(t)
