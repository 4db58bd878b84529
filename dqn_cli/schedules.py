"""Values and events as functions of the agent step. They hold no state, so there is nothing to save."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol


class Schedule(Protocol):
    def at(self, step: int) -> float: ...


@dataclass(frozen=True)
class Linear:
    """Moves from `start` at step 0 to `end` at step `steps`, and stays there."""

    start: float
    end: float
    steps: int

    def at(self, step: int) -> float:
        if step >= self.steps:
            return self.end
        return self.start + (self.end - self.start) * step / self.steps


@dataclass(frozen=True)
class Exponential:
    """As `Linear`, but by the same factor at each step. Both ends must be above 0."""

    start: float
    end: float
    steps: int

    def at(self, step: int) -> float:
        if step >= self.steps:
            return self.end
        return float(self.start * (self.end / self.start) ** (step / self.steps))


@dataclass(frozen=True)
class Jump:
    """`start` before step `steps`, and `end` from then on."""

    start: float
    end: float
    steps: int

    def at(self, step: int) -> float:
        return self.end if step >= self.steps else self.start


class Every:
    """An event that falls due at each multiple of a period. A period of 0 means never."""

    def __init__(self, period_steps: float) -> None:
        # In floats, 0.3 // 0.1 is 2.
        self._steps, self._events = Fraction(str(period_steps)).as_integer_ratio()

    def due(self, after: int, through: int) -> int:
        """How often the event falls due in the steps `after + 1` to `through`."""
        if not self._steps:
            return 0
        return through * self._events // self._steps - after * self._events // self._steps
