"""What a broker remembers about one connection."""

from collections.abc import Callable
from dataclasses import dataclass, field

from broker.broker import KafkaBroker


@dataclass
class Session:
    broker: KafkaBroker
    hung_up: Callable[[], bool] = bool  # whether the other end has closed, or at least has no more to say
    settle_writes: Callable[[], object] = bool  # finishes the writes that this connection has staged
    authenticated: bool = False
    peer: int | None = None  # the node at the other end, once it has introduced itself
    deadline: float = 0.0  # of the request being handled
    closing: bool = False
    members: dict[str, str] = field(default_factory=dict)  # by group: who joined on this connection
    connection: str | None = None  # its name in the metadata, once a member lives with it

    def abandoned(self) -> bool:
        """Whether to end a long wait early. Only for a member's sake: `nc -N` hangs up too, and still wants its
        reply."""
        return self.broker.stopping.is_set() or (self.connection is not None and self.hung_up())

    def close(self) -> None:
        if self.connection is not None and not self.broker.stopping.is_set():
            self.broker.groups.close_connection(self.connection)
