"""Faults in a stopped node's files: old copies put back, and a segment deleted.

The cluster survives the loss of one replica's data at a time. So each of these waits until every replica is in sync,
both before it strikes and after, and no other fault overlaps it.
"""

import random
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from broker.cli.local_cluster import LocalCluster
from chaos_run.clients import PLACES


class FileFaults:
    """`wait_until_whole` returns once every replica is in sync and each partition has taken a new write."""

    def __init__(self, cluster: LocalCluster, randomness: random.Random, wait_until_whole: Callable[[], None]) -> None:
        self._cluster, self._random, self._wait_until_whole = cluster, randomness, wait_until_whole
        self.kinds: dict[str, Callable[[], Iterator[str]]] = {
            "put back an old partition": lambda: self._put_back(depth=2),
            "put back an old topic": lambda: self._put_back(depth=1),
            "put back an old node": lambda: self._put_back(depth=0),
            "delete a segment": self._delete_segment,
        }

    def _put_back(self, depth: int) -> Iterator[str]:
        node, partition = self._choose()
        target = self._cluster.directory(node).joinpath(*partition.parts[:depth])
        backup = self._cluster.data_dir / "backup"
        self._cluster.kill(node)
        shutil.copytree(target, backup)
        self._cluster.start(node)
        self._wait_until_whole()
        # A restored node is recognised by its peers, so for that one they stay up.
        victims = self._kill(node, others_too=depth > 0 and self._random.random() < 0.6)
        shutil.rmtree(target)
        backup.rename(target)
        yield f"{target.relative_to(self._cluster.data_dir)}, with {len(victims)} node(s) killed"
        self._start(victims)

    def _delete_segment(self) -> Iterator[str]:
        node, partition = self._choose()
        victims = self._kill(node, others_too=self._random.random() < 0.4)
        segment = self._random.choice(sorted((self._cluster.directory(node) / partition).glob("*.log")))
        for suffix in (".log", ".index", ".state"):
            segment.with_suffix(suffix).unlink(missing_ok=True)
        yield f"{segment.relative_to(self._cluster.data_dir)}, with {len(victims)} node(s) killed"
        self._start(victims)

    def _choose(self) -> tuple[int, Path]:
        """A node that holds a partition, and that partition's directory within its own."""
        self._wait_until_whole()
        topic, number = self._random.choice(PLACES)
        partition = Path(topic, f"partition-{number}")
        holders = [node for node in self._cluster.ports if (self._cluster.directory(node) / partition).exists()]
        return self._random.choice(holders), partition

    def _kill(self, node: int, others_too: bool) -> list[int]:
        victims = list(self._cluster.ports) if others_too else [node]
        self._cluster.kill(*victims)
        return victims

    def _start(self, victims: list[int]) -> None:
        for node in self._random.sample(victims, len(victims)):
            self._cluster.start(node)
        self._wait_until_whole()
