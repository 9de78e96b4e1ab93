"""How a partition's leader and in-sync replicas (ISR) change. Each function maps one state to the next.

Three rules keep acknowledged records safe. Only an ISR member leads. Neither lag nor silence shrinks the ISR below
`min_isr`, so a committed record is always on that many of its members; only known loss of data removes one beyond that.
And a member that has restarted leads only once its log has been compared with the others'.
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
    """The first of `replicas` that is alive, in the ISR and not unverified. Any other may lack records."""
    fit = [node for node in state.replicas if node in state.isr and node in alive and node not in state.unverified]
    return fit[0] if fit else None


def after_broker_down(state: PartitionState, node: int, min_isr: int, alive: Collection[int]) -> PartitionState:
    """It leaves the ISR if it can be spared, and another member leads if it was the leader."""
    return _finish_change(state, replace(state, isr=_without_if_spare(state.isr, node, min_isr)), alive)


def after_broker_up(state: PartitionState, alive: Collection[int]) -> PartitionState:
    """A partition that had no leader may have one now."""
    return _finish_change(state, state, alive)


def after_restart(state: PartitionState, node: int, alive: Collection[int]) -> PartitionState:
    """A replica has restarted, and its files look whole. So would an old copy of them, so it is unverified.

    A new epoch starts even if the leader stays. That voids every request that the old process still has in flight.
    """
    changed = replace(state, reports=_reports_without(state, node))
    if len(state.replicas) > 1:
        changed = replace(changed, unverified=tuple(sorted({*state.unverified, node})))
    return _finish_change(state, changed, alive, new_epoch=True)


def after_restart_in_format_1(state: PartitionState, node: int, min_isr: int, alive: Collection[int]) -> PartitionState:
    """What a restart meant before there were unverified members. Only records that format 1 stored come here."""
    changed = replace(state, isr=_without_if_spare(state.isr, node, min_isr), reports=_reports_without(state, node))
    if state.leader == node:
        changed = replace(changed, leader=choose_leader(changed, set(alive) - {node}))
    return _finish_change(state, changed, alive, new_epoch=True)


def after_verification(state: PartitionState, node: int, alive: Collection[int]) -> PartitionState:
    """The leader has found that an unverified member holds all that is committed."""
    return _finish_change(state, replace(state, unverified=_without(state.unverified, node)), alive)


def is_waiting_for_the_dead(state: PartitionState, alive: Collection[int]) -> bool:
    """Whether there is no leader, though an unverified member is alive. It waits for another log to compare with."""
    return state.leader is None and any(node in alive for node in state.unverified)


def after_waiting(state: PartitionState, alive: Collection[int]) -> PartitionState:
    """The dead have had their time to return. Compare the living, or one stopped broker would stop the partition."""
    if not is_waiting_for_the_dead(state, alive):
        return state
    return _finish_change(state, _trust_most_complete_log(state, alive, without_the_dead=True), alive)


def after_refused_cut(state: PartitionState, follower: int, alive: Collection[int]) -> PartitionState:
    """The leader told `follower` to cut records that it knows were committed. So the leader has lost them."""
    isr = _without(state.isr, state.leader) or (follower,)
    suspects = tuple(node for node in state.suspects if node not in isr)
    return _finish_change(state, replace(state, isr=isr, suspects=suspects), alive)


def after_data_loss(state: PartitionState, node: int, alive: Collection[int]) -> PartitionState:
    """A replica may lack records that it once had. It must not lead while a whole one may return (KIP-966)."""
    changed = replace(state, reports=_reports_without(state, node))
    if node in state.isr and len(state.replicas) > 1:
        changed = replace(changed, isr=_without(state.isr, node), suspects=tuple(sorted({*state.suspects, node})))
    return _finish_change(state, changed, alive, new_epoch=True)


def after_report(state: PartitionState, node: int, position: LogPosition, alive: Collection[int]) -> PartitionState:
    """While the partition `needs_reports`, each replica says how far its log goes."""
    return _finish_change(state, replace(state, reports=(*_reports_without(state, node), (node, position))), alive)


def after_isr_change(
    state: PartitionState, wanted: Collection[int], min_isr: int, alive: Collection[int]
) -> PartitionState:
    """The ISR that the leader proposes, less any newcomer that has died since.

    The version rises even if nothing else changes, which tells the leader that its proposal has been dealt with. Once
    `min_isr` replicas are in sync, the suspects are no longer needed, and are struck off.
    """
    isr = tuple(node for node in state.replicas if node in wanted and (node in state.isr or node in alive))
    if len(isr) < min(min_isr, len(state.isr)):
        isr = state.isr
    suspects = () if len(isr) >= min_isr else tuple(node for node in state.suspects if node not in isr)
    unverified = tuple(node for node in state.unverified if node in isr)
    return replace(state, isr=isr, suspects=suspects, unverified=unverified, version=state.version + 1)


def preferred_can_lead(state: PartitionState, alive: Collection[int]) -> bool:
    return state.leader != state.replicas[0] and choose_leader(state, alive) == state.replicas[0]


def after_preferred_election(state: PartitionState, alive: Collection[int]) -> PartitionState:
    """Hand the partition back to its first replica, which keeps leadership spread as it was placed."""
    if not preferred_can_lead(state, alive):
        return state
    return _finish_change(state, replace(state, leader=state.replicas[0]), alive)


def _finish_change(
    old: PartitionState, new: PartitionState, alive: Collection[int], new_epoch: bool = False
) -> PartitionState:
    """The last step of most changes: choose a leader if one is needed, and raise the epoch and the version."""
    new = replace(new, unverified=tuple(node for node in new.unverified if node in new.isr))
    if new.leader not in new.isr or new.leader not in alive or new.leader in new.unverified:
        new = replace(new, leader=choose_leader(new, alive))
    if new.needs_reports:
        new = _trust_most_complete_log(new, alive)
    if not new.needs_reports:
        new = replace(new, reports=())
    if new_epoch or new.leader != old.leader:
        new = replace(new, epoch=old.epoch + 1)
    return old if new == old else replace(new, version=old.version + 1)


def _trust_most_complete_log(
    state: PartitionState, alive: Collection[int], without_the_dead: bool = False
) -> PartitionState:
    """No replica can vouch for itself, so compare the logs, once every member, suspect and live replica has reported.

    Each member and suspect once had all that is committed. If one still has, so has the best of them: as in a Raft
    election, that is the log that ends in the latest epoch, and then the longest. Any other replica may be long with
    records that were never committed, in place of some that were, even if its last epoch is the greatest. So it is
    chosen only if it surely has all that the best member can offer.
    """
    reports = dict(state.reports)
    members = [node for node in (*state.isr, *state.suspects) if node in alive or not without_the_dead]
    living = [node for node in state.replicas if node in alive]
    if not {*members, *living} <= reports.keys():
        return state
    committed = max(position.committed for position in reports.values())

    def rank(node: int) -> tuple[int, ...]:
        """Most of what is known to be committed; then the latest epoch; then the longest; the rest breaks ties."""
        last_epoch, log_end, _ = reports[node]
        return min(log_end, committed), last_epoch, log_end, node in alive, -state.replicas.index(node)

    best_member = reports[max(members, key=rank)]
    outsiders = living if without_the_dead else list(reports)
    offers_nothing = best_member.log_end == 0 or best_member.last_epoch == DAMAGED

    def has_all_of_it(position: LogPosition) -> bool:
        """Of two logs that end in one epoch, the longer holds the shorter. And an old copy must not lead alone."""
        shows_it_is_old = without_the_dead and position.committed > best_member.log_end
        return position.last_epoch == best_member.last_epoch or shows_it_is_old

    if without_the_dead or not offers_nothing:
        outsiders = [node for node in outsiders if has_all_of_it(reports[node])]
    best = max([*members, *outsiders], key=rank)
    trusted = replace(
        state,
        isr=tuple(node for node in state.replicas if node in state.isr or node == best),
        suspects=_without(state.suspects, best),
        unverified=_without(state.unverified, best),
        reports=(),
    )
    return replace(trusted, leader=choose_leader(trusted, alive))


def _without_if_spare(isr: tuple[int, ...], node: int, min_isr: int) -> tuple[int, ...]:
    return _without(isr, node) if len(isr) > min_isr else isr


def _without(nodes: tuple[int, ...], unwanted: int | None) -> tuple[int, ...]:
    return tuple(node for node in nodes if node != unwanted)


def _reports_without(state: PartitionState, node: int) -> tuple[tuple[int, LogPosition], ...]:
    return tuple(report for report in state.reports if report[0] != node)
