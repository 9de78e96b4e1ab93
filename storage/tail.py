"""What a log keeps in memory about its end: its state, the active segment's index, and a few earlier copies of both.

State cannot be run backwards. So after a truncation it is worked out again, from the last checkpoint before the cut.
Without those, a follower would read its whole active segment again in the middle of a failover.
"""

import copy
from collections import deque
from typing import NamedTuple

from storage.batch import StoredBatch
from storage.index import IndexBuilder, OffsetIndex
from storage.segment import LogSegment
from storage.state import LogState

CHECKPOINT_BYTES = 1 << 20
_CHECKPOINTS = 8


class _Checkpoint(NamedTuple):
    segment: LogSegment
    position: int
    state: LogState
    builder: IndexBuilder  # a shallow copy. Its index and time marks go on growing, so their lengths are kept too.
    index_bytes: int
    time_marks: int


class Tail:
    def __init__(self, segment: LogSegment, state: LogState, builder: IndexBuilder) -> None:
        self.segment = segment
        self.state = state
        self.builder = builder
        self.start = 0  # recovery reads the segment from here: `state` and `builder` were made with all before it
        self._checkpointed = 0
        self._checkpoints: deque[_Checkpoint] = deque(maxlen=_CHECKPOINTS)

    def note(self, position: int, batch: StoredBatch) -> None:
        """Take in the active segment's next batch."""
        builder = self.builder
        if position - self._checkpointed >= CHECKPOINT_BYTES:
            self._checkpointed = position
            lengths = len(builder.index.data), len(builder.time_marks)
            self._checkpoints.append(
                _Checkpoint(self.segment, position, self.state.copy(), copy.copy(builder), *lengths)
            )
        self.state.note(batch)
        builder.note(position, batch)

    def rolled(self, segment: LogSegment, builder: IndexBuilder) -> "Tail":
        """The tail of the next segment. A cut may yet reach back into this one, so the checkpoints stay."""
        tail = Tail(segment, self.state, builder)
        tail._checkpoints = self._checkpoints
        return tail

    def rewound(self, segment: LogSegment, position: int) -> "Tail | None":
        """The tail as it was at the last checkpoint in `segment` at or before `position`, if there is one."""
        usable = [point for point in self._checkpoints if point.segment is segment and point.position <= position]
        if not usable:
            return None
        point = usable[-1]
        builder = copy.copy(point.builder)
        builder.index = OffsetIndex(segment.base_offset, bytes(builder.index.data[: point.index_bytes]))
        builder.time_marks = builder.time_marks[: point.time_marks]
        tail = Tail(segment, point.state.copy(), builder)
        tail.start = tail._checkpointed = point.position
        tail._checkpoints.extend(usable)
        return tail
