"""Charges each order once, with confluent-kafka. Unlike the reference, it commits after each record."""

import contextlib
import json
import socket
import sys
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer

SETTINGS = {
    "group.id": "billing",
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    "heartbeat.interval.ms": 500,
}


def ask_bank(bank: str, request: str) -> tuple[str, dict[str, Any]]:
    """Send one request to the bank at "host:port". Returns "OK" or the error's code, and the reply's fields.

    Raises OSError if no reply comes. The request may then have been carried out, or not, or may yet be.
    """
    host, port = bank.split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection, connection.makefile("rb") as replies:
        connection.sendall(request.encode() + b"\n")
        reply = replies.readline().decode()
    if not reply:
        raise ConnectionError("the bank closed the connection")
    code, fields = reply.removeprefix("ERR ").split(" ", 1)
    return code, json.loads(fields)


def parse_order(value: bytes | None) -> dict[str, Any] | None:
    """The order in a record's value, or None if it is no order."""
    try:
        order = json.loads(value or b"")
        has_numbers = all(type(order[field]) is int and order[field] > 0 for field in ("order", "amount"))
        return order if has_numbers and isinstance(order["customer"], str) else None
    except (ValueError, LookupError, TypeError):
        return None


def charge_once(bank: str, order: dict[str, Any]) -> None:
    """Try until the account's memo shows the order, whoever has charged it. A charge's own reply is not needed."""
    customer = order["customer"]
    while True:
        with contextlib.suppress(OSError):
            _, account = ask_bank(bank, f"READ {customer}")
            if account["memo"] is not None and int(account["memo"]) >= order["order"]:
                return
            ask_bank(bank, f"CHARGE {customer} {order['amount']} if_version={account['version']} memo={order['order']}")


def store(producer: Producer, topic: str, key: bytes | None, value: bytes | None) -> None:
    """Returns once the broker has the record. A flush alone would not tell of a failure."""
    errors = []
    producer.produce(topic, key=key, value=value, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    if errors != [None]:
        raise KafkaException(*errors)


def run(broker: str, bank: str) -> None:
    producer = Producer({"bootstrap.servers": broker, "linger.ms": 0})
    consumer = Consumer({"bootstrap.servers": broker, **SETTINGS})
    consumer.subscribe(["orders"])
    while True:
        message = consumer.poll(1.0)
        if message is None or message.error():
            continue
        order = parse_order(message.value())
        if order is not None:
            charge_once(bank, order)
        store(producer, "rejected" if order is None else "receipts", message.key(), message.value())
        with contextlib.suppress(KafkaException):  # a commit that fails only means that the record comes again
            consumer.commit(message, asynchronous=False)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python3 pipeline.py BROKER BANK, such as 127.0.0.1:9092 127.0.0.1:9200")
    with contextlib.suppress(KeyboardInterrupt):
        run(sys.argv[1], sys.argv[2])
