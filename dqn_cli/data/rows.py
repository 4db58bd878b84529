"""From a log's arrays, as people save them, to the agent's frames and actions. A fault names its array and row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from dqn_cli.core.actions import ContinuousActions, FactoredActions, flat_mask, mask_flags
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec, Part

# Of an action's range. A bound that was saved as float32, or printed, may lie this far outside it.
BOUND_TOLERANCE = 1e-5
# What is read at once, perhaps as float64.
MAX_BLOCK_VALUES, MAX_BLOCK_ROWS = 8_000_000, 65_536
MAX_NAME_LENGTH, MAX_NAMES_SHOWN = 60, 20


class Column(Protocol):
    """One array of a file."""

    name: str
    """With its file, as messages give it."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def check(self) -> None:
        """Raises unless it has rows that can be read."""

    def read(self, start: int, stop: int) -> Array: ...


@dataclass(frozen=True)
class Rows:
    """Some rows of one array."""

    name: str
    """With its file, as messages give it."""
    values: Array
    numbers: Array | None = None
    """The place of each in its array, unless they are the whole of it."""

    def __post_init__(self) -> None:
        if self.values.dtype.kind not in "biuf":
            raise InputError(f"{self.name} holds {self.values.dtype}, not numbers. Save it as numbers.")
        if self.values.dtype.kind == "f":
            self.refuse(~(np.abs(self.values) <= np.finfo(np.float32).max), "is NaN or infinite")

    def refuse(self, wrong: Array, problem: str) -> None:
        if wrong.any():
            row = int(wrong.reshape(len(wrong), -1).any(axis=1).argmax())
            value = self.values[row]
            shown = f" ({value.tolist()})" if value.size <= 8 else ""
            number = row if self.numbers is None else self.numbers[row]
            raise InputError(f"{self.name}, row {number}{shown}, {problem}. Mend or drop that episode.")

    def shaped(self, shape: tuple[int, ...], remark: str = "") -> "Rows":
        """Axes of length 1 make no difference."""
        if _squeezed(self.values.shape[1:]) != _squeezed(shape):
            raise InputError(f"{self.name} has rows of shape {self.values.shape[1:]}, but needs {shape}.{remark}")
        return replace(self, values=self.values.reshape(len(self.values), *shape))


def as_rewards(rows: Rows) -> Array:
    return rows.shaped(()).values.astype(np.float64)


def as_flags(rows: Rows) -> Array:
    rows = rows.shaped(())
    rows.refuse((rows.values != 0) & (rows.values != 1), "is neither 0 nor 1")
    return rows.values.astype(np.bool_)


def as_actions(rows: Rows, spec: EnvSpec) -> Array:
    actions = spec.actions
    rows = rows.shaped(actions.shape)
    entries = rows.values.reshape(len(rows.values), -1).astype(np.float64)
    if isinstance(actions, ContinuousActions):
        low, high = np.array(actions.low), np.array(actions.high)
        slack = BOUND_TOLERANCE * (high - low)
        rows.refuse((entries < low - slack) | (entries > high + slack), "is outside the action space")
        return entries.clip(low, high).astype(np.float32)
    entries -= actions.starts
    rows.refuse((entries % 1 != 0) | (entries < 0) | (entries >= actions.sizes), "is outside the action space")
    if isinstance(actions, FactoredActions):
        return entries.astype(np.int32)
    return np.asarray(np.ravel_multi_index(tuple(entries.astype(np.int64).T), actions.sizes), np.int32)


def as_part(rows: Rows, part: Part, frame_stack: int) -> Array:
    shape = rows.values.shape[1:]
    if frame_stack > 1 and shape[:1] == (frame_stack,) and _squeezed(shape[1:]) == _squeezed(part.shape):
        # The older frames of a stack are in the rows before it.
        rows = replace(rows, values=rows.values[:, -1])
    rows = rows.shaped(part.shape, " A log holds observations as the agent sees them, after any wrapper or resizing.")
    with np.errstate(invalid="ignore"):
        stored = rows.values.astype(part.dtype, copy=False)
    if part.dtype != "float32" and stored is not rows.values:
        rows.refuse(stored != rows.values, f"has values that its space's type, {part.space_dtype}, cannot hold")
    if part.kind == "categories":
        entries = stored.reshape(len(stored), -1) - np.array(part.starts)
        rows.refuse((entries < 0) | (entries >= part.sizes), "is outside its space")
    return stored


def finite_masks(values: Array) -> Array:
    """An additive mask may hold minus infinity, which `Rows` would refuse."""
    return np.maximum(values, -1) if values.dtype.kind == "f" else values


def as_masks(rows: Rows, spec: EnvSpec, layout: str) -> Array:
    """A row that allows nothing, as at an episode's end, allows everything."""
    edges = spec.actions.offsets[1:] if isinstance(spec.actions, FactoredActions) else 1
    try:
        masks = mask_flags(rows.values.reshape(len(rows.values), -1))
        for entry in np.split(masks, edges, axis=1):
            entry[~entry.any(axis=1)] = True
        # Rows of packed bits sort many times as fast as rows of flags.
        packed = np.ascontiguousarray(np.packbits(masks, axis=1))
        _, firsts, places = np.unique(packed.view(f"S{packed.shape[1]}").ravel(), True, True)
        return np.array([flat_mask(spec.actions, mask, layout) for mask in masks[firsts]], np.uint8)[places]
    except ValueError as error:
        raise InputError(f"{rows.name} has an action mask {error}.") from None


def as_frames(parts: Sequence[Array], masks: Array | None, spec: EnvSpec) -> Array:
    """With no masks, every action is allowed."""
    count = len(parts[0])
    if spec.is_masked:
        parts = [*parts, np.ones((count, spec.actions.count), np.uint8) if masks is None else masks]
    return spec.join_rows(parts)


def refuse_masked_actions(rows: Rows, actions: Array, masks: Array | None, spec: EnvSpec) -> None:
    if masks is not None and not isinstance(spec.actions, ContinuousActions):
        rows.refuse(
            ~spec.actions.allowed(masks[: len(actions)], actions), "is an action that its row's mask does not allow"
        )


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def listed(names: Iterable[str]) -> str:
    """For a message, however many and however long they are."""
    shown = [name if name.isprintable() else ascii(name) for name in names]
    shown = [name if len(name) <= MAX_NAME_LENGTH else f"{name[:MAX_NAME_LENGTH]}…" for name in shown]
    more = f" and {len(shown) - MAX_NAMES_SHOWN:,} more" * (len(shown) > MAX_NAMES_SHOWN)
    return ", ".join(shown[:MAX_NAMES_SHOWN]) + more
