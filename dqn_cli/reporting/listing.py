"""What `dqn list` shows. It reads run.json, a policy's header and the CSV files' ends: configs are slow to parse."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dqn_cli.core.errors import InputError
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.runs.policy_file import policy_step
from dqn_cli.runs.tables import last_row


@dataclass(frozen=True)
class ListedRun:
    """Its fields are those of `runs` in `dqn list --json`."""

    path: str
    label: str | None
    env: str
    status: str
    steps: int
    score: float | None
    """That of its result, or else the mean of its latest evaluation."""
    score_step: int | None
    """The step of the policy that has that score."""
    policy: str | None
    """The file that the other commands take from it."""
    policy_step: int | None
    modified: float
    """In seconds since 1970."""


def list_runs(folder: Path) -> tuple[list[ListedRun], list[str]]:
    """The runs, newest first, and a warning for each that cannot be read."""
    runs, warnings = [], []
    for directory in _directories_in(folder):
        try:
            runs.append(_listed(directory))
        except (InputError, OSError) as error:
            warnings.append(f"{directory.path} is left out. {error}")
    return sorted(runs, key=lambda run: (-run.modified, run.path)), warnings


def _directories_in(folder: Path) -> Iterator[RunDirectory]:
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        if is_new and "run.json" in files:
            yield RunDirectory(Path(parent))
        # Links come last, so that a run is listed by its own path.
        searched = [name for name in folders if is_new and "run.json" not in files and not name.startswith(".")]
        folders[:] = sorted(searched, key=lambda name: (Path(parent, name).is_symlink(), name))


def _listed(directory: RunDirectory) -> ListedRun:
    record = directory.read_record()
    if record is None:
        raise InputError("Its run.json is damaged, or another program's.")
    modified, steps = directory.record.stat().st_mtime, record.step
    if record.status == "running":
        with suppress(FileNotFoundError):
            modified = max(modified, directory.episodes.stat().st_mtime)
        steps = max(steps, directory.logged_step())
    latest, policy = last_row(directory.evaluations), directory.policy()
    return ListedRun(
        path=str(directory.path),
        label=record.label,
        env=record.env,
        status=directory.status(record),
        steps=steps,
        score=record.result.score.mean if record.result else latest.get("mean"),
        score_step=record.result.step if record.result else int(latest["step"]) if "step" in latest else None,
        policy=policy.name if policy else None,
        policy_step=policy_step(policy) if policy else None,
        modified=modified,
    )
