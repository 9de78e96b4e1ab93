"""Raft: how several brokers agree on one list of changes, though any of them may crash or be cut off.

One node, the *leader*, adds each change to its log and copies it to the others. Once a majority has stored an entry it
is *committed*, and every node applies it to its KafkaBroker. If the leader falls silent, another stands for election
in the next *term*, and needs the votes of a majority.

It all rests on one fact: any two majorities have a node in common.

    A node votes once in a term.                       So no term has two leaders.
    It votes only for a log as new as its own.         So a new leader has every committed entry.
    A leader only adds to its log, and others copy.    So what is committed stays.

Nobody can tell a dead node from a slow one, and nothing here tries to. Timeouts decide when things happen, and never
whether they are safe. The section numbers are those of the Raft paper, by Ongaro and Ousterhout.

There is a thread for the election timer, one to apply entries, and one for each peer. Requests from peers arrive on the
server's threads. All take one lock, and none holds it while waiting for the network.
"""

import random
import threading
import time
from collections.abc import Callable
from concurrent import futures
from enum import Enum, auto
from typing import Any

from connection import Address, Connection
from errors import Fields, KafkaError
from kafka_command import MAX_REQUEST_BYTES
from kafka_record import to_json
from raft_log import RaftLog

HEARTBEAT_SECONDS = 0.1
ELECTION_SECONDS = (0.5, 1.0)  # drawn at random, so that one node usually stands before the others do
PEER_SECONDS = 2.0  # for a peer's reply
COMMIT_SECONDS = 5.0  # for a client's change


class RaftState(Enum):
    """A node starts as a follower, and becomes a candidate when it hears from no leader."""

    FOLLOWER = auto()
    CANDIDATE = auto()
    LEADER = auto()


