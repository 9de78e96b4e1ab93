"""The checks of the replication lab. Run them with: python3 scripts/lab.py check"""

from common.raft_stage import Node, records
from common.simulator import simulated_raft
from labkit import check

from raft.log import Snapshot
from raft.messages import AppendEntries, AppendReply


def append(previous_index, previous_term, *terms, commit=0):
    """From node 2, the leader of term 5, with serial 77."""
    return AppendEntries(2, 5, 77, previous_index, previous_term, records(*terms, first=previous_index + 1), commit)


def stored_up_to(match_index):
    return AppendReply(1, 5, 77, True, match_index)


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


@check(10)
def a_follower_refuses_where_logs_do_not_meet(t):
    """Without the previous record, a follower changes nothing, and says where its log ends or where the conflicting
    term starts (5.3)."""
    node = Node(t, 1, 2, 2, 2, term=5)
    for request, index, term in [(append(7, 5, 5, commit=8), 5, 0), (append(4, 3, 5, commit=5), 2, 2)]:
        t.equal("the reply", node.answer(request), AppendReply(1, 5, 77, False, 0, index, term))
        t.equal("the terms in its log, and its commit index,", (node.terms, node.core.commit_index), ([1, 2, 2, 2], 0))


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


@check(10)
def a_follower_commits_only_what_it_has_matched(t):
    """A follower's commit index follows the leader's as far as this request showed their logs equal, and never moves
    back (Figure 2)."""
    node = Node(t, 1, 1, 3, 3, term=5)
    for request, commit in [
        (append(2, 1, commit=4), 2),
        (append(2, 1, 5, 5, commit=3), 3),
        (append(1, 1, commit=4), 3),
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


@check(10)
def a_leader_sends_one_batch_at_a_time(t):
    """A leader sends each follower what it lacks, and no more records until those are answered. Then it has nothing
    to say until something changes (5.3)."""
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
        t.equal("node 2's next_index", leader.core.progress[2].next_index, 4)
    alone = Node(t, size=1)
    alone.become_leader()
    t.equal("a lone voter's commit index", alone.core.commit_index, 1)


@check(10)
def old_terms_are_not_committed_by_counting(t):
    """A leader counts replicas only for a record of its own term. Older records commit along with that (5.4.2)."""
    leader = Node(t, 1, 2, term=3)
    leader.become_leader()
    confirm(leader, 2, 2)
    t.equal("the commit index, with 2@2 on a majority,", leader.core.commit_index, 0)
    confirm(leader, 2, 3)
    t.equal("the commit index, with 3@4 on a majority,", leader.core.commit_index, 3)


@check(10)
def a_stray_log_is_mended_a_term_at_a_time(t):
    """After a refusal the leader backs up a whole term, and never below what is known to match (5.3)."""
    ours = [1] * 4 + [4] * 6 + [6] * 6
    for theirs in ([], [1] * 2, [1] * 4 + [4] * 12, [1] * 7 + [2] * 5 + [3] * 9):
        leader, follower = Node(t, *ours), Node(t, *theirs, node_id=2)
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


@check(10, seeds=12)
def the_cluster_survives_the_simulator(t):
    """Under crashes, pauses and lost, late and repeated messages, Raft stays safe, and then makes progress."""
    simulated_raft(t, nodes=3)
    simulated_raft(t, nodes=5)
