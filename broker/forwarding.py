"""`PRODUCE <topic> auto` at a broker that does not lead the chosen partition: the write is passed on to the one that
does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from broker.broker import KafkaBroker
from broker.runtime.threads import remaining
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from storage.record import Records


@dataclass(slots=True)
class ForwardedWrite:
    """One record. `forward` fills in its outcome: its offset, or an error."""

    leader: int
    topic: str
    partition: int
    acks: str
    key: bytes | None
    value: bytes | None
    outcome: int | MiniKafkaError | None = None


def forward(broker: KafkaBroker, writes: Sequence[ForwardedWrite], deadline: float) -> None:
    """Neighbours for one partition go as one batch, or a piped file would cost a round trip a line."""
    by_partition: dict[tuple[str, int], list[ForwardedWrite]] = {}
    for write in writes:
        by_partition.setdefault((write.topic, write.partition), []).append(write)
    reachable: dict[int, bool] = {}
    for queue in by_partition.values():
        for (leader, _), alike in groupby(queue, key=lambda write: (write.leader, write.acks)):
            run = list(alike)
            if leader not in reachable:
                reachable[leader] = _answers(broker, leader, deadline)
            if reachable[leader] and remaining(deadline):
                outcome = _send(broker, run, deadline)
            else:
                where = f"broker {leader} leads {run[0].topic}/{run[0].partition}"
                outcome = MiniKafkaError("NO_LEADER", f"{where}, but cannot be reached from here in time; try again")
            for place, write in enumerate(run):
                write.outcome = outcome + place if isinstance(outcome, int) else outcome


def _answers(broker: KafkaBroker, leader: int, deadline: float) -> bool:
    """Find out that the link is dead while we can still say that nothing was written."""
    try:
        broker.peers.reach(leader, deadline)
    except OSError:
        return False
    return True


def _send(broker: KafkaBroker, run: list[ForwardedWrite], deadline: float) -> int | MiniKafkaError:
    first, records = run[0], Records([write.key for write in run], [write.value for write in run])
    args = {"topic": first.topic, "partition": first.partition, "acks": first.acks, "records": records}
    try:
        return int(broker.peers.call(first.leader, KafkaCommand.PRODUCE_BATCH, args, deadline + 0.3).fields["offset"])
    except MiniKafkaError as refusal:
        return refusal.detached()
    except OSError:
        message = (
            f"the write was forwarded to broker {first.leader}, which did not answer; FETCH to see whether it is there"
        )
        return MiniKafkaError("OUTCOME_UNKNOWN", message)
