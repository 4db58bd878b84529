"""The records that environments, replay and agent pass to each other."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

State = dict[str, Any]
"""What a part's `state_dict` returns: JSON values with arrays among them. The arrays are not copies."""

LARGEST_ERROR_SHARE = 0.9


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
    idle: NDArray[np.bool_] | None = None
    """A vector environment may spend a step on each reset. It then ignores the action, pays nothing, and gives its
    new episode's first observation. Until then, `observations` held its last episode's final one."""
    lacks_mask: NDArray[np.bool_] | None = None
    """With masks: where the episode ended and none was given. `next_observations` then allows every action."""
    passes: NDArray[np.bool_] | None = None
    """In a game for two: where `next_observations` is the other player's. A reward is the mover's."""

    @property
    def ended(self) -> NDArray[np.bool_]:
        return self.terminated | self.truncated

    @property
    def restarted(self) -> NDArray[np.bool_]:
        """Where nothing that was seen before `observations` is of their episode."""
        return self.ended if self.idle is None else self.ended | self.idle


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

    def transitions(self) -> "Batch":
        """With a row of every array for each transition."""
        return self

    def slot_priorities(self, priorities: Array) -> Array:
        """Given each transition's."""
        return priorities


@dataclass(frozen=True, kw_only=True)
class SequenceBatch(Batch):
    """Both arrays of observations are the frames of each sequence in turn. The slots, and the arrays below, have a row
    for each sequence. The others have one for each step of each.
    """

    states: Array
    burn_in: int
    burns_in: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    steps: NDArray[np.int64]
    """For each step: its frame, counted from the end of the burn-in."""
    next_steps: NDArray[np.int64]

    def split(self, count: int) -> list[Batch]:
        arrays = {name: np.split(each, count) for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        shares: list[dict[str, Any]] = [{name: arrays[name][index] for name in arrays} for index in range(count)]
        return [replace(self, **share) for share in shares]

    def transitions(self) -> Batch:
        firsts = np.arange(self.burn_in, len(self.observations), len(self.observations) // len(self.slots))[:, None]
        before, after = (self.observations[(firsts + steps).ravel()] for steps in (self.steps, self.next_steps))
        slots = self.slots.repeat(self.steps.shape[1])
        return Batch(before, self.actions, self.returns, self.discounts, after, self.weights, slots)

    def slot_priorities(self, priorities: Array) -> Array:
        """A mean alone would wash out the one surprise of a long sequence (Kapturowski et al., 2019)."""
        by_step = np.abs(priorities).reshape(self.steps.shape)
        means = by_step.mean(axis=1, where=np.arange(len(by_step[0])) < self.lengths[:, None])
        return np.asarray(LARGEST_ERROR_SHARE * by_step.max(axis=1) + (1 - LARGEST_ERROR_SHARE) * means)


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
