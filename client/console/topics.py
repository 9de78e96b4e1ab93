"""List, create, describe, grow and delete topics."""

import argparse

from client.admin import MiniKafkaAdmin
from client.commands import POSITIVE, KafkaCommand
from client.console.common import counted, note, open_admin, print_table, typed
from client.errors import MiniKafkaError
from storage.formats.record_json import dumps

_SETTINGS = {name: option for name, option in KafkaCommand.CREATE_TOPIC.options.items() if name != "ticket"}


def configure(parser: argparse.ArgumentParser, shared: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=list_topics)
    actions = parser.add_subparsers()
    actions.add_parser("list", help="print the topics' names (the default)", parents=[shared])
    for name, run in {"create": create, "describe": describe, "add-partitions": grow, "delete": delete}.items():
        action = actions.add_parser(name, help=run.__doc__, parents=[shared])
        action.add_argument("topic")
        action.set_defaults(run=run)
    actions.choices["add-partitions"].add_argument("total", type=typed(POSITIVE), help="how many in all")
    creating = actions.choices["create"]
    creating.add_argument("count", nargs="?", type=typed(POSITIVE), metavar="partitions", help="as --partitions")
    creating.add_argument("--partitions", type=typed(POSITIVE), default=1, metavar="N", help="(default 1)")
    creating.add_argument("--exist-ok", action="store_true", help="succeed if the topic is there already")
    for name, setting in _SETTINGS.items():
        shown = "|".join(setting.kind.keywords) or "N"
        creating.add_argument(f"--{name.replace('_', '-')}", type=typed(setting.kind), metavar=shown, help=setting.help)


def list_topics(options: argparse.Namespace) -> None:
    with open_admin(options) as admin:
        names = admin.list_topics()
    for name in names:
        print(name)
    if not names:
        note("there are no topics yet; make one with: python3 -m client topics create orders")


def create(options: argparse.Namespace) -> None:
    """create a topic"""
    options.partitions = options.count or options.partitions
    settings = {name: getattr(options, name) for name in _SETTINGS}
    with open_admin(options) as admin:
        if admin.create_topic(options.topic, options.partitions, exist_ok=options.exist_ok, **settings):
            print(f"created {options.topic} with {counted(options.partitions, 'partition')}")
        else:
            print(f"{options.topic} exists already")


def describe(options: argparse.Namespace) -> None:
    """show a topic's settings, leaders, replicas and offsets"""
    with open_admin(options) as admin:
        topic = admin.describe_topic(options.topic)
    options.timeout = min(options.timeout, 0.5)  # a partition that is down is what one comes here to see
    with open_admin(options) as admin:
        rows = [
            [row["partition"], row["leader"], row["epoch"], row["replicas"], row["isr"]]
            + ([None, None] if row["leader"] is None else _ends(admin, options.topic, row["partition"]))
            for row in topic["partitions"]
        ]
    print(topic["topic"], dumps(topic["config"]))
    print_table(["partition", "leader", "epoch", "replicas", "isr", "log_start", "high_watermark"], rows)


def _ends(admin: MiniKafkaAdmin, topic: str, partition: int) -> list[int | None]:
    try:
        offsets = admin.offsets(topic, partition)
    except MiniKafkaError as error:
        note(f"partition {partition}: {error}")
        return [None, None]
    return [offsets["log_start"], offsets["high_watermark"]]


def grow(options: argparse.Namespace) -> None:
    """give a topic more partitions"""
    with open_admin(options) as admin:
        admin.add_partitions(options.topic, options.total)
    print(f"{options.topic} now has {counted(options.total, 'partition')}")


def delete(options: argparse.Namespace) -> None:
    """delete a topic and its records"""
    with open_admin(options) as admin:
        admin.delete_topic(options.topic)
    print(f"deleted {options.topic}")
