"""Commands for looking at the cluster, and for breaking it. All answer from this node alone, even in a minority."""

from broker.handlers.registry import handles
from broker.handlers.session import Session
from client import KafkaCommand, MiniKafkaError
from client.protocol.messages import Reply

_RAFT_LOG_PAGE = 1000


@handles(KafkaCommand.DESCRIBE_CLUSTER, needs_metadata=False)
def describe_cluster(session: Session) -> Reply:
    broker = session.broker
    metadata, brokers = broker.metadata, []
    for node in broker.config.voters:
        if (info := metadata.brokers.get(node)) is not None:
            brokers.append({"node_id": node, "host": info.host, "port": info.port, "alive": info.alive})
        else:  # it has never registered, so its peer address is all that is known
            host, port = broker.config.peers.get(node, (broker.config.host, broker.config.port))
            brokers.append({"node_id": node, "host": host, "port": port, "alive": False})
    return Reply({"cluster_id": metadata.cluster_id, "controller": broker.raft.status().leader, "brokers": brokers})


@handles(KafkaCommand.RAFT_STATUS, needs_metadata=False)
def raft_status(session: Session) -> Reply:
    status = session.broker.raft.status()
    fields = {"node_id": status.node_id, "state": status.state.name, "term": status.term, "controller": status.leader}
    fields |= {
        "voted_for": session.broker.raft.voted_for(status.term),
        "commit_index": status.commit_index,
        "last_index": status.last_index,
        "snapshot_index": status.snapshot_index,
    }
    return Reply(fields | session.broker.faults.describe() | ({"problem": status.problem} if status.problem else {}))


@handles(KafkaCommand.RAFT_LOG, needs_metadata=False)
def raft_log(session: Session, from_index: int | None) -> Reply:
    commit_index = session.broker.raft.status().commit_index  # first, so that no entry is wrongly shown as committed
    records = session.broker.raft.records(from_index or 0, _RAFT_LOG_PAGE)
    lines = [
        {
            "index": record.index,
            "term": record.term,
            "type": record.type,
            "committed": record.index <= commit_index,
            **record.data,
        }
        for record in records
    ]
    return Reply({"next_index": records[-1].index + 1 if records else from_index or 1}, lines=lines)


@handles(KafkaCommand.FAULT, needs_metadata=False)
def fault(session: Session, action: str, argument: str | None) -> Reply:
    if not session.broker.config.enable_faults:
        raise MiniKafkaError(
            "FAULTS_DISABLED", "start the broker with --enable-faults, or use: python3 -m broker cluster"
        )
    return Reply(session.broker.faults.apply(action, argument))
