"""The faults of a run. Most strike at random times; some wait for a vote or an election, when they do most harm."""

from raft.core import Output
from raft.log import NO_OP
from raft.messages import VoteReply
from raft.sim.node import SimNode
from raft.sim.world import Action, Network, World
from raft.state import RaftState


class FaultSchedule:
    """What this simulator's faults share with the cluster's: an unreliable network, and actions at random times."""

    def __init__(self, world: World, network: Network) -> None:
        self.active = False
        self._world = world
        self._random = world.random
        self._network = network

    def _begin(self, loss: list[float], duplication: list[float], straggling: list[float], delay: list[float]) -> None:
        """Draw this run's network from these choices."""
        self.active = True
        network, choose = self._network, self._random.choice
        network.loss = choose(loss)
        network.duplication = choose(duplication)
        network.straggling = choose(straggling)
        network.delay = (0.001, choose(delay))
        self._world.say(
            f"* the network loses {network.loss:.0%} of messages, repeats {network.duplication:.0%}, "
            f"and delays {network.straggling:.0%} by up to {network.straggler_delay:g} s"
        )

    def end(self) -> None:
        self.active = False
        self._world.say("* all faults end")
        self._network.heal()

    def _later(self, soonest: float, latest: float, action: Action) -> None:
        """Do something after a random time, unless the faults have ended by then."""
        self._world.after(self._random.uniform(soonest, latest), lambda: action() if self.active else None)


class Faults(FaultSchedule):
    """Crashes, pauses, full disks and cuts between `begin` and `end`. Each one also schedules its own repair."""

    def __init__(self, world: World, network: Network, nodes: dict[int, SimNode]) -> None:
        super().__init__(world, network)
        self._nodes = nodes
        self._ambush_chance = self._random.choice([0.0, 0.2, 0.5])  # of a fault right after a vote or an election

    def begin(self) -> None:
        self._begin(loss=[0, 0.02, 0.15], duplication=[0, 0.1], straggling=[0, 0.05, 0.2], delay=[0.005, 0.03, 0.1])
        self._later(1.0, 2.0, self._strike)

    def end(self) -> None:
        super().end()
        for node in self._nodes.values():
            node.disk_full = False
            node.set_trap(0, None)
            node.resume()
            self._restart(node)

    def on_turn(self, node_id: int, output: Output) -> None:
        node = self._nodes[node_id]
        voted = any(isinstance(m, VoteReply) and m.granted and not m.pre_vote for _, m in output.messages)
        elected = self._leads(node) and any(record.type == NO_OP for record in output.records)
        if self.active and (voted or elected) and self._random.random() < self._ambush_chance:
            if elected:
                self._later(0, 0.05, lambda: self._isolate(node))
            else:
                self._later(0, 0, lambda: self._crash(node, down_seconds=0.01))

    def leaders(self) -> list[SimNode]:
        """The nodes that believe they lead. All but one, or all, may be wrong."""
        return [node for node in self._nodes.values() if self._leads(node)]

    def leader_or_any(self) -> SimNode:
        return self._random.choice(self.leaders() or list(self._nodes.values()))

    def _leads(self, node: SimNode) -> bool:
        return node.core is not None and node.core.state is RaftState.LEADER

    def _strike(self) -> None:
        self._later(0.3, 2.5, self._strike)
        victim = self.leader_or_any() if self._random.random() < 0.6 else self._random.choice([*self._nodes.values()])
        faults = [self._crash, self._crash_in_mid_turn, self._pause, self._fill_disk]
        if len(self._nodes) > 1:
            faults += [self._isolate, self._isolate, self._cut_one_way]
        self._random.choice(faults)(victim)

    def _crash(self, node: SimNode, down_seconds: float = 2.5, when: str = "") -> None:
        if node.core is not None:
            self._world.say(f"* node {node.node_id} crashes{when}")
            node.crash()
            self._later(0, down_seconds, lambda: self._restart(node))

    def _crash_in_mid_turn(self, node: SimNode) -> None:
        node.set_trap(self._random.randrange(6), lambda: self._crash(node, when=" in the middle of saving and sending"))

    def _restart(self, node: SimNode) -> None:
        if node.core is None:
            self._world.say(f"* node {node.node_id} restarts with records up to {node.disk.log.last_index}")
            node.start()

    def _pause(self, node: SimNode) -> None:
        def resume() -> None:
            if node.paused:
                self._world.say(f"* node {node.node_id} resumes")
                node.resume()

        if node.core is not None and not node.paused:
            self._world.say(f"* node {node.node_id} is paused")
            node.pause()
            self._later(0.1, 3.0, resume)

    def _fill_disk(self, node: SimNode) -> None:
        def make_room() -> None:
            self._world.say(f"* node {node.node_id}'s disk has room again")
            node.disk_full = False

        if not node.disk_full:
            self._world.say(f"* node {node.node_id}'s disk is full")
            node.disk_full = True
            self._later(0.1, 2.0, make_room)

    def _isolate(self, node: SimNode) -> None:
        """Each cut replaces the one before. In a cluster of five or more, the victim may have company."""
        others = [other for other in self._nodes if other != node.node_id]
        company = self._random.sample(others, self._random.randrange(max(len(others) // 2, 1)))
        side, rest = sorted([node.node_id, *company]), [other for other in others if other not in company]
        if rest:
            self._cut(side, rest, both_ways=True)

    def _cut_one_way(self, node: SimNode) -> None:
        others = [other for other in self._nodes if other != node.node_id]
        some = sorted(self._random.sample(others, self._random.randint(1, len(others))))
        senders, receivers = self._random.choice([([node.node_id], some), (some, [node.node_id])])
        self._cut(senders, receivers, both_ways=False)

    def _cut(self, senders: list[int], receivers: list[int], both_ways: bool) -> None:
        def mend() -> None:
            if self._network.cuts is cuts:
                self._world.say("* the cut is mended")
                self._network.cuts = set()

        where = f"between {senders} and {receivers}" if both_ways else f"from {senders} to {receivers}, one way"
        self._world.say(f"* the network is {'now cut only' if self._network.cuts else 'cut'} {where}")
        cuts = self._network.cuts = set[tuple[int, int]]()
        self._network.cut(senders, receivers, both_ways=both_ways)
        self._later(0.5, 4.0, mend)
