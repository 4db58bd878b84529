"""Adds raw rewards up into whole episodes."""

import numpy as np
from numpy.typing import NDArray

from dqn_cli.experience import Episode, State, Step


class Scorekeeper:
    def __init__(self, num_envs: int) -> None:
        self.scores = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)

    def add(self, step: Step) -> list[Episode]:
        """Counts the step, and returns the episodes that it ended."""
        self.scores += step.rewards
        self.lengths += 1
        episodes = []
        for env in np.flatnonzero(step.ended):
            episodes.append(Episode(float(self.scores[env]), int(self.lengths[env]), capped=not step.terminated[env]))
        self.forget(step.ended)
        return episodes

    def forget(self, envs: NDArray[np.bool_]) -> None:
        self.scores[envs] = self.lengths[envs] = 0

    def state_dict(self) -> State:
        return {"scores": self.scores, "lengths": self.lengths}

    def load_state_dict(self, state: State) -> None:
        self.scores[:] = state["scores"]
        self.lengths[:] = state["lengths"]
