"""Consumer groups: sharing partitions among members, so that each has exactly one reader.

The controller works out the shares, as in Kafka's newer group protocol (KIP-848). So joining never blocks, and a person
at netcat can be a member. Members and committed offsets are part of the metadata, and survive the controller.

    assignors.py    who should have which partition
    group.py        getting there safely: a partition passes on only once its old owner has let go
    coordinator.py  the RaftRecords that change a group
    service.py      what a broker does for a member: the only file here that waits, or knows the time

The timers that expire silent members are the controller's (../metadata/controller.py).
"""
