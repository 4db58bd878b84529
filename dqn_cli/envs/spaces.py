"""Reading Gymnasium's spaces as an `EnvSpec`."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import MAX_COMBINATIONS, Actions, ContinuousActions, DiscreteActions, FactoredActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.envs.games.turns import Turns

Path = tuple[str | int, ...]
NUMERIC_SPACES = (Box, MultiBinary, Discrete, MultiDiscrete)

MAX_CATEGORIES = 1_000_000
# People and Gymnasium write "no bound" as the largest number of a type.
UNBOUNDED = 1e9
# Below these sides an array is more likely a table of features than a picture.
MIN_GRID = 5
SMALLEST_FLOAT_PLANE = 32
# Gymnasium documents these, but does not expose them.
_ACTION_NAMES = {
    "CartPole": ("left", "right"),
    "MountainCar": ("left", "coast", "right"),
    "Acrobot": ("torque -1", "torque 0", "torque +1"),
    "LunarLander": ("idle", "left engine", "main engine", "right engine"),
    "CarRacing": ("coast", "right", "left", "gas", "brake"),
    "Taxi": ("south", "north", "east", "west", "pick up", "drop off"),
    "FrozenLake": ("left", "down", "right", "up"),
    "Blackjack": ("stick", "hit"),
}


def spec_of(env: gymnasium.Env[Any, Any], config: EnvConfig) -> EnvSpec:
    actions = _actions(env, config.id)
    is_game = isinstance(env.unwrapped, Turns)
    parts = tuple(observation_parts(env.observation_space, config, is_game))
    if config.action_mask:
        additive = [path for path, leaf in leaves(env.observation_space) if _is_additive_mask(path, leaf)]
        parts = tuple(part for part in parts if part.path not in additive) or parts
    if not parts:
        raise InputError(f"{config.id} has nothing in its observations. Give it an observation_space with values.")
    if config.action_mask and isinstance(actions, ContinuousActions):
        raise InputError(f"env.action_mask is for discrete actions, and those of {config.id} are continuous.")
    spec = EnvSpec(parts, config.frame_stack, actions, is_game)
    return spec.with_mask() if config.action_mask else spec


def _is_additive_mask(path: Path, space: Space[Any]) -> bool:
    """It is obeyed, but its infinities are no input for a network."""
    is_named_mask = len(path) == 1 and "mask" in str(path[0])
    return is_named_mask and isinstance(space, Box) and space.high.max() <= 0 and space.low.min() <= -UNBOUNDED


def branches(space: Space[Any]) -> Iterable[tuple[str | int, Space[Any]]]:
    return space.items() if isinstance(space, Dict) else enumerate(space) if isinstance(space, Tuple) else ()


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def leaves(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Space[Any]]]:
    if isinstance(space, Dict | Tuple):
        for key, inner in branches(space):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def observation_parts(space: Space[Any], config: EnvConfig, is_game: bool = False) -> Iterator[Part]:
    for path, leaf in leaves(space):
        where = "observation" + "".join(f"[{key!r}]" for key in path)
        if not isinstance(leaf, NUMERIC_SPACES):
            raise InputError(
                f"{config.id}: {where} is a {type(leaf).__name__} space, which has no fixed shape of numbers. "
                + _how_to_drop(space)
            )
        shape = tuple(map(int, leaf.shape or ()))
        if isinstance(leaf, Discrete | MultiDiscrete):
            sizes, starts = ranges(leaf)
            if sum(sizes) > MAX_CATEGORIES or max(map(abs, starts), default=0) > 2**30:
                raise InputError(f"{config.id}: {where} has too many values for a one-hot encoding. Use a Box.")
            part = Part("categories", shape, "int32", str(leaf.dtype), path, sizes=sizes, starts=starts)
        else:
            part = _array_part(leaf, path, config.layout, is_game)
        if part.size:
            yield part


def _how_to_drop(space: Space[Any]) -> str:
    usable = [dotted(path) for path, leaf in leaves(space) if isinstance(leaf, NUMERIC_SPACES)]
    if not usable:
        return "Encode it in the environment, or with one of env.wrappers."
    keys = ", ".join("'" + key.replace("'", "''") + "'" for key in usable)
    return f'To leave it out, pass --set "env.observation_keys=[{keys}]"'


def _array_part(space: Box | MultiBinary, path: Path, layout: str, is_game: bool) -> Part:
    shape = tuple(map(int, space.shape))
    is_bytes = isinstance(space, MultiBinary) or space.dtype in (np.uint8, np.bool_)
    largest = float(np.abs(np.array([space.low, space.high], float)).max(initial=0)) if isinstance(space, Box) else 1
    scale = 1 / largest if 1 < largest < UNBOUNDED else 1.0
    channels_first = len(shape) == 3 and (
        looks_channels_first(shape) if layout == "auto" else layout == "channels_first"
    )
    if len(shape) not in (2, 3) or layout == "vector":
        is_image = False
    else:
        smallest = MIN_GRID if is_bytes or is_game or len(shape) == 3 else SMALLEST_FLOAT_PLANE
        is_image = layout != "auto" or min(shape[1:] if channels_first else shape[:2]) >= smallest
    dtype: Literal["uint8", "float32"] = "uint8" if is_bytes else "float32"
    if is_image:
        return Part("image", shape, dtype, str(space.dtype), path, scale, channels_first)
    return Part("vector", shape, dtype, str(space.dtype), path, scale if is_bytes else 1.0)


def looks_channels_first(shape: tuple[int, ...]) -> bool:
    first, middle, last = shape
    return first != middle and (middle == last or first < last)


def ranges(space: Discrete[Any] | MultiDiscrete | MultiBinary) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """How many values each entry has, and its first."""
    if isinstance(space, MultiBinary):
        return (2,) * math.prod(space.shape), (0,) * math.prod(space.shape)
    sizes = space.n if isinstance(space, Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def _check_count(space: Discrete[Any] | MultiDiscrete | MultiBinary, env_id: str) -> None:
    entries = math.prod(space.shape or ())
    largest = 2 if isinstance(space, MultiBinary) else max(ranges(space)[0], default=0)
    if entries * largest > MAX_CATEGORIES:
        number = f"{entries:,} action entries of up to {largest:,} values" if entries > 1 else f"{largest:,} actions"
        raise InputError(
            f"{env_id} has {number}, and dqn takes up to {MAX_CATEGORIES:,} values. Offer only the useful ones."
        )


def _actions(env: gymnasium.Env[Any, Any], env_id: str) -> Actions:
    space = env.action_space
    if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
        raise InputError(
            f"{env_id} has {type(space).__name__} actions. Make them Discrete, MultiDiscrete, MultiBinary or a Box."
        )
    shape = tuple(map(int, space.shape or ()))
    if isinstance(space, Box):
        if space.dtype.kind != "f":
            raise InputError(f"{env_id} has a Box of whole numbers as its actions. Make it a MultiDiscrete.")
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        if not all(abs(bound) < UNBOUNDED for bound in low + high):
            raise InputError(
                f"{env_id} has unbounded actions, and dqn needs bounds. "
                "Give its Box finite ones, and leave out the ClipAction wrapper."
            )
        return ContinuousActions(low, high, shape, str(space.dtype))
    _check_count(space, env_id)
    sizes, starts = ranges(space)
    # As floats, since the exact number may have thousands of digits.
    if len(sizes) > 1 and math.prod(map(float, sizes)) > MAX_COMBINATIONS:
        return FactoredActions(sizes, starts, shape, str(space.dtype))
    combinations = itertools.product(*(range(start, start + size) for start, size in zip(starts, sizes, strict=True)))
    numbers = tuple(",".join(map(str, combination)) for combination in combinations)
    own = env.unwrapped.game if isinstance(env.unwrapped, Turns) else env.unwrapped
    if hasattr(own, "get_action_meanings"):
        names = tuple(map(str, own.get_action_meanings()))
    else:
        names = _ACTION_NAMES.get(env.spec.name if env.spec else "", ())
    return DiscreteActions(names if len(names) == len(numbers) else numbers, sizes, starts, shape, str(space.dtype))
