"""A producer: stores each line of standard input as a record, exactly once, even if brokers die meanwhile.

    echo two coffees | python3 labs/minibroker/producer.py orders

When no answer comes, the request may have been lost, or only its reply. Giving up risks losing the record, and sending
it again risks doubling it. The way out is to number the records, so that the broker can recognise a repeat.
"""

import argparse
import sys

from connection import Cluster, addresses
from errors import KafkaError
from kafka_record import to_json


class KafkaProducer:
    """Writes to one partition, a record at a time, and numbers the records."""

    def __init__(self, cluster: Cluster, topic: str, partition: int) -> None:
        self._cluster = cluster
        self._target = f"{topic} {partition}"
        self._producer = cluster.ask("INIT_PRODUCER")["producer"]
        self._sequence = 0

    def send(self, value: str) -> int:
        """Return the record's offset. However often Cluster.ask sends this, it has the same sequence."""
        numbering = f"producer={self._producer} sequence={self._sequence}"
        reply = self._cluster.ask(f"PRODUCE_BATCH {self._target} {numbering} {to_json([{'value': value}])}")
        self._sequence += 1
        return int(reply["offset"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Store each line of standard input as a record.")
    parser.add_argument("topic")
    parser.add_argument("--partition", type=int, default=0)
    parser.add_argument("--bootstrap", type=addresses, default="127.0.0.1:9092", help="every broker, as HOST:PORT,...")
    options = parser.parse_args()

    producer = KafkaProducer(Cluster(options.bootstrap), options.topic, options.partition)
    for line in sys.stdin:
        print("stored at offset", producer.send(line.removesuffix("\n")), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (KafkaError, OSError, UnicodeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
