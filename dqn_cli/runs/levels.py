"""Scores with their uncertainty, and the levels that a run's scores are set against."""

import math
import statistics
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from dqn_cli.runs.versions import Counter, Finite


class Score(BaseModel, frozen=True):
    mean: Finite
    std: Annotated[Finite, Field(ge=0)] = 0.0
    episodes: Annotated[Counter, Field(ge=1)] = 1
    lowest: Finite | None = None
    highest: Finite | None = None
    """The extremes narrow the interval. A row of evaluations.csv does not have them."""

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Score":
        std = statistics.stdev(returns) if len(returns) > 1 else 0.0
        return cls(
            mean=statistics.fmean(returns), std=std, episodes=len(returns), lowest=min(returns), highest=max(returns)
        )

    @property
    def standard_error(self) -> float:
        return self.std / math.sqrt(self.episodes)

    def exceeds(self, other: "Score", margin: float = 0.0) -> bool:
        """By more than the margin, and by more than chance would explain."""
        return self.mean - other.mean > max(margin, 2 * math.hypot(self.standard_error, other.standard_error))


class Levels(BaseModel, frozen=True):
    """Each is None where it is not known."""

    random: Score | None = None
    human: Finite | None = None
    solved: Finite | None = None
