"""Finding where a follower's log parts from its leader's.

One leader writes each epoch. So two logs that both hold an epoch agree on it, as far as the shorter goes, and on all
before it. Cutting back to the high watermark instead loses committed records, because a follower learns the watermark
late (KIP-101). One exchange is not always enough, so every fetch repeats the check until it passes (KIP-279).
"""

from collections.abc import Callable

# A log's answer for an epoch: its greatest epoch that is no greater (-1 if none), and the offset at which that ends.
EndOfEpoch = Callable[[int], tuple[int, int]]


def find_divergence(leader_log: EndOfEpoch, follower_last_epoch: int, follower_end: int) -> tuple[int, int] | None:
    """On the leader: None if the follower's log is a prefix of ours. Otherwise our answer for its last epoch.

    It is a prefix if we have that very epoch, and ours goes at least as far. An empty follower (last epoch -1) has
    nothing to disagree about, unless it starts past the end of our whole log: then the answer is -1 and that end.
    """
    if follower_last_epoch < 0:
        _, leader_end = leader_log(2**63)
        return None if follower_end <= leader_end else (follower_last_epoch, leader_end)
    epoch, end = leader_log(follower_last_epoch)
    return None if epoch == follower_last_epoch and follower_end <= end else (epoch, end)


def truncation_point(follower_log: EndOfEpoch, leader_epoch: int, leader_end: int) -> int:
    """On the follower: the offset to cut back to, given the leader's answer. It is where that epoch ends in whichever
    log it ends first."""
    return min(leader_end, follower_log(leader_epoch)[1])
