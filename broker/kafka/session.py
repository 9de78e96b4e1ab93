"""What the adapter remembers, about one connection and about one broker; and the table of its handlers."""

import logging
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from broker import writes
from broker.broker import KafkaBroker
from broker.kafka.errors import Code, LackError, translate
from broker.kafka.layout import Message
from client.errors import MiniKafkaError

log = logging.getLogger("broker")

_MOST_NOTICES = 200  # some hold a name that a client chose


@dataclass
class Standing:
    """What a group member was told when it last joined through this broker."""

    generation: int
    assignment: dict[str, list[int]] | None  # None if it joined elsewhere
    missing_topics: list[str]  # it subscribed to these, but they did not exist
    rebalance_seconds: float
    rejoin_by: float | None = None  # set when it is first asked to join again


@dataclass
class Shared:
    """Shared by the Kafka connections of one broker."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    notices: set[str] = field(default_factory=set)
    standings: dict[tuple[str, str], Standing] = field(default_factory=dict)  # by group and member


_SHARED: weakref.WeakKeyDictionary[KafkaBroker, Shared] = weakref.WeakKeyDictionary()


class KafkaSession:
    def __init__(self, broker: KafkaBroker, hung_up: Callable[[], bool]) -> None:
        self.broker = broker
        self.shared = _SHARED.setdefault(broker, Shared())
        self.hung_up = hung_up
        self.authenticated = broker.config.token is None
        self.mechanism: str | None = None  # agreed in SaslHandshake
        self.closing = False
        self.staged: list[writes.Write] = []
        self.staged_bytes = 0  # once unpacked
        self.unconfirmed: dict[tuple[int, int, str, int], int] = {}  # see produce.py
        # Of the request being handled:
        self.version = 0
        self.client = ""
        self.deadline = 0.0
        self.failed = False

    def refusal(self, error: MiniKafkaError, table: Mapping[str, Code]) -> Message:
        """The `error` and `message` fields of a response."""
        self.failed = True
        if isinstance(error, LackError):
            self.notice(error.message)
        return translate(error, table)

    def notice(self, message: str) -> None:
        """Log this only the first time. Clients retry for ever, and most responses have no room for a reason."""
        with self.shared.lock:
            if message in self.shared.notices or len(self.shared.notices) >= _MOST_NOTICES:
                return
            self.shared.notices.add(message)
        log.warning("Kafka client %r: %s", self.client[:100], message)


Later = Callable[[], Message | None]  # gives the response once the staged writes are settled; None for no response
Handler = Callable[..., Message | Later]
Function = TypeVar("Function", bound=Handler)

HANDLERS: dict[str, Handler] = {}


def serves(api: str) -> Callable[[Function], Function]:
    """Make a function the handler of an API. It is called with the KafkaSession, then each request field by name."""

    def register(function: Function) -> Function:
        HANDLERS[api] = function
        return function

    return register
