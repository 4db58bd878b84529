"""Which slots of the replay a batch is made of."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from dqn_cli.core.experience import Array, State
from dqn_cli.replay.sum_tree import SumTree

Slots = NDArray[np.int64]


class Sampler(Protocol):
    def admit(self, slots: Slots) -> None:
        """These slots now hold whole transitions."""

    def retire(self, slots: Slots) -> None:
        """These slots must not be drawn any more."""

    def draw(self, count: int, beta: float, batches: int = 1) -> tuple[Slots, NDArray[np.float32]]:
        """`count` slots for each batch in turn, and their importance weights."""

    def prioritize(self, slots: Slots, priorities: Array) -> None: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class UniformSampler:
    def __init__(self, size: int, rng: np.random.Generator, with_replacement: bool = True) -> None:
        self._with_replacement = with_replacement
        self._admitted = np.zeros(size, np.bool_)
        self._slots_in_use = 0
        self._rng = rng

    def admit(self, slots: Slots) -> None:
        self._admitted[slots] = True
        self._slots_in_use = max(self._slots_in_use, int(slots.max(initial=-1)) + 1)

    def retire(self, slots: Slots) -> None:
        self._admitted[slots] = False

    def draw(self, count: int, beta: float, batches: int = 1) -> tuple[Slots, NDArray[np.float32]]:
        if not self._with_replacement:
            admitted = np.flatnonzero(self._admitted[: self._slots_in_use])
            # A replay that is hardly larger than a batch may have too few to offer.
            drawn = [self._rng.choice(admitted, count, replace=len(admitted) < count) for _ in range(batches)]
            return np.concatenate(drawn), np.ones(count * batches, np.float32)
        slots, count = np.empty(0, np.int64), count * batches
        # Most slots in use are admitted, so one round is nearly always enough.
        while len(slots) < count:
            candidates = self._rng.integers(self._slots_in_use, size=2 * count)
            slots = np.concatenate([slots, candidates[self._admitted[candidates]]])
        return slots[:count], np.ones(count, np.float32)

    def prioritize(self, slots: Slots, priorities: Array) -> None:
        """Priorities make no difference to a uniform draw."""

    def state_dict(self) -> State:
        return {"admitted": self._admitted, "slots_in_use": self._slots_in_use, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._admitted[:] = state["admitted"]
        self._slots_in_use = state["slots_in_use"]
        self._rng.bit_generator.state = state["rng"]


class PrioritizedSampler:
    """Proportional prioritisation (Schaul et al., 2016). A new transition gets the highest priority yet seen."""

    def __init__(self, size: int, alpha: float, offset: float, rng: np.random.Generator) -> None:
        self._tree = SumTree(size)
        self._alpha = alpha
        self._offset = offset
        self._highest_mass = 1.0
        self._rng = rng

    def admit(self, slots: Slots) -> None:
        self._tree.set(slots, self._highest_mass)

    def retire(self, slots: Slots) -> None:
        self._tree.set(slots, 0.0)

    def draw(self, count: int, beta: float, batches: int = 1) -> tuple[Slots, NDArray[np.float32]]:
        # One draw from each of `count` equal shares of the total.
        shares = np.arange(count) + self._rng.random((batches, count))
        slots = self._tree.find(shares.ravel() * (self._tree.total / count))
        masses = self._tree.leaves[slots].reshape(batches, count)
        # Scaled by the batch's largest weight: the whole replay's would let one outlier shrink every update.
        return slots, ((masses.min(axis=1, keepdims=True) / masses) ** beta).astype(np.float32).ravel()

    def prioritize(self, slots: Slots, priorities: Array) -> None:
        masses = (np.abs(priorities).astype(np.float64) + self._offset) ** self._alpha
        self._tree.set(slots, masses)
        self._highest_mass = max(self._highest_mass, float(masses.max()))

    def state_dict(self) -> State:
        return {"masses": self._tree.leaves, "highest_mass": self._highest_mass, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._tree.set_all(state["masses"])
        self._highest_mass = state["highest_mass"]
        self._rng.bit_generator.state = state["rng"]
