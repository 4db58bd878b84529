"""The run directory: making one, naming its files, and finding a policy in one."""

import json
import os
import re
from datetime import datetime
from pathlib import Path
from typing import Any

from dqn_cli.config.schema import Config
from dqn_cli.config.yaml_io import to_yaml
from dqn_cli.errors import InputError
from dqn_cli.files import write_atomically

FORMAT_VERSION = 1
RUNS_FOLDER = Path("runs")


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.record = path / "run.json"
        self.episodes = path / "episodes.csv"
        self.evaluations = path / "evaluations.csv"
        self.tensorboard = path / "tensorboard"
        self.best_policy = path / "best.safetensors"
        self.last_policy = path / "last.safetensors"

    def check_free(self) -> None:
        """Refuses a path that is in use or cannot be written, without touching it."""
        try:
            nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
            if not nearest.is_dir():
                raise InputError(f"{nearest} is a file, not a folder. Choose another --run-dir.")
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise InputError(f"Cannot write to {nearest}. Choose another --run-dir.")
            if nearest == self.path and any(self.path.iterdir()):
                content = "already holds a run" if self.record.exists() else "is not empty"
                raise InputError(f"{self.path} {content}. Choose another --run-dir.")
        except OSError as error:
            raise InputError(f"Cannot use {self.path}: {error.strerror}. Choose another --run-dir.") from None

    def create(self, config: Config) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # Exclusive, so that of two jobs given the same folder only one gets it.
            with self.config.open("x", encoding="utf-8") as file:
                file.write(to_yaml(config.model_dump(mode="json")))
        except OSError as error:
            raise InputError(f"Cannot create {self.config}: {error.strerror}. Choose another --run-dir.") from None

    def write_record(self, record: dict[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2)
        write_atomically(self.record, f"{text}\n".encode())

    def policy(self) -> Path | None:
        return next((path for path in (self.best_policy, self.last_policy) if path.is_file()), None)


def new_run_path(config: Config) -> Path:
    env_name = re.sub(r"[^\w-]+", "-", re.split(r"[:/]", config.env.id)[-1]).strip("-")
    name = f"{env_name}-seed{config.seed}-{datetime.now():%Y%m%d-%H%M%S}"
    path, copy = RUNS_FOLDER / name, 1
    while path.exists():
        copy += 1
        path = RUNS_FOLDER / f"{name}-{copy}"
    return path


def find_policy(checkpoint: Path | None) -> Path:
    """The policy file that `--checkpoint` means: that file, a run's best or else last, or the newest run's."""
    if checkpoint is None:
        records = sorted(RUNS_FOLDER.glob("*/run.json"), key=lambda record: record.stat().st_mtime, reverse=True)
        if newest := next(filter(None, (RunDirectory(record.parent).policy() for record in records)), None):
            return newest
        raise InputError(f"There is no run with a policy under ./{RUNS_FOLDER}. Train one, or pass --checkpoint PATH.")
    if not os.path.exists(checkpoint):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        raise InputError(f"{checkpoint} does not exist. Give a run directory or a .safetensors policy file.")
    if policy := (RunDirectory(checkpoint).policy() if checkpoint.is_dir() else checkpoint):
        return policy
    raise InputError(f"{checkpoint} holds no best.safetensors or last.safetensors. Give one run's directory.")
