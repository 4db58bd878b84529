"""How an environment got where it is: a seed, and the actions since. Replaying them restores it.

This is exact on Atari, sticky actions included, where the emulator's own snapshots are not.
"""

from typing import Any

import numpy as np

from dqn_cli.core.experience import Array, State
from dqn_cli.core.seeding import later_env_seed


class ActionLog:
    def __init__(self, first_seed: int, restarts: int = 0) -> None:
        self._first_seed = first_seed
        self.restarts = restarts
        self.actions: list[Any] = []
        self.total_reward = 0.0

    @property
    def seed(self) -> int:
        return self.earlier_seed(0)

    def earlier_seed(self, restarts_ago: int) -> int:
        index = self.restarts - restarts_ago
        return later_env_seed(self._first_seed, index) if index else self._first_seed

    def add(self, action: int | list[float] | Array, reward: float) -> None:
        self.actions.append(action)
        self.total_reward += reward

    def successor(self) -> "ActionLog":
        """An empty log, with the environment's next seed."""
        return ActionLog(self._first_seed, self.restarts + 1)

    def state_dict(self) -> State:
        return {
            "first_seed": self._first_seed,
            "restarts": self.restarts,
            "actions": np.array(self.actions),
            "total_reward": self.total_reward,
        }

    @classmethod
    def from_state(cls, state: State) -> "ActionLog":
        log = cls(state["first_seed"], state["restarts"])
        log.actions.extend(state["actions"].tolist())
        log.total_reward = state["total_reward"]
        return log
