"""Adds raw rewards up into whole episodes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dqn_cli.core.experience import Episode, State, Step


class Scorekeeper:
    """The score of a game for two is that of the player who began it."""

    def __init__(self, num_envs: int, info_keys: Sequence[str] = (), is_game: bool = False) -> None:
        self._signs = np.ones(num_envs) if is_game else None
        self.scores = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)
        self._info_keys = info_keys
        self._infos = np.full((num_envs, len(info_keys)), np.nan)

    def add(self, step: Step) -> list[Episode]:
        """Counts the step, and returns the episodes that it ended."""
        if self._signs is None:
            self.scores += step.rewards
        else:
            self.scores += self._signs * step.rewards
            self._signs[step.passes] *= -1
        self.lengths += 1 if step.idle is None else ~step.idle
        if step.infos is not None:
            np.copyto(self._infos, step.infos, where=~np.isnan(step.infos))
        episodes = [self.so_far(env, capped=not step.terminated[env]) for env in step.ended.nonzero()[0].tolist()]
        if episodes:
            self.forget(step.ended)
        return episodes

    def so_far(self, env: int, capped: bool = True) -> Episode:
        reported = zip(self._info_keys, self._infos[env].tolist(), strict=True)
        info = {key: value for key, value in reported if not np.isnan(value)}
        return Episode(float(self.scores[env]), int(self.lengths[env]), capped, info)

    def forget(self, envs: NDArray[np.bool_]) -> None:
        self.scores[envs] = self.lengths[envs] = 0
        self._infos[envs] = np.nan
        if self._signs is not None:
            self._signs[envs] = 1

    def state_dict(self) -> State:
        signs = {} if self._signs is None else {"signs": self._signs}
        return {"scores": self.scores, "lengths": self.lengths, "infos": self._infos, **signs}

    def load_state_dict(self, state: State) -> None:
        self.scores[:] = state["scores"]
        self.lengths[:] = state["lengths"]
        self._infos[:] = state["infos"]
        if self._signs is not None:
            self._signs[:] = state["signs"]
