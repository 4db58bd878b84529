"""Choosing actions."""

from collections.abc import Callable

import numpy as np

from dqn_cli.experience import Array, State
from dqn_cli.schedules import Linear


class EpsilonGreedy:
    def __init__(self, epsilon: Linear, num_actions: int, rng: np.random.Generator) -> None:
        self.epsilon = epsilon
        self._num_actions = num_actions
        self._rng = rng

    def act(self, q_values: Callable[[Array], Array], observations: Array, step: int) -> Array:
        """An action for each observation. Each explores or not by itself."""
        actions = self._rng.integers(self._num_actions, size=len(observations))
        greedy = self._rng.random(len(observations)) >= self.epsilon.at(step)
        if greedy.any():
            # All rows go in: each new batch size would make the convolutions plan afresh.
            actions[greedy] = q_values(observations).argmax(axis=1)[greedy]
        return actions

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
