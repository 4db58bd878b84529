"""A run's CSV files and TensorBoard log."""

import csv
from collections.abc import Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from dqn_cli.experience import Episode
from dqn_cli.runs.directory import RunDirectory


class Metrics:
    def __init__(self, directory: RunDirectory) -> None:
        self._episodes = _Table(directory.episodes, ("step", "return", "length", "seconds"))
        self._evaluations = _Table(directory.evaluations, ("step", "mean", "std", "episodes", "seconds"))
        # Absolute, or TensorBoard would take a name such as s3://x for a remote store.
        self._board = SummaryWriter(str(directory.tensorboard.absolute()), purge_step=0, flush_secs=10)

    def episodes(self, step: int, episodes: Sequence[Episode], seconds: float) -> None:
        for episode in episodes:
            self._episodes.add(step, episode.score, episode.length, round(seconds, 3))
            self.scalars(step, {"episode/return": episode.score, "episode/length": episode.length})

    def evaluation(self, step: int, mean: float, std: float, episodes: int, seconds: float) -> None:
        self._evaluations.add(step, mean, std, episodes, round(seconds, 3))
        self.scalars(step, {"eval/return": mean})

    def scalars(self, step: int, values: dict[str, float]) -> None:
        for tag, value in values.items():
            self._board.add_scalar(tag, value, step)

    def close(self) -> None:
        self._board.close()
        self._episodes.close()
        self._evaluations.close()


class _Table:
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._file = path.open("w", newline="", encoding="utf-8")
        self._writer = csv.writer(self._file, lineterminator="\n")
        self.add(*columns)

    def add(self, *row: object) -> None:
        self._writer.writerow(row)
        self._file.flush()

    def close(self) -> None:
        self._file.close()
