"""A partition's metadata file, `partition.json`: which cluster and topic its directory belongs to, and its format."""

import codecs
import contextlib
import json
from pathlib import Path
from typing import NamedTuple

from storage.config import FORMATS
from storage.disk import Disk
from storage.formats.binary_format import MAGIC
from storage.formats.json_format import wide_encoding
from storage.segment import base_offsets, segment_path

METADATA_FILE = "partition.json"
REPAIRED_FILE = "repaired"  # left by `repair`, so that a cluster knows this replica may have holes
CHECKPOINT_FILE = "synced"  # how far a replicated log was synced, and committed: lower bounds, as it is not synced
_SEARCHED = 16 << 20


class PartitionMetadata(NamedTuple):
    """Durable before a partition's first record. A name can be used again, but a topic id never is."""

    cluster_id: str
    topic_id: str
    format: str

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode() + b"\n"


def read_partition_metadata(disk: Disk, directory: Path) -> PartitionMetadata | None:
    """None if the directory has no readable metadata file, as when it was prepared by hand."""
    try:
        stored = json.loads(disk.read(directory / METADATA_FILE))
        metadata = PartitionMetadata(*(str(stored[name]) for name in PartitionMetadata._fields))
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, RecursionError):
        return None
    return metadata if metadata.format in FORMATS else None


def write_partition_metadata(disk: Disk, directory: Path, metadata: PartitionMetadata) -> None:
    disk.make_directory(directory)
    disk.write_atomically(directory / METADATA_FILE, metadata.encode())


def format_of(start: bytes) -> str | None:
    """The format that a segment's first bytes show, if they show one."""
    if start.startswith(MAGIC):
        return "binary"
    is_text = start[:16].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{") or wide_encoding(start)
    return "json" if is_text else None


def detect_format(disk: Disk, directory: Path) -> str:
    """The format of a directory's segments: by how they start, or else by its metadata file, or else JSON."""
    has_frames = False
    for base in base_offsets(disk, directory):
        with contextlib.suppress(FileNotFoundError):  # a tool may ask while a broker is deleting segments
            path = segment_path(directory, base)
            if found := format_of(disk.read(path, 0, 16)):
                return found
            has_frames |= MAGIC in disk.read(path, 0, _SEARCHED)  # its first frame may be damaged
    if metadata := read_partition_metadata(disk, directory):
        return metadata.format
    return "binary" if has_frames else "json"
