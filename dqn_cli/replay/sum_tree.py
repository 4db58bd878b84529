"""A sum tree whose every operation takes a whole batch."""

import numpy as np
from numpy.typing import NDArray

# NumPy's cost is per call, so a few wide levels beat many binary ones.
FAN_OUT = 32


class SumTree:
    def __init__(self, size: int) -> None:
        self._size = size
        # Leaves first. Each level has a row for each node of the level above, holding that node's children.
        self._levels: list[NDArray[np.float64]] = []
        while size > 1 or not self._levels:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))

    @property
    def leaves(self) -> NDArray[np.float64]:
        return self._levels[0].reshape(-1)[: self._size]

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: NDArray[np.int64], values: NDArray[np.float64] | float) -> None:
        for level in self._levels:
            level.reshape(-1)[indices] = values
            indices = indices // FAN_OUT
            # Summed afresh: adding differences would let rounding errors build up.
            values = level[indices].sum(axis=1)

    def set_all(self, values: NDArray[np.float64]) -> None:
        """As `set` on every leaf, without its row of siblings for each."""
        for level in self._levels:
            level.reshape(-1)[: len(values)] = values
            values = level.sum(axis=1)

    def find(self, masses: NDArray[np.float64]) -> NDArray[np.int64]:
        """The leaf at each running total. It is never an empty one, even at 0 or at the total."""
        draws = np.arange(len(masses))
        nodes = np.zeros(len(masses), np.int64)
        for level in reversed(self._levels):
            children = level[nodes]
            ends = children.cumsum(axis=1)
            # Rounding can leave a mass at or past the last end, where only empty children follow.
            masses = np.minimum(masses, np.nextafter(ends[:, -1], 0))
            child = (ends > masses[:, None]).argmax(axis=1)
            masses = np.maximum(masses - ends[draws, child] + children[draws, child], 0)
            nodes = nodes * FAN_OUT + child
        return nodes
