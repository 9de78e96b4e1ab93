"""A Raft message travels in an envelope, which says who the sender is and how far it has got.

Raft trusts every message that it is given. The envelope lets the receiver hold back those from a node that has lost
its disk (identity.py), or whose history has forked (backups.py). TcpTransport and the simulator both use these rules.
"""

from broker.cluster.backups import BackupDetector
from broker.cluster.identity import Identity
from broker.metadata.model import Fields


def make_envelope(identity: Identity, backups: BackupDetector, message: object) -> Fields:
    return {**identity.envelope_fields(), **backups.envelope_fields(), "message": message}


def may_deliver(identity: Identity, backups: BackupDetector, node: int, envelope: Fields) -> bool:
    """Whether Raft may hear this message from `node`. Raises ValueError if it has another cluster or history."""
    claim = identity.check_envelope(node, envelope)
    if not backups.may_hear(node, identity.accepts(node, claim), envelope):
        return False
    if not backups.accepts(node, claim.directory_id, envelope):
        raise ValueError(f"node {node} has another history")
    return True
