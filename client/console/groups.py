"""List, describe and delete consumer groups, and reset their offsets."""

import argparse

from client.cluster import TopicPartition
from client.commands import NUMBER
from client.console.common import ConsoleError, note, open_admin, print_table, typed
from client.protocol.arguments import Number, Time
from storage.record import MAX_NUMBER

_COLUMNS = ["topic", "partition", "owner", "next_offset", "lag"]


def configure(parser: argparse.ArgumentParser, shared: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=list_groups)
    actions = parser.add_subparsers()
    actions.add_parser("list", help="print the groups' names (the default)", parents=[shared])
    for name, run in {"describe": describe, "reset": reset, "delete": delete}.items():
        action = actions.add_parser(name, help=run.__doc__, parents=[shared])
        action.add_argument("group")
        action.set_defaults(run=run)
    resetting = actions.choices["reset"]
    resetting.add_argument("topic", nargs="?", help="(default: every topic for which the group has offsets)")
    resetting.add_argument("--partition", type=typed(NUMBER), action="append", metavar="N", help="only this one")
    target = resetting.add_mutually_exclusive_group(required=True)
    target.add_argument("--to", type=typed(Number(0, MAX_NUMBER, "earliest", "latest")), metavar="earliest|latest|N")
    target.add_argument("--to-time", type=typed(Time()), metavar="TIME", help="epoch ms, or ISO 8601 (UTC if bare)")


def list_groups(options: argparse.Namespace) -> None:
    with open_admin(options) as admin:
        names = admin.list_groups()
    for name in names:
        print(name)
    if not names:
        note("there are no groups yet; start one with: python3 -m client consume orders --group billing")


def describe(options: argparse.Namespace) -> None:
    """show a group's members, offsets and lag"""
    with open_admin(options) as admin:
        group = admin.describe_group(options.group)
    print(f"{options.group}: generation {group['generation']}, members: {', '.join(group['members']) or 'none'}")
    print_table(_COLUMNS, [[row[column] for column in _COLUMNS] for row in group["offsets"]])


def reset(options: argparse.Namespace) -> None:
    """move the offsets of a group that has no members"""
    with open_admin(options) as admin:
        topics = [options.topic]
        if options.topic is None:
            topics = sorted({row["topic"] for row in admin.describe_group(options.group)["offsets"]})
        if not topics:
            raise ConsoleError(f"{options.group} has no offsets yet; name a topic after the group")
        moved: dict[TopicPartition, int] = {}
        for topic in topics:
            moved |= admin.reset_offsets(
                options.group, topic, options.to, time=options.to_time, partitions=options.partition
            )
    print_table(["topic", "partition", "next_offset"], [[*place, offset] for place, offset in moved.items()])


def delete(options: argparse.Namespace) -> None:
    """delete a group that has no members, with its offsets"""
    with open_admin(options) as admin:
        admin.delete_group(options.group)
    print(f"deleted {options.group}")
