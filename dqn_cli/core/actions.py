"""The kinds of action space, their masks, and how the agent encodes their actions."""

import math
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from dqn_cli.core.experience import Array

# Each combination is an output of the network, and has to be tried to be learnt.
MAX_COMBINATIONS = 4_096
_NOT_A_MASK = "that is not an array of 0 and 1, nor of 0 and minus infinity"


@dataclass(frozen=True)
class DiscreteActions:
    """Discrete actions. The agent numbers them from 0; with several entries, each combination is one action."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    effects: tuple[tuple[float, ...], ...] = field(default=(), compare=False)
    """Only where the names are a table's words, numbered in alphabetical order: what each does to the next observation
    and the reward. It tells which of an environment's actions a word means."""
    levels: tuple[int, ...] = ()
    """Only where a table's actions are numbers that lie apart, such as 0, 50 and 100: those numbers."""

    @property
    def count(self) -> int:
        return len(self.names)

    @cached_property
    def table(self) -> Array:
        """The environment's action for each of the agent's."""
        if self.levels:
            return np.array(self.levels, self.dtype)
        combinations = np.stack(np.unravel_index(np.arange(self.count), self.sizes), axis=1) + self.starts
        table: Array = combinations.reshape(self.count, *self.shape).astype(self.dtype)
        return table

    def decode(self, action: Any) -> Any:
        if self.levels:
            return self.levels[int(action)]
        return self.table[action].copy() if self.shape else int(action) + self.starts[0]

    def encode(self, action: Any) -> Any:
        """Raises ValueError or TypeError unless it is in the space."""
        if self.levels:
            return self.levels.index(np.asarray(action).item())
        return np.ravel_multi_index(tuple(_from_zero(action, self.sizes, self.starts)), self.sizes)

    def decode_rows(self, actions: Array) -> Array:
        rows: Array = self.table[actions]
        return rows

    def random(self, count: int, rng: np.random.Generator, masks: Array | None = None) -> Array:
        if masks is None:
            return rng.integers(self.count, size=count)
        return np.asarray(np.where(masks, rng.random(masks.shape), -1).argmax(axis=1))

    def allowed(self, masks: Array, actions: Array) -> Array:
        return np.asarray(masks[np.arange(len(actions)), actions] != 0)

    def blank(self, count: int) -> Array:
        return np.zeros(count, np.int32)

    def describe(self) -> str:
        return f"{self.count} actions"


@dataclass(frozen=True)
class FactoredActions:
    """Discrete actions with too many combinations to number. The agent's have a number from 0 for each entry."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: str = "int64"

    @property
    def count(self) -> int:
        """The values of all the entries. A mask and the Q-values have them end to end."""
        return sum(self.sizes)

    @cached_property
    def offsets(self) -> Array:
        """Where each entry's values begin."""
        return np.cumsum((0, *self.sizes[:-1]))

    def decode(self, action: Any) -> Any:
        return self.decode_rows(np.asarray(action)[None])[0]

    def encode(self, action: Any) -> Any:
        """Raises ValueError or TypeError unless it is in the space."""
        return _from_zero(action, self.sizes, self.starts)

    def decode_rows(self, actions: Array) -> Array:
        return np.add(actions, self.starts).reshape(-1, *self.shape).astype(self.dtype)

    def random(self, count: int, rng: np.random.Generator, masks: Array | None = None) -> Array:
        if masks is None:
            return rng.integers(self.sizes, size=(count, len(self.sizes)))
        draws = np.split(np.where(masks, rng.random(masks.shape), -1), self.offsets[1:], axis=1)
        return np.stack([entry.argmax(axis=1) for entry in draws], axis=1)

    def allowed(self, masks: Array, actions: Array) -> Array:
        return np.asarray(np.take_along_axis(masks, actions + self.offsets, axis=1) != 0)

    def blank(self, count: int) -> Array:
        return np.zeros((count, len(self.sizes)), np.int32)

    def describe(self) -> str:
        return f"{len(self.sizes):,} action entries, with {self.count:,} values in all"


@dataclass(frozen=True)
class ContinuousActions:
    """Continuous actions. The agent's are flat, and in the environment's own units."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"
    names: tuple[str, ...] = field(default=(), compare=False)
    """Of its entries, if they were a table's columns."""

    @property
    def count(self) -> int:
        return len(self.low)

    def decode(self, action: Any) -> Any:
        return self.decode_rows(action).reshape(self.shape)

    def decode_rows(self, actions: Array) -> Array:
        # Rounding can leave a float32 just outside a float64 bound.
        return np.clip(actions, self.low, self.high).astype(self.dtype).reshape(-1, *self.shape)

    def random(self, count: int, rng: np.random.Generator, masks: Array | None = None) -> Array:
        return rng.uniform(self.low, self.high, (count, self.count)).astype(np.float32)

    def bin_widths(self, bins: int) -> Array:
        """The gap between an entry's evenly spaced levels, of which the first and the last are its bounds."""
        return np.asarray(np.subtract(self.high, self.low) / (bins - 1))

    def encode(self, action: Any) -> Any:
        """Raises ValueError or TypeError unless it has the space's size and is finite."""
        return np.asarray_chkfinite(action, np.float32).reshape(self.count)

    def blank(self, count: int) -> Array:
        return np.zeros((count, self.count), np.float32)

    def describe(self) -> str:
        return f"{self.count} continuous action{'s' * (self.count > 1)}"


