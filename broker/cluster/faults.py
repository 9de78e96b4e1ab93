"""Faults that a class can cause. They act on this node's traffic with its peers, both ways, and never on clients."""

import math
import threading
import time

from client.errors import bad_request, quoted
from storage.events import EventKind, EventLog

MAX_DELAY_MS = 60_000
_HEAL_CHECK = 0.05  # how soon whatever is being delayed notices a shorter delay


class Faults:
    """The cuts and the delay that are in force. Peers and TcpTransport look here before they pass anything on.

    There is no lock: a FAULT command replaces each value whole, and any thread may read it.
    """

    def __init__(self, peers: set[int], events: EventLog) -> None:
        self.cut: frozenset[int] = frozenset()
        self.delay = 0.0
        self._peers = peers
        self._events = events

    def apply(self, action: str, argument: str | None) -> dict[str, object]:
        """Carry out a FAULT command, and return the faults now in force. Cuts add up until they are healed."""
        match action:
            case "cut":
                self.cut |= self._node_ids(argument)
                self._events.warning(
                    EventKind.FAULT, f"fault: cut off from node(s) {', '.join(map(str, sorted(self.cut)))}"
                )
            case "delay":
                if argument is None or not _is_number(argument) or int(argument) > MAX_DELAY_MS:
                    raise bad_request(f"give a delay from 0 to {MAX_DELAY_MS} milliseconds, such as FAULT DELAY 300")
                self.delay = int(argument) / 1000
                self._events.warning(EventKind.FAULT, f"fault: traffic with peers is delayed by {argument} ms each way")
            case _:
                if argument is not None:
                    raise bad_request("FAULT HEAL takes no argument: it ends every cut and delay at this node")
                if self.cut or self.delay:
                    self._events.warning(EventKind.FAULT, "fault: healed")
                self.cut = frozenset()
                self.delay = 0.0
        return self.describe()

    def describe(self) -> dict[str, object]:
        return {"cut": sorted(self.cut), "delay_ms": round(self.delay * 1000)}

    def next_wait(self, since: float) -> float:
        """How much longer to hold a message that came at `since`, before asking again. 0 means that it may pass.

        The delay in force now is what counts. Otherwise a healed node would stay silent for the rest of a long delay.
        """
        return min(_HEAL_CHECK, max(0.0, since + self.delay - time.monotonic()))

    def wait_out_delay(self, stopping: threading.Event, deadline: float = math.inf) -> bool:
        """False if the deadline came first, or the broker began to stop."""
        since = time.monotonic()
        while wait := self.next_wait(since):
            if time.monotonic() >= deadline or stopping.wait(wait):
                return False
        return True

    def _node_ids(self, argument: str | None) -> set[int]:
        if not self._peers:
            raise bad_request("this broker has no peers to be cut from; start three with: python3 -m broker cluster")
        words = (argument or "").split(",")
        for word in words:
            if not _is_number(word) or int(word) not in self._peers:
                peers = ",".join(map(str, sorted(self._peers)))
                raise bad_request(f"{quoted(word)} is not one of this node's peers; FAULT CUT {peers} isolates it")
        return set(map(int, words))


def _is_number(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 12
