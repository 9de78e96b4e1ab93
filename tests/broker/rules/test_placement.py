"""Replicas, leaders and second choices are spread evenly."""

from collections import Counter

import pytest

from broker.metadata import placement
from client.errors import MiniKafkaError
from tests.broker.rules.scripted import Stage

SHAPES = [(brokers, replicas) for brokers in range(1, 8) for replicas in range(1, min(brokers, 4) + 1)]


def spread(chosen, among):
    counts = Counter(chosen)
    return max(counts[node] for node in among) - min(counts[node] for node in among)


def assert_even(stage):
    placed = [state.replicas for _, _, state in stage.metadata.partitions()]
    assert all(len(set(replicas)) == len(replicas) for replicas in placed)
    assert spread([replicas[0] for replicas in placed], stage.nodes) <= 1, "leaders"
    # Exactly even whenever every broker has had its turn to lead. In between, the second choices come first.
    slack = 0 if len(placed) % len(stage.nodes) == 0 else 1 if len(stage.nodes) <= 3 else 2
    assert spread([node for replicas in placed for node in replicas], stage.nodes) <= slack, "replicas"
    if len(placed[0]) > 1:
        for leader in stage.nodes:
            heirs = [replicas[1] for replicas in placed if replicas[0] == leader]
            assert spread(heirs, set(stage.nodes) - {leader}) <= 1, "second choices"


@pytest.mark.parametrize("brokers, replicas", SHAPES)
def test_a_topic_is_even_at_every_size_that_it_grows_through(brokers, replicas):
    stage = Stage(brokers)
    stage.create("orders", replicas=replicas)
    for total in range(2, 50):
        stage.grow("orders", total)
        assert_even(stage)


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("brokers, replicas", SHAPES)
def test_many_small_topics_are_even_together(brokers, replicas, partitions):
    stage = Stage(brokers)
    for number in range(24):
        stage.create(f"topic-{number}", partitions, replicas=replicas)
        assert_even(stage)


def test_a_dead_broker_gets_replicas_only_if_they_cannot_go_elsewhere():
    stage = Stage(3)
    stage.down(2)
    assert all(2 not in state.replicas for state in stage.create("two", 6, replicas=2).partitions)
    for state in stage.create("three", 6).partitions:
        assert (sorted(state.replicas), sorted(state.isr)) == ([1, 2, 3], [1, 3])
        assert state.leader in state.isr


def test_a_topic_that_does_not_fit_is_refused_with_the_room_that_is_left():
    request = {"topic": "orders", "partitions": 16, "options": {"replicas": 2}}
    with pytest.raises(MiniKafkaError, match="room for 15 more"):
        placement.plan_topic(Stage(3).metadata, request, "id", [1, 2, 3], limit=10)
