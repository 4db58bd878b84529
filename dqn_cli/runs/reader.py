"""The one reader of a run directory, also while the run goes on. It makes no environment and imports no user's code."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from dqn_cli.config.schema import NO_ENV, Config
from dqn_cli.core.errors import InputError
from dqn_cli.core.redaction import redact
from dqn_cli.runs.config_file import read_config
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.levels import Levels, Score
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.runs.record import ENDED, ChosenPolicy, RunRecord, Status
from dqn_cli.runs.tables import DamagedLogError, last_step, read_table
from dqn_cli.user_code import all_code

if TYPE_CHECKING:
    from dqn_cli.runs.events import Curve

AGAINST_BEST = "eval/against_best"
"""In a game: the tag of each evaluation's mean score against the best policy before it."""


class StoredRun:
    """Each file is read when something first asks for it, and only once."""

    def __init__(self, directory: RunDirectory, record: RunRecord, config: Config | None = None) -> None:
        """A caller that has the config already spares it the parsing."""
        self.directory, self.record, self._config = directory, record, config

    @classmethod
    def read(cls, directory: RunDirectory) -> Self:
        if (record := directory.read_record()) is None:
            raise InputError(f"{directory.record} is missing, damaged or another program's.")
        return cls(directory, record)

    @cached_property
    def config(self) -> Config:
        if self._config:
            return self._config
        if not self.directory.config.exists() and (policy := self.directory.policy()):
            return read_policy(policy).config
        return read_config(self.directory.config)

    @property
    def has_env(self) -> bool:
        return self.record.env != NO_ENV

    @property
    def is_game(self) -> bool:
        return bool(self.record.protocol.get("self_play"))

    @property
    def log_name(self) -> str:
        """With no folder or secret in it."""
        data = self.config.data
        return str(redact(data.model_copy(update={"path": tuple(Path(path).name for path in data.paths)}).name))

    @property
    def is_over(self) -> bool:
        return self.record.status in ENDED

    @cached_property
    def status(self) -> Status | Literal["killed"]:
        """A run that is killed cannot note that, but its lock goes with its process."""
        if self.record.status != "running" or self.directory.is_locked():
            return self.record.status
        # It may have ended since its record was read.
        latest = self.directory.read_record()
        return latest.status if latest and latest.status != "running" else "killed"

    @property
    def step(self) -> int:
        """While it runs, its episodes are further on than its record."""
        return max(self.record.step, last_step(self.directory.episodes) if self.record.status == "running" else 0)

    @property
    def levels(self) -> Levels:
        return self.record.levels or Levels()

    @cached_property
    def closing_score(self) -> float | None:
        """What runs are ranked by. None if the run is not over, or nothing has scored it.

        It is the mean of the last policy's closing evaluation. The score of `result` would flatter unsteady methods,
        since that policy won a choice. With no environment, it is the verdict's gain over the log.
        """
        if not self.is_over:
            return None
        if not self.has_env:
            return self.record.verdict.gain if self.record.verdict else None
        path, last = self.directory.evaluations, self.record.step
        mean = next((mean for step, mean in read_columns(path, "step", "mean") if step == last), None)
        if mean is None and self.config.eval.every:
            raise DamagedLogError(path, f"it lacks the closing evaluation, of step {last}")
        return mean

    @property
    def result(self) -> ChosenPolicy | None:
        """The policy that the run hands on, with its score. Until one is chosen, the latest that was evaluated."""
        if self.record.result or not self.evaluations:
            return self.record.result
        return ChosenPolicy(step=max(self.evaluations), score=self.scores[-1])

    @cached_property
    def evaluations(self) -> dict[int, Score]:
        """By step, oldest first."""
        rows = _sound_rows(self.directory.evaluations, "step", "mean", "std", "episodes")
        return {
            int(step): Score(mean=mean, std=abs(std), episodes=int(min(max(episodes, 1), 1e9)))
            for step, mean, std, episodes in rows
            if 0 <= step < 2**53
        }

    @property
    def scores(self) -> list[Score]:
        return list(self.evaluations.values())

    @cached_property
    def episodes(self) -> "Curve":
        """The training scores. A game has none, as they are those of the agent against itself."""
        if self.is_game:
            return []
        return [(int(step), score) for step, score in _sound_rows(self.directory.episodes, "step", "return")]

    def training_score(self, start: float, end: float) -> Score | None:
        """Of the episodes that ended between these shares of the steps so far, if there are enough to go by."""
        returns = [score for step, score in self.episodes if start < step / max(self.record.step, 1) <= end]
        return Score.of(returns) if len(returns) >= 5 else None

    @cached_property
    def curves(self) -> dict[str, "Curve"]:
        """The learner's scalars. Those of each episode would take far longer to read."""
        return self.scalars("train/", "diagnosis/", AGAINST_BEST)

    def scalars(self, *prefixes: str) -> dict[str, "Curve"]:
        # TensorBoard is slow to import, and `dqn list` has no use for it.
        from dqn_cli.runs.events import read_curves

        return read_curves(self.directory.tensorboard, prefixes or ("",))

    def values(self, tag: str) -> list[float]:
        return [value for _, value in self.curves.get(tag, ())]

    @property
    def held_out(self) -> dict[str, float] | None:
        curves = {name: self.values(f"diagnosis/held_out_{name}") for name in ("td_error", "agreement")}
        return {name: values[-1] for name, values in curves.items()} if all(curves.values()) else None

    @cached_property
    def code_hashes(self) -> dict[str, str]:
        """Of the user's Python files, as they were in training. Only a policy has them."""
        has_hashes = bool(all_code(self.config)) and self.directory.last_policy.exists()
        return read_policy(self.directory.last_policy).code_hashes if has_hashes else {}


def read_columns(path: Path, *columns: str) -> list[tuple[float, ...]]:
    """For figures that may be published: one damaged line refuses the whole file."""
    table = read_table(path, *columns)
    if table.damaged_lines:
        raise DamagedLogError(path, f"line {table.damaged_lines[0]} is not a whole row of plain, finite numbers")
    return [tuple(float(row[column]) for column in columns) for row in table.rows]


def _sound_rows(path: Path, *columns: str) -> list[tuple[float, ...]]:
    """Damage is passed over here, since telling how a run is going must never be what ends it."""
    with suppress(InputError):
        return [tuple(float(row[column]) for column in columns) for row in read_table(path, *columns).rows]
    return []
