"""The threads and sockets that drive the rules in ../metadata. A single broker runs all of it, as a cluster of one.

store.py         the metadata as Raft's state machine, with a condition to wait on
office.py        being the controller, while this node leads Raft
link.py          reaching the controller, wherever it is
registration.py  a broker's start, and its signs of life
identity.py      which nodes, and which of their data directories, are let in
backups.py       noticing a node that was restored from a backup, and the fork that it may cause
peers.py         connections to other brokers
transport.py     Raft's messages, on connections of their own
faults.py        cuts and delays that a class can switch on
"""
