"""RaftStage: a story about Raft alone."""

from broker.playground.stage import Arguments, Stage
from raft.messages import Message
from raft.sim import SafetyChecker, SimNode
from raft.sim.run import Digest
from raft.state import RaftLimits
from raft.viewer.raft_views import raft_rules, view_message, view_node
from raft.viewer.recorder import Recorder
from raft.viewer.recording import Recording


class RaftStage(Stage):
    """Followers with empty logs, whose timers have only just been set. An append carries at most `batch` records."""

    noun = "node"

    def __init__(self, size: int, batch: int) -> None:
        super().__init__()
        voters, checker, limits = range(1, size + 1), SafetyChecker(), RaftLimits(append_records=batch)
        nodes = {node: SimNode(node, voters, self.world, checker, self._send, Digest, limits=limits) for node in voters}
        recording = Recording("Raft alone", view_message, raft_rules())
        recorder = Recorder(self.world, recording, lambda: tuple(view_node(n, self.network) for n in nodes.values()))
        self.attach(recorder, nodes)

    def open(self) -> None:
        for node in self.nodes.values():
            node.start()

    def stop_node(self, node: int) -> None:
        self.nodes[node].crash()

    def start_node(self, node: int) -> None:
        self.nodes[node].start()

    def on_write(self, given: Arguments) -> None:
        """A client at that node proposes a record."""
        node, value = self.running(given["node"]), given["text"]

        def on_outcome(outcome: tuple[int, object] | Exception) -> None:
            if isinstance(outcome, Exception):
                self.world.say(f"the write of {value} fails: {outcome}")
            else:
                self.world.say(f"the write of {value} is acknowledged, as record {outcome[0]}")

        self.world.say(f"a client asks node {node.node_id} to write {value}")
        node.propose("write", {"value": value}, on_outcome)

    def _send(self, to: int, message: Message) -> None:
        self.network.send(message.sender, to, lambda: self.nodes[to].receive(message), message)
