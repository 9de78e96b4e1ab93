"""The table from commands to their handlers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from broker.broker import KafkaBroker
from broker.forwarding import ForwardedWrite, forward
from broker.metadata.model import Fields
from broker.writes import Write, settle
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.protocol.messages import Reply


class PendingReply(NamedTuple):
    """A write's reply, which the connection sends once it has settled the write together with its neighbours."""

    write: Write | ForwardedWrite
    partition: int
    fields: Fields

    def result(self) -> Reply | MiniKafkaError:
        outcome = self.write.outcome
        if isinstance(outcome, MiniKafkaError):
            return outcome
        return Reply({"partition": self.partition, "offset": outcome, **self.fields})


def settle_pending(broker: KafkaBroker, pending: Sequence[PendingReply], deadline: float) -> None:
    settle(broker, [each.write for each in pending if isinstance(each.write, Write)], deadline)
    if forwarded := [each.write for each in pending if isinstance(each.write, ForwardedWrite)]:
        forward(broker, forwarded, deadline)


Outcome = Reply | PendingReply | None  # None: this command has no reply
Function = TypeVar("Function", bound=Callable[..., Outcome])


class Handler(NamedTuple):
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
