"""How a partition's leader and in-sync replicas (ISR) change. Each function maps one state to the next.

Two rules keep acknowledged records safe. Only an ISR member leads. And neither lag nor silence shrinks the ISR below
`min_isr`, so a committed record is always on that many of its members. Only known loss of data removes one beyond that.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from broker.metadata.model import DAMAGED, LogPosition, PartitionState


def new_partition(replicas: Sequence[int], min_isr: int, alive: Collection[int]) -> PartitionState:
    """Every empty log is in sync, but writes should not wait for a broker that is known to be down."""
    isr = tuple(replicas)
    for node in reversed(replicas):
        if node not in alive:
            isr = _without_if_spare(isr, node, min_isr)
    state = PartitionState(tuple(replicas), isr, leader=None)
    return replace(state, leader=choose_leader(state, alive))


def choose_leader(state: PartitionState, alive: Collection[int]) -> int | None:
    """The first of `replicas` that is alive and in the ISR. None if there is none: any other may lack records."""
    return next((node for node in state.replicas if node in state.isr and node in alive), None)


def after_broker_down(state: PartitionState, node: int, min_isr: int, alive: Collection[int]) -> PartitionState:
    return _settle(state, replace(state, isr=_without_if_spare(state.isr, node, min_isr)), alive)


def after_broker_up(state: PartitionState, alive: Collection[int]) -> PartitionState:
    return _settle(state, state, alive)


def after_restart(state: PartitionState, node: int, min_isr: int, alive: Collection[int]) -> PartitionState:
    """A replica has restarted, with its log whole. It leads only if no other can.

    A new epoch starts even if the leader stays. That voids every request that the old process still has in flight.
    """
    changed = replace(state, isr=_without_if_spare(state.isr, node, min_isr), reports=_reports_without(state, node))
    if state.leader == node:
        changed = replace(changed, leader=choose_leader(changed, set(alive) - {node}))
    return _settle(state, changed, alive, new_epoch=True)


def after_data_loss(state: PartitionState, node: int, alive: Collection[int]) -> PartitionState:
    """A replica may lack records that it once had. It must not lead while a whole one may return (KIP-966)."""
    changed = replace(state, reports=_reports_without(state, node))
    if node in state.isr and len(state.replicas) > 1:
        isr = tuple(member for member in state.isr if member != node)
        changed = replace(changed, isr=isr, suspects=tuple(sorted({*state.suspects, node})))
    return _settle(state, changed, alive, new_epoch=True)


def after_report(state: PartitionState, node: int, position: LogPosition, alive: Collection[int]) -> PartitionState:
    """With the ISR empty, each replica says how far its log goes."""
    return _settle(state, replace(state, reports=(*_reports_without(state, node), (node, position))), alive)


def after_isr_change(
    state: PartitionState, wanted: Collection[int], min_isr: int, alive: Collection[int]
) -> PartitionState:
    """The leader's proposal, less any newcomer that has died since. The version rises either way, as its answer.

    Once `min_isr` replicas are in sync, the suspects are no longer needed, and are struck off.
    """
    isr = tuple(node for node in state.replicas if node in wanted and (node in state.isr or node in alive))
    if len(isr) < min(min_isr, len(state.isr)):
        isr = state.isr
    suspects = () if len(isr) >= min_isr else tuple(node for node in state.suspects if node not in isr)
    return replace(state, isr=isr, suspects=suspects, version=state.version + 1)


def preferred_can_lead(state: PartitionState, alive: Collection[int]) -> bool:
    return state.leader != state.replicas[0] and choose_leader(state, alive) == state.replicas[0]


def after_preferred_election(state: PartitionState, alive: Collection[int]) -> PartitionState:
    if not preferred_can_lead(state, alive):
        return state
    return _settle(state, replace(state, leader=state.replicas[0]), alive)


def _settle(
    old: PartitionState, new: PartitionState, alive: Collection[int], new_epoch: bool = False
) -> PartitionState:
    """Give `new` a leader if it needs one and can have one, and its epoch and version."""
    if not new.isr:
        new = _trust_longest_log(new, alive)
    if new.leader not in new.isr or new.leader not in alive:
        new = replace(new, leader=choose_leader(new, alive))
    if new_epoch or new.leader != old.leader:
        new = replace(new, epoch=old.epoch + 1)
    return old if new == old else replace(new, version=old.version + 1)


def _trust_longest_log(state: PartitionState, alive: Collection[int]) -> PartitionState:
    """Every ISR member may have lost data. Hear from them all: if any is still whole, so is the longest log.

    That holds because each suspect once had all that is committed, and can only have lost the end of it. Any other
    replica may be long with records that were never committed, in place of some that were, even if its last epoch is
    the greatest. So it is chosen only if it surely has all that the best suspect can offer.
    """
    reports = dict(state.reports)
    awaited = {*state.suspects, *(node for node in state.replicas if node in alive)}
    if not awaited <= reports.keys():
        return state

    def rank(node: int) -> tuple[int, int, bool, int]:
        return reports[node].log_end, reports[node].last_epoch, node in alive, -state.replicas.index(node)

    longest = reports[max(state.suspects, key=rank)]
    if longest.log_end == 0 or longest.last_epoch == DAMAGED:
        candidates = list(reports)
    else:  # of two logs that end in one epoch, the longer holds the shorter
        in_epoch = [node for node in reports if reports[node].last_epoch == longest.last_epoch]
        candidates = [*state.suspects, *in_epoch]
    best = max(candidates, key=rank)
    return replace(state, isr=(best,), reports=(), suspects=tuple(node for node in state.suspects if node != best))


def _without_if_spare(isr: tuple[int, ...], node: int, min_isr: int) -> tuple[int, ...]:
    return tuple(member for member in isr if member != node) if len(isr) > min_isr else isr


def _reports_without(state: PartitionState, node: int) -> tuple[tuple[int, LogPosition], ...]:
    return tuple(report for report in state.reports if report[0] != node)
