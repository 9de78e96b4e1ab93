"""One client's changes stay in order."""

from broker.metadata.records import apply_record, check_record
from broker.metadata.snapshot import load_snapshot, take_snapshot
from broker.metadata.tickets import CLIENTS_REMEMBERED
from tests.broker.rules.scripted import GROUP, Billing


def commit(offset, ticket, **who):
    return {"group": GROUP, "member": None, "offsets": [["orders", 0, offset]], "ticket": ticket, **who}


def apply(metadata, data):
    return apply_record(metadata, metadata.applied_index + 1, "commit_offsets", data)


def test_an_overtaken_change_is_refused_as_it_is_applied():
    b = Billing()
    check_record(b.metadata, "commit_offsets", commit(10, ["a", 1]))  # the controller sees nothing wrong
    assert apply(b.metadata, commit(20, ["a", 2])) is None
    assert [apply(b.metadata, commit(10, ["a", number])).code for number in (1, 2)] == ["OVERTAKEN"] * 2
    assert b.group.offsets == {("orders", 0): 20}


def test_clients_count_apart_and_may_skip_numbers():
    b = Billing()
    for offset, ticket in enumerate([["a", 7], ["b", 1], ["a", 90], ["b", 2]]):
        assert apply(b.metadata, commit(offset, ticket)) is None


def test_the_longest_silent_client_is_forgotten_also_after_a_snapshot():
    b = Billing()
    for client in range(CLIENTS_REMEMBERED):
        apply(b.metadata, commit(1, [f"c{client}", 1]))
    apply(b.metadata, commit(1, ["c0", 2]))
    b.metadata = load_snapshot(b.metadata.applied_index, take_snapshot(b.metadata))
    apply(b.metadata, commit(1, ["new", 1]))
    known = b.metadata.tickets
    assert (len(known), "c0" in known, "c1" in known, "new" in known) == (CLIENTS_REMEMBERED, True, False, True)


def test_a_retried_join_changes_nothing_but_a_new_process_is_granted_the_same_partitions_anew():
    b = Billing()
    b.join("ann", ticket=["old", 1])
    before = b.group.view("ann")
    b.join("ann", ticket=["old", 2])
    assert b.group.view("ann") == before
    b.join("ann", ticket=["new", 1])
    assert b.group.view("ann") == before | {"generation": 2}
    assert apply(b.metadata, commit(3, ["old", 3], member="ann", generation=1)).code == "STALE_GENERATION"
    assert apply(b.metadata, commit(9, ["new", 2], member="ann", generation=2)) is None