class RaftNode:
    """Invariant: applied_index <= commit_index <= log.last_index, and no entry up to commit_index ever changes."""

    def __init__(
        self, node_id: int, nodes: dict[int, Address], log: RaftLog, apply: Callable[[Fields], Fields]
    ) -> None:
        self.node_id = node_id
        self.nodes = nodes
        self.peers = [node for node in nodes if node != node_id]
        self.majority = len(nodes) // 2 + 1
        self.log = log
        self.apply = apply
        self.lock = threading.Condition()

        self.state = RaftState.FOLLOWER
        self.leader: int | None = None
        self.commit_index = 0
        self.applied_index = 0
        self.election_due = 0.0
        self.votes: dict[int, bool] = {}  # a candidate's: who has answered, and how
        self.next_index: dict[int, int] = {}  # a leader's guess at the first entry that each peer lacks
        self.match_index: dict[int, int] = {}  # and how far it knows each peer's log to match its own
        self.waiting: dict[int, futures.Future[Fields]] = {}  # a leader's clients, by the index of their entry

    def start(self) -> None:
        self._reset_election_timer()
        threading.Thread(target=self._run_election_timer, daemon=True).start()
        threading.Thread(target=self._apply_committed, daemon=True).start()
        for peer in self.peers:
            threading.Thread(target=self._talk_to, args=[peer], daemon=True).start()

    # For clients

    def submit(self, change: Fields) -> Fields:
        """Return what the change returned when it was applied, which is after a majority stored it."""
        if len(to_json(change).encode()) > MAX_REQUEST_BYTES - 1000:
            raise KafkaError("TOO_LARGE", "this would not fit in one request to a follower; send less at once")
        result: futures.Future[Fields] = futures.Future()
        with self.lock:
            self.require_leader()
            self._append(change)
            self.waiting[self.log.last_index] = result
        try:
            return result.result(COMMIT_SECONDS)
        except futures.TimeoutError:
            # This is no refusal. The entry is in the log, and may yet be committed, even by another leader.
            raise KafkaError("OUTCOME_UNKNOWN", "no majority has confirmed this; it may still take effect") from None

    def require_leader(self) -> None:
        """A new leader must first apply an entry of its own term. Until then, it may lack what others have shown."""
        with self.lock:
            if self.leader is not None and self.leader != self.node_id:
                address = "{}:{}".format(*self.nodes[self.leader])
                raise KafkaError("NOT_LEADER", f"send this to {address}", leader=self.leader, address=address)
            if self.leader is None or self.log.term_at(self.applied_index) != self.log.term:
                raise KafkaError("NO_LEADER", "an election is under way, or this node is cut off; try again")

    def leader_and_epoch(self) -> tuple[int | None, int]:
        """Clients believe the highest epoch. So it is not the term, which a node that is cut off raises in vain."""
        with self.lock:
            return self.leader, self.log.term_at(self.applied_index)

    def status(self) -> Fields:
        with self.lock:
            return {
                "node_id": self.node_id,
                "state": self.state.name,
                "term": self.log.term,
                "controller": self.leader,
                "voted_for": self.log.voted_for,
                "commit_index": self.commit_index,
                "last_index": self.log.last_index,
            }

    # Electing a leader (section 5.2)

    def _run_election_timer(self) -> None:
        while True:
            time.sleep(0.01)
            with self.lock:
                if self.state is not RaftState.LEADER and time.monotonic() >= self.election_due:
                    self._stand_for_election()

    def _reset_election_timer(self) -> None:
        self.election_due = time.monotonic() + random.uniform(*ELECTION_SECONDS)

    def _stand_for_election(self) -> None:
        self.log.save_vote(self.log.term + 1, self.node_id)
        self.state = RaftState.CANDIDATE
        self.leader = None
        self.votes = {self.node_id: True}
        self._reset_election_timer()
        self.lock.notify_all()  # the peers' threads ask for the votes

    def _on_request_vote(self, request: Fields) -> Fields:
        """A committed entry is on a majority, so a candidate that lacks it finds no majority to pass this (5.4.1)."""
        own_log = (self.log.term_at(self.log.last_index), self.log.last_index)
        up_to_date = (request["last_term"], request["last_index"]) >= own_log
        free = self.log.voted_for in (None, request["from"])
        if not (free and up_to_date):
            return {"ok": False}
        self.log.save_vote(self.log.term, request["from"])
        self._reset_election_timer()
        return {"ok": True}

    def _on_vote_reply(self, peer: int, granted: bool) -> None:
        self.votes[peer] = granted
        if sum(self.votes.values()) >= self.majority:
            print(f"node {self.node_id} leads term {self.log.term}", flush=True)
            self.state = RaftState.LEADER
            self.leader = self.node_id
            self.next_index = dict.fromkeys(self.peers, self.log.last_index + 1)
            self.match_index = dict.fromkeys(self.peers, 0)
            self._append(None)  # an empty entry, since `_advance_commit_index` needs one of this term

    def _observe_term(self, term: int) -> None:
        """A higher term in any message means that an election has begun since: whatever this node was, it follows."""
        if term <= self.log.term:
            return
        self.log.save_vote(term, None)
        if self.state is RaftState.LEADER:
            self._reset_election_timer()
        self.state = RaftState.FOLLOWER
        self.leader = None
        for result in self.waiting.values():  # the next leader may keep their entries, or put others in their place
            result.set_exception(KafkaError("OUTCOME_UNKNOWN", "the leader has changed; this may still take effect"))
        self.waiting.clear()

    # Copying the log (section 5.3)

    def _append(self, change: Fields | None) -> None:
        self.log.write(self.log.last_index + 1, [{"term": self.log.term, "change": change}])
        self.lock.notify_all()  # the peers' threads send it

    def _on_append_entries(self, request: Fields) -> Fields:
        """Take entries only if the one before them matches the leader's. Then all earlier ones match as well."""
        self.state = RaftState.FOLLOWER
        self.leader = request["from"]
        self._reset_election_timer()
        previous, entries = request["previous_index"], request["entries"]
        if previous > self.log.last_index or self.log.term_at(previous) != request["previous_term"]:
            return {"ok": False, "try_index": min(previous, self.log.last_index + 1)}

        # Write from the first difference only. A request that comes late must not cut off what a later one brought.
        for skipped, entry in enumerate(entries):
            index = previous + 1 + skipped
            if index > self.log.last_index or self.log.term_at(index) != entry["term"]:
                self.log.write(index, entries[skipped:])
                break

        # Beyond what this request has vouched for, this log may still hold a former leader's leftovers.
        self.commit_index = max(self.commit_index, min(request["commit_index"], previous + len(entries)))
        self.lock.notify_all()
        return {"ok": True}

    def _on_append_reply(self, peer: int, request: Fields, reply: Fields) -> None:
        if reply["ok"]:
            self.match_index[peer] = request["previous_index"] + len(request["entries"])
            self.next_index[peer] = self.match_index[peer] + 1
            self._advance_commit_index()
        else:
            self.next_index[peer] = reply["try_index"]

    def _advance_commit_index(self) -> None:
        """Commit what a majority has, if it is of this term. An older entry can be on a majority and still be replaced
        (figure 8), so it is committed only along with a newer one."""
        stored = sorted([self.log.last_index, *self.match_index.values()], reverse=True)
        on_majority = stored[self.majority - 1]
        if on_majority > self.commit_index and self.log.term_at(on_majority) == self.log.term:
            self.commit_index = on_majority
            self.lock.notify_all()

    def _apply_committed(self) -> None:
        """Apply each committed entry, in order, and answer the client that waits for it, if it waits at this node."""
        while True:
            with self.lock:
                self.lock.wait_for(lambda: self.applied_index < self.commit_index)
                change = self.log.entries[self.applied_index + 1]["change"]
                result = self.waiting.pop(self.applied_index + 1, None) or futures.Future()
            try:  # without the lock, so that heartbeats go on meanwhile
                result.set_result(self.apply(change) if change else {})
            except KafkaError as refusal:  # every node refuses it alike
                result.set_exception(refusal)
            with self.lock:
                self.applied_index += 1

    # Talking to peers

    def receive(self, request: Any) -> Fields:
        """Answer a peer. The reply has this node's term, from which a sender that is out of date learns so."""
        if not isinstance(request, dict) or request.get("to") != self.node_id or request.get("from") not in self.peers:
            raise KafkaError("BAD_REQUEST", f"this is node {self.node_id}, and takes RAFT from {self.peers} alone")
        with self.lock:
            self._observe_term(request["term"])
            if request["term"] < self.log.term:
                reply = {"ok": False}
            elif request["type"] == "request_vote":
                reply = self._on_request_vote(request)
            else:
                reply = self._on_append_entries(request)
            return {"term": self.log.term, **reply}

    def _talk_to(self, peer: int) -> None:
        """One request at a time. If it is lost nothing needs mending, since the next is made afresh from the state."""
        connection = Connection(self.nodes[peer])
        while True:
            with self.lock:
                self.lock.wait_for(lambda: self._has_news_for(peer), HEARTBEAT_SECONDS)
                request = self._request_for(peer)
            if request is None:
                continue
            try:
                reply = connection.ask(f"RAFT {to_json(request)}", PEER_SECONDS)
            except (OSError, KafkaError):
                time.sleep(HEARTBEAT_SECONDS)
                continue
            with self.lock:
                self._on_reply(peer, request, reply)

    def _has_news_for(self, peer: int) -> bool:
        if self.state is RaftState.CANDIDATE:
            return peer not in self.votes
        return self.state is RaftState.LEADER and self.next_index[peer] <= self.log.last_index

    def _request_for(self, peer: int) -> Fields | None:
        """With no entries to send, a leader sends none. That is the heartbeat, which keeps the others from standing."""
        header = {"from": self.node_id, "to": peer, "term": self.log.term}
        if self.state is RaftState.CANDIDATE and peer not in self.votes:
            last = self.log.last_index
            return header | {"type": "request_vote", "last_index": last, "last_term": self.log.term_at(last)}
        if self.state is RaftState.LEADER:
            previous = self.next_index[peer] - 1
            return header | {
                "type": "append_entries",
                "previous_index": previous,
                "previous_term": self.log.term_at(previous),
                "entries": self.log.entries_from(previous + 1),
                "commit_index": self.commit_index,
            }
        return None

    def _on_reply(self, peer: int, request: Fields, reply: Fields) -> None:
        """The lock was free while the request was away, and the reply counts only if the term is still the same."""
        self._observe_term(reply["term"])
        if request["term"] != self.log.term:
            return
        if request["type"] == "append_entries":
            self._on_append_reply(peer, request, reply)
        elif self.state is RaftState.CANDIDATE:
            self._on_vote_reply(peer, reply["ok"])
