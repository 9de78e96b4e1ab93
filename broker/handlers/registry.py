"""The table from each KafkaCommand to its handler, and `dispatch`, which looks one up and calls it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from broker.handlers.session import Session
from broker.replication.messages import Write, WriteResult
from client import KafkaCommand, MiniKafkaError
from client.protocol.messages import Raw, Reply, Request

Answer = Reply | MiniKafkaError | Raw | None  # None for a request that gets no reply


class PendingWrite(NamedTuple):
    """What a handler returns in place of writing, so that the connection can make its neighbours' writes with it."""

    writes: Sequence[Write]
    reply: Callable[[Iterator[WriteResult]], Answer]  # takes one result for each write


Outcome = Answer | PendingWrite
Function = TypeVar("Function", bound=Callable[..., Outcome])


class Handler(NamedTuple):
    """A command's function, and what must hold before it is called."""

    function: Callable[..., Outcome]
    needs_token: bool
    needs_metadata: bool


HANDLERS: dict[KafkaCommand, Handler] = {}


def handles(
    command: KafkaCommand, *, needs_token: bool = True, needs_metadata: bool = True
) -> Callable[[Function], Function]:
    """Make a function the handler of `command`. It is called with the Session, then each declared argument by name."""

    def register(function: Function) -> Function:
        HANDLERS[command] = Handler(function, needs_token, needs_metadata)
        return function

    return register


def dispatch(session: Session, request: Request) -> Outcome:
    """Run one request. Whatever goes wrong comes back as an error, and the connection stays usable."""
    command, broker = request.command, session.broker
    try:
        handler = HANDLERS.get(command)
        if handler is None:
            message = f"{command.name} is declared, but broker/handlers has no handler for it"
            raise MiniKafkaError("UNKNOWN_COMMAND", message)
        if command.hidden and session.peer is None and command is not KafkaCommand.PEER_HELLO:
            raise MiniKafkaError("UNAUTHORIZED", "that command is for the brokers of this cluster")
        if handler.needs_token and not session.authenticated:
            raise MiniKafkaError("UNAUTHORIZED", "this broker wants its token first; send AUTH <token>")
        if handler.needs_metadata and (broker.failure or not broker.ready.is_set()):
            broker.check_ready(session.deadline)
        session.is_long_poll = bool(request.args.get("wait_ms"))
        return handler.function(session, **request.args)
    except MiniKafkaError as error:
        return error.detached()
    except Exception as error:
        broker.events.exception(f"{command.name} failed")
        return MiniKafkaError("INTERNAL_ERROR", f"the broker has a bug ({error!r:.200}); its log has the traceback")


def dispatch_for_peer(session: Session, request: Request) -> Outcome:
    """Like `dispatch`, but the request and its reply each pass the faults that a class has switched on."""
    session.pass_faults(delay=request.command is not KafkaCommand.PEER_RAFT)  # Raft's are delayed in a queue
    outcome = dispatch(session, request)
    if isinstance(outcome, PendingWrite):  # a forwarded write, whose reply is what must be delayed
        outcome = outcome.reply(iter(session.broker.produce(outcome.writes, session.deadline)))
    if outcome is not None:
        session.pass_faults(delay=True)
    return outcome
