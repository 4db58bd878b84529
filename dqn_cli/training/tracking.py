"""`tracking`: a callback that sends a run to Weights & Biases or MLflow."""

import json
import os
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from dqn_cli.core.errors import missing_extra
from dqn_cli.core.files import write_atomically
from dqn_cli.core.messages import say
from dqn_cli.training.callbacks import Callback, Log, RunEnd, RunStart

PROJECT = "dqn"
SECONDS_TO_FINISH = 30
# A scheduler that has asked for a stop will not wait long.
SECONDS_TO_FINISH_WHEN_STOPPED = 5
SECONDS_BETWEEN_SENDS = 1
SECONDS_BEFORE_RETRY = 30
# While a tracker is down, the oldest are dropped beyond this.
MAX_WAITING_LOGS = 100_000
MLFLOW_BATCH = 1_000
# After a quick stop and resume in one process, the first start may still be making the record.
_OPENING: dict[Path, threading.Lock] = {}


class Record(Protocol):
    """One run in a tracker."""

    id: str

    def log(self, logs: Sequence[Log]) -> None: ...

    def finish(self, end: RunEnd) -> None: ...


class WandbRecord:
    def __init__(self, start: RunStart, known_id: str | None) -> None:
        import wandb

        self.id = known_id or secrets.token_hex(8)
        self._run = wandb.init(
            id=self.id,
            resume="allow",
            reinit="create_new",
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=_run_name(start),
            group=start.config["label"],
            dir=start.run_dir,
            settings=wandb.Settings(console="off", quiet=True),
        )
        self._run.config.update(dict(start.config), allow_val_change=True)
        # Its own step may never go back, and a resume's does.
        self._run.define_metric("*", step_metric="step")

    def log(self, logs: Sequence[Log]) -> None:
        for each in logs:
            self._run.log({**each.scalars, "step": each.step})

    def finish(self, end: RunEnd) -> None:
        self._run.summary.update({"status": end.status} | ({} if end.score is None else {"final_score": end.score}))
        self._run.finish(exit_code=int(end.status == "failed"))


class MlflowRecord:
    def __init__(self, start: RunStart, known_id: str | None) -> None:
        import mlflow

        self._client, self._entities = mlflow.MlflowClient(), mlflow.entities
        self.id = known_id or self._client.create_run(self._experiment(), run_name=_run_name(start)).info.run_id
        self._client.update_run(self.id, "RUNNING")
        # A parameter cannot be changed, so a raised budget becomes a tag.
        logged, settings = self._client.get_run(self.id).data.params, dict(_flattened(start.config))
        params = [self._entities.Param(key, value) for key, value in settings.items() if key not in logged]
        tags = [self._entities.RunTag(key, value) for key, value in settings.items() if logged.get(key, value) != value]
        self._client.log_batch(self.id, params=params, tags=tags)

    def log(self, logs: Sequence[Log]) -> None:
        now = int(1_000 * time.time())
        # It drops a point that repeats another's value, step and time, and it refuses most punctuation in a name.
        metrics = [
            self._entities.Metric(re.sub(r"[^\w./ -]", "_", name), value, now + index, each.step)
            for index, each in enumerate(logs)
            for name, value in each.scalars.items()
        ]
        for first in range(0, len(metrics), MLFLOW_BATCH):
            self._client.log_batch(self.id, metrics[first : first + MLFLOW_BATCH])

    def finish(self, end: RunEnd) -> None:
        if end.score is not None:
            self._client.log_metric(self.id, "final_score", end.score, step=end.step)
        self._client.set_terminated(self.id, {"failed": "FAILED", "interrupted": "KILLED"}.get(end.status, "FINISHED"))

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        found = self._client.get_experiment_by_name(name)
        return str(found.experiment_id if found else self._client.create_experiment(name))


RECORDS: dict[str, Callable[[RunStart, str | None], Record]] = {"wandb": WandbRecord, "mlflow": MlflowRecord}


def require_tracker(name: str) -> None:
    if not find_spec(name):
        raise missing_extra(f"tracking: {name}", name)


class Tracker(Callback):
    """A thread does the talking, so a slow or failing tracker never holds training up. What fails is tried again."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._logs: deque[Log] = deque(maxlen=MAX_WAITING_LOGS)
        self._end: RunEnd | None = None
        self._has_ended = threading.Event()

    def on_start(self, view: RunStart) -> None:
        self._thread = threading.Thread(target=self._send, args=(view,), name="dqn-tracker", daemon=True)
        self._thread.start()

    def on_log(self, view: Log) -> None:
        self._logs.append(view)

    def on_end(self, view: RunEnd) -> None:
        self._end = view
        self._has_ended.set()
        self._thread.join(SECONDS_TO_FINISH_WHEN_STOPPED if view.status == "interrupted" else SECONDS_TO_FINISH)
        if self._thread.is_alive():
            say(f"Warning: {self._name} has not taken everything yet, and is not waited for. TensorBoard has it all.")

    def _send(self, start: RunStart) -> None:
        record, has_warned = None, False
        logs: list[Log] = []
        while True:
            end, pause = self._end, SECONDS_BETWEEN_SENDS
            try:
                record = record or self._open(start)
                logs = logs or [self._logs.popleft() for _ in range(len(self._logs))]
                record.log(logs)
                logs = []
                if end and self._logs:
                    continue
                if end:
                    record.finish(end)
            except Exception as error:
                pause = SECONDS_BEFORE_RETRY
                if not has_warned:
                    cause = f"{type(error).__name__}: {error}".partition("\n")[0]
                    say(f"Warning: {self._name} failed ({cause}). Training goes on, and it is tried again.")
                has_warned = True
            if end:
                return
            self._has_ended.wait(pause)

    def _open(self, start: RunStart) -> Record:
        """The run directory keeps the record's id, so that a resume continues it."""
        path = start.run_dir / f"{self._name}-id.txt"
        with _OPENING.setdefault(path.absolute(), threading.Lock()):
            known_id = path.read_text(encoding="utf-8-sig").strip() if path.exists() else None
            record = RECORDS[self._name](start, known_id)
            write_atomically(path, f"{record.id}\n".encode())
        return record


def _run_name(start: RunStart) -> str:
    return "/".join(start.run_dir.absolute().parts[-2:])


def _flattened(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for section, values in config.items():
        for key, value in values.items() if isinstance(values, dict) else [("", values)]:
            yield f"{section}.{key}".rstrip("."), value if isinstance(value, str) else json.dumps(value)
