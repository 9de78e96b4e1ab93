"""Keeping what a follower cuts off its log, such as a deposed leader's last writes, for a person to look at."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from storage.batch import StoredBatch
from storage.disk import Disk
from storage.errors import CorruptLogError
from storage.segment import segment_path

log = logging.getLogger("storage")

MAX_CUT_BYTES = 16 << 20  # of one cut, rounded up to a whole batch: a failover waits for the copy
KEPT_CUTS = 8
_CUT_NAME = re.compile(r"[0-9]+\.log\.([0-9]+)\.cut")


def keep_cut(disk: Disk, directory: Path, doomed: Iterator[StoredBatch]) -> None:
    """Copy the first of the batches into <first offset>.log.<n>.cut. No failure here may stop the cut itself."""
    try:
        batches = _first_few(doomed)
        if not batches:
            return
        first, last = batches[0].offsets[0], batches[-1].offsets[-1]
        earlier = sorted((int(cut[1]), cut[0]) for cut in map(_CUT_NAME.fullmatch, disk.names(directory)) if cut)
        number = earlier[-1][0] + 1 if earlier else 1
        path = segment_path(directory, first, f".log.{number}.cut")
        disk.write_atomically(path, b"".join(batch.data for batch in batches))
    except OSError as error:
        log.warning("cannot keep a copy of what is cut from %s: %s", directory, error.strerror or error)
        return
    log.warning("kept offsets %d to %d, which are being cut; see them with: python3 -m storage dump %s",
                first, last, path)  # fmt: skip
    for _, name in earlier[: 1 - KEPT_CUTS]:
        with contextlib.suppress(OSError):
            disk.remove(directory / name)


def _first_few(doomed: Iterator[StoredBatch]) -> list[StoredBatch]:
    batches, size = [], 0
    with contextlib.suppress(CorruptLogError):  # keep what lies before the damage
        for batch in doomed:
            batches.append(batch)
            size += len(batch.data)
            if size >= MAX_CUT_BYTES:
                break
    return batches
