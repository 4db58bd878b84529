"""Calling an environment, and naming the cause when it does not keep to Gymnasium's API."""

import re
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
_RESULTS = {"reset": "observation, info", "step": "observation, reward, terminated, truncated, info"}


def reset_env(env: Env, seed: int, env_id: str) -> tuple[Any, dict[str, Any]]:
    try:
        result: Any = env.reset(seed=seed)
        observation, info = result
    except (TypeError, ValueError) as error:
        _explain(error, "reset", env_id)
        raise
    # An observation of two numbers unpacks as well.
    if not (isinstance(result, tuple) and isinstance(info, dict)):
        raise _wrong_result("reset", env_id, f"a {type(result).__name__} that does not end in a dict", is_old=True)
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
    libraries = (Path(gymnasium.__file__).parent, Path(__file__).parents[1])
    return not any(map(Path(frame.filename).is_relative_to, libraries))


def _explain(error: Exception, method: str, env_id: str) -> None:
    """Any wrapper may be the first to trip over a wrong signature or result, so this goes by Python's own words."""
    if refused := re.search(r"(\S*reset)\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
        cause = OLD_API if refused[2] == "seed" else "needs `def reset(self, *, seed=None, options=None)`."
        raise InputError(f"{refused[1]} takes no `{refused[2]}`: {env_id} {cause}") from None
    last = traceback.extract_tb(error.__traceback__)[-1]
    if "unpack" not in str(error) or last.name not in (method, f"{method}_env") or _is_users(last):
        return
    if "NoneType" in str(error):
        raise _wrong_result(method, env_id, "nothing (None)", is_old=False) from None
    is_old = method == "reset" or "got 4" in str(error)
    raise _wrong_result(method, env_id, "the wrong number of values", is_old) from None


def _wrong_result(method: str, env_id: str, result: str, is_old: bool) -> InputError:
    remark = ", as in the old Gym API" * is_old
    return InputError(f"The {method} of {env_id} returned {result}{remark}. End it with `return {_RESULTS[method]}`.")
