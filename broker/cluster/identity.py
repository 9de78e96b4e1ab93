"""Which nodes are let in.

A node that has lost its disk has forgotten its votes and the entries that it acknowledged. If it simply took part
again, it could vote twice in a term, or help elect a leader that lacks committed entries. So each node remembers its
peers' data directories, and ignores Raft messages from a new one until the other voters, by themselves, have committed
its admission. By then a majority without it holds every committed entry, and it can safely start from nothing.
"""

import contextlib
import hmac
import threading
from collections.abc import Callable

from broker.config import BrokerConfig
from broker.metadata.model import DirectoryInfo, Fields
from client.errors import MiniKafkaError
from storage import StorageError
from storage.data_directory import FORMAT_VERSION, DataDirectory
from storage.events import EventLog

_FILE = "peers.json"  # not in the metadata alone, since that is empty after a restart until a leader is elected


class Identity:
    """Says who this node is, and checks who the others are.

    It knows one data directory for each node, and replaces that only with one that was admitted later. It stores the
    change, and tells Raft through `on_replaced`, before any message from the new directory is accepted.

    Any thread may call it. `_lock` is held to change `known`, which is replaced whole, so that readers need no lock.
    """

    def __init__(
        self, config: BrokerConfig, data: DataDirectory, on_replaced: Callable[[int], None], events: EventLog
    ) -> None:
        self._config = config
        self._data = data
        self._on_replaced = on_replaced
        self.warn_once = events.warn_once
        self._lock = threading.Lock()
        self.known = _load_directories(data)
        self._heard: set[int] = set()  # the nodes heard from in this run. Of the others, Raft has nothing to forget

    def greeting(self, to: int) -> Fields:
        """What a connection to a peer opens with."""
        return {
            "node_id": self._config.node_id,
            "cluster_id": self._data.cluster_id,
            "voters": self._config.voters,
            "to": to,
            "format_version": FORMAT_VERSION,
            "token": self._config.peer_token,
        }

    def check_greeting(self, greeting: Fields) -> int:
        """The node that sent it, or UNAUTHORIZED with the reason."""
        config, node = self._config, greeting.get("node_id")
        ours, theirs = self._data.cluster_id, greeting.get("cluster_id")
        if not config.clustered:
            reason = "this broker was started without --peers"
        elif config.peer_token is not None and not same_token(greeting.get("token"), config.peer_token):
            reason = "its peer token is missing or wrong; give every node the same --peer-token-file"
        elif type(node) is not int or node not in config.peers or node == config.node_id:
            reason = f"it is none of this node's peers; the voters are {config.voters}"
        elif greeting.get("to") != config.node_id:
            reason = f"it meant to reach node {greeting.get('to')!r:.20}; check its --peers"
        elif ours and theirs and ours != theirs:
            reason = f"it belongs to cluster {theirs!r:.40}, and this node to cluster {ours!r}; check its --data-dir"
        elif greeting.get("voters") != config.voters:
            reason = f"its voters are {greeting.get('voters')!r:.60}, and ours are {config.voters}; check --peers"
        elif greeting.get("format_version") != FORMAT_VERSION:
            reason = "it runs another version of Mini-Kafka; stop every node, then start them all with the same one"
        else:
            return node
        message = f"node {config.node_id} refuses node {node!r:.20}: {reason}"
        self.warn_once(message)
        raise MiniKafkaError("UNAUTHORIZED", message)

    def claim(self) -> DirectoryInfo:
        """Our directory, and the index of the record that admitted it (0 until we have applied one)."""
        known, directory_id = self.known.get(self._config.node_id), self._data.directory_id
        return known if known and known.directory_id == directory_id else DirectoryInfo(directory_id, 0)

    def check_envelope(self, node: int, envelope: Fields) -> DirectoryInfo:
        """The sender's claim, as far as it can be believed. Raises ValueError if the sender is another cluster's.

        Checking the greeting was not enough: two wiped nodes greet us with no cluster, and may then found one of their
        own. Their admissions are numbered in another log, and must not pass for later ones in ours.
        """
        ours, theirs, (directory_id, since) = self._data.cluster_id, envelope["cluster_id"], envelope["directory"]
        if ours and theirs and ours != theirs:
            raise ValueError(f"node {node} now belongs to another cluster")
        return DirectoryInfo(str(directory_id), int(since) if ours in (None, theirs) else 0)

    def accepts(self, node: int, claim: DirectoryInfo) -> bool:
        """Whether Raft may hear from this directory. A claim of a later admission than we know of is believed, since
        we may be the node that is behind."""
        self.learn(node, claim)
        self._heard.add(node)
        known = self.known.get(node)
        if known is not None and known.directory_id != claim.directory_id:
            self.warn_once(
                f"node {node} has a new data directory ({claim.directory_id}), and gets no vote until a majority "
                f"made of the other nodes has admitted it"
            )
        return known is not None and known.directory_id == claim.directory_id

    def learn(self, node: int, directory: DirectoryInfo) -> None:
        """Remember a node's first directory, or one that was admitted later than the one we know."""
        if self._is_newer(node, directory):
            with self._lock, contextlib.suppress(OSError):  # on a full disk: learn it from the next message instead
                if self._is_newer(node, directory):
                    old, known = self.known.get(node), {**self.known, node: directory}
                    self._data.write_json(_FILE, {str(node): info for node, info in sorted(known.items())})
                    if old is not None and old.directory_id != directory.directory_id and node in self._heard:
                        self._on_replaced(node)
                    self.known = known

    def _is_newer(self, node: int, directory: DirectoryInfo) -> bool:
        return node not in self.known or directory.since > self.known[node].since


def _load_directories(data: DataDirectory) -> dict[int, DirectoryInfo]:
    try:
        stored = data.read_json(_FILE) or {}
        return {int(node): DirectoryInfo(str(name), int(since)) for node, (name, since) in stored.items()}
    except (StorageError, ValueError, TypeError, OverflowError):
        raise StorageError(f"{data.own_path / _FILE} is damaged; delete it, and the metadata fills it in") from None


def same_token(given: object, expected: str) -> bool:
    """Takes as long for a near miss as for a wild guess, so that the time gives nothing away."""
    return isinstance(given, str) and hmac.compare_digest(given.encode(errors="replace"), expected.encode())
