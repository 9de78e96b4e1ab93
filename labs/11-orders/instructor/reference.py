"""Charges each order once, with this project's library.

The bank's memo holds the id of the customer's last charged order. It changes in one step with the balance, so it is
right whenever the program dies. Everything else may happen twice, and the commit comes last.
"""

import contextlib
import json
import socket
import sys
from typing import Any

from client import ConsumerRecord, MiniKafkaConsumer, MiniKafkaError, MiniKafkaProducer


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


def is_charged(order: dict[str, Any], account: dict[str, Any]) -> bool:
    """A customer's orders are charged in the order of their ids, so the last one stands for all before it."""
    return order["order"] <= int(account["memo"] or 0)


def charge_request(order: dict[str, Any], account: dict[str, Any]) -> str:
    """The version makes sure that what was read still holds when the request arrives, however late that is."""
    return f"CHARGE {order['customer']} {order['amount']} memo={order['order']} if_version={account['version']}"


def charge_once(bank: str, order: dict[str, Any]) -> None:
    """After a conflict or a lost reply, only the account can say whether the order is charged, so read it again."""
    while True:
        with contextlib.suppress(OSError):
            _, account = ask_bank(bank, f"READ {order['customer']}")
            if is_charged(order, account) or ask_bank(bank, charge_request(order, account))[0] == "OK":
                return


def handle(record: ConsumerRecord, bank: str, producer: MiniKafkaProducer) -> None:
    order = parse_order(record.value)
    if order is None:
        producer.send("rejected", record.value, key=record.key)
        return
    charge_once(bank, order)
    # Even if it was charged before: the copy that charged it may have died before its receipt was stored.
    producer.send("receipts", json.dumps(order), key=order["customer"])


def commit(consumer: MiniKafkaConsumer) -> None:
    try:
        consumer.commit()
    except MiniKafkaError as error:
        # The partitions have passed to another copy, which does this work again. The next poll joins anew.
        if error.code not in ("UNKNOWN_MEMBER", "STALE_GENERATION", "NOT_OWNER"):
            raise


def work(consumer: MiniKafkaConsumer, bank: str, producer: MiniKafkaProducer) -> None:
    for record in consumer.poll():
        handle(record, bank, producer)
    producer.flush()
    commit(consumer)


def run(broker: str, bank: str) -> None:
    with MiniKafkaProducer(broker) as producer, MiniKafkaConsumer(broker, group="billing") as consumer:
        consumer.subscribe(["orders"])
        while True:
            work(consumer, bank, producer)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python3 pipeline.py BROKER BANK, such as 127.0.0.1:9092 127.0.0.1:9200")
    with contextlib.suppress(KeyboardInterrupt):
        run(sys.argv[1], sys.argv[2])
