"""What every kind of question is made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_MOST_DRAWS = 100_000


class Answer(NamedTuple):
    """A number, several numbers in rising order, a name, or a name with a number."""

    numbers: tuple[int, ...] = ()
    name: str = ""

    def __str__(self) -> str:
        return f"{self.name} {', '.join(map(str, self.numbers))}".strip() or "none"


@dataclass(frozen=True)
class Part:
    """One thing to answer, worth one point. It is all plain text, and all that marking needs."""

    asks: str
    answer: Answer
    explanation: str
    is_list: bool = False  # the student is asked for any number of numbers
    names: dict[str, list[str]] = field(default_factory=dict)  # to choose from, each with other words for it
    echoes: list[str] = field(default_factory=list)  # words of the question that an answer may repeat, in lower case


class Question(NamedTuple):
    """`body` is HTML. It states the rules that apply, and shows everything from which the answers follow."""

    title: str
    body: str
    parts: list[Part]


def first_that_suits(draw: Callable[[], T | None]) -> T:
    """Draw until a run suits. Each kind throws away the runs that would be easier or harder than the others."""
    for _ in range(_MOST_DRAWS):
        if (found := draw()) is not None:
            return found
    raise RuntimeError(f"none of {_MOST_DRAWS} runs suited this kind of question; have its rules changed?")


def listed(items: Iterable[object]) -> str:
    """As in a sentence: "1, 2 and 3"."""
    words = [str(item) for item in items]
    if len(words) < 2:
        return words[0] if words else "none"
    return f"{', '.join(words[:-1])} and {words[-1]}"
