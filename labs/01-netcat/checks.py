"""The checks of the netcat lab. Run them with: python3 scripts/lab.py check

They read netcat.json, which that command first copies from kafka-data/. Extra records, topics and groups do no harm.
"""

from pathlib import PurePosixPath

from common.broker_data import BrokerData
from labkit import check

RAFT = "kafka-data/__broker/raft"


def load():
    return BrokerData("netcat.json", "kafka-data/ has no topic cafe yet: see labs/01-netcat/README.md")


def orders_in(t, data, partition):
    records = data.records(f"kafka-data/cafe/partition-{partition}/*.log")
    t.say(f"partition {partition} holds: {', '.join(f'{r.offset} {r.key}' for r in records) or 'nothing'}")
    return records


def group_named(t, data, name):
    group = data.metadata(RAFT).groups.get(name)
    t.require(group, f"the broker knows no group named {name}")
    offsets = ", ".join(f"{topic}/{number} at {offset}" for (topic, number), offset in sorted(group.offsets.items()))
    t.say(f"{name} is in generation {group.generation}, and has committed {offsets or 'nothing'}")
    return group


@check(15)
def the_orders_are_written(t):
    """Write: cafe has two partitions. Alice's two orders and Carol's are in partition 0, and Bob's is in 1."""
    data = load()
    topic = data.metadata(RAFT).topics.get("cafe")
    t.require(topic, "the broker has no topic cafe")
    t.equal("the number of partitions", len(topic.partitions), 2)
    t.require(topic.config.format == "json", "cafe is in the binary format; create it without options")
    first, second = ([record.key for record in orders_in(t, data, partition)] for partition in (0, 1))
    t.require(first.count("alice") >= 2, "partition 0 does not have two records with the key alice")
    t.require("carol" in first, "partition 0 has no record with the key carol")
    t.require("bob" in second, "partition 1 has no record with the key bob")


@check(10)
def billing_has_kept_its_place(t):
    """Keep your place: the group billing has committed offset 3 of partition 0, or a later one."""
    billing = group_named(t, load(), "billing")
    t.require(billing.offsets.get(("cafe", 0), 0) >= 3, "billing has not committed offset 3 of cafe/0")


@check(15)
def the_log_has_outlived_the_broker(t):
    """Keep your place: Bob orders once before the broker is ended, and once after it has been started again."""
    epochs = [record.epoch for record in orders_in(t, load(), 1) if record.key == "bob"]
    t.require(len(epochs) >= 2, "partition 1 does not have two records with the key bob")
    t.require(epochs[0] < epochs[-1], "Bob's orders are all of one epoch, so no restart came between them")


@check(15)
def ann_and_ben_have_shared_the_work(t):
    """Share the work: Ann and Ben have joined the kitchen, she has let go of partition 1, and he has committed it."""
    kitchen = group_named(t, load(), "kitchen")
    t.require(kitchen.generation >= 3, "no partition has passed from one member of the kitchen to another")
    t.require(("cafe", 1) in kitchen.offsets, "nobody in the kitchen has committed cafe/1")


@check(10)
def the_waiter_has_read_daves_order(t):
    """On your own, 1: Dave's order is in partition 0, and the group waiter has committed the offset after it."""
    data = load()
    after_dave = [record.offset + 1 for record in orders_in(t, data, 0) if record.key == "dave"]
    t.require(after_dave, "partition 0 has no record with the key dave")
    committed = group_named(t, data, "waiter").offsets.get(("cafe", 0))
    t.require(committed in after_dave, f"waiter should have committed offset {after_dave[-1]} of cafe/0")


@check(10)
def the_kitchen_will_read_from_the_start(t):
    """On your own, 2: the kitchen's place in partition 0 is the start of the log."""
    kitchen = group_named(t, load(), "kitchen")
    t.equal("the kitchen's offset in cafe/0", kitchen.offsets.get(("cafe", 0)), 0)


@check(10)
def ann_has_taken_over(t):
    """On your own, 3: Ben is gone, and Ann has committed offset 2 of partition 1, or a later one."""
    kitchen = group_named(t, load(), "kitchen")
    t.require(kitchen.generation >= 4, "Ben has not both joined the kitchen and left it")
    t.require(kitchen.offsets.get(("cafe", 1), 0) >= 2, "the kitchen has not committed offset 2 of cafe/1")


@check(15)
def offset_0_is_gone(t):
    """On your own, 4: partition 0 of the topic brief once had an offset 0, and now starts later."""
    segments = [PurePosixPath(path) for path in load().paths("kafka-data/brief/partition-0/*.log")]
    t.require(segments, "the broker has no topic brief")
    t.say(f"its segments are {', '.join(path.name for path in segments)}")
    t.require(segments[0].name != "0000000000.log", "its log still starts at offset 0")
