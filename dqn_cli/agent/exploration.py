"""Choosing actions."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dqn_cli.config.schema import Config
from dqn_cli.core.actions import ContinuousActions, DiscreteActions
from dqn_cli.core.experience import Array, State
from dqn_cli.core.schedules import Exponential, Jump, Linear, Schedule
from dqn_cli.core.spec import EnvSpec

Greedy = Callable[[Array], Array]
"""From observations to the actions that the network prefers."""


class Explorer(Protocol):
    def act(self, greedy: Greedy, observations: Array, step: int) -> Array:
        """An action for each observation. Each explores by itself."""

    def end_episodes(self, ended: NDArray[np.bool_]) -> None: ...

    def scalars(self, step: int) -> dict[str, float]:
        """What to log."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class EpsilonGreedy:
    def __init__(self, epsilon: Schedule, spec: EnvSpec, rng: np.random.Generator) -> None:
        self._epsilon = epsilon
        self._spec = spec
        self._rng = rng

    def act(self, greedy: Greedy, observations: Array, step: int) -> Array:
        actions = self._spec.random_actions(observations, self._rng)
        exploits = self._rng.random(len(observations)) >= self._epsilon.at(step)
        if exploits.any():
            # All rows go in: each new batch size would make the convolutions plan afresh.
            actions[exploits] = greedy(observations)[exploits]
        return actions

    def end_episodes(self, ended: NDArray[np.bool_]) -> None:
        """It remembers nothing of an episode."""

    def scalars(self, step: int) -> dict[str, float]:
        return {"epsilon": self._epsilon.at(step)}

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]


class PersistentEpsilonGreedy(EpsilonGreedy):
    """Holds each random action for a heavy-tailed number of steps, or until a mask bars it (Dabney et al., 2021).

    Where the agent's action has several entries, each explores by itself.
    """

    def __init__(self, epsilon: Schedule, spec: EnvSpec, rng: np.random.Generator, config: Config) -> None:
        super().__init__(epsilon, spec, rng)
        masses = np.cumsum(np.arange(1, config.exploration.max_repeat + 1) ** -2.0)
        self._cumulative_chances = masses / masses[-1]
        self._bins = config.network.bins
        shape = spec.actions.blank(config.env.num_envs).shape
        self._held, self._steps_left = (
            np.zeros(shape, np.float32 if self._bins else np.int64),
            np.zeros(shape, np.int64),
        )

    def act(self, greedy: Greedy, observations: Array, step: int) -> Array:
        if self._spec.is_masked:
            self._steps_left *= self._spec.allows(observations, self._held)
        chances, lengths = self._rng.random((2, *self._held.shape))
        begins = (self._steps_left == 0) & (chances < self._epsilon.at(step))
        self._held[begins] = self._random_actions(observations)[begins]
        self._steps_left[begins] = np.searchsorted(self._cumulative_chances, lengths[begins]) + 1
        explores = self._steps_left > 0
        self._steps_left -= explores
        return self._held.copy() if explores.all() else np.where(explores, self._held, greedy(observations))

    def _random_actions(self, observations: Array) -> Array:
        actions = self._spec.actions
        if not (self._bins and isinstance(actions, ContinuousActions)):
            return self._spec.random_actions(observations, self._rng)
        levels = self._rng.integers(self._bins, size=self._held.shape)
        return np.asarray(actions.low + levels * actions.bin_widths(self._bins))

    def end_episodes(self, ended: NDArray[np.bool_]) -> None:
        self._steps_left[ended] = 0

    def state_dict(self) -> State:
        return super().state_dict() | {"held": self._held, "steps_left": self._steps_left}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._held[:], self._steps_left[:] = state["held"], state["steps_left"]


