"""What the adapter remembers, about one connection and about one broker; and the table of its handlers."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from broker.broker import KafkaBroker
from broker.handlers.session import Session
from broker.kafka.errors import Code, UnsupportedError, translate
from broker.kafka.layout import Message
from broker.replication.messages import Write, WriteResult
from client.errors import MiniKafkaError
from storage.events import EventKind

_MOST_WARNINGS = 200  # some hold a name that a client chose


@dataclass
class JoinedMember:
    """What a group member was told when it last joined through this broker."""

    generation: int
    assignment: dict[str, list[int]] | None  # None if it joined elsewhere
    missing_topics: list[str]  # it subscribed to these, but they did not exist
    rebalance_seconds: float
    rejoin_by: float | None = None  # set when it is first asked to join again


@dataclass
class Shared:
    """Shared by the Kafka connections of one broker, which change it under `lock`."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    warnings: set[str] = field(default_factory=set)
    joined_members: dict[tuple[str, str], JoinedMember] = field(default_factory=dict)  # by group and member


_SHARED: weakref.WeakKeyDictionary[KafkaBroker, Shared] = weakref.WeakKeyDictionary()


class KafkaSession(Session):
    """A Session with what Kafka's handlers need besides. Only its connection's thread touches it."""

    def __init__(self, broker: KafkaBroker, has_hung_up: Callable[[], bool]) -> None:
        super().__init__(broker, has_hung_up)
        self.shared = _SHARED.setdefault(broker, Shared())
        self.mechanism: str | None = None  # agreed in SaslHandshake
        self.unconfirmed: dict[tuple[int, int, str, int], int] = {}  # see produce.py
        # Of the request being handled:
        self.version = 0
        self.client = ""
        self.failed = False  # its response holds an error

    def error_fields(self, error: MiniKafkaError, table: Mapping[str, Code]) -> Message:
        """The `error` and `message` fields of a response."""
        self.failed = True
        if isinstance(error, UnsupportedError):
            self.warn_once(error.message)
        return translate(error, table)

    def report_closing(self, reason: str) -> None:
        self.warn_once(f"closed its connection: {reason}")
        self.broker.metrics.add(requests=1, errors=1)

    def warn_once(self, message: str) -> None:
        """Clients retry for ever, and most responses have no room for a reason. So the log gives it, but only once."""
        with self.shared.lock:
            if message in self.shared.warnings or len(self.shared.warnings) >= _MOST_WARNINGS:
                return
            self.shared.warnings.add(message)
        self.broker.events.warning(EventKind.NOTE, f"Kafka client {self.client[:100]!r}: {message}")


class PendingResponse(NamedTuple):
    """A Produce request's writes, and how to make its response from their results. None is no response."""

    writes: list[Write]
    respond: Callable[[Iterator[WriteResult]], Message | None]


Handler = Callable[..., Message | PendingResponse]
Function = TypeVar("Function", bound=Handler)

HANDLERS: dict[str, Handler] = {}


def serves(api: str) -> Callable[[Function], Function]:
    """Make a function the handler of an API. It is called with the KafkaSession, then each request field by name."""

    def register(function: Function) -> Function:
        HANDLERS[api] = function
        return function

    return register
