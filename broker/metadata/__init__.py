"""What the whole cluster agrees on: brokers, topics, who leads each partition, groups and their offsets.

Every change is a RaftRecord, and every broker applies the same records in the same order to its own `ClusterMetadata`.
So a record says what happened ("broker 2 is down"), and the consequences (new leaders) are worked out as it is applied,
alike everywhere and all at once. Nothing in this package holds a thread, a socket, a file or a clock.

    model.py       the nouns, which view.py gathers into ClusterMetadata
    elections.py   how a partition's leader and in-sync set change
    records.py     applying a record (changes.py for brokers and topics, ../groups/coordinator.py for groups)
    tickets.py     refusing a change that its client's later ones have overtaken
    history.py     noticing that a restored backup has forked the cluster
    snapshot.py    the same state as two readable files
    placement.py   where new partitions go
    controller.py  the Raft leader's timers: who has gone silent, and what to propose about it
"""
