"""The faults of a run. Any number of brokers may be down or cut off at once. But only so much data is destroyed as
the design promises to survive: at any time, on fewer than `min_isr` replicas of a partition."""

import copy
import dataclasses
import functools
from collections import defaultdict
from typing import NamedTuple

from broker.groups.assignors import TopicPartition
from broker.sim.check_records import first_difference, show
from broker.sim.log import MemoryLog
from broker.sim.node import Cluster, Directory, Machine
from broker.sim.tasks import ignoring_errors
from raft.log import DurableState, SavedState
from raft.sim.faults import FaultSchedule

# Longer than the faults last. Old copies are put back only in runs with this wait: one that leads alone can lose data.
LONG_RESTART_WAIT = 20.0


class Backup(NamedTuple):
    """A machine's files, as they were at one moment."""

    logs: dict[TopicPartition, MemoryLog]
    checkpoints: dict[TopicPartition, tuple[int, int]]
    directory: Directory
    raft: DurableState


class Faults(FaultSchedule):
    """Strikes at random between `begin` and `end`. Each fault says what it did, and schedules its own end."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.world, cluster.network)
        self._cluster = cluster
        self._hurt = defaultdict[TopicPartition, set[int]](set)  # replicas that lost data and are not yet back
        self._wiped = False
        self._backups: defaultdict[int, list[Backup]] = defaultdict(list)
        # A run has only some kinds of fault, so that each kind gets runs in which it strikes again and again.
        kinds = [self._crash, self._crash, self._pause, self._isolate, self._cut_one_way, self._stall, self._flap]
        kinds += [self._flap, self._stop, self._cut_power, self._lose_data, self._damage, self._fail_fsync]
        kinds += [self._wipe, self._remove_segment]
        if cluster.timing.restart_wait == LONG_RESTART_WAIT:
            kinds += [self._put_back_partition, self._put_back_topic, self._put_back_node] * 2
        self._kinds = self._random.sample(kinds, self._random.choice([2, 4, len(kinds)]))
        self._longest_calm = self._random.choice([1.5, 2.5, 4.0])
        self._follow_up = self._random.choice([0.0, 0.3, 0.6])  # the chance that a fault follows a change of leader
        self._leaders: dict[TopicPartition, int | None] = {}

    def begin(self) -> None:
        self._begin(loss=[0, 0.01, 0.05], duplication=[0, 0.05], straggling=[0, 0.02, 0.1], delay=[0.005, 0.03, 0.08])
        self._later(0.5, 1.5, self._strike)
        self._watch_leaders()
        if {self._put_back_partition, self._put_back_topic, self._put_back_node} & set(self._kinds):
            self._later(0.2, 1.0, self._back_up)

    def end(self) -> None:
        super().end()
        for machine in self._cluster.machines.values():
            machine.disk.stalled_until = 0.0
            for log in machine.disk.logs.values():
                log.next_sync_fails = False
            if machine.broker.leaving:
                self._crash(machine, "is stopped")
            if any(log.failure for log in machine.disk.logs.values()):
                self._crash(machine, "is shut down, to have its disk seen to")
            self._resume(machine)
            self._restart(machine)

    def _strike(self) -> None:
        self._later(0.1, self._longest_calm, self._strike)
        leaders = [state.leader for _, _, state in self._cluster.metadata_checker.latest.partitions() if state.leader]
        victim = self._cluster.machines[self._random.choice(self._cluster.voters + leaders)]
        self._random.choice(self._kinds)(victim)

    def _watch_leaders(self) -> None:
        """A second failover, before the first is over, is what forks logs."""
        self._later(0.1, 0.3, self._watch_leaders)
        for topic, number, state in self._cluster.metadata_checker.latest.partitions():
            before = self._leaders.get((topic.name, number))
            self._leaders[topic.name, number] = state.leader
            if before and state.leader not in (None, before) and self._random.random() < self._follow_up:
                self._random.choice(self._kinds)(self._cluster.machines[self._random.choice(state.isr)])

    # Processes

    def _crash(self, machine: Machine, how: str = "crashes", down_seconds: float | None = None) -> None:
        if not machine.broker.dead:
            self._world.say(f"* broker {machine.node_id} {how}")
            machine.crash()
            self._later(0, down_seconds or self._random.choice([0.3, 4.0]), lambda: self._restart(machine))

    def _stop(self, machine: Machine) -> None:
        """Ctrl-C: it asks to be counted out, and does not wait long for the answer."""
        broker = machine.broker
        if broker.ready and not broker.dead:
            broker.leaving = True  # at once: if it is paused, it must still be restarted when the faults end
            broker.spawn(broker.lifecycle.leave_task())
            self._later(0.05, 0.5, lambda: self._crash(machine, "is stopped") if machine.broker is broker else None)

    def _restart(self, machine: Machine) -> None:
        if machine.broker.dead:
            self._world.say(f"* broker {machine.node_id} restarts")
            machine.start()

    def _pause(self, machine: Machine) -> None:
        if not machine.broker.dead and not machine.broker.paused:
            self._world.say(f"* broker {machine.node_id} is paused")
            machine.broker.paused = True
            machine.raft.pause()
            self._later(0.1, 4.0, lambda: self._resume(machine))

    def _resume(self, machine: Machine) -> None:
        if machine.broker.paused and not machine.broker.dead:
            self._world.say(f"* broker {machine.node_id} resumes")
            machine.broker.resume()
            machine.raft.resume()

    def _stall(self, machine: Machine) -> None:
        """Raft has its own connections, so a broker can fall behind, and yet be heard from and made leader."""
        seconds = self._random.uniform(0.5, 5.0)
        for each in list(self._cluster.machines.values()) if self._random.random() < 0.3 else [machine]:
            self._world.say(f"* broker {each.node_id} copies nothing for {seconds:.1f} s")
            each.disk.stalled_until = max(each.disk.stalled_until, self._world.now + seconds)

    def _flap(self, machine: Machine) -> None:
        """Leaders take turns while nothing is copied, so that each writes an epoch that the others lack.

        Most are only taken for dead. One that restarts has its log compared, and then the latest would lead again.
        """

        def bounce() -> None:
            if self._world.now < until:
                self._later(0.1, 0.2, bounce)
                for each in machines:
                    replica, log = each.disk.replicas.get(partition), each.disk.logs.get(partition)
                    if replica and log and replica.leads_in(log.last_epoch) and log.synced_end > replica.high_watermark:
                        self._random.choice([self._take_for_dead] * 4 + [quick_restart])(each)

        quick_restart = functools.partial(self._crash, down_seconds=0.1)
        machines = list(self._cluster.machines.values())
        if machine.disk.logs and all(each.disk.stalled_until < self._world.now for each in machines):
            partition = self._random.choice(list(machine.disk.logs))
            until = self._world.now + self._random.uniform(2, 9)
            self._world.say(f"* no broker copies anything for {until - self._world.now:.1f} s")
            for each in machines:
                each.disk.stalled_until = until
            bounce()

    def _take_for_dead(self, machine: Machine) -> None:
        """As a controller does that has missed some heartbeats. The broker's next one brings it back."""
        run = self._cluster.metadata_checker.latest.brokers[machine.node_id].incarnation
        verdict = {"node_id": machine.node_id, "incarnation": run, "reason": "it has gone silent"}
        machine.broker.spawn(ignoring_errors(machine.broker.change("broker_down", verdict)))

    # The network

    def _isolate(self, machine: Machine) -> None:
        others = [node for node in self._cluster.voters if node != machine.node_id]
        pairs = {(machine.node_id, node) for node in others} | {(node, machine.node_id) for node in others}
        self._cut(pairs, f"around broker {machine.node_id}")

    def _cut_one_way(self, machine: Machine) -> None:
        other = self._random.choice([node for node in self._cluster.voters if node != machine.node_id])
        sender, to = self._random.sample([machine.node_id, other], 2)
        self._cut({(sender, to)}, f"from broker {sender} to broker {to}")

    def _cut(self, pairs: set[tuple[int, int]], where: str) -> None:
        def mend() -> None:
            self._world.say(f"* the cut {where} is mended")
            self._network.cuts -= pairs

        if pairs := pairs - self._network.cuts:
            self._world.say(f"* the network is cut {where}")
            self._network.cuts |= pairs
            self._later(0.5, 5.0, mend)

    # Disks

    def _cut_power(self, machine: Machine) -> None:
        """As under `--fsync never`. No broker that it strikes can vouch for its logs, though most are whole."""
        struck = list(self._cluster.machines.values()) if self._random.random() < 0.5 else [machine]
        for each in struck:
            self._crash(each, "loses power")
            each.disk.unclean = True
        self._lose_data(machine)

    def _lose_data(self, machine: Machine) -> None:
        self._crash(machine)
        for partition, log in machine.disk.logs.items():
            if log.batches and self._may_hurt(partition, machine):
                self._hurt[partition].add(machine.node_id)
                machine.disk.loss_untold = True
                log.truncate(self._random.choice(log.batches[-6:]).offset)
                self._world.say(f"* broker {machine.node_id} loses {show(partition)} from offset {log.log_end} on")
        if self._random.random() < 0.4:  # so that it stays short for a while
            self._stall(machine)

    def _damage(self, machine: Machine) -> None:
        """Nobody knows until the record is read."""
        for partition, log in machine.disk.logs.items():
            committed = self._cluster.record_checker.histories[partition].committed.batches
            candidates = [batch for batch in log.batches[-6:] if batch in committed]
            if candidates and not log.is_damaged() and self._may_hurt(partition, machine):
                self._hurt[partition].add(machine.node_id)
                batch = log.damaged = self._random.choice(candidates)
                self._world.say(
                    f"* a bit flips at offset {batch.offset} of broker {machine.node_id}'s {show(partition)}"
                )

    def _remove_segment(self, machine: Machine) -> None:
        """The next start notices."""
        self._crash(machine)
        for partition, log in machine.disk.logs.items():
            committed = self._cluster.record_checker.histories[partition].committed.batches
            if (
                log.batches
                and log.batches[0] in committed
                and not log.is_damaged()
                and self._may_hurt(partition, machine)
            ):
                self._hurt[partition].add(machine.node_id)
                log.damaged = log.batches[0]
                log.lacks_segment = True
                self._world.say(f"* the oldest segment of broker {machine.node_id}'s {show(partition)} is deleted")

    def _fail_fsync(self, machine: Machine) -> None:
        if not machine.broker.dead:
            self._world.say(f"* broker {machine.node_id}'s disk begins to fail its fsyncs")
            for log in machine.disk.logs.values():
                log.next_sync_fails = True
            self._later(0.5, 4.0, lambda: self._crash(machine, "is shut down, to have its disk seen to"))

    def _wipe(self, machine: Machine) -> None:
        """Once in a run: Raft itself survives only one lost disk at a time."""
        partitions = list(machine.disk.logs)
        if not self._wiped and all(self._may_hurt(partition, machine) for partition in partitions):
            self._wiped = True
            self._crash(machine)
            self._world.say(f"* broker {machine.node_id}'s disk is replaced by an empty one")
            machine.raft.wipe()
            machine.replace_disk()
            machine.disk.loss_untold = True
            for partition in partitions:
                self._hurt[partition].add(machine.node_id)

    # Old files, put back

    def _back_up(self) -> None:
        self._later(0.5, 2.0, self._back_up)
        for node, machine in self._cluster.machines.items():
            logs = {partition: log.copy() for partition, log in machine.disk.logs.items() if not log.is_damaged()}
            raft = dataclasses.replace(machine.raft.disk, log=machine.raft.disk.log.copy())
            self._backups[node].append(
                Backup(logs, dict(machine.disk.checkpoints), copy.deepcopy(machine.directory), raft)
            )

    def _put_back_partition(self, machine: Machine) -> None:
        self._put_back_topic(machine, count=1)

    def _put_back_topic(self, machine: Machine, count: int | None = None) -> None:
        """Often the whole cluster is down meanwhile, so that no running leader can tell."""
        if self._backups[machine.node_id]:
            backup = self._random.choice(self._backups[machine.node_id])
            topic = self._random.choice(["orders", "audit"])
            for each in self._cluster.machines.values() if self._random.random() < 0.5 else [machine]:
                self._crash(each)
            partitions = [
                partition
                for partition in backup.logs
                if partition[0] == topic and self._may_put_back(partition, machine, backup)
            ]
            for partition in partitions[:count]:
                self._put_back(partition, machine, backup)

    def _put_back_node(self, machine: Machine) -> None:
        """Only while a peer that remembers better is running, for otherwise the metadata may fork."""
        if self._wiped or not self._backups[machine.node_id]:
            return
        backup, node = self._random.choice(self._backups[machine.node_id]), machine.node_id
        memories = [peer.broker.backups.greeting(node)["you_were"] for peer in machine.reachable_peers()]
        is_remembered = any(memory and SavedState(*memory[1]) > backup.raft.saved_state() for memory in memories)
        partitions = list(machine.disk.logs)
        if is_remembered and all(
            partition in backup.logs and self._may_put_back(partition, machine, backup) for partition in partitions
        ):
            self._wiped = True
            self._crash(machine)
            self._world.say(f"* broker {node}'s whole directory is restored from a backup")
            machine.raft.wipe()
            machine.raft.disk = backup.raft
            machine.directory = dataclasses.replace(backup.directory, restored=True)
            for partition in partitions:
                self._put_back(partition, machine, backup)
            self._restart(machine)

    def _put_back(self, partition: TopicPartition, machine: Machine, backup: Backup) -> None:
        disk = machine.disk
        log = disk.logs[partition] = backup.logs[partition].copy()
        disk.checkpoints[partition] = backup.checkpoints.get(partition, (0, 0))
        disk.old_copies.add(partition)
        disk.loss_untold = True
        self._hurt[partition].add(machine.node_id)
        self._world.say(
            f"* broker {machine.node_id} gets an old copy of {show(partition)}, which ends at {log.log_end}"
        )

    def _may_put_back(self, partition: TopicPartition, machine: Machine, backup: Backup) -> bool:
        """Not a copy that lacks committed records and yet ends in a later epoch than they: it would look the best."""
        old, committed = backup.logs[partition], self._cluster.record_checker.histories[partition].committed
        is_whole = first_difference(old, committed, committed.log_end) is None
        return (is_whole or old.last_epoch <= committed.last_epoch) and self._may_hurt(partition, machine)

    def _may_hurt(self, partition: TopicPartition, machine: Machine) -> bool:
        """Whether this replica can lose data, and still fewer than `min_isr` of the partition's have lost any."""
        topic = self._cluster.metadata_checker.latest.topics[partition[0]]
        state = topic.partitions[partition[1]]
        for node in set(state.isr) - set(state.unverified):
            disk = self._cluster.machines[node].disk
            if not disk.loss_untold and not disk.logs[partition].is_damaged():
                self._hurt[partition].discard(node)
        return len(self._hurt[partition] | {machine.node_id}) < topic.config.min_isr
