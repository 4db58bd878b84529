"""The base class of users' callbacks, and the read-only views that they get. All of it is public."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dqn_cli.core.experience import Array

Metrics = Mapping[str, float] | None


@dataclass(frozen=True)
class BatchView:
    """A row for each transition. Observations with several parts are a dict by the parts' names."""

    observations: Array | dict[str, Array]
    actions: Array
    returns: Array
    discounts: Array
    next_observations: Array | dict[str, Array]
    weights: Array


@dataclass(frozen=True)
class View:
    step: int
    stop: Callable[[], None] = field(repr=False)
    """Call it to end the run after this step of the environments. The run is saved, and can be continued."""


@dataclass(frozen=True)
class UpdateStart(View):
    batch: BatchView


@dataclass(frozen=True)
class UpdateEnd(UpdateStart):
    q_values: Array
    """Of the actions taken, from before the gradient step."""
    targets: Array
    loss: float


@dataclass(frozen=True)
class EpisodeEnd(View):
    score: float
    length: int
    info: Mapping[str, float]


@dataclass(frozen=True)
class EvaluationEnd(View):
    returns: tuple[float, ...]
    mean: float
    std: float


@dataclass(frozen=True)
class RunStart(View):
    run_dir: Path
    config: Mapping[str, Any]


@dataclass(frozen=True)
class Log(View):
    scalars: Mapping[str, float]
    """By their names in TensorBoard."""


@dataclass(frozen=True)
class RunEnd(View):
    status: str
    score: float | None
    """The mean of the closing evaluation, if the run is over and had one."""


class Callback:
    """Subclass it, and override what you need. A method may return numbers by name, to log as `callback/NAME`."""

    def on_start(self, view: RunStart) -> Metrics:
        """Training begins, or goes on from a checkpoint."""
        return None

    def on_update_start(self, view: UpdateStart) -> Metrics:
        """A batch has been drawn."""
        return None

    def on_update_end(self, view: UpdateEnd) -> Metrics:
        """The gradient step on it has been taken."""
        return None

    def on_episode_end(self, view: EpisodeEnd) -> Metrics:
        """A training episode has ended."""
        return None

    def on_evaluation(self, view: EvaluationEnd) -> Metrics:
        """A periodic or closing evaluation has ended."""
        return None

    def on_log(self, view: Log) -> Metrics:
        """Some scalars are being logged."""
        return None

    def on_end(self, view: RunEnd) -> Metrics:
        """Training has finished, been stopped or failed."""
        return None
