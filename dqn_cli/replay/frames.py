"""Frames, each stored once, and the stacks that are rebuilt from them."""

import numpy as np

from dqn_cli.experience import Array, EnvSpec, State
from dqn_cli.replay.samplers import Slots


class FrameStore:
    """A ring for each environment, interleaved: a slot's successor is `num_envs` slots further on."""

    def __init__(self, size: int, num_envs: int, spec: EnvSpec) -> None:
        self._size = size
        self._num_envs = num_envs
        # One more frame, always blank, pads the stacks at the start of an episode.
        self._frames: Array = np.zeros((size + 1, *spec.frame_shape), spec.frame_dtype)
        # How many frames of this slot's stack are of its own episode: 0 until the slot is written.
        self._depths = np.zeros(size, np.uint8)
        self._steps_back = np.arange(spec.frame_stack)[::-1]

    def shift(self, slots: Slots, steps: Array | int) -> Slots:
        """The slots `steps` later in the same environments."""
        return (slots + steps * self._num_envs) % self._size

    def write(self, slots: Slots, frames: Array, starts_episode: bool) -> None:
        self._frames[slots] = frames
        if starts_episode:
            self._depths[slots] = 1
        else:
            self._depths[slots] = np.minimum(self._depths[self.shift(slots, -1)] + 1, len(self._steps_back))

    def stacks(self, slots: Slots) -> Array:
        sources = self.shift(slots[:, None], -self._steps_back)
        sources[self._steps_back >= self._depths[slots, None]] = self._size
        return self._frames.take(sources, axis=0)

    def mean(self) -> Array:
        """The mean of the frames held. Slots not yet written are zeros, and add nothing."""
        written = np.flatnonzero(self._depths)
        total: Array = self._frames[: written[-1] + 1].sum(axis=0, dtype=np.float64)
        return total / len(written)

    def state_dict(self) -> State:
        return {"frames": self._frames, "depths": self._depths}

    def load_state_dict(self, state: State) -> None:
        self._frames[:] = state["frames"]
        self._depths[:] = state["depths"]
