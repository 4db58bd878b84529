"""Frames, each stored once, and the stacks that are rebuilt from them."""

from typing import Protocol

import lz4.block
import numpy as np

from dqn_cli.core.experience import Array, State
from dqn_cli.core.spec import EnvSpec
from dqn_cli.replay.samplers import Slots

# A bytes object's header, its alignment, and the pointer to it.
PACKED_OVERHEAD_BYTES = 56
MAX_SAMPLED_FRAMES = 255


def pack(frame: Array) -> bytes:
    packed: bytes = lz4.block.compress(frame.tobytes())
    return packed


class _Storage(Protocol):
    """Slots that hold zeros until they are written."""

    contents: Array

    def put(self, slots: Slots, frames: Array) -> None: ...

    def get(self, slots: Slots) -> Array: ...


class _Raw:
    def __init__(self, size: int, spec: EnvSpec) -> None:
        self.contents: Array = np.zeros((size, *spec.frame_shape), spec.frame_dtype)

    def put(self, slots: Slots, frames: Array) -> None:
        self.contents[slots] = frames

    def get(self, slots: Slots) -> Array:
        return self.contents.take(slots, axis=0)


class _Packed:
    def __init__(self, size: int, spec: EnvSpec) -> None:
        self._spec = spec
        self.contents: Array = np.empty(size, object)
        self.contents.fill(pack(np.zeros(spec.frame_shape, spec.frame_dtype)))

    def put(self, slots: Slots, frames: Array) -> None:
        for slot, frame in zip(slots.tolist(), frames.astype(self._spec.frame_dtype, copy=False), strict=True):
            self.contents[slot] = pack(frame)

    def get(self, slots: Slots) -> Array:
        unpacked = bytearray().join(map(lz4.block.decompress, self.contents[slots.ravel()]))
        return np.frombuffer(unpacked, self._spec.frame_dtype).reshape(*slots.shape, *self._spec.frame_shape)


class FrameStore:
    """A ring for each environment, interleaved: a slot's successor is `num_envs` slots further on."""

    def __init__(self, size: int, num_envs: int, spec: EnvSpec, compress: bool) -> None:
        self._size = size
        self._spec = spec
        self._num_envs = num_envs
        # One more frame, always blank, pads the stacks at the start of an episode.
        self._storage: _Storage = (_Packed if compress else _Raw)(size + 1, spec)
        # How many frames of this slot's stack are of its own episode: 0 until the slot is written.
        self._depths = np.zeros(size, np.uint8)
        self._steps_back = np.arange(spec.frame_stack)[::-1]

    def shift(self, slots: Slots, steps: Array | int) -> Slots:
        """The slots `steps` later in the same environments."""
        return (slots + steps * self._num_envs) % self._size

    def write(self, slots: Slots, frames: Array, starts_episode: bool) -> None:
        self._storage.put(slots, frames)
        if starts_episode:
            self._depths[slots] = 1
        else:
            self._depths[slots] = np.minimum(self._depths[self.shift(slots, -1)] + 1, len(self._steps_back))

    def write_in_order(self, slots: Slots, frames: Array, starts: Array) -> None:
        """For slots that follow one another in one environment. Unless the first starts an episode, it is rewritten."""
        self._storage.put(slots, frames)
        numbers, depth = np.arange(len(slots)), len(self._steps_back)
        firsts = np.where(starts, numbers, -depth)
        firsts[0] = 0 if starts[0] else 1 - int(self._depths[slots[0]])
        self._depths[slots] = np.minimum(numbers - np.maximum.accumulate(firsts) + 1, depth)

    def stacks(self, slots: Slots) -> Array:
        sources = self.shift(slots[:, None], -self._steps_back)
        sources[self._steps_back >= self._depths[slots, None]] = self._size
        return self._storage.get(sources)

    def sample_parts(self) -> list[Array]:
        """Each observed part of a sample of the frames held."""
        frames = self._storage.get(self.sample_slots(MAX_SAMPLED_FRAMES))
        return self._spec.split(frames)[: len(self._spec.observed_parts)]

    def sample_slots(self, count: int) -> Slots:
        # Not evenly spaced, which could pick the same few environments over and over.
        return np.random.default_rng(0).permutation(np.flatnonzero(self._depths))[:count]

    def state_dict(self) -> State:
        return {"frames": self._storage.contents, "depths": self._depths}

    def load_state_dict(self, state: State) -> None:
        # Taken over, not copied: two sets of frames might not fit in memory.
        self._storage.contents = state["frames"]
        self._depths[:] = state["depths"]
