"""The checks of the replication lab. Run them with: python3 scripts/lab.py check"""

from common.raft_stage import MAJORITY_OF, Node, records
from common.simulator import simulated_raft
from labkit import check

from raft.log import Snapshot
from raft.messages import AppendEntries, AppendReply


def append(previous_index, previous_term, *terms, commit=0, term=5):
    """From node 2, the leader of `term`, with serial 77."""
    return AppendEntries(2, term, 77, previous_index, previous_term, records(*terms, first=previous_index + 1), commit)


def stored_up_to(match_index, term=5):
    return AppendReply(1, term, 77, True, match_index)


def confirm(leader, peer, match_index, serial=None):
    """`peer` says that it has stored the leader's log so far. Without a serial, it answers the latest message."""
    return leader.hear(AppendReply(peer, leader.core.term, serial or leader.core.serial, True, match_index))


@check(10)
def a_follower_stores_and_confirms(t):
    """Where the logs meet, a follower appends the records, and confirms as far as this request reaches (5.3)."""
    node = Node(t, term=5)
    t.equal("the reply", node.answer(append(0, 0, 1, 1)), stored_up_to(2))
    t.equal("the reply", node.answer(append(2, 1, 5)), stored_up_to(3))
    t.equal("the terms in its log", node.terms, [1, 1, 5])
    node = Node(t, 1, 1, 3, 3, term=5)
    t.equal("the reply (records 3 and 4 may be a deposed leader's)", node.answer(append(2, 1)), stored_up_to(2))
    node = Node(t, 300, 300, 300, term=500)
    t.equal("the reply", node.answer(append(3, 300, 400, 500, 500, term=500)), stored_up_to(6, term=500))
    t.equal("its log", tuple(node.core.log.records), records(300, 300, 300, 400, 500, 500))


@check(10)
def a_follower_refuses_where_logs_do_not_meet(t):
    """Without the previous record, a follower changes nothing, and says where its log ends or where the conflicting
    term starts (5.3)."""
    node = Node(t, 1, 2, 2, 2, term=5)
    for request, index, term in [
        (append(7, 5, 5, commit=8), 5, 0),
        (append(5, 2), 5, 0),
        (append(4, 3, 5, commit=5), 2, 2),
        (append(3, 1, 1, commit=1), 2, 2),
        (append(1, 3), 1, 1),
    ]:
        t.equal("the reply", node.answer(request), AppendReply(1, 5, 77, False, 0, index, term))
        t.equal("the terms in its log, and its commit index,", (node.terms, node.core.commit_index), ([1, 2, 2, 2], 0))
    t.say("records 1 and 2 become committed")
    node.core.commit_index = 2
    t.equal("the reply", node.answer(append(4, 3)), AppendReply(1, 5, 77, False, 0, 2, 2))
    for terms in [(), (300, 300, 300)]:
        node = Node(t, *terms, term=500)
        t.equal("the reply", node.answer(append(9, 400, term=500)), AppendReply(1, 500, 77, False, 0, len(terms) + 1))
    t.equal("the reply", node.answer(append(3, 400, term=500)), AppendReply(1, 500, 77, False, 0, 1, 300))


@check(15)
def only_a_conflict_truncates(t):
    """A record with the same index and another term goes, with all after it. A late request removes nothing (5.3)."""
    node = Node(t, 1, 1, 2, 2, 2, term=5)
    node.answer(append(1, 1, 1, 5))
    t.equal("the terms in its log", node.terms, [1, 1, 5])
    node.answer(append(3, 5, 5, 5))
    for late in (append(1, 1, 1, 5), append(3, 5, 5), append(2, 1)):
        t.say("an earlier request arrives late:")
        node.answer(late)
        t.equal("the terms in its log", node.terms, [1, 1, 5, 5, 5])
    node = Node(t, 300, 400, 400, 400, term=500)
    node.answer(append(0, 0, 300, commit=1, term=500))
    t.equal("the terms in its log", node.terms, [300, 400, 400, 400])
    node.answer(append(0, 0, 300, 300, term=500))
    t.equal("the terms in its log (the leader's record wins, even if its term is earlier)", node.terms, [300, 300])


@check(10)
def a_follower_commits_only_what_it_has_matched(t):
    """A follower's commit index follows the leader's as far as this request showed their logs equal, and never moves
    back (Figure 2)."""
    node = Node(t, 1, 1, 3, 3, term=5)
    for request, commit in [
        (append(2, 1, commit=4), 2),
        (append(2, 1, 5, 5, commit=3), 3),
        (append(4, 5, commit=1), 3),
        (append(1, 1, commit=4), 3),
        (append(3, 5, 5, 5, 5, commit=9), 6),
    ]:
        node.answer(request)
        t.equal("its commit index", node.core.commit_index, commit)


