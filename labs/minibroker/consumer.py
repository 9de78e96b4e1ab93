"""A consumer: prints a partition's records as they come, and after a restart goes on where it stopped.

    python3 labs/minibroker/consumer.py orders --group billing

The broker does not track who has read what. The consumer says where to read, and now and then *commits* that offset
under its group's name, as a bookmark.

The order of the two steps decides what a crash between them does. Print and then commit, as here, and some records are
printed again: *at least once*. Commit and then print, and some are never printed: *at most once*.
"""

import argparse
import json
import sys
from collections.abc import Iterator

from connection import Cluster, addresses
from errors import Fields, KafkaError


def consume(cluster: Cluster, group: str, topic: str, partition: int) -> Iterator[Fields]:
    offset = cluster.ask(f"FETCH_OFFSET {group} {topic} {partition}")["next_offset"] or 0
    while True:
        reply = cluster.ask(f"FETCH {topic} {partition} {offset} wait_ms=1000")
        for line in reply["lines"]:
            yield json.loads(line)
        if reply["lines"]:  # the caller has come back for more, so it has finished with these
            offset = reply["next_offset"]
            cluster.ask(f"COMMIT_OFFSET {group} {topic} {partition} {offset}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a partition's records, until Ctrl-C.")
    parser.add_argument("topic")
    parser.add_argument("--partition", type=int, default=0)
    parser.add_argument("--group", default="readers", help="whose bookmark to use (%(default)s)")
    parser.add_argument("--bootstrap", type=addresses, default="127.0.0.1:9092", help="every broker, as HOST:PORT,...")
    options = parser.parse_args()

    for record in consume(Cluster(options.bootstrap), options.group, options.topic, options.partition):
        print(record["offset"], json.dumps(record["value"], ensure_ascii=False), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (KafkaError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
