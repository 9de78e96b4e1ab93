"""Keeping copies of a partition alike. Raft is not used for records: as in Kafka, followers fetch from a leader.

A follower's fetch says where its log ends, and that is also its acknowledgement of all before. The high watermark is
the least such end among the in-sync replicas (ISR). Below it, records are committed: producers get their OK, and
consumers may read. The metadata says who leads, in which epoch, and who is in sync.

    leadership.py   the leader's rules: high watermark, and who belongs in the ISR
    divergence.py   finding where a follower's log parts from its leader's
    replica.py      those rules joined to one log, under locks; the simulator drives this too
    directories.py  a partition's directory: marks, adoption, deletion, and whether its log can be trusted
    replica_set.py  all of a broker's replicas, kept in step with the metadata
    fetcher.py      the followers' thread, and the leader's answer to it
    upkeep.py       the threads that propose ISR changes and clean logs
"""