@check(5)
def a_snapshot_agrees_with_every_leader(t):
    """Records at or before the log's base are committed, so they match without being looked at (section 7)."""
    node = Node(t, 1, 1, 1, 1, term=5)
    node.answer(append(4, 1, commit=4))
    t.say("node 1 takes a snapshot, and drops records 1 to 3")
    node.core.snapshot = Snapshot(3, 1, {})
    node.core.log = node.core.log.compacted(node.core.snapshot, keep=0)
    t.equal("the reply", node.answer(append(1, 1, 1, 1, 1, 5)), stored_up_to(5))
    t.equal("the terms of its records after the base", node.terms, [1, 5])
    for previous_index in (995, 999, 1000, 1001):
        node = Node(t, 300, 300, term=500, base=(1000, 300))
        t.equal("the reply", node.answer(append(previous_index, 300, term=500)), stored_up_to(previous_index, 500))
        request = append(previous_index, 300, *[300] * (1002 - previous_index), 500, term=500)
        t.equal("the reply", node.answer(request), stored_up_to(1003, 500))
        t.equal("the terms of its records after the base", node.terms, [300, 300, 500])
    t.equal("the reply", node.answer(append(1009, 500, term=500)), AppendReply(1, 500, 77, False, 0, 1004, 0))
    t.equal("the reply", node.answer(append(1003, 400, term=500)), AppendReply(1, 500, 77, False, 0, 1003, 500))


@check(10)
def a_leader_sends_one_batch_at_a_time(t):
    """A leader sends each follower what it lacks, keeps its Progress true, and sends no more records until those are
    answered. Then it has nothing to say until something changes (5.3)."""
    leader = Node(t, 1, 1)
    sent = dict(leader.become_leader())
    t.equal("the list of nodes that it writes to", sorted(sent), [2, 3])
    expected = AppendEntries(1, 2, sent[2].serial, 2, 1, tuple(leader.core.log.between(3, 3)), 0)
    t.equal("the request to node 2", sent[2], expected)
    t.require(0 < sent[2].serial < sent[3].serial <= leader.core.serial, "each message needs its own next_serial()")
    t.say("a client proposes record 4")
    leader.core.propose("x", {})
    t.equal("what it sends while record 3 is unanswered", leader.turn(), [])
    sent = confirm(leader, 2, 3, sent[2].serial)
    t.equal("what it sends now", [(to, [record.index for record in m.records]) for to, m in sent], [(2, [4])])
    t.equal("the commit index that it passes on", [m.commit_index for _, m in confirm(leader, 2, 4)], [4])
    t.equal("what it sends when nothing has changed", confirm(leader, 2, 4), [])
    for next_index, count, told_commit in [(4, 0, 3), (4, 1, 4), (4, 3, 6), (7, 3, 8), (11, 0, 8), (1, 2, 2)]:
        leader = Node(t, 1, 1, 2, 2, 2, 4, 4, 4, 4)
        leader.become_leader()
        leader.core.commit_index = 8
        progress = leader.core.progress[2]
        progress.next_index = next_index
        progress.awaited = awaited = None if count else progress.awaited
        carried = tuple(leader.core.log.between(next_index, next_index + count - 1))
        t.say(f"with commit_index 8 and node 2's next_index at {next_index}, send_append(2, {count} records)")
        leader.core.send_append(2, carried)
        previous_term = [0, *leader.terms][next_index - 1]
        expected = AppendEntries(1, 5, 3, next_index - 1, previous_term, carried, 8)
        t.equal("what it sends", leader.core.outbox, [(2, expected)])
        t.equal("awaited", progress.awaited, 3 if count else awaited)
        t.equal("told_commit", progress.told_commit, told_commit)
        t.equal("next_index and match_index", (progress.next_index, progress.match_index), (next_index, 0))


