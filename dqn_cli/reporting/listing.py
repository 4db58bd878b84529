"""What `dqn list` shows. It reads only what is quick: run.json, the evaluations and a policy's header."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from dqn_cli.core.errors import InputError
from dqn_cli.runs.finding import find_runs
from dqn_cli.runs.policy_file import policy_step
from dqn_cli.runs.reader import StoredRun
from dqn_cli.runs.record import Verdict


class ListedRun(BaseModel, frozen=True):
    """Its fields are those of `runs` in `dqn list --json`."""

    path: str
    label: str | None
    env: str
    log: str | None
    """The name of its log, if it has no environment."""
    status: str
    steps: int
    score: float | None
    """That of its result, or else the mean of its latest evaluation."""
    score_step: int | None
    """The step of the policy that has that score."""
    verdict: Verdict | None
    policy: str | None
    """The file that the other commands take from it."""
    policy_step: int | None
    modified: float
    """In seconds since 1970."""


def list_runs(folder: Path) -> tuple[list[ListedRun], list[str]]:
    """The runs, newest first, and a warning for each that cannot be read."""
    runs, warnings = [], []
    for directory in find_runs(folder):
        try:
            runs.append(_listed(StoredRun.read(directory)))
        except (InputError, OSError) as error:
            warnings.append(f"{directory.path} is left out. {error}")
    return sorted(runs, key=lambda run: (-run.modified, run.path)), warnings


def _listed(run: StoredRun) -> ListedRun:
    directory, record, result, policy = run.directory, run.record, run.result, run.directory.policy()
    modified = directory.record.stat().st_mtime
    if record.status == "running":
        with suppress(FileNotFoundError):
            modified = max(modified, directory.episodes.stat().st_mtime)
    return ListedRun(
        path=str(directory.path),
        label=record.label,
        env=record.env,
        log=None if run.has_env else run.log_name,
        status=run.status,
        steps=run.step,
        score=result.score.mean if result else None,
        score_step=result.step if result else None,
        verdict=record.verdict,
        policy=policy.name if policy else None,
        policy_step=policy_step(policy) if policy else None,
        modified=modified,
    )
