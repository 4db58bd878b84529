"""Calling users' callbacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Any

from dqn_cli import user_code
from dqn_cli.config.messages import did_you_mean
from dqn_cli.config.schema import Config, Plugin
from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.experience import Batch, Episode, read_only
from dqn_cli.core.messages import say
from dqn_cli.core.signals import StopRequest
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.loss import Loss
from dqn_cli.training.callbacks import (
    BatchView,
    Callback,
    EpisodeEnd,
    EvaluationEnd,
    Log,
    Metrics,
    RunEnd,
    RunStart,
    UpdateEnd,
    UpdateStart,
    View,
)
from dqn_cli.user_code import construct, load_plugin, require_signature

HOOKS = tuple(name for name in vars(Callback) if name.startswith("on_"))


def load_callback(plugin: Plugin) -> object:
    """A plain function stands for `on_log`."""
    if not isinstance(user_code.load(plugin.id), type):
        return SimpleNamespace(on_log=load_plugin("callbacks", plugin).call)
    callback = construct("callbacks", plugin)
    methods = {name: method for name in HOOKS for method in _overridden([callback], name)}
    if not methods:
        raise InputError(f"callbacks: {plugin.name} has none of the methods {', '.join(HOOKS)}.")
    for name, method in methods.items():
        require_signature(f"callbacks: {plugin.name}.{name}", method, ["view"])
    return callback


def _overridden(callbacks: Sequence[object], name: str) -> list[Callable[..., Metrics]]:
    methods = (getattr(callback, name) for callback in callbacks if hasattr(callback, name))
    return [method for method in methods if getattr(method, "__func__", None) is not getattr(Callback, name)]


class Hooks:
    """Builds a view only if some callback has the method for it, since reading an update waits for a GPU."""

    def __init__(self, callbacks: Sequence[object], spec: EnvSpec, stop: StopRequest) -> None:
        for callback in callbacks:
            for name in (name for name in dir(type(callback)) if name.startswith("on_") and name not in HOOKS):
                say(f"Warning: dqn never calls {type(callback).__name__}.{name}.{did_you_mean(name, HOOKS)}")
        self._on = {name.removeprefix("on_"): _overridden(callbacks, name) for name in HOOKS}
        self._spec = spec
        self._stop = stop.request
        self._update_metrics: list[tuple[str, float]] = []

    def start(self, step: int, run_dir: Path, config: Config) -> dict[str, float]:
        return _means(_call(self._on["start"], RunStart(step, self._stop, run_dir, config.model_dump(mode="json"))))

    def log(self, step: int, scalars: dict[str, float]) -> dict[str, float]:
        """Returns them with what the callbacks add. Each sees the additions of those before it."""
        for method in self._on["log"]:
            scalars = scalars | _means(_call([method], Log(step, self._stop, MappingProxyType(scalars))))
        return scalars

    def end(self, step: int, status: str, score: float | None) -> dict[str, float]:
        return _means(_call(self._on["end"], RunEnd(step, self._stop, status, score)))

    def update_start(self, step: int, batch: Batch) -> None:
        if self._on["update_start"]:
            self._update_metrics += _call(self._on["update_start"], UpdateStart(step, self._stop, self._view(batch)))

    def update_end(self, step: int, batch: Batch, loss: Loss) -> None:
        if self._on["update_end"]:
            # Copied, since the next update may overwrite them.
            q_values, targets = (read_only(each.cpu().numpy().copy()) for each in (loss.q_values, loss.td_targets))
            view = UpdateEnd(step, self._stop, self._view(batch), q_values, targets, loss.total.item())
            self._update_metrics += _call(self._on["update_end"], view)

    def take_update_metrics(self) -> dict[str, float]:
        """The means over the updates since the last call."""
        metrics, self._update_metrics = self._update_metrics, []
        return _means(metrics)

    def episodes_end(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        views = (
            EpisodeEnd(step, self._stop, each.score, each.length, MappingProxyType(each.info)) for each in episodes
        )
        return _means(metric for view in views for metric in _call(self._on["episode_end"], view))

    def evaluation(self, step: int, scores: Sequence[float], mean: float, std: float) -> dict[str, float]:
        return _means(_call(self._on["evaluation"], EvaluationEnd(step, self._stop, tuple(scores), mean, std)))

    def _view(self, batch: Batch) -> BatchView:
        def observations(stored: Any) -> Any:
            return self._spec.by_name(list(map(read_only, self._spec.unstacked(stored))))

        batch = batch.transitions()
        actions, returns, discounts, weights = map(
            read_only, (batch.actions, batch.returns, batch.discounts, batch.weights)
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
        by_name[f"callback/{name}"].append(value)
    return {name: sum(values) / len(values) for name, values in by_name.items()}
