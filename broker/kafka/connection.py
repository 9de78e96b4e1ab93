"""One connection from a stock Kafka client."""

import socket

from broker.broker import KafkaBroker


def serve_kafka(broker: KafkaBroker, sock: socket.socket) -> None:
    """Returns when the connection should be closed. Raises OSError if it broke."""
