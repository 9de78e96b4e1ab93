"""Print a topic's records, one a line."""

import argparse
import contextlib
import math
import re
import signal
import sys

from client.cluster import TopicPartition
from client.commands import NUMBER, POSITIVE
from client.console.common import ConsoleError, Progress, connecting, note, separator, typed
from client.consumer import MiniKafkaConsumer
from client.cursor import ConsumerRecord
from client.errors import MiniKafkaError
from storage.formats.record_json import bytes_field, dumps

_POLL_RECORDS = 5000
_OBEYED_BY_TERMINALS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def configure(parser: argparse.ArgumentParser, shared: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=consume)
    parser.add_argument("topic")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--from-beginning", action="store_true", help="(default: only new records)")
    start.add_argument("--offset", type=typed(NUMBER), metavar="N", help="start at this offset in each partition")
    parser.add_argument("--group", help="share the partitions, and resume at the group's offsets, else at the start")
    parser.add_argument("--member", help="this consumer's name in the group")
    parser.add_argument("--partition", type=typed(NUMBER), action="append", metavar="N", help="read only this one")
    parser.add_argument("--exit-at-end", action="store_true", help="stop when there is nothing more to read")
    parser.add_argument("--max-records", type=typed(POSITIVE), default=math.inf, metavar="N", help="stop after N")
    shape = parser.add_mutually_exclusive_group()
    shape.add_argument("--key-separator", type=separator, metavar="SEP", help="print the key and SEP before the value")
    shape.add_argument("--json", action="store_true", help="print each record whole, as a JSON object")


def consume(options: argparse.Namespace) -> None:
    grouped = options.group is not None
    if grouped and (options.partition or options.offset is not None):
        raise ConsoleError("a group chooses partitions and offsets itself; to move it, use: groups reset")
    reset = "earliest" if options.from_beginning or grouped else "latest" if options.offset is None else "error"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # like Ctrl-C, so that the group is left cleanly
    printed: dict[tuple[str, int], int] = {}
    with (
        contextlib.suppress(KeyboardInterrupt),
        MiniKafkaConsumer(
            **connecting(options),
            group=options.group,
            member=options.member,
            auto_commit=grouped,
            auto_offset_reset=reset,
            retry_timeout=options.timeout,
        ) as consumer,
    ):
        try:
            _start(consumer, options, printed)
            if reset == "latest" and (options.exit_at_end or sys.stderr.isatty()):
                note("reading new records only; for the earlier ones, add --from-beginning")
            if grouped and options.from_beginning and sys.stderr.isatty():
                note("a group starts at its committed offsets, where it has any; `groups reset` moves them")
            _copy(consumer, options, printed)
        except KeyboardInterrupt:
            if grouped:  # the interrupt may have come between a poll and its printing
                with contextlib.suppress(MiniKafkaError):
                    consumer.commit(printed, timeout=2.0)
            raise


def _start(consumer: MiniKafkaConsumer, options: argparse.Namespace, printed: dict[tuple[str, int], int]) -> None:
    def assigned(places: list[TopicPartition]) -> None:
        note(f"{consumer.member} takes partitions {[place.partition for place in places]}")

    def revoked(places: list[TopicPartition]) -> None:
        note(f"{consumer.member} gives up partitions {[place.partition for place in places]}")
        for place in places:
            printed.pop(place, None)

    if options.group is not None:
        consumer.subscribe([options.topic], on_assign=assigned, on_revoke=revoked)
    elif options.partition:
        consumer.assign([(options.topic, partition) for partition in options.partition])
    else:
        consumer.subscribe([options.topic])
    if options.offset is not None:
        for place in consumer.assignment():
            consumer.seek(*place, options.offset)


def _copy(consumer: MiniKafkaConsumer, options: argparse.Namespace, printed: dict[tuple[str, int], int]) -> None:
    on_terminal = sys.stdout.isatty()
    progress, count = Progress("read", wanted=not on_terminal), 0
    try:
        while count < options.max_records:
            records = consumer.poll(
                0.1 if options.exit_at_end else 1.0, min(_POLL_RECORDS, options.max_records - count)
            )
            if records:
                _write(b"\n".join([*_lines(records, options), b""]), on_terminal)
                printed |= {(record.topic, record.partition): record.offset + 1 for record in records}
                count += len(records)
            progress.show(count)
            if options.exit_at_end and len(records) < _POLL_RECORDS and consumer.at_end():
                return
    finally:
        progress.clear()


def _lines(records: list[ConsumerRecord], options: argparse.Namespace) -> list[bytes]:
    if options.json:
        return [dumps(_as_json(record)).encode() for record in records]
    if options.key_separator:
        return [(record.key or b"") + options.key_separator + (record.value or b"") for record in records]
    return [record.value or b"" for record in records]


def _as_json(record: ConsumerRecord) -> dict[str, object]:
    place = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
    fields = {**place, "timestamp": record.timestamp, **bytes_field("key", record.key)}
    fields |= bytes_field("value", record.value)
    if record.headers:
        pairs = [(name, bytes_field("value", value)) for name, value in record.headers]
        fields["headers"] = [[name, data.get("value", {"b64": data.get("value_b64")})] for name, data in pairs]
    return fields


def _write(data: bytes, on_terminal: bool) -> None:
    """A file or a pipe gets the bytes as they are. A terminal does not, since it would obey escape sequences."""
    if on_terminal:
        text = data.decode(errors="backslashreplace")
        sys.stdout.write(_OBEYED_BY_TERMINALS.sub(lambda match: f"\\x{ord(match[0]):02x}", text))
    else:
        sys.stdout.buffer.write(data)
    sys.stdout.flush()  # before the next poll can commit these records