@check(10)
def a_majority_commits(t):
    """A record is committed once a majority, the leader included, has it. A late reply moves no index back (5.3)."""
    for size in (5, 4):
        leader = Node(t, size=size)
        leader.become_leader()
        t.say("clients propose records 2 and 3")
        leader.core.propose("x", {})
        leader.core.propose("x", {})
        for peer, match_index, commit in [(2, 3, 0), (2, 3, 0), (3, 2, 2), (2, 1, 2), (4, 3, 3)]:
            confirm(leader, peer, match_index)
            t.equal("the commit index", leader.core.commit_index, commit)
        progress = leader.core.progress[2]
        t.equal("node 2's match_index and next_index", (progress.match_index, progress.next_index), (3, 4))
        t.say("nodes 2 and 4 lose their disks, so the leader forgets what they confirmed")
        leader.core.forget_peer(2)
        leader.core.forget_peer(4)
        confirm(leader, 2, 2, serial=leader.turn()[-1][1].serial)
        t.equal("the commit index", leader.core.commit_index, 3)
    for size, majority in MAJORITY_OF.items():
        leader = Node(t, size=size, base=(1000, 300))
        leader.become_leader()
        for peer in range(2, majority + 1):
            t.equal(f"the commit index, with record 1001 on {peer - 1} of {size},", leader.core.commit_index, 1000)
            confirm(leader, peer, 1001)
        t.equal(f"the commit index, with record 1001 on {majority} of {size},", leader.core.commit_index, 1001)
    leader = Node(t)
    leader.become_leader()
    t.say("both followers confirm record 1 in one turn, before advance_commit is called")
    leader.core.receive(AppendReply(2, 1, 1, True, 1), 0.0)
    confirm(leader, 3, 1)
    t.equal("the commit index", leader.core.commit_index, 1)
    alone = Node(t, size=1)
    alone.become_leader()
    t.equal("a lone voter's commit index", alone.core.commit_index, 1)


@check(10)
def old_terms_are_not_committed_by_counting(t):
    """A leader counts replicas only for a record of its own term. Older records commit along with that (5.4.2)."""
    for old_term, term in [(2, 4), (300, 301)]:
        leader = Node(t, 1, old_term, term=term - 1)
        leader.become_leader()
        confirm(leader, 2, 2)
        t.equal(f"the commit index, with 2@{old_term} on a majority,", leader.core.commit_index, 0)
        confirm(leader, 2, 3)
        t.equal(f"the commit index, with 3@{term} on a majority,", leader.core.commit_index, 3)


@check(10)
def a_stray_log_is_mended_a_term_at_a_time(t):
    """After a refusal the leader backs up a whole term, and never below what is known to match (5.3)."""
    ours = [1] * 4 + [4] * 6 + [6] * 6
    for theirs in ([], [1] * 2, [1] * 4 + [4] * 12, [1] * 7 + [2] * 5 + [3] * 9):
        leader, follower = Node(t, *ours), Node(t, *theirs, node_id=2, beside=True)
        sent, requests, refusals = leader.become_leader(), 0, []
        while request := dict(sent).get(2):
            requests += 1
            t.require(requests <= 6, "six requests were not enough")
            reply = follower.core.receive(request, 0.0) or follower.core.take_output().messages[0][1]
            refusals += [] if reply.success else [reply]
            sent = leader.hear(reply)
        t.equal("the terms in the follower's log", follower.terms, leader.terms)
        t.say("the first refusal arrives again, late:")
        t.equal("what the leader sends", leader.hear(refusals[0]), [])
        t.equal("node 2's next_index", leader.core.progress[2].next_index, len(ours) + 2)
    for match_index, conflict_index, conflict_term, accepted in [
        (0, 3, 0, [3]),
        (0, 8, 3, [8]),
        (0, 4, 4, [4, 12]),
        (0, 1, 1, [1, 4]),
        (7, 3, 0, [8]),
        (12, 4, 4, [13]),
    ]:
        leader = Node(t, *[1] * 3, *[4] * 8, *[6] * 5)
        leader.become_leader()
        progress = leader.core.progress[2]
        progress.match_index = match_index
        t.say(f"node 2 is known to match up to {match_index}")
        sent = leader.hear(AppendReply(2, 7, 1, False, 0, conflict_index, conflict_term))
        shown = " or ".join(map(str, accepted))
        t.require(progress.next_index in accepted, f"next_index should be {shown}, but is {progress.next_index}")
        t.equal("match_index", progress.match_index, match_index)
        t.equal("the list of nodes that it writes to at once", [to for to, _ in sent], [2])
    leader = Node(t, 300, 300, 300, base=(1000, 300))
    leader.become_leader()
    leader.hear(AppendReply(2, 301, 1, False, 0, 1002))
    for conflict_index in (1002, 1003):
        t.say("a refusal arrives that would not lower next_index:")
        sent = leader.hear(AppendReply(2, 301, leader.core.serial, False, 0, conflict_index))
        t.equal("what the leader sends", sent, [])
        t.equal("node 2's next_index", leader.core.progress[2].next_index, 1002)


@check(10, seeds=12)
def the_cluster_survives_the_simulator(t):
    """Under crashes, pauses and lost, late and repeated messages, Raft stays safe, and then makes progress."""
    simulated_raft(t, nodes=3)
    simulated_raft(t, nodes=5)
