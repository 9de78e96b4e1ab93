"""Both assignors on seeded random groups."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from broker.groups.assignors import ASSIGNORS, assign_range, assign_sticky


def histories(seed, alike):
    """A group as members come and go and topics grow: its subscriptions and partition counts at each step."""
    chance = random.Random(seed)
    counts = {topic: chance.randint(1, 9) for topic in ["orders", "audit", "mail"][: chance.randint(1, 3)]}
    subscriptions = {}
    for _ in range(12):
        member, wanted = chance.choice("abcdefg"), [*counts, "deleted"]
        if chance.random() < 0.2:
            counts[chance.choice(list(counts))] += chance.randint(1, 4)
        elif member in subscriptions:
            del subscriptions[member]
        else:
            subscriptions[member] = wanted if alike else chance.sample(wanted, chance.randint(1, len(wanted)))
        yield dict(subscriptions), dict(counts)


def steps(assign, alike, seeds=80):
    for seed in range(seeds):
        shares = {}
        for subscriptions, counts in histories(seed, alike):
            before = {member: share for member, share in shares.items() if member in subscriptions}
            shares = assign(subscriptions, counts, {member: set(share) for member, share in before.items()})
            yield subscriptions, counts, before, shares


@pytest.mark.parametrize("name", ASSIGNORS)
def test_each_wanted_partition_goes_to_exactly_one_of_its_subscribers(name):
    for subscriptions, counts, _, shares in steps(ASSIGNORS[name], alike=False):
        wanted = {topic for topics in subscriptions.values() for topic in topics if topic in counts}
        given = [partition for share in shares.values() for partition in share]
        assert sorted(given) == sorted((topic, number) for topic in wanted for number in range(counts[topic]))
        assert shares.keys() == subscriptions.keys()
        assert all(topic in subscriptions[member] for member, share in shares.items() for topic, _ in share)


def test_range_cuts_each_topic_into_runs_in_order_of_name():
    shares = assign_range({"c": ["t"], "a": ["t"], "b": ["t"]}, {"t": 7}, {})
    assert [sorted(number for _, number in shares[member]) for member in "abc"] == [[0, 1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("alike", [True, False])
def test_sticky_leaves_no_partition_that_a_much_lighter_subscriber_could_take(alike):
    for subscriptions, _, _, shares in steps(assign_sticky, alike):
        for share in shares.values():
            takers = {member for topic, _ in share for member in subscriptions if topic in subscriptions[member]}
            assert all(len(share) - len(shares[taker]) <= 1 for taker in takers)


def test_sticky_moves_as_few_partitions_as_even_shares_allow():
    for subscriptions, counts, before, shares in steps(assign_sticky, alike=True):
        if subscriptions:
            each, extra = divmod(sum(counts.values()), len(subscriptions))
            sizes = sorted(map(len, before.values()), reverse=True)
            fewest = sum(max(0, size - each - (position < extra)) for position, size in enumerate(sizes))
            assert sum(len(share - shares[member]) for member, share in before.items()) == fewest


def test_sticky_moves_nothing_when_nothing_has_changed():
    for subscriptions, counts, _, shares in steps(assign_sticky, alike=False):
        assert assign_sticky(subscriptions, counts, shares) == shares


@pytest.mark.parametrize("name", ASSIGNORS)
def test_the_order_in_which_members_joined_does_not_matter(name):
    for subscriptions, counts, before, shares in steps(ASSIGNORS[name], alike=False):
        assert ASSIGNORS[name](*(dict(reversed(each.items())) for each in (subscriptions, counts, before))) == shares


def test_brokers_with_different_hash_seeds_get_the_same_shares():
    def run(hash_seed):
        command, environment = [sys.executable, "-m", __name__], {**os.environ, "PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[3])

    assert run("1") == run("2") != b""


if __name__ == "__main__":
    for assign in ASSIGNORS.values():
        for *_, shares in steps(assign, alike=False, seeds=40):
            print({member: sorted(share) for member, share in shares.items()})
