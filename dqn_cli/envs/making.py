"""One Gymnasium environment from its config, with the user's wrappers and the preprocessing."""

import importlib.util
import warnings
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.vector import VectorEnv

from dqn_cli import user_code
from dqn_cli.config.atari import is_atari
from dqn_cli.config.fields import with_tuples
from dqn_cli.config.messages import did_you_mean
from dqn_cli.config.schema import EnvConfig, Wrapper
from dqn_cli.core.errors import InputError, RunError, missing_extra
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.envs.atari import make_single_game
from dqn_cli.envs.faults import OLD_API, place
from dqn_cli.envs.ids import find_registration
from dqn_cli.envs.masks import MaskInInfo
from dqn_cli.envs.observation_keys import SelectKeys
from dqn_cli.envs.preprocessing import Env, LastActionAndReward, NumpyActions, RepeatAction, ShrinkImages

_FORGETFUL_WRAPPERS = {
    gymnasium.wrappers.NormalizeObservation: "network.normalize",
    gymnasium.wrappers.NormalizeReward: "network.scale_values",
}
_FOR_SINGLE_ENVS = (
    *("wrappers", "workers", "observation_keys", "last_action_and_reward"),
    *("frame_skip", "image_size", "grayscale"),
)


def reload_if_changed(config: EnvConfig) -> None:
    """From here on, environments are made from the user's files as they are now."""
    user_code.reload_if_changed([config.id, *(wrapper.id for wrapper in config.wrappers)])


@user_code.using_snapshot()
def make_env(config: EnvConfig, render: bool = False, registration: Registration | None = None) -> Env:
    """It gives single frames. A worker is handed the `registration`, as it has not run the code that made it."""
    is_game = is_atari(config.id)
    env = make_single_game(config) if is_game else _make(config, registration or find_registration(config.id), render)
    env = _wrapped(env, config)
    if isinstance(env.action_space, gymnasium.spaces.Discrete):
        env = NumpyActions(env)
    if config.action_mask:
        env = MaskInInfo(env)
    if config.observation_keys is not None:
        env = SelectKeys(env, config)
    if not is_game and (config.frame_skip or 1) > 1:
        env = RepeatAction(env, config.frame_skip or 1)
    if not is_game and (config.image_size or config.grayscale):
        env = ShrinkImages(env, config)
    return LastActionAndReward(env, config.clip_rewards) if config.last_action_and_reward else env


def make_copies(config: EnvConfig, count: int, seed: int, registration: Registration | None = None) -> list[Env]:
    """For an environment that could be made once. A simulator may take only one connection.

    A constructor may draw from the global generators. Each copy's are seeded with `seed` plus its index.
    """
    envs = []
    with ExitStack() as made:
        try:
            for index in range(count):
                with seeded_globals(seed + index):
                    envs.append(made.enter_context(closing(make_env(config, registration=registration))))
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}{place(error)}."
            raise RunError(
                f"Cannot make another copy of {config.id}. {cause} If only one can be open at a time, pass "
                "--set env.num_envs=1 --set eval.every=0, and score the run afterwards with dqn eval."
            ) from None
        made.pop_all()
    return envs


