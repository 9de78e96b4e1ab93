"""What a broker remembers about one connection."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from broker.broker import KafkaBroker


@dataclass
class Session:
    broker: KafkaBroker
    hung_up: Callable[[], bool] = bool  # whether the other end has closed, or at least has no more to say
    authenticated: bool = False
    peer: int | None = None  # the node at the other end, once it has introduced itself
    deadline: float = 0.0  # of the request being handled
    closing: bool = False
    members: dict[str, str] = field(default_factory=dict)  # by group: who joined on this connection
    connection: str | None = None  # its name in the metadata, once a member lives with it

    def abandoned(self) -> bool:
        """Whether to end a long wait early. `nc -N` hangs up too, and still wants its reply; so only when the
        connection holds something that others need: a member's partitions, or one of the last connection slots."""
        needed = self.connection is not None or time.monotonic() < self.broker.crowded_until
        return self.broker.stopping.is_set() or (needed and self.hung_up())

    def close(self) -> None:
        if self.connection is not None and not self.broker.stopping.is_set():
            self.broker.groups.close_connection(self.connection)
