"""An environment as the agent sees it, and how its observations are encoded. It needs no Gymnasium."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from dqn_cli.core.actions import Actions, ContinuousActions
from dqn_cli.core.boards import MovePlaces
from dqn_cli.core.experience import Array


@dataclass(frozen=True)
class Part:
    """One array of an observation, which a Dict or Tuple space has several of."""

    kind: Literal["vector", "image", "categories", "mask"]
    shape: tuple[int, ...]
    dtype: Literal["uint8", "int32", "float32"]
    """As it is stored."""
    space_dtype: str
    path: tuple[str | int, ...] = ()
    """The keys and indices that lead to it."""
    scale: float = 1.0
    """What the network multiplies it by."""
    channels_first: bool = False
    sizes: tuple[int, ...] = ()
    """For categories: how many values each entry has, counted from its start."""
    starts: tuple[int, ...] = ()
    names: tuple[str, ...] = field(default=(), compare=False)
    """Of its entries, if they were a table's columns. Parts that differ only in these are equal."""

    @property
    def name(self) -> str:
        return "mask" if self.kind == "mask" else ".".join(map(str, ("observation", *self.path)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def entry_names(self) -> tuple[str, ...]:
        """A name for each entry, in C order: its column's, or else one such as `observation[2]` or `stock[0]`."""
        stem = ".".join(map(str, self.path)) or "observation"
        if len(self.names) == self.size:
            return self.names
        return (stem,) if self.size == 1 else tuple(f"{stem}{list(place)}" for place in np.ndindex(self.shape))

    @property
    def sides(self) -> tuple[int, ...]:
        """An image's height and width."""
        return self.shape[-2:] if self.channels_first else self.shape[:2]

    @property
    def _where(self) -> str:
        return f" at {self.name}" if self.path else ""

    def pick(self, observation: Any) -> Array:
        """This part of an observation. The ValueError for a wrong one completes the words "an observation"."""
        if observation is None:
            raise ValueError("that is None")
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise ValueError(f"with nothing{self._where}") from None
        if observation is None:
            raise ValueError(f"with None{self._where}")
        try:
            values = np.asarray(observation, np.float32 if self.dtype == "float32" else None)
        except (TypeError, ValueError):
            values = np.asarray(None)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"that is a {type(observation).__name__}{self._where}, not an array of numbers")
        return values

    def check(self, values: Array) -> None:
        # Assignment would broadcast a wrong shape without a word.
        if values.shape != self.shape:
            raise ValueError(f"of shape {values.shape}{self._where}, but its space has {self.shape}")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise ValueError(f"with a NaN or an infinity{self._where}")
        if self.dtype != "float32" and values.dtype != self.dtype and (values != values.astype(self.dtype)).any():
            raise ValueError(f"with values{self._where} that its space's type, {self.space_dtype}, cannot hold")
        if self.kind == "categories":
            entries = zip(values.ravel().tolist(), self.starts, self.sizes, strict=True)
            if not all(start <= value < start + size for value, start, size in entries):
                raise ValueError(f"of {values.tolist()}{self._where}, which is outside its space")

    def describe(self) -> str:
        shape = "×".join(map(str, self.shape)) or "1"
        if self.kind == "categories":
            text = f"one-hot of {sum(self.sizes):,}"
        elif self.kind == "image":
            layout = "grey" if len(self.shape) == 2 else "channels first" if self.channels_first else "channels last"
            text = f"{shape} {self.dtype} image ({layout})"
        else:
            text = f"{shape} {self.dtype} {self.kind}"
        return f"{'.'.join(map(str, self.path))}: {text}" if self.path else text


@dataclass(frozen=True)
class EnvSpec:
    """An observation is the last `frame_stack` frames, oldest first. A frame is one array, so that replay need know
    no spaces: the only part as it is, or the bytes of all parts in a row. An action mask is the last part.
    """

    parts: tuple[Part, ...]
    frame_stack: int
    actions: Actions
    is_game: bool = False
    """Whether two players take turns, each seeing the observations from before its own moves."""
    move_places: MovePlaces | None = field(default=None, compare=False)
    """What a probe has found a game's moves to be, on its one board. The network goes by its config."""

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.parts[0].shape if len(self.parts) == 1 else (self.frame_bytes,)

    @property
    def frame_dtype(self) -> str:
        return self.parts[0].dtype if len(self.parts) == 1 else "uint8"

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.frame_stack, *self.frame_shape)

    @property
    def frame_bytes(self) -> int:
        return int(self._byte_ranges[-1].stop)

    @property
    def is_masked(self) -> bool:
        return self.parts[-1].kind == "mask"

    @property
    def observed_parts(self) -> tuple[Part, ...]:
        return self.parts[:-1] if self.is_masked else self.parts

    @property
    def images(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if part.kind == "image")

    def with_mask(self) -> "EnvSpec":
        return replace(self, parts=(*self.observed_parts, Part("mask", (self.actions.count,), "uint8", "int8")))

    def join(self, arrays: Sequence[Array]) -> Array:
        """One frame, from an array for each part."""
        if len(self.parts) == 1:
            return arrays[0]
        stored = (array.astype(part.dtype).ravel() for part, array in zip(self.parts, arrays, strict=True))
        return np.concatenate([array.view(np.uint8) for array in stored])

    def join_rows(self, arrays: Sequence[Array]) -> Array:
        """A frame for each row of the arrays."""
        stored = [np.ascontiguousarray(array, part.dtype) for part, array in zip(self.parts, arrays, strict=True)]
        if len(stored) == 1:
            return stored[0]
        return np.concatenate([array.reshape(len(array), -1).view(np.uint8) for array in stored], axis=1)

    def split(self, frames: Array) -> list[Array]:
        """An array for each part, from frames with any leading axes."""
        if len(self.parts) == 1:
            return [frames]
        return [
            frames[..., span].copy().view(part.dtype).reshape(frames.shape[:-1] + part.shape)
            for part, span in zip(self.parts, self._byte_ranges, strict=True)
        ]

    def unstacked(self, observations: Array) -> list[Array]:
        """The parts as the user sees them: with no axis for a stack of one, nor for the mask."""
        pairs = zip(self.parts, self.split(observations), strict=True)
        return [array if self.is_stacked(part) else array[:, -1] for part, array in pairs]

    def nested(self, arrays: Sequence[Any]) -> Any:
        """One observation in its space's dicts and tuples, from an array for each observed part."""
        return _nested([(part.path, array) for part, array in zip(self.observed_parts, arrays, strict=True)])

    def by_name(self, arrays: Sequence[Any]) -> Any:
        """An array for each part, as users' code is given them: the only one as it is, or else a dict."""
        return (
            arrays[0] if len(arrays) == 1 else {part.name: each for part, each in zip(self.parts, arrays, strict=True)}
        )

    def is_stacked(self, part: Part) -> bool:
        return self.frame_stack > 1 and part.kind != "mask"

    def masks(self, observations: Array) -> Array:
        """For each observation of a masked environment, a flag for each action."""
        return observations[..., -1, self._byte_ranges[-1]]

    def random_actions(self, observations: Array, rng: np.random.Generator) -> Array:
        """For each observation, an action drawn evenly from those allowed."""
        return self.actions.random(len(observations), rng, self.masks(observations) if self.is_masked else None)

    def allows(self, observations: Array, actions: Array) -> Array:
        """For a masked environment: a flag for each number in `actions`."""
        assert not isinstance(self.actions, ContinuousActions), "continuous actions have no mask"
        return self.actions.allowed(self.masks(observations), actions)

    def describe(self) -> str:
        parts = ", ".join(part.describe() for part in self.observed_parts)
        stack = f", {self.frame_stack} stacked" if self.frame_stack > 1 else ""
        return f"{parts}{stack}; {self.actions.describe()}{', masked' * self.is_masked}{'; two players' * self.is_game}"

    @cached_property
    def _byte_ranges(self) -> list[slice]:
        edges = accumulate((part.size * np.dtype(part.dtype).itemsize for part in self.parts), initial=0)
        return [slice(*span) for span in pairwise(edges)]


def _nested(leaves: Sequence[tuple[tuple[str | int, ...], Any]]) -> Any:
    if not leaves[0][0]:
        return leaves[0][1]
    keys = dict.fromkeys(path[0] for path, _ in leaves)
    inner = {key: _nested([(path[1:], leaf) for path, leaf in leaves if path[0] == key]) for key in keys}
    return tuple(inner.values()) if list(keys) == list(range(len(keys))) else inner
