"""The consumer: background threads fetch records ahead, and `poll` hands them over in order.

A broker keeps nothing for a reader. The consumer itself knows its position in each partition, and asks for the records
from there on. In a group, several consumers share out the partitions, and commit their positions to the cluster, so
that whoever gets a partition next goes on from there.

    consumer.py            MiniKafkaConsumer, which is what programs call
    partition_state.py     TopicPartitionState: the position in one partition, and the records fetched for it
    subscription_state.py  SubscriptionState: all the assigned partitions, and the lock that the threads share
    fetcher.py             Fetcher: a thread that long-polls one leader
    fetcher_pool.py        FetcherPool: a fetcher for each leader, as the leaders change

and for groups:

    membership.py          Membership: joining and heartbeats, and why no partition has two owners
    coordinator.py         ConsumerCoordinator: taking and giving up partitions, and committing

There are two locks. MiniKafkaConsumer's keeps the program's threads apart, and may be held during a request.
`SubscriptionState.changed` is shared with the background threads, and never is. They are taken in that order.
"""

from client.consumer.consumer import MiniKafkaConsumer as MiniKafkaConsumer
