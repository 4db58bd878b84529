"""Any Gymnasium environment with Box observations and Discrete actions."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from dqn_cli.config.schema import EnvConfig
from dqn_cli.envs.action_log import ActionLog
from dqn_cli.envs.ids import find_registration
from dqn_cli.errors import InputError, RunError
from dqn_cli.experience import Array, EnvSpec, State, Step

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
        self.observations: Array = np.zeros((len(envs), *self.spec.observation_shape), self.spec.frame_dtype)
        self._logs: list[ActionLog] = []
        self._actions: list[int] = []

    def reset(self, seeds: Sequence[int]) -> Array:
        self._logs = [ActionLog(seed) for seed in seeds]
        self.observations = np.stack([self._begin(index) for index in range(len(self._envs))])
        return self.observations

    def send(self, actions: Array) -> None:
        self._actions = actions.tolist()

    def recv(self) -> Step:
        count = len(self._envs)
        rewards = np.zeros(count)
        terminated, truncated, life_lost = np.zeros((3, count), np.bool_)
        next_observations = self.observations.copy()
        for index, action in enumerate(self._actions):
            reward, terminated[index], truncated[index] = self._step(index, action, next_observations[index])
            rewards[index] = reward
            self._logs[index].add(action, reward)
        self.observations = next_observations.copy()
        self._restart(terminated | truncated)
        return Step(next_observations, self.observations, rewards, terminated, truncated, life_lost)

    def state_dict(self) -> State:
        return {"logs": [log.state_dict() for log in self._logs], "observations": self.observations}

    def load_state_dict(self, state: State) -> NDArray[np.bool_]:
        self._logs = [ActionLog.from_state(log) for log in state["logs"]]
        self.observations = state["observations"].copy()
        strayed = np.array([not self._replays(index) for index in range(len(self._envs))])
        self._restart(strayed)
        return strayed

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _replays(self, index: int) -> bool:
        """Replays the environment's log, and says whether that led to its present observation."""
        log, observation, total_reward = self._logs[index], self._begin(index), 0.0
        for action in log.actions:
            reward, terminated, truncated = self._step(index, action, observation)
            total_reward += reward
            if terminated or truncated:
                return False
        return total_reward == log.total_reward and np.array_equal(observation, self.observations[index])

    def _restart(self, chosen: NDArray[np.bool_]) -> None:
        # Every episode has a seed of its own, so a resume has only the present one to replay.
        for index in np.flatnonzero(chosen).tolist():
            self._logs[index] = self._logs[index].successor()
            self.observations[index] = self._begin(index)

    def _begin(self, index: int) -> Array:
        observation = np.zeros(self.spec.observation_shape, self.spec.frame_dtype)
        self._push(self._envs[index].reset(seed=self._logs[index].seed)[0], observation)
        return observation

    def _step(self, index: int, action: int, observation: Array) -> tuple[float, bool, bool]:
        """Steps one environment, and pushes its new frame onto `observation`."""
        frame, raw_reward, terminated, truncated, _ = self._envs[index].step(action + self._first_action)
        self._push(frame, observation)
        reward = float(np.asarray(raw_reward).item())
        if not math.isfinite(reward):
            raise RunError(f"{self._id} gave a reward that is NaN or infinite.")
        return reward, terminated, truncated

    def _push(self, frame: Any, observation: Array) -> None:
        # Assignment would broadcast a frame of the wrong shape without a word.
        if np.shape(frame) != self.spec.frame_shape:
            raise RunError(
                f"{self._id} gave an observation of shape {np.shape(frame)}, but its space has {self.spec.frame_shape}."
            )
        observation[:-1] = observation[1:]
        observation[-1] = frame
        if not np.isfinite(observation[-1]).all():
            raise RunError(f"{self._id} gave an observation with a NaN or an infinity.")


def _action_names(env: gymnasium.Env[Any, Any], space: Discrete[Any]) -> tuple[str, ...]:
    if hasattr(env.unwrapped, "get_action_meanings"):
        names = tuple(map(str, env.unwrapped.get_action_meanings()))
    else:
        names = _ACTION_NAMES.get(env.spec.name if env.spec else "", ())
    return names if len(names) == space.n else tuple(str(space.start + index) for index in range(space.n))
