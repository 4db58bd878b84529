"""The schema of a checkpoint's state, for damage that the checksums do not show. Each check raises ValueError."""

import math
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, model_validator

from dqn_cli.core.actions import ContinuousActions, FactoredActions
from dqn_cli.core.experience import State
from dqn_cli.core.spec import EnvSpec
from dqn_cli.runs.versions import Counter, Finite, Seconds


class Logs(BaseModel):
    sizes: dict[str, Counter]


class Setup(BaseModel):
    backend: str
    device: str
    precision: str
    threads: Counter
    versions: dict[str, str]
    hardware: dict[str, str | int]

    @model_validator(mode="after")
    def _names_its_arithmetic(self) -> Self:
        libraries = {"torch", "numba"} if self.backend == "compiled" else {"torch"}
        if not (libraries <= self.versions.keys() and "device" in self.hardware):
            raise ValueError("a version or the processor is missing")
        return self


class RunState(BaseModel):
    """What rank 0 saves beside its loop."""

    logs: Logs
    setup: Setup
    seconds: Seconds
    evaluated_step: Counter
    best_mean: Finite | None
    target_met: Finite | None
    callbacks: dict[str, Any]


class _EarlierEpisodes(BaseModel):
    actions: Any
    lengths: Any


class _ActionLog(BaseModel):
    first_seed: Counter
    restarts: Counter
    actions: Any
    total_reward: Finite
    earlier: _EarlierEpisodes | None = None

    @model_validator(mode="after")
    def _has_its_earlier_episodes(self) -> Self:
        if self.earlier:
            lengths = self.earlier.lengths
            are_counts = isinstance(lengths, np.ndarray) and lengths.dtype.kind == "i" and (lengths >= 0).all()
            if not (are_counts and len(lengths) <= self.restarts and lengths.sum() == len(self.earlier.actions)):
                raise ValueError("the earlier episodes do not add up")
        return self


def check_like(stored: Any, fresh: Any, where: str = "state") -> None:
    """A part that was just built is its own schema. Which keys may be absent is for its `load_state_dict` to say."""
    if isinstance(fresh, dict) and isinstance(stored, dict):
        # A plug-in's state may grow, and change its shape.
        for key in fresh.keys() & stored.keys() - {"plugins"}:
            check_like(stored[key], fresh[key], f"{where}.{key}")
    elif isinstance(fresh, list) and isinstance(stored, list) and len(fresh) == len(stored):
        for index, pair in enumerate(zip(stored, fresh, strict=True)):
            check_like(*pair, f"{where}.{index}")
    elif not _is_value_like(stored, fresh):
        raise ValueError(f"{where} is not what this run would have saved")


def check_envs(stored: State, spec: EnvSpec, count: int) -> None:
    """Environments have no state before their first reset, so theirs is spelt out."""
    observations = np.empty((count, *spec.observation_shape), spec.frame_dtype)
    check_like(stored["observations"], observations, "state.envs.observations")
    logs = [_ActionLog.model_validate(log) for log in stored["logs"]]
    actions = [log.actions for log in logs]
    if "idle" in stored:
        # A vector environment has one log for all its copies, or none.
        check_like(stored["idle"], np.empty(count, np.bool_), "state.envs.idle")
        check_like(stored["successor_seed"], 0, "state.envs.successor_seed")
        has_form = len(logs) <= 1 and all(np.shape(each)[1:2] in ((), (count,)) for each in actions)
        actions = [np.concatenate(each) if len(each) else each for each in actions]
    else:
        has_form = len(logs) == count
        actions += [log.earlier.actions for log in logs if log.earlier]
    if not (has_form and all(_are_actions(each, spec) for each in actions)):
        raise ValueError("state.envs.logs is not what this run would have saved")


def _is_value_like(stored: Any, fresh: Any) -> bool:
    if isinstance(fresh, np.ndarray):
        return isinstance(stored, np.ndarray) and (stored.shape, stored.dtype.kind) == (fresh.shape, fresh.dtype.kind)
    if type(fresh) is int:
        # The largest are a generator's.
        return type(stored) is int and 0 <= stored < 2 ** (128 if fresh >= 2**53 else 53)
    if isinstance(fresh, float):
        return isinstance(stored, float) and math.isfinite(stored)
    return fresh is None or (type(stored) is type(fresh) and not isinstance(fresh, list))


def _are_actions(actions: Any, spec: EnvSpec) -> bool:
    if not isinstance(actions, np.ndarray):
        return False
    if actions.shape == (0,):
        return True
    if isinstance(spec.actions, ContinuousActions):
        has_form = actions.dtype.kind == "f" and actions.shape[1:] == (spec.actions.count,)
        return has_form and bool(np.isfinite(actions).all())
    limits = spec.actions.sizes if isinstance(spec.actions, FactoredActions) else spec.actions.count
    has_form = actions.dtype.kind in "iu" and actions.ndim > 0 and actions.shape[1:] == np.shape(limits)
    return has_form and bool(((actions >= 0) & (actions < limits)).all())
