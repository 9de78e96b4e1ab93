"""The broker: a server, and behind it logs that a cluster keeps alike.

    socket -> codec -> KafkaCommand -> handler -> KafkaBroker -> Replica -> PartitionLog -> LogSegment

As in Kafka, Raft keeps only the metadata, and in-sync replicas keep the records. A single broker is a cluster of one.
The rules (who leads, what is committed, who owns a partition) are plain objects that are handed events and the time.
Threads drive them here, and a seeded simulator drives the same objects in tests.

Read in this order:

    server.py, connection.py   a thread a connection; writes are batched on their way in
    handlers/                  one function a command
    writes.py, reads.py        the path of a record, in and out
    broker.py                  the parts put together
    metadata/                  what the cluster agrees on, and the controller's rules
    replication/               leaders, followers and the high watermark
    groups/                    consumer groups
    cluster/                   the threads and sockets between brokers
    sim/                       the simulator: try `python3 -m broker.sim --seed 1`
    dashboard/, kafka/         the web page, and the adapter for stock Kafka clients; both can be skipped

Left out: transactions, quotas, access lists, encryption, and moving replicas or adding brokers to a running cluster.
"""

import sys

if sys.version_info < (3, 10):  # noqa: UP036 (on an older Python, the imports below would fail obscurely)
    raise SystemExit("error: Mini-Kafka needs Python 3.10 or later, and this is " + sys.version.split()[0])

from broker.broker import KafkaBroker
from broker.config import BrokerConfig, Timing
from broker.server import KafkaServer, StartError

__all__ = ["BrokerConfig", "KafkaBroker", "KafkaServer", "StartError", "Timing"]
