"""The two ways in which the page changes anything: the console, and the buttons that isolate and heal."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

from broker.broker import KafkaBroker
from broker.handlers import handle
from broker.handlers.registry import PendingReply, settle_pending
from broker.handlers.session import Session
from broker.metadata.model import Fields
from client.cluster.connection import Connection
from client.commands import KafkaCommand
from client.errors import MiniKafkaError, bad_request
from client.protocol.messages import BadRequest, Reply, Request
from client.protocol.text_codec import TextCodec

log = logging.getLogger("broker")

_LONGEST_WAIT_MS = 10_000
_MEMBER_SESSION_MS = 600_000
_LONGEST_REPLY = 256 << 10
_ORDER_PATIENCE = 1.0


def run_command(broker: KafkaBroker, line: str) -> Fields:
    """Run one line as netcat would, for a caller whose token has been checked. Peer commands have no text form."""
    if "\n" in line:
        raise bad_request("send one command at a time, without a line break")
    data, began = line.encode(errors="surrogatepass") + b"\n", time.monotonic()
    codec = TextCodec(broker.config.max_request_bytes)
    codec.feed(data)
    event, note = codec.next_event(), None
    if isinstance(event, Request):
        note = _fit_to_console(event)
        outcome = _run(broker, event)
    elif isinstance(event, BadRequest):
        outcome = event.error
    else:
        outcome = bad_request("that line holds no command; type HELP for the list")
    with broker.fair_lock:
        reply = codec.encode(0, outcome)
    failed = isinstance(outcome, MiniKafkaError)
    broker.metrics.add(requests=1, errors=failed, bytes_in=len(data), bytes_out=len(reply))
    if not (isinstance(event, Request) and event.args.get("wait_ms")):
        broker.metrics.observe_latency(time.monotonic() - began, 1)
    if len(reply) > _LONGEST_REPLY:
        note = f"The reply has {len(reply)} bytes, and only its beginning is shown."
    return {"ok": not failed, "reply": reply[:_LONGEST_REPLY].decode(errors="ignore"), "note": note}


def _fit_to_console(request: Request) -> str | None:
    """The console keeps no connection from one line to the next. Returns what was changed for that, if anything."""
    args = request.args
    if request.command is KafkaCommand.JOIN_GROUP and args["session_ms"] is None:  # or it would leave at once
        args["session_ms"] = _MEMBER_SESSION_MS
        return (
            f"The console keeps no connection, so {args['member']} joined with session_ms={_MEMBER_SESSION_MS}. "
            f"Add member={args['member']} when you commit."
        )
    if args.get("wait_ms", 0) > _LONGEST_WAIT_MS:
        args["wait_ms"] = _LONGEST_WAIT_MS
        return f"The console waits at most {_LONGEST_WAIT_MS} ms."
    return None


def _run(broker: KafkaBroker, request: Request) -> Reply | MiniKafkaError:
    session = Session(broker, authenticated=True)
    outcome = handle(session, request)
    if isinstance(outcome, PendingReply):
        settle_pending(broker, [outcome], session.deadline)
        return outcome.result()
    return Reply({}) if outcome is None else outcome


def isolate(broker: KafkaBroker, node: object) -> Fields:
    """Cut one node's links to all the others."""
    _check_enabled(broker)
    voters = broker.config.voters
    if not broker.config.clustered:
        raise bad_request("this broker has no peers to be cut from; start three with: python3 -m broker cluster")
    if type(node) is not int or node not in voters:
        raise bad_request(f'say which of the nodes {voters} to isolate, such as {{"node_id":{voters[0]}}}')
    return {"nodes": [_order(broker, node, "cut", ",".join(str(other) for other in voters if other != node))]}


def heal(broker: KafkaBroker) -> Fields:
    """End every cut and delay, at every node that is running."""
    _check_enabled(broker)
    with ThreadPoolExecutor(len(broker.config.voters), "heal") as pool:  # a frozen node must not hold up the others
        return {"nodes": list(pool.map(lambda node: _order(broker, node, "heal", None), broker.config.voters))}


def _check_enabled(broker: KafkaBroker) -> None:
    if not broker.config.enable_faults:
        message = "start the broker with --enable-faults, or use: python3 -m broker cluster"
        raise MiniKafkaError("FAULTS_DISABLED", message)


def _order(broker: KafkaBroker, node: int, action: str, argument: str | None) -> Fields:
    """Have `node` run a FAULT command. The order goes in a greeting, on a connection of its own that no cut stops."""
    problem = None
    try:
        if node == broker.config.node_id:
            broker.faults.apply(action, argument)
        else:
            greeting = {**broker.identity.greeting(node), "fault": {"action": action, "argument": argument}}
            with Connection(*broker.config.peers[node], protocol="binary", timeout=_ORDER_PATIENCE) as connection:
                connection.call(KafkaCommand.PEER_HELLO, body=greeting)
            log.info("fault: told node %d to %s", node, "cut all its links" if action == "cut" else "heal its links")
    except MiniKafkaError as refusal:
        problem = refusal.message
    except OSError:
        problem = "it does not answer; is it running?"
    return {"node_id": node, "done": problem is None, "problem": problem}
