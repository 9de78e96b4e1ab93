"""What is kept of a run. All of it is plain data, which text.py and page.py turn into something to read."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from storage.events import Event

MAX_STEPS = 20_000  # wrong rules can send messages without end. The last steps are kept, since they hold the failure
CLIENT = 0  # the address of every client


class Cell(NamedTuple):
    """One record of a log."""

    label: str  # short, such as 4@2
    era: int  # its term, or its epoch
    text: str  # all that there is to say of it


class LogView(Protocol):
    """One log of one node at one moment. It never changes, and it equals another view of the same state."""

    @property
    def name(self) -> str:
        """Either "Raft", or a partition such as "orders/0"."""

    @property
    def first(self) -> int:
        """The index or offset of the first cell."""

    @property
    def committed_end(self) -> int:
        """As far as this node knows, all before this index or offset is committed."""

    def facts(self) -> list[str]:
        """A few words each, such as "epoch 2"."""

    def cells(self) -> list[Cell]: ...


class NodeView(NamedTuple):
    """One node at one moment. Of a node that is down, it shows what is on the disk."""

    node: int
    role: str  # "follower", "pre-candidate", "candidate", "leader" or "down"
    term: int
    voted_for: int | None
    troubles: tuple[str, ...]  # such as "paused"
    logs: tuple[LogView, ...]  # Raft's comes first


class MessageView(NamedTuple):
    """What a message says."""

    name: str  # such as RequestVote
    label: str  # a word or two, for its arrow
    text: str
    fields: dict[str, object]
    logs: tuple[str, ...]  # the names of the logs that it concerns
    is_heartbeat: bool = False
    is_refusal: bool = False


class RuleCall(NamedTuple):
    """A call that a node's code made while it handled a message."""

    name: str
    arguments: str  # those that are numbers
    answer: str


@dataclass(eq=False)
class Flight:
    """One copy of one message, from its sending to its arrival or loss."""

    number: int
    sender: int
    to: int
    content: object
    answers: "Flight | None" = None  # the request, if this is a reply
    lost: str | None = None  # the reason
    # What the receiver made of it.
    found: list[str] = field(default_factory=list)  # its state just before, as far as that bears on the message
    calls: list[RuleCall] = field(default_factory=list)
    reply: object = None


@dataclass(eq=False)
class Step:
    """At most one arrival, and all that follows at the same instant."""

    time: float
    ended: Flight | None = None  # the message that arrives, or that is dropped on its way
    sent: list[Flight] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    caption: str | None = None  # it stands until the next one
    nodes: tuple[NodeView, ...] = ()  # as they are afterwards


@dataclass
class Recording:
    """A run, or as much of it as has happened."""

    title: str
    describe: Callable[[object], MessageView]  # turns the content of a Flight into words
    rules: dict[str, str]  # by name, the first paragraph of the docstring of each rule whose calls are noted
    has_clients: bool = False  # which send messages, and so need a line in the diagram
    steps: deque[Step] = field(default_factory=lambda: deque(maxlen=MAX_STEPS))
    steps_dropped: int = 0  # from the start
    failure: str | None = None  # the rule that the last step breaks
    suspect: Flight | None = None  # the message that led to that step
    shown_log: str | None = None  # the page opens with only this log and its messages
