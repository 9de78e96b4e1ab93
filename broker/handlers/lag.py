"""Where partitions start and end, asked of their leaders: what a group's lag is measured against."""

import contextlib
from collections.abc import Iterable

from broker.broker import KafkaBroker
from broker.groups.assignors import TopicPartition
from broker.replication.messages import Bounds
from broker.runtime.threads import after
from client.errors import MiniKafkaError


def partition_bounds(
    broker: KafkaBroker, partitions: Iterable[TopicPartition], deadline: float
) -> dict[TopicPartition, Bounds]:
    """One request to each leader. A partition whose leader cannot say is left out."""
    by_leader: dict[int, list[TopicPartition]] = {}
    for name, number in partitions:
        topic = broker.metadata.topics.get(name)
        if (
            topic is not None
            and number < len(topic.partitions)
            and (leader := topic.partitions[number].leader) is not None
        ):
            by_leader.setdefault(leader, []).append((name, number))
    found: dict[TopicPartition, Bounds] = {}
    for leader, led in by_leader.items():
        with contextlib.suppress(OSError, MiniKafkaError):
            if leader == broker.config.node_id:
                answers = own_bounds(broker, led)
            else:
                give_up_at = min(deadline, after(broker.config.timing.broker_timeout))
                broker.peers.reach(leader, give_up_at)
                answers = broker.peers.ask(leader, "bounds", {"partitions": led}, give_up_at)["bounds"]
            found |= {partition: Bounds(*answer) for partition, answer in zip(led, answers) if answer is not None}
    return found


def own_bounds(broker: KafkaBroker, partitions: Iterable[TopicPartition]) -> list[Bounds | None]:
    answers: list[Bounds | None] = []
    for name, number in partitions:
        replica = broker.hosted_partition(name, number)
        answers.append(replica.bounds() if replica is not None and replica.knows_high_watermark() else None)
    return answers
