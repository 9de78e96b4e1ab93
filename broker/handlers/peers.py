"""Commands that only other brokers send. HELP does not offer them, and a client's token does not open them."""

from broker.cluster.controller_server import OPERATIONS
from broker.cluster.host import run
from broker.config import REQUEST_SECONDS
from broker.handlers.cluster import fault
from broker.handlers.lag import own_bounds
from broker.handlers.registry import handles
from broker.handlers.session import Session
from broker.metadata.model import Fields
from broker.replication.replica_fetcher import answer_fetch
from broker.runtime.threads import after
from client.commands import KafkaCommand
from client.errors import MiniKafkaError, bad_request, quoted
from client.protocol.messages import Reply


@handles(KafkaCommand.PEER_HELLO, needs_token=False, needs_metadata=False)
def hello(session: Session, body: Fields) -> Reply:
    node = session.broker.identity.check_greeting(body)
    session.is_client = False
    if "fault" in body:
        # An operator's order or question, from another node's dashboard. The connection never becomes a peer's, so no
        # cut applies to it: otherwise the order to heal could not reach the node that needs it.
        session.closing = True
        if body["fault"] is None:
            return Reply(session.broker.faults.describe())
        return fault(session, **KafkaCommand.FAULT.complete(KafkaCommand.FAULT.check(body["fault"])))
    answer = Reply(session.broker.backups.greeting(node))
    try:
        same_history = session.broker.backups.check_greeting(node, body)
    except OSError as error:
        raise MiniKafkaError("STORAGE_ERROR", f"node {session.broker.config.node_id} cannot write: {error}") from None
    if same_history:
        session.peer = node
        session.authenticated = True
    else:  # it gets the answer all the same, so that it sees the fork too
        session.closing = True
    return answer


@handles(KafkaCommand.PEER_RAFT, needs_metadata=False)
def raft_message(session: Session, body: Fields) -> None:
    assert session.peer is not None
    try:
        session.broker.transport.receive(session.peer, body)
    except (ValueError, KeyError, TypeError) as error:
        session.closing = True
        raise bad_request(f"that is not a Raft message: {error}") from None


@handles(KafkaCommand.PEER_CALL, needs_metadata=False)
def call(session: Session, body: Fields) -> Reply:
    operation = body.get("operation")
    if operation in OPERATIONS:
        deadline = after(min(body["seconds"], REQUEST_SECONDS))
        return Reply({"index": run(session.broker.controller_server.answer_task(operation, body, deadline))})
    if operation == "bounds":
        return Reply({"bounds": own_bounds(session.broker, body["partitions"])})
    if operation in session.broker.peer_operations:
        return Reply(session.broker.peer_operations[operation](**body["arguments"]))
    raise bad_request(f"this broker knows no peer operation {quoted(operation)}")


@handles(KafkaCommand.PEER_FETCH, needs_metadata=False)
def fetch_for_follower(session: Session, body: Fields) -> Reply:
    assert session.peer is not None
    return answer_fetch(session.broker.replica_manager, session.peer, body)