@user_code.using_snapshot()
def make_vector(config: EnvConfig, count: int) -> VectorEnv[Any, Any, Any]:
    for key in _FOR_SINGLE_ENVS:
        if getattr(config, key) and (key, getattr(config, key)) != ("frame_skip", 1):
            raise InputError(f"env.{key} is for single environments, and {config.id} is a vector one. Remove it.")
    registration, kwargs = find_registration(config.id), _arguments(config.kwargs)
    if "num_envs" in kwargs:
        raise InputError("env.kwargs.num_envs: set env.num_envs instead.")
    if config.max_episode_steps:
        kwargs["max_episode_steps"] = config.max_episode_steps
    try:
        # Gymnasium would let a registered `num_envs` win over ours.
        own = {name: value for name, value in registration.kwargs.items() if name != "num_envs"}
        with warnings.catch_warnings():
            # `require_autoreset_mode` says it.
            warnings.filterwarnings("ignore", ".*is missing AutoresetMode")
            env = gymnasium.make_vec(replace(registration, kwargs=own), count, "vector_entry_point", **kwargs)
    except (TypeError, ValueError, AssertionError, ImportError, gymnasium.error.Error) as error:
        raise InputError(
            f"Cannot make {config.id}: {error}{place(error)}. A vector environment is given num_envs, env.kwargs, "
            f"and max_episode_steps if that is set.{_tuple_hint(kwargs)}"
        ) from None
    for name in ("single_observation_space", "single_action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise InputError(f"{config.id} has no {name} from gymnasium.spaces. Set one in its __init__.")
    if getattr(env, "num_envs", None) != count:
        raise InputError(f"{config.id} was given num_envs={count}, and must keep that number as its self.num_envs.")
    return env


def needs_single_env(config: EnvConfig) -> InputError:
    return InputError(
        f"{config.id} is a vector environment, which dqn can check, train on and score, but this needs a single one. "
        "Name one with the same spaces, with --set env.id=ID."
    )


def _make(config: EnvConfig, registration: Registration, render: bool) -> Env:
    limit = config.max_episode_steps and config.max_episode_steps * (config.frame_skip or 1)
    # The checker's warnings would repeat for every copy and every evaluation.
    kwargs: dict[str, Any] = {"disable_env_checker": True, "max_episode_steps": limit, **_arguments(config.kwargs)}
    if render:
        kwargs["render_mode"] = "rgb_array"
    creator = registration.entry_point
    if creator is None:
        raise needs_single_env(config)
    if isinstance(creator, type) and not issubclass(creator, gymnasium.Env):
        raise InputError(f"{config.id} is not a gymnasium.Env, or {OLD_API}")
    try:
        env = gymnasium.make(registration, **kwargs)
    except (gymnasium.error.Error, ImportError) as error:
        if "box2d" in str(error).lower() and not importlib.util.find_spec("Box2D"):
            raise missing_extra(config.id, "box2d") from None
        raise InputError(f"Cannot make {config.id}: {error}") from None
    except (TypeError, ValueError, AssertionError) as error:
        reason = str(error).partition(" was raised from")[0]
        if "must inherit from" in reason:
            of_vectors = "For a vector environment, name its class, not a function that returns it."
            raise InputError(f"{config.id} is not a gymnasium.Env, or {OLD_API} {of_vectors}") from None
        if not config.kwargs and not render and "required positional argument" not in reason:
            raise
        fix = f"Check env.kwargs.{_tuple_hint(kwargs)}"
        if "render_mode" in reason:
            fix = "To be watched, it must take render_mode='rgb_array'."
        raise InputError(f"Cannot make {config.id}: {reason}{place(error)}. {fix}") from None
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise InputError(f"{config.id} has no {name} from gymnasium.spaces. Set one in its __init__.")
    return env


def _wrapped(env: Env, config: EnvConfig) -> Env:
    for wrapper in config.wrappers:
        kwargs = _arguments(wrapper.kwargs)
        # Gymnasium's wrappers insist on a tuple here, and stored configs have a list.
        if isinstance(kwargs.get("shape"), list):
            kwargs["shape"] = tuple(kwargs["shape"])
        try:
            env = _find_wrapper(wrapper)(env, **kwargs)
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            raise InputError(
                f"Cannot apply the wrapper {wrapper.id}: {error}{place(error)}. "
                f"Check env.wrappers.{_tuple_hint(kwargs)}"
            ) from None
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"The wrapper {wrapper.id} did not return an environment. Check env.wrappers.")
        for kind, key in _FORGETFUL_WRAPPERS.items():
            if isinstance(env, kind):
                raise InputError(
                    f"The wrapper {wrapper.id} would start its statistics afresh in every evaluation. "
                    f"Remove it, and set {key}: true."
                )
    return env


def _arguments(written: dict[str, Any]) -> dict[str, Any]:
    """A copy, or an argument that is changed in place would be shared with every other environment."""
    return {name: with_tuples(value) for name, value in written.items()}


def _tuple_hint(value: Any) -> str:
    if isinstance(value, dict | tuple):
        return max(map(_tuple_hint, value.values() if isinstance(value, dict) else value), default="")
    return " If a list should be a tuple, write it as !tuple [1, 2]." * isinstance(value, list)


def _find_wrapper(wrapper: Wrapper) -> Any:
    if user_code.source_of(wrapper.id):
        return user_code.load(wrapper.id)
    names = [name for name in gymnasium.wrappers.__all__ if name[0].isupper()]
    if (name := wrapper.id.removeprefix("gymnasium.wrappers.")) not in names:
        hint = did_you_mean(name, names)
        raise InputError(
            f"gymnasium.wrappers has no {name}.{hint} For your own, write package.module:Class or ./file.py:Class."
        )
    return getattr(gymnasium.wrappers, name)
