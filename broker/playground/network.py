"""HeldNetwork: a network in which every message waits until a move delivers it."""

from dataclasses import dataclass

from broker.playground.story import StoryError
from raft.sim.world import Action, Network, World
from raft.viewer.recorder import Recorder
from raft.viewer.recording import CLIENT, Flight


@dataclass(eq=False)
class Held:
    """A message on its way."""

    flight: Flight
    deliver: Action
    not_before: float = 0.0  # it is delayed: until then, only a move that names it delivers it

    @property
    def route(self) -> str:
        return "->".join("client" if end == CLIENT else str(end) for end in (self.flight.sender, self.flight.to))


class HeldNetwork(Network):
    """It loses only what meets a cut. `recorder` must be set before anything is sent."""

    recorder: Recorder

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.held: list[Held] = []  # the oldest first

    def carry(self, sender: int, to: int, deliver: Action, content: object, seconds: float) -> None:
        if content is None:  # no message, but the system's word that nobody is listening
            super().carry(sender, to, deliver, content, seconds)
        else:
            self.held.append(Held(self.recorder.launch(sender, to, content), deliver))

    def find(self, route: str, place: int) -> Held:
        """The oldest message on that route if `place` is 1, the second oldest if it is 2, and so on."""
        found = [held for held in self.held if held.route == route]
        if len(found) < place:
            raise StoryError(f"there is no message {route}{f':{place}' if place > 1 else ''} on its way")
        return found[place - 1]

    def due(self) -> list[Held]:
        """Those that are not being delayed."""
        return [held for held in self.held if held.not_before <= self._world.now]

    def deliver(self, held: Held) -> None:
        self.held.remove(held)
        self.recorder.arrive(held.flight, held.deliver)

    def drop(self, held: Held) -> None:
        self.held.remove(held)
        self.recorder.drop(held.flight, "it was dropped")

    def postpone(self, held: Held, seconds: float) -> None:
        held.not_before = max(held.not_before, self._world.now) + seconds
        self._world.at(held.not_before, lambda: None)  # so that passing time stops there

    def repeat(self, held: Held) -> None:
        self.carry(held.flight.sender, held.flight.to, held.deliver, held.flight.content, 0)
