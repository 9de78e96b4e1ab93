"""Snapshots in the rules: compaction, and sending one to a follower (section 7)."""

import random

from raft.log import Snapshot
from raft.messages import AppendEntries, AppendReply, InstallSnapshot, Piece, SnapshotReply
from raft.transfer import join, split
from tests.raft.scripted import Cluster, answer, core_with, records, terms_of


def piece(offset, text, total=2, term=5, last=(3, 2)):
    return InstallSnapshot(2, term, 1, *last, offset, total, (Piece("a", text),))


def lagging_cluster(missed, **limits):
    cluster = Cluster(3, **limits)
    cluster.elect(1)
    cluster.deliver_all()
    cluster.propose(1, missed)
    cluster.deliver_all(1, 2)
    cluster.snapshot(1)
    cluster.heartbeat(1)
    return cluster


def test_files_survive_being_split_and_joined():
    for seed in range(50):
        chance = random.Random(seed)
        texts = ["".join(chance.choices("a\r\né日😀", k=chance.randrange(9))) for _ in range(chance.randrange(4))]
        files = {f"file{number}": text.encode() for number, text in enumerate(texts)}
        assert join(split(files, chance.randint(1, 5))) == files


def test_a_follower_within_the_kept_records_needs_no_snapshot_and_one_beyond_them_does():
    for missed, snapshot_index in [(5, 0), (6, 7)]:
        cluster = lagging_cluster(missed, keep_records=5)
        cluster.deliver_all()
        assert (cluster.cores[3].commit_index, cluster.disks[3].snapshot.last_index) == (missed + 1, snapshot_index)


def test_a_snapshot_replaces_a_log_that_conflicts_with_it():
    core = core_with(1, 1, 1, 1)
    assert answer(core, piece(0, "he")) == SnapshotReply(1, 5, 1, 3, 1)
    core.receive(piece(1, "llo"), 0)
    output = core.take_output()
    assert (output.snapshot, output.committed) == (Snapshot(3, 2, {"a": b"hello"}), [])
    assert output.messages == [(2, AppendReply(1, 5, 1, True, 3))]
    assert (terms_of(core), core.log.last_index, core.commit_index) == ([], 3, 3)


def test_a_snapshot_of_a_prefix_keeps_the_records_that_follow():
    core = core_with(1, 2, 2, 2)
    core.receive(piece(0, "x", total=1), 0)
    output = core.take_output()
    assert (output.snapshot, len(output.committed), terms_of(core)) == (None, 3, [1, 2, 2, 2])


def test_a_late_snapshot_never_takes_the_state_back():
    core = core_with()
    answer(core, piece(0, "new", total=1, last=(9, 2)))
    assert answer(core, piece(0, "old", total=1)).success
    assert (core.snapshot.files, core.commit_index) == ({"a": b"new"}, 9)


def test_pieces_that_are_repeated_early_or_from_another_leader_are_not_mixed_in():
    core = core_with()
    assert [answer(core, piece(offset, "x", total=3)).received for offset in (1, 0, 0, 2)] == [0, 1, 1, 1]
    assert answer(core, piece(1, "y", total=3, term=6)).received == 0


def test_a_follower_that_restarts_in_mid_transfer_is_sent_it_all_again():
    cluster = lagging_cluster(3, keep_records=0, piece_characters=4)
    cluster.deliver(*["1->3", "3->1"] * 3)
    assert len(cluster.cores[3].incoming_pieces) == 2
    cluster.restart(3)
    cluster.deliver_all()
    assert cluster.disks[3].snapshot == cluster.disks[1].snapshot


def test_an_append_that_starts_inside_the_snapshot_adds_only_what_is_new():
    core = core_with()
    answer(core, piece(0, "x", total=1))
    assert answer(core, AppendEntries(2, 5, 2, 1, 1, records(2, 2, 5, first=2), 0)).match_index == 4
    assert core.log.records == list(records(5, first=4))
