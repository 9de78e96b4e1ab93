"""Session: the story on the screen, and the earlier ones that undo leads back to."""

from collections import deque
from typing import Any

from broker.playground.broker_stage import BrokerStage
from broker.playground.raft_stage import RaftStage
from broker.playground.stage import Stage
from broker.playground.story import MAX_STORY_BYTES, SHIPPED, Move, StoryError, as_text, parse_move, parse_story
from broker.sim.check_records import show
from raft.core import DEFAULT_LIMITS
from raft.viewer.page import as_json

_MOST_UNDONE = 1000


def play(moves: list[Move]) -> tuple[Stage, str | None]:
    """A stage on which these moves are made, up to any that cannot be; and what was wrong with that one."""
    opening = moves[0]
    size = int(opening.arguments["size"])
    batch = int(opening.arguments.get("batch", DEFAULT_LIMITS.append_records))
    stage = RaftStage(size, batch) if opening.verb == "raft" else BrokerStage(size)
    for count, move in enumerate(moves):
        try:
            stage.play(move)
        except StoryError as error:
            if count == 0:
                raise
            return play(moves[:count])[0], f"line {move.line}: {error}. The story is shown up to there"
    return stage, None


class Session:
    """Each method either changes the story as a whole, or raises StoryError and changes nothing. It has no lock."""

    def __init__(self, story: bytes) -> None:
        self.stage, self.problem = play(parse_story(story))
        self.version = 0  # rises with every change
        self._earlier: deque[list[Move]] = deque(maxlen=_MOST_UNDONE)

    def move(self, text: str) -> None:
        move, before = parse_move(text), list(self.stage.moves)
        if len(as_text([*before, move]).encode()) > MAX_STORY_BYTES:
            raise StoryError(f"a story may have {MAX_STORY_BYTES:,} bytes; save this one, and begin another")
        try:
            self.stage.play(move)
        except StoryError:
            self.stage, _ = play(before)
            raise
        self._earlier.append(before)
        self._show(self.stage, None)

    def load(self, story: bytes) -> None:
        self._replace(parse_story(story))

    def go_on_from(self, step: int) -> None:
        """Drop the moves after the one that made this step."""
        kept = 1 + sum(last_step < step for last_step in self.stage.last_steps)
        words = [move for move in self.stage.moves[kept:] if move.verb == "title"]
        self._replace(self.stage.moves[:kept] + words)

    def undo(self) -> None:
        if not self._earlier:
            raise StoryError("there is nothing to undo")
        self._show(*play(self._earlier.pop()))

    def describe(self) -> dict[str, Any]:
        """What static/playground.js reads."""
        stage = self.stage
        return {
            "version": self.version,
            "recording": as_json(stage.recorder.recording),
            "story": as_text(stage.moves),
            "problem": self.problem,
            "canUndo": bool(self._earlier),
            "shipped": SHIPPED,
            "held": [
                {"id": held.flight.number, "route": held.route, "isDelayed": held.not_before > stage.world.now}
                for held in stage.network.held
            ],
            "partitions": list(map(show, stage.partitions())) if isinstance(stage, BrokerStage) else [],
        }

    def _replace(self, moves: list[Move]) -> None:
        stage, problem = play(moves)
        self._earlier.append(self.stage.moves)
        self._show(stage, problem)

    def _show(self, stage: Stage, problem: str | None) -> None:
        self.stage = stage
        self.problem = problem
        self.version += 1
