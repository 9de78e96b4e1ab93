"""One function for each command. A handler returns a Reply, or raises MiniKafkaError; it never sees a protocol.

To add a command, declare it in client/commands.py, and write a function with `@handles(...)` in one of these modules.
"""

import logging

from broker.config import REQUEST_SECONDS
from broker.handlers import cluster, general, groups, peers, records, topics  # noqa: F401 (they register themselves)
from broker.handlers.registry import HANDLERS, Outcome
from broker.handlers.session import Session
from broker.runtime.threads import after
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.protocol.messages import Request

log = logging.getLogger("broker")


def handle(session: Session, request: Request) -> Outcome | MiniKafkaError:
    """Run one request. Whatever goes wrong comes back as an error, and the connection stays usable."""
    command, broker = request.command, session.broker
    session.deadline = after(REQUEST_SECONDS)
    try:
        handler = HANDLERS.get(command)
        if handler is None:
            raise MiniKafkaError(
                "UNKNOWN_COMMAND", f"{command.name} is declared, but broker/handlers has no handler for it"
            )
        if command.hidden and session.peer is None and command is not KafkaCommand.PEER_HELLO:
            raise MiniKafkaError("UNAUTHORIZED", "that command is for the brokers of this cluster")
        if handler.needs_token and broker.config.token is not None and not session.authenticated:
            raise MiniKafkaError("UNAUTHORIZED", "this broker wants its token first; send AUTH <token>")
        if handler.needs_metadata:
            broker.check_ready(session.deadline)
        return handler.function(session, **request.args)
    except MiniKafkaError as error:
        return error.detached()
    except Exception as error:
        log.exception("%s failed", command.name)
        return MiniKafkaError("INTERNAL_ERROR", f"the broker has a bug ({error!r:.200}); its log has the traceback")
