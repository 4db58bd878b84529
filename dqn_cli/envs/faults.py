"""Calling an environment, and naming the cause when it does not keep to Gymnasium's API."""

import inspect
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from dqn_cli.core.errors import InputError, RunError
from dqn_cli.envs.preprocessing import Env

OLD_API = (
    "uses the old Gym API. Subclass gymnasium.Env, with reset(seed=, options=) returning (observation, info), "
    "and step returning five values."
)
_CONTRACTS = {
    "reset": "be `def reset(self, *, seed=None, options=None)`, and end with `return observation, info`",
    "step": "end with `return observation, reward, terminated, truncated, info`",
}
_GYMNASIUM = Path(gymnasium.__file__).parent


def reset_env(env: Env, seed: int, env_id: str) -> tuple[Any, dict[str, Any]]:
    try:
        result: Any = env.reset(seed=seed)
        observation, info = result
    except (TypeError, ValueError) as error:
        _explain(error, "reset", env_id, is_certain=not _takes_a_seed(env.unwrapped))
        raise
    # An observation of two numbers unpacks as well.
    if not (isinstance(result, tuple) and isinstance(info, dict)):
        raise _breach("reset", env_id, f"it returned a {type(result).__name__} that does not end in a dict")
    return observation, info


def step_env(env: Env, action: Any, env_id: str) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except (TypeError, ValueError) as error:
        _explain(error, "step", env_id)
        raise
    try:
        outcome = float(np.asarray(reward).item()), bool(terminated), bool(truncated)
    except (TypeError, ValueError):
        raise RunError(f"{env_id} gave a reward, terminated or truncated that is not a single value.") from None
    return observation, *outcome, info if isinstance(info, Mapping) else {}


def place(error: BaseException) -> str:
    """Where in the user's code it was raised, if it was."""
    # Gymnasium raises a constructor's TypeError anew.
    own = [frame for frame in traceback.extract_tb((error.__context__ or error).__traceback__) if _is_users(frame)]
    return f" (at {own[-1].filename}:{own[-1].lineno})" if own else ""


def _is_users(frame: traceback.FrameSummary) -> bool:
    libraries = (_GYMNASIUM, Path(__file__).parents[1])
    return not any(map(Path(frame.filename).is_relative_to, libraries))


def _takes_a_seed(env: Env) -> bool:
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        return False
    return True


def _explain(error: Exception, method: str, env_id: str, is_certain: bool = False) -> None:
    """A wrong signature or result trips the caller, which is a wrapper or this module, and not the environment."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_in_caller = not (_is_users(last) or Path(last.filename).is_relative_to(_GYMNASIUM / "envs"))
    if is_certain or (is_in_caller and last.name in (method, f"{method}_env")):
        raise _breach(method, env_id, str(error)) from None


def _breach(method: str, env_id: str, problem: str) -> InputError:
    return InputError(
        f"The {method} of {env_id} does not keep to Gymnasium's API: {problem}. "
        f"Unlike in the old Gym API, it must {_CONTRACTS[method]}."
    )
