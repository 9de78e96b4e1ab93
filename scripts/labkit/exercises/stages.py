"""Where the real rules run: Raft nodes that move only when told to, and logs in a scratch folder."""

import contextlib
import logging
import random
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from raft.core import DEFAULT_LIMITS, RaftCore
from raft.log import DurableState, Vote
from raft.messages import Message, RequestVote, VoteReply
from raft.state import RaftLimits, RaftState
from storage import LogConfig, PartitionLog
from storage.batch import NewBatch
from storage.disk import Disk
from storage.events import EventLog
from storage.record import Records

_TIMESTAMP = 1_798_156_800_000
_VALUES = ("tea", "jam", "rye", "figs", "rice", "milk", "salt", "oats", "pears", "honey", "beans", "lemons")

logging.getLogger(__name__).addHandler(logging.NullHandler())  # these logs are torn on purpose, so nobody is warned


class RaftCluster:
    """RaftCores, and the messages on their way between them. No timer fires and no message arrives by itself."""

    def __init__(self, disks: Mapping[int, DurableState], limits: RaftLimits = DEFAULT_LIMITS) -> None:
        timers = random.Random(0)
        self.cores = {node: RaftCore(node, disks, disk, 0.0, timers, limits=limits) for node, disk in disks.items()}
        self.in_flight: list[tuple[int, Message]] = []

    def disks(self) -> dict[int, DurableState]:
        """What each node would start from after a crash."""
        return {
            node: DurableState(Vote(core.term, core.voted_for), core.snapshot, core.log.copy(), core.commit_index)
            for node, core in self.cores.items()
        }

    def leads(self, node: int) -> bool:
        return self.cores[node].state is RaftState.LEADER

    def end_turn(self, node: int) -> list[tuple[int, Message]]:
        """Send what the node has to send, and return it."""
        sent = self.cores[node].take_output().messages
        self.in_flight += sent
        return sent

    def deliver_among(self, nodes: Collection[int], only_ballots: bool = False) -> None:
        """Deliver messages between these nodes until they fall silent. All other messages stay on their way."""
        held = []
        while self.in_flight:
            to, message = self.in_flight.pop(0)
            is_wanted = not only_ballots or isinstance(message, RequestVote | VoteReply)
            if is_wanted and to in nodes and message.sender in nodes:
                self.cores[to].receive(message, self.cores[to].now)
                self.end_turn(to)
            else:
                held.append((to, message))
        self.in_flight = held

    def play_short_term(self, chance: random.Random, writes: int) -> None:
        """Some node is elected, and copies its log to a few. It is then cut off, takes writes, and steps down."""
        nodes = list(self.cores)
        for leader in chance.sample(nodes, len(nodes)):
            self.in_flight = []
            self.cores[leader].start_election()
            self.end_turn(leader)
            self.deliver_among(nodes, only_ballots=True)
            if self.leads(leader):
                self.deliver_among({leader, *chance.sample(nodes, chance.randint(1, len(nodes) // 2))})
                for _ in range(writes):
                    self.cores[leader].propose("write", {})
                self.cores[leader].become_follower()
                break
        self.in_flight = []


class ScratchDisk(Disk):
    """Real files, with no waiting for fsync. It notes where each read of a segment starts."""

    def __init__(self) -> None:
        self.read_positions: list[int] = []

    def read(self, path: Path, position: int = 0, size: int = -1) -> bytes:
        if path.suffix == ".log":
            self.read_positions.append(position)
        return super().read(path, position, size)

    def sync_file(self, path: Path, descriptor: int) -> None:
        pass

    def sync_directory(self, path: Path) -> None:
        pass


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="exercise-") as folder:
        yield Path(folder)


def open_log(folder: Path, config: LogConfig, disk: ScratchDisk) -> PartitionLog:
    return PartitionLog(folder, config, disk=disk, events=EventLog(__name__))


def append_batches(log: PartitionLog, sizes: list[int], chance: random.Random) -> None:
    """Append and sync a batch for each of `sizes`, with that many records."""
    values = [[chance.choice(_VALUES).encode() for _ in range(size)] for size in sizes]
    batches = [NewBatch(Records([None] * len(batch), batch)) for batch in values]
    log.append_batches(batches, epoch=0, now_ms=_TIMESTAMP)
    log.sync()
