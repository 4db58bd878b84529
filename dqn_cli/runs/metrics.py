"""A run's CSV files and TensorBoard log, which can be cut back to where they stood at a checkpoint."""

import csv
import io
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dqn_cli.core.experience import Episode, State
from dqn_cli.core.files import sync
from dqn_cli.runs.directory import RunDirectory

_EVENT_FILE_PREFIX = "events.out.tfevents."


class Metrics:
    """Writes at once, in the caller's thread: TensorBoard's own writer has a thread that dies on a full disk."""

    def __init__(self, directory: RunDirectory, first_step: int, state: State | None, info_keys: Sequence[str]) -> None:
        """Drops whatever was logged after `state` was taken; with no state, everything."""
        self._directory = directory
        self._info_keys = info_keys
        directory.tensorboard.mkdir(exist_ok=True)
        self._roll_back(state["sizes"] if state else {})
        self._episodes = directory.episodes.open("ab")
        self._evaluations = directory.evaluations.open("ab")
        # The prefix also keeps a spreadsheet from taking a key for a formula.
        info_columns = [f"info/{key}" for key in info_keys]
        if not self._episodes.tell():
            self._episodes.write(_row("step", "return", "length", "seconds", *info_columns))
        if not self._evaluations.tell():
            self._evaluations.write(_row("step", "mean", "std", "episodes", "seconds", *info_columns))
        # TensorBoard reads the files in the order of their names.
        name = f"{_EVENT_FILE_PREFIX}{time.time():017.6f}"
        self._events = (directory.tensorboard / name).open("ab")
        self._add_event(file_version="brain.Event:2")
        # A TensorBoard that is running has read the dropped points already. This makes it forget them.
        self._add_event(step=first_step, session_log=SessionLog(status=SessionLog.START))
        self._flush()

    def episodes(self, step: int, episodes: Sequence[Episode], seconds: float) -> None:
        for episode in episodes:
            self._episodes.write(
                _row(step, episode.score, episode.length, round(seconds, 3), *self._cells(episode.info))
            )
            info = {f"episode/info/{key}": value for key, value in episode.info.items()}
            self.scalars(step, {"episode/return": episode.score, "episode/length": episode.length} | info)

    def evaluation(
        self, step: int, mean: float, std: float, episodes: int, seconds: float, info: dict[str, float]
    ) -> None:
        self._evaluations.write(_row(step, mean, std, episodes, round(seconds, 3), *self._cells(info)))
        self.scalars(step, {"eval/return": mean} | {f"eval/info/{key}": value for key, value in info.items()})

    def scalars(self, step: int, values: dict[str, float]) -> None:
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._add_event(step=step, summary=Summary(value=points))
        self._flush()

    def state_dict(self) -> State:
        for path in self._paths():
            sync(path)
        return {"sizes": {path.name: path.stat().st_size for path in self._paths()}}

    def close(self) -> None:
        for file in (self._episodes, self._evaluations, self._events):
            # Only what a failed write left behind can be unflushed, and that failure has been raised.
            with suppress(OSError):
                file.close()

    def _cells(self, info: dict[str, float]) -> list[str | float]:
        return [info.get(key, "") for key in self._info_keys]

    def _roll_back(self, sizes: dict[str, int]) -> None:
        for path in self._paths():
            if path.name not in sizes:
                path.unlink()
            elif path.stat().st_size > sizes[path.name]:
                os.truncate(path, sizes[path.name])

    def _paths(self) -> list[Path]:
        tables = filter(Path.exists, (self._directory.episodes, self._directory.evaluations))
        return [*tables, *self._directory.tensorboard.glob(f"{_EVENT_FILE_PREFIX}*")]

    def _add_event(self, **fields: Any) -> None:
        RecordWriter(self._events).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _flush(self) -> None:
        for file in (self._episodes, self._evaluations, self._events):
            file.flush()


def _row(*cells: str | float) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