class RandomOpenings:
    """Takes each episode's first actions at random, and leaves the rest to another explorer."""

    def __init__(self, inner: Explorer, config: Config, spec: EnvSpec, rng: np.random.Generator) -> None:
        self._inner, self._share, self._spec, self._rng = inner, config.exploration.random_opening, spec, rng
        self._lengths, self._openings = np.zeros((2, config.env.num_envs), np.int64)

    def act(self, greedy: Greedy, observations: Array, step: int) -> Array:
        actions, is_opening = self._inner.act(greedy, observations, step), self._lengths < self._openings
        actions[is_opening] = self._spec.random_actions(observations, self._rng)[is_opening]
        self._lengths += 1
        return actions

    def end_episodes(self, ended: NDArray[np.bool_]) -> None:
        self._inner.end_episodes(ended)
        self._openings[ended] = self._rng.integers((self._share * self._lengths[ended]).astype(int) + 1)
        self._lengths[ended] = 0

    def scalars(self, step: int) -> dict[str, float]:
        return self._inner.scalars(step)

    def state_dict(self) -> State:
        """The generator is the inner explorer's, which saves it."""
        return self._inner.state_dict() | {"lengths": self._lengths, "openings": self._openings}

    def load_state_dict(self, state: State) -> None:
        self._inner.load_state_dict(state)
        self._lengths[:], self._openings[:] = state["lengths"], state["openings"]


class ActionNoise:
    """Adds Ornstein-Uhlenbeck noise to continuous actions. With a theta of 1 that is plain Gaussian noise.

    The process has a variance of 1 at every step, so the scale means the same whatever theta is.
    """

    def __init__(self, config: Config, spec: EnvSpec, rng: np.random.Generator) -> None:
        assert isinstance(spec.actions, ContinuousActions)
        settings = config.exploration
        self._scale = decay(config, settings.noise_start, settings.noise_end)
        self._memory = 1 - settings.noise_theta if settings.noise == "ornstein_uhlenbeck" else 0.0
        self._random_steps = config.learner.learning_starts
        self._spec = spec
        self._low, self._high = np.array(spec.actions.low), np.array(spec.actions.high)
        self._rng = rng
        self._noise = rng.standard_normal((config.env.num_envs, spec.actions.count))

    def act(self, greedy: Greedy, observations: Array, step: int) -> Array:
        if step < self._random_steps:
            return self._spec.random_actions(observations, self._rng)
        fresh = self._rng.standard_normal(self._noise.shape)
        self._noise = self._memory * self._noise + math.sqrt(1 - self._memory**2) * fresh
        actions = greedy(observations) + self._noise * self._scale.at(step) * (self._high - self._low) / 2
        clipped: Array = actions.clip(self._low, self._high).astype(np.float32)
        return clipped

    def end_episodes(self, ended: NDArray[np.bool_]) -> None:
        self._noise[ended] = self._rng.standard_normal(self._noise[ended].shape)

    def scalars(self, step: int) -> dict[str, float]:
        return {"noise_scale": self._scale.at(step)}

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state, "noise": self._noise}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._noise[:] = state["noise"]


def make_explorer(config: Config, spec: EnvSpec, rng: np.random.Generator) -> Explorer:
    if config.network.head == "naf":
        return ActionNoise(config, spec, rng)
    settings = config.exploration
    epsilon: Schedule = Jump(1, 0, config.learner.learning_starts)
    if config.uses_epsilon:
        epsilon = decay(config, settings.epsilon_start, settings.epsilon_end)
    persists = settings.max_repeat > 1 or not isinstance(spec.actions, DiscreteActions)
    explorer = PersistentEpsilonGreedy(epsilon, spec, rng, config) if persists else EpsilonGreedy(epsilon, spec, rng)
    return RandomOpenings(explorer, config, spec, rng) if settings.random_opening else explorer


def decay(config: Config, start: float, end: float) -> Schedule:
    shape = Linear if config.exploration.decay == "linear" else Exponential
    return shape(start, end, config.exploration.decay_steps or 0, config.exploration_delay)
