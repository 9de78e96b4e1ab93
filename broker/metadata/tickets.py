"""Keeping one client's changes in order, whichever brokers they travel through.

A client that gets no answer tries again at another broker, and goes on. The first try may be lying in a frozen broker,
which passes it on when it wakes: an old commit would then undo newer ones, or a DELETE_TOPIC hit the next topic of that
name. So a change may carry a ticket, which is the client's name and a number that rises with every try.
"""

from broker.metadata.model import Fields
from broker.metadata.view import ClusterMetadata
from client.errors import MiniKafkaError

Ticket = tuple[str, int]

CLIENTS_REMEMBERED = 1000  # every node must forget alike, so this is part of what a record means


def with_ticket(data: Fields, ticket: Ticket | None) -> Fields:
    return data if ticket is None else {**data, "ticket": ticket}


def client_of(data: Fields) -> str | None:
    return str(data["ticket"][0]) if "ticket" in data else None


def check(metadata: ClusterMetadata, data: Fields) -> None:
    """Refuse a change if one with the same or a higher number from its client has been made."""
    if "ticket" in data:
        client, number = data["ticket"]
        if number <= (latest := metadata.tickets.get(client, 0)):
            raise MiniKafkaError(
                "OVERTAKEN",
                f"the change with ticket={client}:{latest} has been made; to make this one, give a higher number",
            )


def skips_a_try(metadata: ClusterMetadata, data: Fields) -> bool:
    """Whether an earlier try of this client is unaccounted for, and so may still be on its way."""
    return "ticket" in data and data["ticket"][1] > metadata.tickets.get(data["ticket"][0], 0) + 1


def remember(metadata: ClusterMetadata, data: Fields) -> None:
    """Record the ticket of a change that has been made."""
    if "ticket" in data:
        client, number = data["ticket"]
        metadata.tickets.pop(client, None)  # so that the longest silent client is always the first
        metadata.tickets[client] = number
        if len(metadata.tickets) > CLIENTS_REMEMBERED:
            del metadata.tickets[next(iter(metadata.tickets))]
