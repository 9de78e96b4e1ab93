"""Numbering each try at a change, so that one that was given up on cannot take effect after a later one."""

import itertools
import secrets
import threading


class Tickets:
    def __init__(self) -> None:
        self._name = secrets.token_hex(8)
        self._numbers = itertools.count(1)

    def take(self) -> tuple[str, int]:
        return self._name, next(self._numbers)


class TicketsForEachThread(Tickets, threading.local):
    """For threads whose changes have nothing to do with each other. Under one name they would overtake each other."""
