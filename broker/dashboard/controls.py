"""The two ways in which the page changes anything: the console, and the buttons that isolate and heal."""

import time
from concurrent.futures import ThreadPoolExecutor

from broker.broker import KafkaBroker
from broker.handlers import dispatch
from broker.handlers.registry import PendingWrite
from broker.handlers.session import Session
from broker.metadata.model import Fields
from client.cluster.connection import Connection
from client.commands import KafkaCommand
from client.errors import MiniKafkaError, bad_request
from client.protocol.messages import BadRequest, Reply, Request
from client.protocol.text_codec import TextCodec
from storage.events import EventKind

_LONGEST_WAIT_MS = 10_000
_MEMBER_SESSION_MS = 600_000
_LONGEST_REPLY = 256 << 10
_FAULT_TIMEOUT = 1.0


def run_command(broker: KafkaBroker, line: str) -> Fields:
    """Run one line as netcat would, for a caller whose token has been checked. Peer commands have no text form."""
    if "\n" in line:
        raise bad_request("send one command at a time, without a line break")
    began = time.monotonic()
    data = line.encode(errors="surrogatepass") + b"\n"
    codec = TextCodec(broker.config.max_request_bytes)
    codec.feed(data)
    parsed = codec.next_event()
    note = None  # what the console did otherwise than netcat would
    if isinstance(parsed, Request):
        note = _fit_to_console(parsed)
        outcome = _run(broker, parsed)
    elif isinstance(parsed, BadRequest):
        outcome = parsed.error
    else:
        outcome = bad_request("that line holds no command; type HELP for the list")
    with broker.fair_lock:
        reply = codec.encode(0, outcome)
    failed = isinstance(outcome, MiniKafkaError)
    # Long polls wait on purpose, so they are left out of the latency figures.
    is_long_poll = isinstance(parsed, Request) and parsed.args.get("wait_ms")
    broker.metrics.count_replies(1, failed, len(data), len(reply), None if is_long_poll else time.monotonic() - began)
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
    session = Session(broker)
    session.authenticated = True
    outcome = dispatch(session, request)
    if isinstance(outcome, PendingWrite):
        outcome = outcome.reply(iter(broker.produce(outcome.writes, session.deadline)))
    return outcome if isinstance(outcome, Reply | MiniKafkaError) else Reply({})


def isolate(broker: KafkaBroker, node: object) -> Fields:
    """Cut one node off from all the others."""
    _check_enabled(broker)
    voters = broker.config.voters
    if not broker.config.clustered:
        raise bad_request("this broker has no peers to be cut from; start three with: python3 -m broker cluster")
    if type(node) is not int or node not in voters:
        raise bad_request(f'say which of the nodes {voters} to isolate, such as {{"node_id":{voters[0]}}}')
    return {"nodes": [_send_fault(broker, node, "cut", ",".join(str(other) for other in voters if other != node))]}


def heal(broker: KafkaBroker) -> Fields:
    """End every cut and delay, at every node that is running."""
    _check_enabled(broker)
    with ThreadPoolExecutor(len(broker.config.voters), "heal") as pool:  # a frozen node must not hold up the others
        return {"nodes": list(pool.map(lambda node: _send_fault(broker, node, "heal", None), broker.config.voters))}


def _check_enabled(broker: KafkaBroker) -> None:
    if not broker.config.enable_faults:
        message = "start the broker with --enable-faults, or use: python3 -m broker cluster"
        raise MiniKafkaError("FAULTS_DISABLED", message)


def _send_fault(broker: KafkaBroker, node: int, action: str, argument: str | None) -> Fields:
    """Have `node` run a FAULT command. It travels in a greeting, on a connection of its own that no cut stops."""
    problem = None
    try:
        if node == broker.config.node_id:
            broker.faults.apply(action, argument)
        else:
            greeting = {**broker.identity.greeting(node), "fault": {"action": action, "argument": argument}}
            with Connection(*broker.config.peers[node], protocol="binary", timeout=_FAULT_TIMEOUT) as connection:
                connection.call(KafkaCommand.PEER_HELLO, body=greeting)
            what = "cut all its links" if action == "cut" else "heal its links"
            broker.events.info(EventKind.FAULT, f"fault: told node {node} to {what}", node=node, action=action)
    except MiniKafkaError as error:
        problem = error.message
    except OSError:
        problem = "it does not answer; is it running?"
    return {"node_id": node, "done": problem is None, "problem": problem}