Actions = DiscreteActions | FactoredActions | ContinuousActions


def _from_zero(action: Any, sizes: tuple[int, ...], starts: tuple[int, ...]) -> Array:
    entries = np.asarray(action, float).reshape(len(sizes)) - starts
    if not ((entries % 1 == 0) & (entries >= 0) & (entries < sizes)).all():
        raise ValueError("it is not in the space")
    return np.asarray(entries, np.int64)


def mask_values(actions: Actions, mask: Any, layout: str) -> tuple[Array, str]:
    """One mask's numbers in a row, and their layout."""
    assert not isinstance(actions, ContinuousActions), "continuous actions have no mask"
    try:
        if len(actions.sizes) > 1 and isinstance(mask, tuple | list) and tuple(map(np.size, mask)) == actions.sizes:
            return np.concatenate([np.ravel(entry) for entry in mask]), "per_entry"
        return np.ravel(mask), layout
    except (TypeError, ValueError):
        raise ValueError(_NOT_A_MASK) from None


def mask_flags(values: Array, is_additive: bool | None = None) -> Array:
    """For masks along the last axis. In one of flags, a positive number allows. In an additive one, 0 allows and a
    negative number bars. All zeros could be either: unless `is_additive` says, floats are taken to be additive.
    """
    if values.dtype.kind not in "biufO":
        raise ValueError(_NOT_A_MASK)
    if values.dtype.kind in "biu" and not is_additive and values.min(initial=0) >= 0:
        return np.asarray(values != 0)
    try:
        numbers = values.astype(float)
    except (TypeError, ValueError):
        raise ValueError(_NOT_A_MASK) from None
    positive, zero, negative = numbers > 0, numbers == 0, numbers < 0
    has_positive, has_zero, has_negative = (each.any(axis=-1, keepdims=True) for each in (positive, zero, negative))
    if np.isnan(numbers).any() or (has_positive & has_zero & has_negative).any():
        raise ValueError(_NOT_A_MASK)
    zeros_allow = values.dtype.kind == "f" if is_additive is None else is_additive
    return np.asarray(np.where(has_positive, positive, zero & (has_negative | zeros_allow)))


def flat_mask(actions: Actions, mask: Any, layout: str = "auto") -> Array:
    """Whether each action is allowed. The ValueError for a wrong one completes the words "an action mask".

    With several entries to an action, it is a tuple with a mask for each entry, or is flat, as `env.mask_layout` says.
    """
    assert not isinstance(actions, ContinuousActions), "continuous actions have no mask"
    sizes = actions.sizes
    values, layout = mask_values(actions, mask, layout)
    allowed = mask_flags(values)
    if isinstance(actions, FactoredActions):
        if len(allowed) != actions.count:
            raise ValueError(
                f"of {len(allowed):,} flags. Above {MAX_COMBINATIONS:,} combinations it needs each entry's flags end "
                f"to end, which are {actions.count:,}"
            )
        if not np.logical_or.reduceat(allowed, actions.offsets).all():
            raise ValueError("that allows no value for one of the entries")
        return allowed
    if len(sizes) == 1 and len(allowed) != actions.count:
        raise ValueError(f"of {len(allowed)} flags, for {actions.count} actions")
    if len(sizes) > 1 and _layout_of(len(allowed), sizes, layout) == "per_entry":
        allowed = reduce(np.logical_and.outer, np.split(allowed, np.cumsum(sizes[:-1]))).ravel()
    if not allowed.any():
        raise ValueError("that allows no action")
    return allowed


def _layout_of(flags: int, sizes: tuple[int, ...], asked: str) -> str:
    lengths = {"combinations": math.prod(sizes), "per_entry": sum(sizes)}
    fitting = [layout for layout, length in lengths.items() if length == flags and asked in ("auto", layout)]
    if len(fitting) > 1:
        raise ValueError(
            f"of {flags} flags, which could be one for each combination or each entry's flags end to end. "
            "Say which, with --set env.mask_layout=combinations or --set env.mask_layout=per_entry"
        )
    if not fitting:
        raise ValueError(
            f"of {flags} flags. It needs {lengths['combinations']} as combinations or {lengths['per_entry']} "
            f"as per_entry, and env.mask_layout is {asked}"
        )
    return fitting[0]
