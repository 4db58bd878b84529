"""How a file's arrays are laid out. It gives them with a row for each real step, and each episode's rows together."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from dqn_cli.config.messages import did_you_mean
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.data.arrays.roles import all_roles, own_roles
from dqn_cli.data.rows import MAX_BLOCK_ROWS, MAX_BLOCK_VALUES, Column, Rows, as_flags, finite_masks, listed

# Larger rows are images, and a further pass over them would be slow.
MAX_VECTOR_SIZE = 1_000


class Layout:
    """Making one reads only headers. With `as_format_2` it knows only dqn's own names, and takes every row."""

    def __init__(self, path: Path, columns: dict[str, Column], as_format_2: bool = False) -> None:
        self.name, self.written, self.as_format_2 = str(path), columns, as_format_2
        self.roles = (own_roles if as_format_2 else all_roles)(path, columns)
        self.observed = sorted(name for name in self.roles if name.partition(".")[0] == "observations")
        endings = next((name for name in ("dones", "continues") if name in self.roles), "terminals")
        for needed in ("rewards", "actions", next(iter(self.observed), "observations"), endings):
            if needed not in self.roles:
                found = listed(columns) or "none"
                raise InputError(f"{path} has no array {needed}.{did_you_mean(needed, columns)} Its arrays: {found}.")
        self._length = self["rewards"].shape[0]
        per_step = [self[name] for name in self.roles if not name.startswith(("final_", "episode_"))]
        for column in per_step:
            if column.shape[0] != self._length:
                raise InputError(
                    f"{column.name} has {column.shape[0]:,} rows, but rewards has {self._length:,}, so row "
                    f"{min(column.shape[0], self._length)} lacks a part. Each array needs a row for each step."
                )
        # Stable-Baselines3's arrays have an axis of environments after the first.
        axis = self["rewards"].shape[1:2]
        is_shared = bool(axis) and all(column.shape[1:2] == axis for column in per_step)
        is_deep = axis != (1,) or all(len(self[name].shape) > 2 for name in self.observed)
        self.has_env_axis = is_shared and is_deep and not as_format_2
        self._envs = axis[0] if self.has_env_axis else 1
        self.stored_steps = self._length * self._envs

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    def __getitem__(self, role: str) -> Column:
        return self.roles[role][0]

    @property
    def steps(self) -> int:
        return len(self._order)

    @property
    def unknown(self) -> dict[str, Column]:
        """The arrays that have no role."""
        known = [column for columns in self.roles.values() for column in columns]
        known += [self.written[name] for name in ("pos", "full") if self._cursor]
        return {name: column for name, column in self.written.items() if column not in known}

    def row_shape(self, column: Column) -> tuple[int, ...]:
        return column.shape[1 + self.has_env_axis :]

    def is_per_step(self, column: Column) -> bool:
        return column.shape[: 1 + self.has_env_axis] == (self._length, self._envs)[: 1 + self.has_env_axis]

    def values(self, column: Column, start: int = 0, stop: int | None = None) -> Array:
        return self._gather(column, self._order[start:stop])

    def rows(self, role: str, start: int = 0, stop: int | None = None) -> Rows:
        """A `final_` array's rows are those of episodes, and any other's those of steps."""
        column = self[role]
        if role.startswith("final_"):
            numbers = np.arange(start, column.shape[0] if stop is None else stop)
            values = column.read(start, start + len(numbers))
        else:
            values, numbers = self.values(column, start, stop), self._order[start:stop] // self._envs
        return Rows(column.name, finite_masks(values) if role.endswith("masks") else values, numbers)

    def blocks(self, role: str) -> Iterator[Rows]:
        count, size = self[role].shape[0] if role.startswith("final_") else self.steps, _block_rows(self[role])
        return (self.rows(role, start, min(start + size, count)) for start in range(0, count, size))

    def flags(self, role: str) -> Array:
        """Where any array of this role is set."""
        return self._flags(role, self._order)

    @cached_property
    def gaps(self) -> Array:
        """Whether the file's layout shows that a row is not followed by the next step."""
        stride = 1 if self._holds_episodes else self._envs
        gaps = (np.diff(self._order) % self.stored_steps != stride) & (not self._is_sorted_by_id)
        if "env_ids" in self:
            ids = self.values(self["env_ids"]).ravel()
            gaps |= ids[1:] != ids[:-1]
        return np.append(gaps, True)

    @cached_property
    def _order(self) -> Array:
        """The place in the file of each step, counted over the first axis and that of the environments."""
        return (
            self._real_steps[np.argsort(self._groups(), kind="stable")] if self._is_sorted_by_id else self._real_steps
        )

    @cached_property
    def _is_sorted_by_id(self) -> bool:
        """Rows of several episodes that take turns are sorted. Ids that merely recur may be of joined logs."""
        if "episode_ids" not in self and "env_ids" not in self:
            return False
        groups = self._groups()
        interruptions = (groups[1:] != groups[:-1]) & ~self._any_end(self._real_steps)[:-1]
        return bool(interruptions.sum() - len(np.unique(groups)) > len(groups) / 4)

    def _groups(self) -> Array:
        """For each step in the file's order: the first with the same environment's id, or else episode's."""
        ids = self._gather(self["env_ids" if "env_ids" in self else "episode_ids"], self._real_steps).ravel()
        _, firsts, groups = np.unique(ids, return_index=True, return_inverse=True)
        return np.asarray(firsts[groups])

    @cached_property
    def _real_steps(self) -> Array:
        if self.as_format_2:
            return np.arange(self._length)
        places = np.arange(self.stored_steps).reshape(self._length, self._envs)
        if self._holds_episodes:
            ends = self._any_end(places.ravel()).reshape(places.shape)
            return np.asarray(places[np.arange(self._envs) <= ends.argmax(axis=1, keepdims=True)])
        order = places[self._filled_rows()].T.ravel()
        if self._has_next and all(math.prod(self.row_shape(self[name])) <= MAX_VECTOR_SIZE for name in self.observed):
            order = order[~self._is_padding(order)]
        if not len(order):
            raise InputError(f"{self.name} is a buffer that was never filled, so there is nothing to learn from.")
        return order

    @cached_property
    def _holds_episodes(self) -> bool:
        """Whether the two axes are those of episodes and their steps, with padding after each end."""
        if self._envs == 1:
            return False
        ends = self._any_end(np.arange(self.stored_steps)).reshape(self._length, self._envs)
        return bool((ends.sum(axis=1) == 1).all())

    @property
    def _has_next(self) -> bool:
        return all(f"next_{name}" in self for name in self.observed)

    @cached_property
    def _cursor(self) -> tuple[int, bool] | None:
        """Stable-Baselines3's `pos` and `full`: the row that it would write next, and whether it has wrapped."""
        columns = [self.written.get(name) for name in ("pos", "full")]
        numbers = [each for each in columns if each and each.shape in ((), (1,)) and each.dtype.kind in "biu"]
        if len(numbers) < 2 or self.as_format_2:
            return None
        position, is_full = (int(each.read(0, 1).item()) for each in numbers)
        return (position, bool(is_full)) if 0 <= position <= self._length else None

    def _filled_rows(self) -> Array:
        """Oldest first. A buffer is as long as its capacity, and is zeros where nothing was written."""
        rows = np.arange(self._length)
        if self._cursor:
            position, is_full = self._cursor
            # With no next observations, the newest one has overwritten the oldest row.
            return np.roll(rows, -position)[0 if self._has_next else 1 :] if is_full else rows[:position]
        if not self._is_blank(np.arange(self.stored_steps - self._envs, self.stored_steps)).all():
            return rows
        is_blank = self._is_blank(np.arange(self.stored_steps)).reshape(self._length, -1).all(axis=1)
        real = np.flatnonzero(~is_blank)
        # Real steps can be all zeros too. Then there are such runs elsewhere, and the last is nothing unusual.
        if not len(real) or self._length - real[-1] <= 2 * np.diff(real, prepend=-1).max():
            return rows if len(real) else real
        return rows[: real[-1] + 1]

    def _is_padding(self, order: Array) -> Array:
        """A real run of zeros leads to a row that starts from zeros. Padding is followed by something else."""
        is_blank = self._is_blank(order)
        changes = np.flatnonzero(np.diff(is_blank, prepend=False, append=False))
        starts, stops = changes[::2], changes[1::2]
        is_left = ~self._are_zero(self.observed, order[np.minimum(stops, len(order) - 1)]) | (stops == len(order))
        # In a shuffled log no row leads to the next, but there most runs of zeros follow no episode's end.
        is_stranded = is_left & (starts > 0) & self._any_end(order[starts - 1])
        edges = np.zeros(len(order) + 1, np.int8)
        if is_stranded.sum() > len(starts) / 2:
            edges[starts[is_stranded]], edges[stops[is_stranded]] = 1, -1
        return np.cumsum(edges[:-1]) > 0

    def _is_blank(self, places: Array) -> Array:
        roles = ["rewards", "actions", "terminals", "dones", "timeouts", *self.observed]
        return self._are_zero([*roles, *(f"next_{name}" for name in self.observed)], places)

    def _are_zero(self, roles: list[str], places: Array) -> Array:
        are_zero = np.ones(len(places), np.bool_)
        for column in (self[role] for role in roles if role in self):
            left, size = np.flatnonzero(are_zero), _block_rows(column)
            for some in (left[start : start + size] for start in range(0, len(left), size)):
                are_zero[some] = (self._gather(column, places[some]) == 0).reshape(len(some), -1).all(axis=1)
        return are_zero

    def _any_end(self, places: Array) -> Array:
        return np.asarray(np.any([self._flags(role, places) for role in ("terminals", "dones", "timeouts")], axis=0))

    def _flags(self, role: str, places: Array) -> Array:
        flags = np.zeros(len(places), np.bool_)
        for column in filter(self.is_per_step, self.roles.get(role, ())):
            flags |= as_flags(Rows(column.name, self._gather(column, places), places // self._envs))
        return flags

    def _gather(self, column: Column, places: Array) -> Array:
        """It goes forwards through the file, a block at a time."""
        shape = self.row_shape(column)
        if self._envs == 1 and len(places) and (np.diff(places) == 1).all():
            return column.read(int(places[0]), int(places[-1]) + 1).reshape(-1, *shape)
        gathered, ranks = np.empty((len(places), *shape), column.dtype), np.argsort(places, kind="stable")
        rows, done = places[ranks] // self._envs, 0
        while done < len(places):
            stop = int(np.searchsorted(rows, rows[done] + _block_rows(column)))
            block = column.read(int(rows[done]), int(rows[stop - 1]) + 1).reshape(-1, *shape)
            gathered[ranks[done:stop]] = block[places[ranks[done:stop]] - rows[done] * self._envs]
            done = stop
        return gathered


def _block_rows(column: Column) -> int:
    return min(max(MAX_BLOCK_VALUES // math.prod(column.shape[1:]), 1), MAX_BLOCK_ROWS)
