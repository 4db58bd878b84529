"""One run as Weights & Biases or MLflow holds it. Neither is told a secret, a path or the command line."""

import itertools
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, unquote

from dqn_cli.core.messages import say
from dqn_cli.core.redaction import redact
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.training.callbacks import Log, RunEnd

PROJECT = "dqn"
MLFLOW_BATCH = 1_000
MLFLOW_STORE_FILE = ".mlflow-store"
_SQLITE = "sqlite:///"


class TrackedRun(Protocol):
    id: str

    def log(self, logs: Sequence[Log]) -> None: ...

    def finish(self, end: RunEnd) -> None: ...


class WandbRun:
    def __init__(self, directory: RunDirectory, config: Mapping[str, Any], known_id: str | None) -> None:
        import wandb

        mode = wandb.setup().settings.mode
        # With no login, `init` would ask for one, from a thread and under the progress bar.
        if mode in ("online", "shared", "run") and not (wandb.run or wandb.login(prompt=False, verify=False)):
            mode = "offline"
            say(f"wandb is not logged in, so its record stays in {directory.path / 'wandb'}, for `wandb sync` to send.")
        self.id = known_id or secrets.token_hex(8)
        self._run = wandb.init(
            id=self.id,
            resume="allow",
            reinit="create_new",
            mode=mode,
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=_run_name(directory),
            group=config["label"],
            dir=directory.path,
            # It would send the command line, the folders, the machine's name and the address of the git remote.
            settings=wandb.Settings(
                console="off",
                quiet=True,
                host=PROJECT,
                program=PROJECT,
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_save_requirements=False,
            ),
        )
        self._run.config.update(dict(config), allow_val_change=True)
        # Its own step may never go back, and a resume's does.
        self._run.define_metric("*", step_metric="step")

    def log(self, logs: Sequence[Log]) -> None:
        for each in logs:
            self._run.log({**each.scalars, "step": each.step})

    def finish(self, end: RunEnd) -> None:
        self._run.summary.update({"status": end.status} | ({} if end.score is None else {"final_score": end.score}))
        self._run.finish(exit_code=int(end.status == "failed"))


class MlflowRun:
    def __init__(self, directory: RunDirectory, config: Mapping[str, Any], known_id: str | None) -> None:
        import mlflow

        self._mlflow, self._name, self._settings = mlflow, _run_name(directory), dict(_flattened(config))
        self._client = mlflow.MlflowClient(self._store(directory))
        self._begin(known_id)

    def log(self, logs: Sequence[Log]) -> None:
        now = int(1_000 * time.time())
        # It drops a point that repeats another's value, step and time, and it refuses most punctuation in a name.
        metrics = [
            self._mlflow.entities.Metric(re.sub(r"[^\w./ -]", "_", name), value, now + index, each.step)
            for index, each in enumerate(logs)
            for name, value in each.scalars.items()
        ]
        for batch in (metrics[first : first + MLFLOW_BATCH] for first in range(0, len(metrics), MLFLOW_BATCH)):
            try:
                self._client.log_batch(self.id, batch)
            except self._mlflow.MlflowException:
                # It may have been deleted meanwhile.
                self._begin(self.id)
                self._client.log_batch(self.id, batch)

    def finish(self, end: RunEnd) -> None:
        if end.score is not None:
            self.log([Log(end.step, end.stop, {"final_score": end.score})])
        self._client.set_terminated(self.id, {"failed": "FAILED", "interrupted": "KILLED"}.get(end.status, "FINISHED"))

    def _store(self, directory: RunDirectory) -> str:
        """The default store is a file in the working folder, so the run notes where that was."""
        uri, note = str(self._mlflow.get_tracking_uri()), directory.path / MLFLOW_STORE_FILE
        if not uri.startswith(_SQLITE):
            return uri
        store = Path(unquote(uri.removeprefix(_SQLITE)))
        if not (store.is_absolute() and self._mlflow.is_tracking_uri_set()):
            with suppress(OSError):
                store = (directory.path / os.fsdecode(note.read_bytes())).resolve(strict=True)
        # On Windows there is no relative path to another drive.
        with suppress(ValueError):
            directory.write(note, os.fsencode(os.path.relpath(store.resolve(), directory.path.resolve())))
        return _SQLITE + quote(store.absolute().as_posix(), safe="/:")

    def _begin(self, known_id: str | None) -> None:
        if known_id and self._is_active(lambda: self._client.get_run(known_id).info):
            self.id = known_id
        else:
            self.id = self._client.create_run(self._experiment(), run_name=self._name).info.run_id
            if known_id:
                say("This run's record in mlflow is deleted, or in another store. It goes on in a new one.")
        self._client.update_run(self.id, "RUNNING")
        # A parameter cannot be changed, so a raised budget becomes a tag.
        logged, settings, entities = self._client.get_run(self.id).data.params, self._settings, self._mlflow.entities
        params = [entities.Param(key, value) for key, value in settings.items() if key not in logged]
        tags = [entities.RunTag(key, value) for key, value in settings.items() if logged.get(key, value) != value]
        self._client.log_batch(self.id, params=params, tags=tags)

    def _experiment(self) -> str:
        if wanted := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            if self._is_active(lambda: self._client.get_experiment(wanted)):
                return wanted
            say(f"mlflow has no active experiment with the MLFLOW_EXPERIMENT_ID {wanted}, so it goes by name.")
        # A deleted experiment keeps its name, and restoring it would bring back its runs.
        first = name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or PROJECT
        numbers = itertools.count(2)
        while (found := self._client.get_experiment_by_name(name)) and found.lifecycle_stage != "active":
            name = f"{first}-{next(numbers)}"
        if name != first:
            say(f"The experiment {first} is deleted in mlflow, so this run goes into {name}.")
        return str(found.experiment_id if found else self._client.create_experiment(name))

    def _is_active(self, fetch: Callable[[], Any]) -> bool:
        try:
            return bool(fetch().lifecycle_stage == "active")
        except self._mlflow.MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            return False


def _run_name(directory: RunDirectory) -> str:
    """With the folder above, which tells a sweep's runs apart, unless that is the user's home."""
    path = directory.path.absolute()
    return path.name if path.parent == Path.home() else redact("/".join(path.parts[-2:]))


def _flattened(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for section, values in config.items():
        for key, value in values.items() if isinstance(values, dict) else [("", values)]:
            yield f"{section}.{key}".rstrip("."), value if isinstance(value, str) else json.dumps(value)
