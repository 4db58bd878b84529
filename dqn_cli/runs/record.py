"""The schema of run.json."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from dqn_cli.core.redaction import redact
from dqn_cli.runs.levels import Levels, Score
from dqn_cli.runs.versions import FORMAT_VERSION, Counter, Finite, Seconds, Versioned

Status = Literal["running", "finished", "reached_target", "interrupted", "failed"]
ENDED = ("finished", "reached_target")


class ChosenPolicy(BaseModel, frozen=True):
    """The policy that a run ends with as its result, and its score."""

    step: Counter
    score: Score


class Verdict(BaseModel, frozen=True):
    """What a log says of a policy, beside what the log itself earned."""

    verdict: Literal["better", "worse", "unknown"]
    estimate: Finite | None
    logged: Finite
    unit: str
    """Words that follow a number, such as "per step"."""
    ci95: tuple[Finite, Finite] | None
    """Of the estimate's difference from `logged`."""
    covered: bool
    """Whether the log shows what the policy does. If not, the estimate cannot be trusted."""
    reason: str | None = None
    """Why it is unknown."""
    max_episode_steps: Counter | None = None
    """An estimate per episode is for episodes that are cut at the length of the log's longest."""

    @property
    def gain(self) -> float | None:
        """Over the log. An estimate beyond the log can call the worst policy the best, so a policy that the log does
        not cover gets the lower end of its interval, and never more than 0.
        """
        if self.estimate is None:
            return None
        gain = self.estimate - self.logged
        return gain if self.covered else min(gain, *(self.ci95 or ()), 0.0)


class RunRecord(Versioned):
    """What run.json holds. It may be handed on, so it has no secret and no path."""

    format_version: int = FORMAT_VERSION
    status: Status
    step: Counter
    updates: Counter
    seconds: Annotated[Seconds, AfterValidator(lambda seconds: round(seconds, 3))]
    checkpoint_step: Counter | None
    target_met: Finite | None
    """The `eval.stop_at` that an evaluation has reached."""
    first_budget: Counter | None = None
    """The `steps` that the run began with."""
    time_budget: Seconds | None = None
    """The `time` that the run was given in place of `steps`."""
    levels: Levels | None = None
    """Known from the first evaluation on."""
    result: ChosenPolicy | None = None
    """Known once the run has ended with an evaluation."""
    verdict: Verdict | None = None
    """Known once a run with no environment has ended. It is of the last policy, on the held-out part of the log."""
    label: Annotated[str | None, AfterValidator(redact)] = None
    data_sha256: str | None = None
    env: Annotated[str, AfterValidator(redact)]
    protocol: Annotated[dict[str, Any], AfterValidator(redact)]
    preset: str | None
    init_from: str | None
    backend: str | None = None
    device: str
    precision: str
    threads: Counter
    ranks: Annotated[Counter, Field(ge=1)]
    versions: dict[str, str]
    hardware: dict[str, Any]
