"""The records that environments, replay and agent pass to each other."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

State = dict[str, Any]
"""What a part's `state_dict` returns: JSON values with arrays among them. The arrays are not copies."""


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
    infos: Array | None = None
    """A column for each key of `env.log_info`, with NaN where the step did not report it."""

    @property
    def ended(self) -> NDArray[np.bool_]:
        return self.terminated | self.truncated


@dataclass(frozen=True)
class Batch:
    """Transitions to learn from. The target of each is `returns + discounts * value(next_observations)`."""

    observations: Array
    actions: Array
    returns: NDArray[np.float32]
    discounts: NDArray[np.float32]
    next_observations: Array
    weights: NDArray[np.float32]
    slots: NDArray[np.int64]

    def split(self, count: int) -> list["Batch"]:
        """Equal runs of rows, as views."""
        arrays = (array.reshape(count, -1, *array.shape[1:]) for array in vars(self).values())
        return [Batch(*rows) for rows in zip(*arrays, strict=True)]


@dataclass(frozen=True)
class Episode:
    """A whole episode and its true, unclipped score."""

    score: float
    length: int
    capped: bool
    """Whether a step limit ended it."""
    info: dict[str, float] = field(default_factory=dict)
    """The last value that it reported for each key of `env.log_info`."""


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
