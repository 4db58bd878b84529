"""Finding the runs under a folder, and the policy that a path stands for."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from dqn_cli.core.errors import InputError
from dqn_cli.runs import hub, zoo
from dqn_cli.runs.bundle import BUNDLE_FILE, bundled_policy, manifest_of
from dqn_cli.runs.checkpoints import MANIFEST_FILE, POLICY_FILE, damage_in
from dqn_cli.runs.directory import RECORD_FILE, RUNS_FOLDER, RunDirectory
from dqn_cli.runs.record import RunRecord


def find_runs(folder: Path, skipped: Collection[str] = ()) -> list[RunDirectory]:
    """At any depth and through links, each run once, and the shallowest first. `skipped` are names of folders."""
    found = (path.parent for path in find_files(folder, RECORD_FILE, skipped))
    return [RunDirectory(path) for path in sorted(found, key=lambda path: (len(path.parts), path))]


def find_files(folder: Path, name: str, skipped: Collection[str] = ()) -> Iterator[Path]:
    """The files of this name. Hidden folders and the folders within a run are not searched."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        if is_new and name in files:
            yield Path(parent, name)
        searched = (each for each in folders if each not in skipped and not each.startswith("."))
        # Links come last, so that a run is found by its own path.
        ordered = sorted(searched, key=lambda each: (Path(parent, each).is_symlink(), each))
        # Other programs write a run.json too.
        is_run = RECORD_FILE in files and RunDirectory(Path(parent)).config.name in files
        folders[:] = ordered if is_new and not is_run else []


def newest_run() -> RunDirectory:
    if runs := _runs_newest_first():
        return runs[0]
    raise InputError(f"There is no run under ./{RUNS_FOLDER}. Train one, or give a run's directory.")


def find_policy(checkpoint: Path | None) -> Path:
    """The policy that `--checkpoint` means: that file, a checkpoint's or a bundle's, or a run's best or else last."""
    try:
        return _newest_policy() if checkpoint is None else _policy_at(checkpoint)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None


def run_of(policy: Path) -> RunDirectory | None:
    """A policy lies in its run's directory, or two folders down in one of its checkpoints, or else by itself."""
    runs = map(RunDirectory, policy.absolute().parents[:3])
    return next((run for run in runs if run.read_record()), None)


def record_of(policy: Path) -> RunRecord | None:
    """Of the run that trained it. A bundle has a copy, and may lie in another run's directory."""
    if manifest := manifest_of(policy):
        return manifest.run
    return run.read_record() if (run := run_of(policy)) else None


def _runs_newest_first() -> list[RunDirectory]:
    """Not those of sweeps, which lie deeper: the newest of those is an arbitrary one."""
    records = sorted(RUNS_FOLDER.glob(f"*/{RECORD_FILE}"), key=lambda record: record.stat().st_mtime, reverse=True)
    return [RunDirectory(record.parent) for record in records]


def _newest_policy() -> Path:
    if newest := next(filter(None, (run.policy() for run in _runs_newest_first())), None):
        return newest
    raise InputError(f"There is no run with a policy under ./{RUNS_FOLDER}. Train one, or pass --checkpoint PATH.")


def _policy_at(path: Path) -> Path:
    if not path.exists():
        if hub.has_prefix(path):
            return bundled_policy(hub.fetch(path))
        if zoo.has_prefix(path):
            return zoo.shipped_policy(str(path))
        if (shipped := zoo.PREFIX + str(path).lower()) in (agent.path for agent in zoo.shipped_agents()):
            raise InputError(f"{path} does not exist. For the agent that ships with dqn, write {shipped}.")
        raise InputError(f"{path} does not exist. Give a run directory, a bundle or a .safetensors policy file.")
    if not path.is_dir():
        return path
    if (path / BUNDLE_FILE).exists():
        return bundled_policy(path)
    if (path / MANIFEST_FILE).exists():
        if damage := damage_in(path):
            raise InputError(f"The checkpoint {path} is damaged: {damage}. Give another, or the run directory.")
        return path / POLICY_FILE
    if policy := RunDirectory(path).policy():
        return policy
    raise InputError(f"{path} holds no policy. Give one run's directory, a bundle or a .safetensors policy file.")
