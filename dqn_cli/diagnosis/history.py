"""What a run has logged so far. Each file is read only when something asks for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dqn_cli.config.schema import Config
from dqn_cli.runs.directory import ENDED, Record, RunDirectory
from dqn_cli.runs.events import Curve, read_curves
from dqn_cli.runs.levels import Levels, Score
from dqn_cli.runs.tables import read_table

# No sum or square of numbers below this overflows.
MAX_MAGNITUDE = 1e100


@dataclass(frozen=True)
class History:
    directory: RunDirectory
    config: Config
    record: Record

    @property
    def is_over(self) -> bool:
        return self.record.status in ENDED

    @property
    def levels(self) -> Levels:
        return self.record.levels or Levels()

    @cached_property
    def evaluations(self) -> dict[int, Score]:
        """By step, oldest first."""
        rows = _numbers(self.directory.evaluations, "step", "mean", "std", "episodes")
        return {int(step): Score(mean=mean, std=abs(std), episodes=_count(n)) for step, mean, std, n in sorted(rows)}

    @property
    def scores(self) -> list[Score]:
        return list(self.evaluations.values())

    @cached_property
    def episodes(self) -> Curve:
        """The training scores."""
        return [(int(step), score) for step, score in _numbers(self.directory.episodes, "step", "return")]

    def training_score(self, start: float, end: float) -> Score | None:
        """Of the episodes that ended between these shares of the steps so far, if there are enough to go by."""
        returns = [score for step, score in self.episodes if start < step / max(self.record.step, 1) <= end]
        return Score.of(returns) if len(returns) >= 5 else None

    @cached_property
    def curves(self) -> dict[str, Curve]:
        return read_curves(self.directory.tensorboard, ("train/", "diagnosis/"))

    @property
    def held_out(self) -> dict[str, float] | None:
        curves = {name: self.values(f"diagnosis/held_out_{name}") for name in ("td_error", "agreement")}
        return {name: values[-1] for name, values in curves.items()} if all(curves.values()) else None

    def values(self, tag: str) -> list[float]:
        return [value for _, value in self.curves.get(tag, ())]


def _numbers(path: Path, *columns: str) -> list[tuple[float, ...]]:
    """A log that cannot be read gives no rows: telling how a run went must never be what ends it."""
    try:
        rows = [tuple(float(row[column]) for column in columns) for row in read_table(path).rows]
    except (OSError, KeyError):
        return []
    return [row for row in rows if max(map(abs, row)) < MAX_MAGNITUDE]


def _count(episodes: float) -> int:
    return int(min(max(episodes, 1), 1e9))
