"""The user's callbacks, and the read-only views that they get."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING

from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array, Batch, Episode
from dqn_cli.core.signals import StopRequest
from dqn_cli.core.spec import EnvSpec

if TYPE_CHECKING:
    from dqn_cli.learning.loss import Loss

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


class Callback:
    """Subclass it, and override what you need. A method may return numbers by name, to log as `callback/NAME`."""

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


class Hooks:
    """Builds a view only if some callback has the method for it, since reading an update waits for a GPU."""

    def __init__(self, callbacks: Sequence[Callback], spec: EnvSpec, stop: StopRequest) -> None:
        def overridden(name: str) -> list[Callable[..., Metrics]]:
            methods = (getattr(callback, name) for callback in callbacks)
            return [method for method in methods if getattr(method, "__func__", None) is not getattr(Callback, name)]

        self._on_update_start, self._on_update_end = overridden("on_update_start"), overridden("on_update_end")
        self._on_episode_end, self._on_evaluation = overridden("on_episode_end"), overridden("on_evaluation")
        self._spec = spec
        self._stop = stop.make
        self._update_metrics: list[tuple[str, float]] = []

    def update_start(self, step: int, batch: Batch) -> None:
        if self._on_update_start:
            self._update_metrics += _call(self._on_update_start, UpdateStart(step, self._stop, self._view(batch)))

    def update_end(self, step: int, batch: Batch, loss: "Loss") -> None:
        if self._on_update_end:
            # Copied, since the next update may overwrite them.
            q_values, targets = (_read_only(each.cpu().numpy().copy()) for each in (loss.q_values, loss.td_targets))
            view = UpdateEnd(step, self._stop, self._view(batch), q_values, targets, loss.total.item())
            self._update_metrics += _call(self._on_update_end, view)

    def take_update_metrics(self) -> dict[str, float]:
        """The means over the updates since the last call."""
        metrics, self._update_metrics = self._update_metrics, []
        return _means(metrics)

    def episodes_end(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        views = (
            EpisodeEnd(step, self._stop, each.score, each.length, MappingProxyType(each.info)) for each in episodes
        )
        return _means(metric for view in views for metric in _call(self._on_episode_end, view))

    def evaluation(self, step: int, scores: Sequence[float], mean: float, std: float) -> dict[str, float]:
        return _means(_call(self._on_evaluation, EvaluationEnd(step, self._stop, tuple(scores), mean, std)))

    def _view(self, batch: Batch) -> BatchView:
        def observations(stored: Array) -> Array | dict[str, Array]:
            arrays = list(map(_read_only, self._spec.unstacked(stored)))
            names = [part.name for part in self._spec.parts]
            return arrays[0] if len(arrays) == 1 else dict(zip(names, arrays, strict=True))

        actions, returns, discounts, weights = map(
            _read_only, (batch.actions, batch.returns, batch.discounts, batch.weights)
        )
        before, after = observations(batch.observations), observations(batch.next_observations)
        return BatchView(before, actions, returns, discounts, after, weights)


def _call(methods: Sequence[Callable[..., Metrics]], view: View) -> list[tuple[str, float]]:
    metrics = []
    for method in methods:
        returned = method(view)
        try:
            metrics += [] if returned is None else [(str(name), float(value)) for name, value in returned.items()]
        except (AttributeError, TypeError, ValueError):
            raise RunError(
                f"A callback returned {returned!r:.60}. Return None or a dict of numbers. "
                "To end the run, call view.stop()."
            ) from None
    return metrics


def _means(metrics: Iterable[tuple[str, float]]) -> dict[str, float]:
    by_name = defaultdict(list)
    for name, value in metrics:
        by_name[name].append(value)
    return {name: sum(values) / len(values) for name, values in by_name.items()}


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
