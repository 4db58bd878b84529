"""The actions of an environment's finished episodes. Replaying them restores any state that outlives a reset."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from dqn_cli.core.experience import Array, State

# Over all copies. Past this many numbers, a checkpoint would be too large, and a resume too slow.
MAX_NUMBERS = 1_000_000
MAX_REPLAY_SECONDS = 60
# Past either limit only the last few are replayed, which restores such state as MinAtar's last action.
LAST_FEW = 3


class EarlierEpisodes:
    def __init__(self, blank_action: Array, num_envs: int) -> None:
        self._shape, self._dtype = blank_action.shape, np.dtype(float if blank_action.dtype.kind == "f" else np.int32)
        self._max_bytes = MAX_NUMBERS // num_envs * self._dtype.itemsize
        self._actions = bytearray()
        self._lengths: list[int] = []

    def add(self, actions: list[Any], number: int) -> None:
        """`number` counts the episodes before this one."""
        self._actions += np.array(actions, self._dtype).tobytes()
        self._lengths.append(len(actions))
        if len(self._lengths) <= number or len(self._actions) > self._max_bytes:
            dropped = sum(self._lengths[:-LAST_FEW]) * math.prod(self._shape) * self._dtype.itemsize
            del self._actions[:dropped], self._lengths[:-LAST_FEW]

    def to_replay(self, deadline: float) -> Iterator[tuple[int, list[Any]]]:
        """Oldest first: how many episodes ago each began, and its actions. `deadline` is on the monotonic clock."""
        actions, end = self.state_dict()["actions"], 0
        for index, length in enumerate(self._lengths):
            ago, end = len(self._lengths) - index, end + length
            if ago <= LAST_FEW or time.monotonic() < deadline:
                yield ago, actions[end - length : end].tolist()

    def state_dict(self) -> State:
        actions = np.frombuffer(bytes(self._actions), self._dtype).reshape(-1, *self._shape)
        return {"actions": actions, "lengths": np.array(self._lengths, np.int64)}

    def load_state_dict(self, state: State) -> None:
        self._actions = bytearray(state["actions"].astype(self._dtype).tobytes())
        self._lengths = state["lengths"].tolist()
