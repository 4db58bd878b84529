"""The records that environments, replay and agent pass to each other."""

from collections.abc import Callable, Iterator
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
    imitation: NDArray[np.float32] | None = None
    """With a log: how strongly each row's action is held to."""

    def split(self, count: int) -> list["Batch"]:
        """Equal runs of rows, as views."""
        arrays = (array.reshape(count, -1, *array.shape[1:]) for array in vars(self).values() if array is not None)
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


@dataclass(frozen=True)
class Piece:
    """Logged steps that follow one another in one episode."""

    frames: Array
    """One for each step, and one more for where the last led."""
    actions: Array
    rewards: Array
    terminal: bool
    continues: bool = False
    """Whether the next piece starts from this one's last frame."""
    score: float | None = None
    """The whole episode's, on its last piece, unless the log cuts it short."""

    def split(self, max_steps: int) -> Iterator["Piece"]:
        for start in range(0, len(self.actions), max_steps):
            stop = start + max_steps
            arrays = self.frames[start : stop + 1], self.actions[start:stop], self.rewards[start:stop]
            is_last = stop >= len(self.actions)
            yield Piece(*arrays, self.terminal, self.continues, self.score) if is_last else Piece(*arrays, False, True)


@dataclass(frozen=True)
class Log:
    """Logged steps that have all been checked."""

    pieces: Callable[[], Iterator[Piece]]
    """Reads them again."""
    digest: str
    """The SHA-256 of the steps, however they were saved."""
    steps: int
    slots: int
    """A replay of this many holds them all."""
    scores: tuple[float, ...]
    action_counts: tuple[int, ...]
    reward_scale: float
    """The root mean square of the rewards that are learnt from, or 1 if all are 0."""
    packed_frame_bytes: int
    warnings: tuple[str, ...]


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
