"""What a run logs: its two CSV files, and TensorBoard's curves."""

from collections.abc import Sequence
from dataclasses import dataclass

from dqn_cli.core.experience import Episode
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.events import Events
from dqn_cli.runs.tables import INFO_PREFIX, Table, read_table


@dataclass(frozen=True)
class LogPosition:
    """How far the logs had come at a checkpoint."""

    step: int
    evaluated_step: int
    event_sizes: dict[str, int]


class Metrics:
    _events: Events

    def __init__(self, directory: RunDirectory, info_keys: Sequence[str], position: LogPosition | None) -> None:
        """Reads what was logged up to `position`. Nothing is written before `open`."""
        self._directory, self._info_keys, self._position = directory, info_keys, position
        last_episode, last_evaluation = (position.step, position.evaluated_step) if position else (None, None)
        info = [INFO_PREFIX + key for key in info_keys]
        self._episodes = Table(
            directory.entry(directory.episodes), ["step", "return", "length", "seconds", *info], last_episode
        )
        self._evaluations = Table(
            directory.entry(directory.evaluations),
            ["step", "mean", "std", "episodes", "seconds", *info],
            last_evaluation,
        )

    def open(self) -> None:
        """Drops whatever was logged after the position; with none, everything."""
        self._episodes.open()
        self._evaluations.open()
        first_step, sizes = (self._position.step + 1, self._position.event_sizes) if self._position else (0, {})
        self._events = Events(self._directory.entry(self._directory.tensorboard), first_step, sizes)

    def episodes(self, step: int, episodes: Sequence[Episode], seconds: float) -> list[dict[str, float]]:
        """Adds their rows, and returns the scalars of each."""
        self._episodes.add(
            (step, episode.score, episode.length, round(seconds, 3), *self._cells(episode.info)) for episode in episodes
        )
        return [
            {"episode/return": episode.score, "episode/length": episode.length}
            | {f"episode/info/{key}": value for key, value in episode.info.items()}
            for episode in episodes
        ]

    def evaluation(
        self, step: int, mean: float, std: float, episodes: int, seconds: float, info: dict[str, float]
    ) -> dict[str, float]:
        """Adds its row, and returns its scalars."""
        self._evaluations.add([(step, mean, std, episodes, round(seconds, 3), *self._cells(info))])
        return {"eval/return": mean} | {f"eval/info/{key}": value for key, value in info.items()}

    def scalars(self, step: int, values: dict[str, float]) -> None:
        self._events.scalars(step, values)

    def evaluation_at(self, step: int) -> float | None:
        rows = read_table(self._directory.evaluations, "mean").rows
        return next((float(row["mean"]) for row in rows if float(row["step"]) == step), None)

    def sync(self) -> dict[str, int]:
        """Puts it all on the disk, and returns the sizes of the event files."""
        self._directory.retrying(self._episodes.sync)
        self._directory.retrying(self._evaluations.sync)
        return self._directory.retrying(self._events.sync)

    def close(self) -> None:
        for log in (self._episodes, self._evaluations, self._events):
            log.close()

    def _cells(self, info: dict[str, float]) -> list[str | float]:
        return [info.get(key, "") for key in self._info_keys]
