"""Logs that are arrays with a row for each step, as in D4RL, d3rlpy, RLlib and Stable-Baselines3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple

from dqn_cli.core.actions import ContinuousActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Pieces
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.data import rows as read
from dqn_cli.data.arrays import hdf5
from dqn_cli.data.arrays.endings import Endings, read_endings
from dqn_cli.data.arrays.layout import Layout
from dqn_cli.data.arrays.npz import open_columns
from dqn_cli.data.arrays.order import check_sequence
from dqn_cli.data.arrays.roles import array_name
from dqn_cli.data.episodes import hold_most_of_the_reward, positions_in_episodes
from dqn_cli.data.missing_values import refuse_missing_values
from dqn_cli.data.rows import listed
from dqn_cli.data.source import Reading, Source

PREFIXES = ("", "next_", "final_")


class ArrayLog(Source):
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.name, self.steps, self.has_masks = layout.name, layout.stored_steps, "masks" in layout
        self.has_next_masks = "next_masks" in layout or "final_masks" in layout

    def spaces(self, frame_stack: int) -> tuple[Space[Any], Space[Any]]:
        """What the arrays suggest, where no environment says."""
        names = self._layout.observed
        leaves = {tuple(name.split(".")[1:]): self._observation_space(name, frame_stack) for name in names}
        return _nested(leaves), self._action_space()

    def unused(self, spec: EnvSpec) -> list[str]:
        layout, wanted = self._layout, {prefix + array_name(part) for prefix in PREFIXES for part in spec.parts}
        of_frames = [role for role in layout.roles if role.partition(".")[0].endswith(("observations", "masks"))]
        spare = {layout[role] for role in of_frames} - {layout[role] for role in wanted if role in layout}
        return [name for name, column in layout.written.items() if name in layout.unknown or column in spare]

    def check(self, reading: Reading) -> list[str]:
        """Refuses what `pieces` would read without a fault, but not as it is meant. Returns warnings."""
        layout, spec = self._layout, reading.spec
        rewards, actions = read.as_rewards(layout.rows("rewards")), self._actions(layout.rows("actions"), spec)
        endings = read_endings(layout, rewards, reading.trial)
        for part in (part for part in spec.observed_parts if part.kind == "vector"):
            for role in (role for prefix in PREFIXES if (role := prefix + array_name(part)) in layout):
                refuse_missing_values(layout.blocks(role))
        if not reading.clips_rewards:
            rows, goes_on = layout.rows("rewards"), ~endings.terminal
            assert rows.numbers is not None
            # At an ending, such a value is more likely a penalty.
            refuse_missing_values([read.Rows(rows.name, rewards[goes_on], rows.numbers[goes_on])])
        if self._has("next_", spec):
            return list(endings.warnings)
        is_cut = endings.last & ~endings.terminal & ~endings.final
        if not self._has("final_", spec) and hold_most_of_the_reward(is_cut, rewards):
            raise InputError(
                f"{self.name} pays on the last steps of episodes that were cut off, and does not say where those "
                "steps led, so its rewards cannot be learnt. Add next_observations, or mark those rows in terminals "
                "alone if the episodes end for good."
            )
        frames = self._frames("", 0, min(layout.steps, reading.block_rows), reading)[0]
        return [*endings.warnings, *check_sequence(layout, frames, actions, endings.breaks, reading)]

    def pieces(self, reading: Reading) -> Iterator[Pieces]:
        layout, spec = self._layout, reading.spec
        rewards, action_rows = read.as_rewards(layout.rows("rewards")), layout.rows("actions")
        actions, endings = self._actions(action_rows, spec), read_endings(layout, rewards, reading.trial)
        breaks, (scores, episode_lengths) = endings.breaks, _scores(endings, rewards)
        if (
            self._has("final_", spec)
            and (final := layout[self._role("final_", spec.parts[0])]).shape[0] != breaks.sum()
        ):
            raise InputError(f"{final.name} has {final.shape[0]:,} rows, for {breaks.sum():,} episodes. Remove it.")
        may_stop = breaks | ((positions_in_episodes(breaks) + 1) % reading.piece_steps(layout.steps) == 0)
        start, episodes, last_jump = 0, 0, -1
        while start < layout.steps:
            ahead = may_stop[start:]
            within = np.flatnonzero(ahead[: reading.block_rows])
            stop = start + int(within[-1] if len(within) else ahead.argmax()) + 1
            rows = slice(start, stop)
            frames, masks = self._frames("", start, stop + (not breaks[stop - 1]), reading)
            if masks is not None:
                assert action_rows.numbers is not None
                taken = replace(action_rows, values=action_rows.values[rows], numbers=action_rows.numbers[rows])
                masks[: stop - start][endings.final[rows]] = 1
                read.refuse_masked_actions(taken, actions[rows], masks, spec)

            lasts, led_to, jumps = self._successors(frames, rows, may_stop[rows], breaks[rows], episodes, reading)
            ends = start + lasts
            # Nothing is learnt from the frame after an ending. A step that was cut off led nobody knows where.
            is_known = self._has("next_", spec) or self._has("final_", spec)
            is_lost = endings.final[ends] | (breaks[ends] & ~endings.terminal[ends] & (not is_known))
            is_step = np.ones(stop - start, np.bool_)
            is_step[lasts[is_lost]] = False
            last_jumps = np.maximum.accumulate(np.where(jumps[lasts], ends, last_jump))
            yield Pieces(
                np.insert(frames[: stop - start], lasts[~is_lost] + 1, led_to[~is_lost], axis=0),
                actions[rows][is_step],
                rewards[rows][is_step],
                lengths=np.diff(lasts, prepend=-1) - is_lost,
                terminals=endings.terminal[ends],
                continues=~(breaks[ends] | jumps[lasts]),
                scores=np.where(last_jumps <= ends - episode_lengths[ends], scores[ends], np.nan),
                episode_lengths=episode_lengths[ends] - endings.final[ends],
            )
            start, episodes, last_jump = stop, episodes + int(breaks[rows].sum()), last_jumps[-1]

    def _actions(self, rows: read.Rows, spec: EnvSpec) -> Array:
        """Stable-Baselines3 stores continuous actions scaled to the range from -1 to 1."""
        space, is_buffer = spec.actions, self._layout.has_env_axis and rows.values.ndim > 1
        if is_buffer and isinstance(space, ContinuousActions) and np.abs(rows.values).max() <= 1:
            scaled, low, high = rows.shaped((space.count,)).values, np.array(space.low), np.array(space.high)
            is_outside = np.abs(scaled - scaled.clip(low, high)) > read.BOUND_TOLERANCE
            if (low < -1).any() or (high > 1).any() or is_outside.any():
                rows = replace(rows, values=(low + (scaled + 1) / 2 * (high - low)).reshape(-1, *space.shape))
        return read.as_actions(rows, spec)

    def _successors(
        self, frames: Array, rows: slice, may_stop: Array, breaks: Array, episodes_before: int, reading: Reading
    ) -> tuple[Array, Array, Array]:
        """The rows of a block that end pieces, where each led, and whether each row led elsewhere than the next."""
        spec, jumps = reading.spec, np.zeros_like(breaks)
        after = self._frames("next_", rows.start, rows.stop, reading)[0] if self._has("next_", spec) else None
        if after is not None:
            jumps[: len(frames) - 1] = _differ(after[: len(frames) - 1], frames[1:], spec)
            jumps &= ~breaks
        lasts = np.flatnonzero(may_stop | jumps)
        led_to, is_off = frames[lasts + ~breaks[lasts]], (breaks | jumps)[lasts]
        if after is not None:
            led_to[is_off] = after[lasts[is_off]]
        elif self._has("final_", spec) and is_off.any():
            led_to[is_off] = self._frames("final_", episodes_before, episodes_before + int(is_off.sum()), reading)[0]
        return lasts, led_to, jumps

    def _frames(self, prefix: str, start: int, stop: int, reading: Reading) -> tuple[Array, Array | None]:
        layout, spec = self._layout, reading.spec
        parts = [
            read.as_part(layout.rows(self._role(prefix, part), start, stop), part, spec.frame_stack)
            for part in spec.observed_parts
        ]
        masks = None
        if spec.is_masked and f"{prefix}masks" in layout:
            masks = read.as_masks(layout.rows(f"{prefix}masks", start, stop), spec, reading.mask_layout)
        return read.as_frames(parts, masks, spec), masks

    def _role(self, prefix: str, part: Part) -> str:
        if (name := prefix + array_name(part)) not in self._layout:
            raise InputError(f"{self.name} has no array {name}. Its observations are: {listed(self._layout.observed)}.")
        return name

    def _has(self, prefix: str, spec: EnvSpec) -> bool:
        return any(prefix + array_name(part) in self._layout for part in spec.observed_parts)

    def _observation_space(self, name: str, frame_stack: int) -> Space[Any]:
        layout = self._layout
        shape, dtype = layout.row_shape(layout[name]), layout[name].dtype
        if frame_stack > 1 and len(shape) > 1 and shape[0] == frame_stack:
            shape = shape[1:]
        if name == "observations" and shape in ((), (1,)) and dtype.kind in "iu":
            # A goal may be seen only after a last step.
            states = [layout.rows(prefix + name) for prefix in PREFIXES if prefix + name in layout]
            if not layout.as_format_2:
                refuse_missing_values(states[:1])
            for each in states:
                each.refuse(np.abs(each.values.astype(np.float64)) > 2**30, "is too large to be one of several states")
            first = min(0, *(int(each.values.min()) for each in states))
            return Discrete(max(int(each.values.max()) for each in states) - first + 1, start=first)
        if dtype.kind == "b" or dtype == np.uint8:
            return Box(0, 255 if dtype == np.uint8 else 1, shape, np.uint8)
        return Box(-np.inf, np.inf, shape, np.float32)

    def _action_space(self) -> Space[Any]:
        layout = self._layout
        rows = layout.rows("actions")
        if not layout.as_format_2:
            refuse_missing_values([rows])
        low, high = rows.values.min(axis=0).astype(np.float64), rows.values.max(axis=0).astype(np.float64)
        if (rows.values % 1 != 0).any():
            return Box(np.atleast_1d(low).astype(np.float32), np.atleast_1d(high).astype(np.float32))
        if (rows.values.dtype.kind == "f" and (low < 0).any()) or (high - low).max() > 2**20:
            raise InputError(
                f"{rows.name} has only whole numbers, from {low.min():g} to {high.max():g}, which could be choices or "
                "continuous actions. Save choices as integers, or give the environment."
            )
        starts = np.minimum(low, 0).astype(np.int64)
        sizes = high.astype(np.int64) - starts + 1
        if sizes.size > 1:
            return MultiDiscrete(sizes, start=starts)
        flags = math.prod(layout.row_shape(layout["masks"])) if self.has_masks else 0
        return Discrete(max(sizes.item(), flags), start=starts.item())


@contextmanager
def open_arrays(name: str, as_format_2: bool = False) -> Iterator[ArrayLog]:
    path = Path(name)
    with (hdf5.open_hdf5 if path.suffix.lower() in hdf5.SUFFIXES else open_columns)(path) as columns:
        yield ArrayLog(Layout(path, columns, as_format_2))


def _scores(endings: Endings, rewards: Array) -> tuple[Array, Array]:
    """For each row: the score of the whole episode that it ends, or NaN, and the rows of its episode so far."""
    lengths, scores = positions_in_episodes(endings.last) + 1, np.full(len(rewards), np.nan)
    scores[endings.last] = np.add.reduceat(np.where(endings.final, 0, rewards), np.flatnonzero(lengths == 1))
    scores[~endings.whole] = np.nan
    return scores, lengths


def _differ(ones: Array, others: Array, spec: EnvSpec) -> Array:
    """Row by row, whatever their masks."""
    if spec.is_masked:
        ones, others = ones[:, : -spec.actions.count], others[:, : -spec.actions.count]
    return np.asarray((ones != others).any(axis=tuple(range(1, ones.ndim))))


def _nested(leaves: dict[tuple[str, ...], Space[Any]]) -> Space[Any]:
    if () in leaves:
        return leaves[()]
    keys = dict.fromkeys(path[0] for path in leaves)
    inner = {key: _nested({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key}) for key in keys}
    indices = list(map(str, range(len(inner))))
    return Tuple(inner[index] for index in indices) if inner.keys() == set(indices) else Dict(inner)
