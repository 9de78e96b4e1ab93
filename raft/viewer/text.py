"""The end of a recording, for a terminal. `4@2` is record 4 of term 2, and `r7@2` is the value r7 of epoch 2."""

from raft.sim.world import stamped
from raft.viewer.raft_views import RAFT_LOG
from raft.viewer.recording import CLIENT, Flight, LogView, Recording
from storage.events import Event, EventKind

_MOST_CELLS = 12


def last_messages(recording: Recording, count: int, with_events: bool) -> list[str]:
    """The last messages to arrive, oldest first. Heartbeats are left out, unless one led to the failure."""
    lines: list[str] = []
    for step in reversed(recording.steps):
        texts = [_describe(recording, step.ended)] if step.ended and _is_of_interest(recording, step.ended) else []
        if with_events:
            texts += [_event_line(event) for event in step.events if "broken" not in event.facts]
        lines[:0] = [stamped(step.time, text) for text in texts]
        if len(lines) >= count:
            break
    return lines[-count:]


def node_states(recording: Recording) -> list[str]:
    """Each node and its logs, after the last step."""
    lines = []
    for node in recording.steps[-1].nodes:
        vote = "no vote" if node.voted_for is None else f"voted for {node.voted_for}"
        head = f"  node {node.node}: {', '.join([node.role, f'term {node.term}', vote, *node.troubles])}"
        raft_log, *replicas = node.logs
        lines.append(f"{head}{', ' if raft_log.facts() else ' '}{_describe_log(raft_log)}")
        lines += [f"    {replica.name}: {_describe_log(replica)}" for replica in replicas]
    return lines


def _is_of_interest(recording: Recording, flight: Flight) -> bool:
    if flight is recording.suspect:
        return True
    exchange = [flight.content, flight.reply, flight.answers.content if flight.answers else None]
    return not all(recording.describe(content).is_heartbeat for content in exchange if content is not None)


def _describe(recording: Recording, flight: Flight) -> str:
    sender, to = ("client" if address == CLIENT else address for address in (flight.sender, flight.to))
    line = f"{sender}->{to} {recording.describe(flight.content).text}"
    if flight.lost:
        return f"{line} (lost: {flight.lost})"
    if flight is recording.suspect and flight.reply is not None:  # the run ended before the reply could arrive
        return f"{line}; the answer is {recording.describe(flight.reply).text}"
    return line


def _event_line(event: Event) -> str:
    return f"* {event.text}" if event.kind is EventKind.FAULT else event.text


def _describe_log(log: LogView) -> str:
    labels = [cell.label for cell in log.cells()]
    end = log.first + len(labels)
    if len(labels) > _MOST_CELLS:
        labels = ["...", *labels[-_MOST_CELLS:]]
    where = "" if log.name == RAFT_LOG else f" up to offset {end}"
    return f"{', '.join(log.facts())} [{' '.join(labels)}]{where}".lstrip()
