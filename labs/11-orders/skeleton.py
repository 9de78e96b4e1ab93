"""Charges each order once. The task is in labs/11-orders/README.md. Change anything here that you like."""

import contextlib
import json
import socket
import sys
from typing import Any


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


def run(broker: str, bank: str) -> None:
    """Read the orders, charge them and write their receipts, until the program is killed."""
    raise NotImplementedError("run is not written yet: see labs/11-orders/README.md")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: python3 pipeline.py BROKER BANK, such as 127.0.0.1:9092 127.0.0.1:9200")
    with contextlib.suppress(KeyboardInterrupt):
        run(sys.argv[1], sys.argv[2])
