"""How a follower gets the leader's snapshot, when the records that it lacks have been dropped (section 7).

The snapshot travels a piece at a time, so no message is large. The follower gathers the pieces in memory: if it
crashes half way, it reports that it has none, and the leader starts again.
"""

from raft.log import RaftLog, Snapshot
from raft.messages import AppendReply, InstallSnapshot, Piece, SnapshotReply
from raft.state import NodeState, Progress
from storage.events import EventKind


def split(files: dict[str, bytes], characters: int) -> list[Piece]:
    """An empty file makes one empty piece, so that its name travels."""
    pieces = []
    for name in sorted(files):
        text = files[name].decode()
        pieces += [Piece(name, text[start : start + characters]) for start in range(0, len(text) or 1, characters)]
    return pieces


def join(pieces: list[Piece]) -> dict[str, bytes]:
    names = dict.fromkeys(piece.name for piece in pieces)
    return {name: "".join(piece.text for piece in pieces if piece.name == name).encode() for name in names}


class SnapshotTransfer(NodeState):
    """The part of RaftCore that sends and installs snapshots. A follower installs one whole, or not at all."""

    def send_snapshot(self, peer: int, heartbeat_only: bool) -> None:
        """Send the next piece. A heartbeat carries none, and asks how far the follower has got."""
        progress = self.progress[peer]
        last_index, last_term, files = self.snapshot
        pieces = split(files, self.limits.piece_characters)
        of_snapshot, received = progress.snapshot_received
        offset = min(received, len(pieces)) if of_snapshot == last_index else 0
        carried = () if heartbeat_only else tuple(pieces[offset : offset + 1])
        serial = self.next_serial()
        self.send(
            peer, InstallSnapshot(self.node_id, self.term, serial, last_index, last_term, offset, len(pieces), carried)
        )
        if not heartbeat_only:
            progress.awaited = serial

    def on_snapshot_reply(self, reply: SnapshotReply) -> None:
        progress = self.progress[reply.sender]
        if reply.serial == progress.answered:  # the count can go down, after a restart, so only the newest is believed
            progress.snapshot_received = (reply.last_index, reply.received)
        self.stop_awaiting(progress, reply.serial)

    def stop_awaiting(self, progress: Progress, serial: int) -> None:
        """A reply to the awaited message, or to a later one, means that it has arrived or is probably lost."""
        if progress.awaited is not None and serial >= progress.awaited:
            progress.awaited = None

    def on_install_snapshot(self, request: InstallSnapshot) -> None:
        """Gather the pieces, and with the last one replace the log and the state machine (Figure 13)."""
        if self.needs_snapshot(request):
            self.gather_pieces(request)
            received = len(self.incoming_pieces)
            if received < request.total:
                self.send(
                    request.sender, SnapshotReply(self.node_id, self.term, request.serial, request.last_index, received)
                )
                return
            self.snapshot = Snapshot(request.last_index, request.last_term, join(self.incoming_pieces))
            self.log = RaftLog(request.last_index, request.last_term)
            self.emit(
                f"installs node {request.sender}'s snapshot of everything up to record {request.last_index}",
                EventKind.RAFT,
                last_index=request.last_index,
            )
        self.incoming_pieces = []
        self.commit_index = max(self.commit_index, request.last_index)
        self.send(request.sender, AppendReply(self.node_id, self.term, request.serial, True, request.last_index))

    def needs_snapshot(self, request: InstallSnapshot) -> bool:
        """Not if we have its last record already: installing it would drop later ones that we have confirmed."""
        return request.last_index > self.commit_index and self.log.term_at(request.last_index) != request.last_term

    def gather_pieces(self, request: InstallSnapshot) -> None:
        """Take pieces in order, and from one leader only: two nodes may write the same state in different words."""
        if self.incoming_snapshot != (request.term, request.last_index):
            self.incoming_snapshot = (request.term, request.last_index)
            self.incoming_pieces = []
        if request.offset == len(self.incoming_pieces):
            self.incoming_pieces += request.pieces
