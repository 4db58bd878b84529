"""Any Gymnasium environment with Box observations and Discrete actions."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from dqn_cli.config.schema import EnvConfig
from dqn_cli.envs.ids import find_registration
from dqn_cli.errors import InputError, RunError
from dqn_cli.experience import Array, EnvSpec, Step

# Gymnasium documents these, but does not expose them.
_ACTION_NAMES = {
    "CartPole": ("left", "right"),
    "MountainCar": ("left", "coast", "right"),
    "Acrobot": ("torque -1", "torque 0", "torque +1"),
    "LunarLander": ("idle", "left engine", "main engine", "right engine"),
}


def make_gym_env(config: EnvConfig, render: bool = False) -> gymnasium.Env[Any, Any]:
    registration = find_registration(config.id)
    kwargs: dict[str, Any] = {"max_episode_steps": config.max_episode_steps, **config.kwargs}
    if render:
        kwargs["render_mode"] = "rgb_array"
    try:
        # The checker's warnings would repeat for every copy and every evaluation.
        return gymnasium.make(registration, **{"disable_env_checker": True, **kwargs})
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Cannot make {config.id}: {error}") from None
    except (TypeError, ValueError, AssertionError) as error:
        if not config.kwargs and not render:
            raise
        reason = str(error).partition(" was raised from")[0]
        fix = "Check env.kwargs." if config.kwargs else "To be watched, it must take render_mode='rgb_array'."
        raise InputError(f"Cannot make {config.id}: {reason}. {fix}") from None


class GymEnvs:
    """Steps its environments in turn, in this process.

    Gymnasium's own vector env and frame stack keep references to observations, which goes wrong silently when an
    environment changes one array in place. Here each frame is copied as it arrives.
    """

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]], config: EnvConfig) -> None:
        self._envs = envs
        self._id = config.id
        observation_space, action_space = envs[0].observation_space, envs[0].action_space
        if not isinstance(observation_space, Box):
            raise InputError(f"{config.id} has {type(observation_space).__name__} observations; dqn needs a Box.")
        if not isinstance(action_space, Discrete):
            raise InputError(f"{config.id} has {type(action_space).__name__} actions; dqn needs Discrete ones.")
        self._first_action = int(action_space.start)
        self.spec = EnvSpec(
            frame_shape=tuple(map(int, observation_space.shape)),
            frame_dtype="uint8" if observation_space.dtype == np.uint8 else "float32",
            frame_stack=config.frame_stack,
            action_names=_action_names(envs[0], action_space),
        )
        self._observations: Array = np.zeros((len(envs), *self.spec.observation_shape), self.spec.frame_dtype)
        self._actions: list[int] = []

    def reset(self, seeds: Sequence[int]) -> Array:
        self._observations = np.zeros_like(self._observations)
        for index, (env, seed) in enumerate(zip(self._envs, seeds, strict=True)):
            self._observations[index, -1] = self._checked(env.reset(seed=seed)[0])
        return self._observations

    def send(self, actions: Array) -> None:
        self._actions = (actions + self._first_action).tolist()

    def recv(self) -> Step:
        count = len(self._envs)
        rewards = np.zeros(count)
        terminated, truncated, life_lost = np.zeros((3, count), np.bool_)
        next_observations = np.empty_like(self._observations)
        next_observations[:, :-1] = self._observations[:, 1:]
        for index, (env, action) in enumerate(zip(self._envs, self._actions, strict=True)):
            frame, rewards[index], terminated[index], truncated[index], _ = env.step(action)
            next_observations[index, -1] = self._checked(frame)
        if not np.isfinite(rewards).all():
            raise RunError(f"{self._id} gave a reward that is NaN or infinite.")
        if not np.isfinite(next_observations[:, -1]).all():
            raise RunError(f"{self._id} gave an observation with a NaN or an infinity.")
        self._observations = next_observations.copy()
        for ended in np.flatnonzero(terminated | truncated).tolist():
            self._observations[ended] = 0
            self._observations[ended, -1] = self._checked(self._envs[ended].reset()[0])
        return Step(next_observations, self._observations, rewards, terminated, truncated, life_lost)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _checked(self, frame: Any) -> Any:
        # Assignment would broadcast a frame of the wrong shape without a word.
        if np.shape(frame) != self.spec.frame_shape:
            raise RunError(
                f"{self._id} gave an observation of shape {np.shape(frame)}, but its space has {self.spec.frame_shape}."
            )
        return frame


def _action_names(env: gymnasium.Env[Any, Any], space: Discrete[Any]) -> tuple[str, ...]:
    if hasattr(env.unwrapped, "get_action_meanings"):
        names = tuple(map(str, env.unwrapped.get_action_meanings()))
    else:
        names = _ACTION_NAMES.get(env.spec.name if env.spec else "", ())
    return names if len(names) == space.n else tuple(str(space.start + index) for index in range(space.n))
