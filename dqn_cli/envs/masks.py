"""The places where environments keep an action mask."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, Space

from dqn_cli.core.errors import RunError
from dqn_cli.core.experience import Array
from dqn_cli.envs.preprocessing import Env, StepResult, Wrapper

KEY = "action_mask"
_KEYS = (KEY, "action_masks", "legal_action_mask", "valid_action_mask")
_ATTRIBUTES = ("action_masks", KEY, "get_action_mask", "legal_action_mask", "valid_action_mask")
_KEYS_OF_LISTS = ("legal_actions", "valid_actions")


def mask_in(observation: Any, info: Any, actions: Space[Any] | None = None) -> Any:
    """The mask of one copy or of a batch, as Gymnasium, RLlib, PettingZoo and Tianshou give it. None without one."""
    for holder in (info, observation):
        for key in _KEYS if isinstance(holder, Mapping) else ():
            if holder.get(key) is not None:
                return holder[key]
    if isinstance(observation, Mapping) and "obs" in observation and "mask" in observation:
        return observation["mask"]
    for key in _KEYS_OF_LISTS if isinstance(info, Mapping) else ():
        if key in info and isinstance(actions, Discrete):
            with suppress(TypeError, ValueError):
                return _listed_as_flags(info[key], actions)
    return None


def mask_attribute(env: Any) -> str | None:
    """The name of the method, as in sb3-contrib, or of the array, that has the mask. Call it after a reset."""
    for name in _ATTRIBUTES:
        found = _attribute(env, name)
        if _takes_no_arguments(found) if callable(found) else hasattr(found, "__len__") and not isinstance(found, str):
            return name
    return None


def find_mask(env: Any, attribute: str | None, observation: Any, info: Any) -> Any:
    """As `mask_in`, or else from the environment's `mask_attribute`. It may be a vector environment."""
    mask = mask_in(observation, info, getattr(env, "single_action_space", None) or env.action_space)
    if mask is None and attribute:
        mask = _attribute(env, attribute)
    return mask() if callable(mask) else mask


def late_mask(env_id: str) -> RunError:
    return RunError(
        f"{env_id} gave an action mask, though its first reset gave none. Give one from every reset and step, or set "
        "env.action_mask: false to ignore it."
    )


def missing_mask(env_id: str) -> RunError:
    return RunError(
        f'{env_id} gave no info["action_mask"], which reset and step must both give. Its observation has no '
        "action_mask either, and it has no action_masks() method. To go without masks, set env.action_mask: false."
    )


def _attribute(env: Any, name: str) -> Any:
    if hasattr(env, "get_wrapper_attr"):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    if hasattr(env, name):
        return getattr(env, name)
    # Gymnasium's own vector environments hold single ones.
    copies = getattr(env.unwrapped, "envs", None)
    if hasattr(env.unwrapped, "call") and copies and _attribute(copies[0], name) is not None:
        return lambda: np.fromiter(env.unwrapped.call(name), object)
    return getattr(env.unwrapped, name, None)


def _takes_no_arguments(method: Any) -> bool:
    with suppress(TypeError):
        inspect.signature(method).bind()
        return True
    return False


def _listed_as_flags(listed: Any, actions: Discrete[Any]) -> Array:
    """The ValueError or TypeError says that it is neither a list of actions, nor flags, nor a batch of those."""
    if len(listed) and np.ndim(next(iter(listed))):
        return np.array([_listed_as_flags(row, actions) for row in listed])
    values, every = np.array(list(listed)), actions.start + np.arange(actions.n)
    # A list of actions names none twice.
    if len(values) == actions.n and (values.dtype == bool or len(set(values.tolist())) < len(values)):
        return values.astype(float) > 0
    if not np.isin(values.astype(float), every).all():
        raise ValueError("they are not actions")
    return np.isin(every, values)


class MaskInInfo(Wrapper):
    """Puts the mask in `info`, wherever the environment keeps it."""

    _attribute: str | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._attribute = self._attribute or mask_attribute(self.env)
        return observation, self._with_mask(observation, info)

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # A game that is over may be in no state to list its moves.
        return observation, reward, terminated, truncated, info if terminated else self._with_mask(observation, info)

    def _with_mask(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        mask = find_mask(self.env, self._attribute, observation, info)
        return info if mask is None else {**(info or {}), KEY: mask}


def offers_mask(env: Env) -> bool:
    """For an environment inside `MaskInInfo`. A faulty one is reported where it is played."""
    with suppress(Exception):
        return env.reset(seed=0)[1].get(KEY) is not None
    return False
