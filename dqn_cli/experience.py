"""The records that environments, replay and agent pass to each other."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

State = dict[str, Any]
"""What a part's `state_dict` returns: JSON values with arrays among them. The arrays are not copies."""


@dataclass(frozen=True)
class EnvSpec:
    """An environment as the agent sees it. An observation is the last `frame_stack` frames, oldest first."""

    frame_shape: tuple[int, ...]
    frame_dtype: Literal["uint8", "float32"]
    frame_stack: int
    action_names: tuple[str, ...]

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.frame_stack, *self.frame_shape)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * np.dtype(self.frame_dtype).itemsize

    @property
    def num_actions(self) -> int:
        return len(self.action_names)

    @property
    def is_pixels(self) -> bool:
        """Whether a frame is bytes, as height × width or height × width × colour."""
        return self.frame_dtype == "uint8" and len(self.frame_shape) in (2, 3)

    def describe(self) -> str:
        shape = "×".join(map(str, self.observation_shape if self.frame_stack > 1 else self.frame_shape))
        return f"{shape or 1} {self.frame_dtype} observations, {self.num_actions} actions"


@dataclass(frozen=True)
class Step:
    """What one action in each environment led to. Every array has a row per environment, and is never reused."""

    next_observations: Array
    """Where the action led: the true final observation if the episode ended."""
    observations: Array
    """What to act on now: the first observation of a new episode if the last one ended."""
    rewards: Array
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    life_lost: NDArray[np.bool_]

    @property
    def ended(self) -> NDArray[np.bool_]:
        return self.terminated | self.truncated


@dataclass(frozen=True)
class Batch:
    """Transitions to learn from. The target of each is `returns + discounts * value(next_observations)`."""

    observations: Array
    actions: NDArray[np.int64]
    returns: NDArray[np.float32]
    discounts: NDArray[np.float32]
    next_observations: Array
    weights: NDArray[np.float32]
    slots: NDArray[np.int64]


@dataclass(frozen=True)
class Episode:
    """A whole episode and its true, unclipped score."""

    score: float
    length: int
    capped: bool
    """Whether a step limit ended it."""
