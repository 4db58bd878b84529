"""`tracking`: a callback that sends a run to Weights & Biases or MLflow."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dqn_cli.core.errors import missing_extra
from dqn_cli.core.messages import say
from dqn_cli.core.redaction import hide_secrets, redact
from dqn_cli.core.telemetry import turn_off_telemetry
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.training.callbacks import Callback, Log, RunEnd, RunStart
from dqn_cli.training.tracked_runs import MlflowRun, TrackedRun, WandbRun

SECONDS_TO_FINISH = 30
# A scheduler that has asked for a stop will not wait long.
SECONDS_TO_FINISH_WHEN_STOPPED = 5
SECONDS_BETWEEN_SENDS = 1
SECONDS_BEFORE_RETRY = 30
# While a tracker is down, the oldest are dropped beyond this.
MAX_WAITING_LOGS = 100_000
# After a quick stop and resume in one process, the first start may still be making the record.
_OPENING: dict[Path, threading.Lock] = {}
TRACKED_RUNS: dict[str, Callable[[RunDirectory, Mapping[str, Any], str | None], TrackedRun]] = {
    "wandb": WandbRun,
    "mlflow": MlflowRun,
}


def require_tracker(name: str) -> None:
    if not find_spec(name):
        raise missing_extra(f"tracking: {name}", name)


class Tracker(Callback):
    """A thread does the talking, so a slow or failing tracker never holds training up. What fails is tried again."""

    def __init__(self, name: str, directory: RunDirectory) -> None:
        self._name, self._directory = name, directory
        self._logs: deque[Log] = deque(maxlen=MAX_WAITING_LOGS)
        self._end: RunEnd | None = None
        self._has_ended = threading.Event()

    def on_start(self, view: RunStart) -> None:
        turn_off_telemetry()
        self._thread = threading.Thread(target=self._send, args=(redact(view.config),), name="dqn-tracker", daemon=True)
        self._thread.start()

    def on_log(self, view: Log) -> None:
        self._logs.append(view)

    def on_end(self, view: RunEnd) -> None:
        self._end = view
        self._has_ended.set()
        self._thread.join(SECONDS_TO_FINISH_WHEN_STOPPED if view.status == "interrupted" else SECONDS_TO_FINISH)
        if self._thread.is_alive():
            say(f"Warning: {self._name} has not received everything, and dqn will not wait. TensorBoard has it all.")

    def _send(self, config: Mapping[str, Any]) -> None:
        record, has_warned = None, False
        logs: list[Log] = []
        while True:
            end, pause = self._end, SECONDS_BETWEEN_SENDS
            try:
                record = record or self._open(config)
                logs = logs or [self._logs.popleft() for _ in range(len(self._logs))]
                record.log(logs)
                logs = []
                self._note_id(record)
                if end and self._logs:
                    continue
                if end:
                    record.finish(end)
            except Exception as error:
                pause = SECONDS_BEFORE_RETRY
                if not has_warned:
                    cause = hide_secrets(f"{type(error).__name__}: {error}").partition("\n")[0]
                    say(f"Warning: {self._name} failed ({cause}). Training goes on, and it is tried again.")
                has_warned = True
            if end:
                return
            self._has_ended.wait(pause)

    def _open(self, config: Mapping[str, Any]) -> TrackedRun:
        with _OPENING.setdefault(self._directory.path.absolute(), threading.Lock()):
            run = TRACKED_RUNS[self._name](self._directory, config, self._known_id())
            self._note_id(run)
        return run

    def _known_id(self) -> str | None:
        return self._id_file().read_text(encoding="utf-8-sig").strip() if self._id_file().exists() else None

    def _note_id(self, run: TrackedRun) -> None:
        """The run directory keeps it, so that a resume continues the same record."""
        if run.id != self._known_id():
            self._directory.write(self._id_file(), f"{run.id}\n".encode())

    def _id_file(self) -> Path:
        return self._directory.path / f"{self._name}-id.txt"
