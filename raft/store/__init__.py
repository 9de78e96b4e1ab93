"""What a Raft node must remember after a crash, as files in one directory.

    state.json            the node's id, the voters, the term and the vote
    log.jsonl             the records
    committed             the index and term of a record that is known to be committed; not synced
    snapshot-0000001000/  the state machine's files and manifest.json

Raft is safe only if a node never forgets a vote or a record that it has told another node about. So each write is
synced before it returns, and a damaged file stops the start: guessing what it held could break such a promise.

    raft_store.py      RaftStore: the order of the writes, and start-up
    log_file.py        log.jsonl, and what to do with a last line that a crash cut short
    snapshot_files.py  the snapshot's directory
    files.py           what these share: checksummed lines, and replacing a file atomically
"""

from raft.store.raft_store import RaftStore, become_sole_voter

__all__ = ["RaftStore", "become_sole_voter"]
