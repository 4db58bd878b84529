"""`env.observation_keys`: the parts of a Dict observation that the agent sees."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.spaces import Dict, Space, Tuple

from dqn_cli.config.messages import did_you_mean
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.errors import InputError
from dqn_cli.envs.spaces import Path, branches, dotted, leaves


class SelectKeys(gymnasium.ObservationWrapper[Any, Any, Any]):
    """What is kept has the path that it had, so a policy takes the whole observation as well."""

    def __init__(self, env: gymnasium.Env[Any, Any], config: EnvConfig) -> None:
        super().__init__(env)
        keys, space = config.observation_keys or (), env.observation_space
        offered = dict.fromkeys(dotted(path[: end + 1]) for path, _ in leaves(space) for end in range(len(path)))
        if not offered:
            raise InputError(
                f"env.observation_keys is for Dict observations, and {config.id} has a {type(space).__name__}. "
                "Remove it."
            )
        listed = f"The keys of {config.id} are: {', '.join(offered)}."
        if not keys:
            raise InputError(f"env.observation_keys is empty, so the agent would see nothing. {listed}")
        for key in keys:
            if key not in offered:
                raise InputError(f"env.observation_keys: there is no key {key}.{did_you_mean(key, offered)} {listed}")
        self.observation_space = _kept_space(space, keys)

    def observation(self, observation: Any) -> Any:
        return _kept_value(self.observation_space, observation)


def _kept_space(space: Space[Any], keys: Collection[str], path: Path = ()) -> Dict:
    """A Tuple that loses entries becomes a Dict, with their indices as its keys."""
    kept: list[tuple[Any, Space[Any]]] = []
    for key, inner in branches(space):
        if dotted((*path, key)) in keys:
            kept.append((key, inner))
        elif isinstance(inner, Dict | Tuple) and (part := _kept_space(inner, keys, (*path, key))):
            kept.append((key, part))
    return Dict(kept)


def _kept_value(space: Space[Any], value: Any) -> Any:
    if not isinstance(space, Dict) or value is None:
        return value
    kept = {}
    for key, inner in space.items():
        # Whoever reads the observation names the part that is missing.
        with suppress(LookupError, TypeError):
            kept[key] = _kept_value(inner, value[key])
    return kept
