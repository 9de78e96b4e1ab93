"""How brokers act as one cluster. A single broker runs all of it too, as a cluster of one.

The brokers keep one log of metadata records with Raft, and the Raft leader is the *controller*. A broker that wants a
change sends it to the controller, and then waits until the record reaches its own copy of the metadata. What the
records mean is in ../metadata.

The steps of that conversation. They wait only through a Host, so the simulator runs them too:

    host.py               what a task is, and what it may ask of the world; read this first
    controller_server.py  being the controller, while this node leads Raft
    controller_client.py  reaching the controller, wherever it is
    lifecycle.py          a broker's start, its heartbeats and its clean stop
    group_coordinator.py  what a broker does for the members of a group

Which nodes Raft may listen to. The simulator runs these as well:

    identity.py           which nodes, and which of their data directories, are let in
    backups.py            the envelope around each Raft message, which gives away a restored backup or a fork

Threads and sockets:

    node.py               all of these parts, put together: the Host of a real broker
    metadata_cache.py     the metadata as Raft's state machine
    peers.py              requests to other brokers
    transport.py          Raft's messages, on connections of their own
    faults.py             cuts and delays that a class can switch on
"""
