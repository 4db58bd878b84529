"""A table as a source of pieces."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from dqn_cli.core.actions import MAX_COMBINATIONS, ContinuousActions, DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Grouping, Pieces
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.episodes import hold_most_of_the_reward
from dqn_cli.data.rows import BOUND_TOLERANCE, as_frames, listed
from dqn_cli.data.source import Reading, Source
from dqn_cli.data.tables.cutting import Cuts, cut
from dqn_cli.data.tables.loading import names_in
from dqn_cli.data.tables.table import Table, refuse_other_order, word_key
from dqn_cli.data.tables.untimed import check_untimed
from dqn_cli.data.tables.words import effects_of, in_order_of
from dqn_cli.data.trial import Trial

MAX_LOST_SHARE = 0.2
_OTHER_ACTION = "Mend it, or remove the rows that have it."


class TableLog(Source):
    has_masks = has_next_masks = False
    is_in_memory = True

    def __init__(self, name: str, table: Table) -> None:
        self.name, self.steps, self._table = name, len(table.rewards), table
        self.step_seconds = table.order.step if table.has_dates else None
        self._cuts: dict[int, Cuts] = {}

    def spaces(self, frame_stack: int) -> tuple[Space[Any], Space[Any]]:
        return Box(-np.inf, np.inf, self._table.observations.shape[1:], np.float32), self._action_space()

    def named(self, spec: EnvSpec, trial: Trial | None) -> EnvSpec:
        table, actions = self._table, spec.actions
        self._require_fit(spec)
        if isinstance(actions, ContinuousActions):
            actions = replace(actions, names=(table.columns.action,))
        elif table.words:
            assert isinstance(actions, DiscreteActions), "it fits"
            effects = effects_of(
                table.observations, table.actions, table.rewards, table.order.leads_on, table.terminals
            )
            own = DiscreteActions(table.words, (len(table.words),), starts=(0,), effects=effects)
            actions = in_order_of(own, spec, trial, self.name) if trial else own
        elif not trial and (levels := self._levels()):
            actions = DiscreteActions(tuple(map(str, levels)), (len(levels),), starts=(0,), levels=levels)
        parts = (replace(spec.parts[0], names=table.columns.observations), *spec.parts[1:])
        return replace(spec, parts=parts, actions=actions)

    def grouping(self, reading: Reading) -> Grouping:
        cuts, order = self._cut(reading), self._table.order
        return Grouping(order.groups[cuts.starts], cuts.held_out, order.group_names)

    def unused(self, spec: EnvSpec) -> list[str]:
        file = self._table.places.files[0]
        used = set(map(file.position, names_in(self._table.columns)))
        return [name for position, name in enumerate(file.header) if name and position not in used]

    def check(self, reading: Reading) -> list[str]:
        table, order = self._table, self._table.order
        is_last_of_group = np.append(order.groups[1:] != order.groups[:-1], True)
        if hold_most_of_the_reward(is_last_of_group & ~table.terminals, table.rewards):
            raise InputError(
                f"{self.name} pays on the last rows of its episodes, and does not say that they end there, so its "
                "rewards cannot be learnt. Add a column that is 1 in those rows, and name it as data.columns.terminal."
            )
        warnings = list(order.warnings) if table.columns.time else check_untimed(table, self.name)
        if (lost := int((~order.leads_on & ~table.terminals).sum())) > MAX_LOST_SHARE * self.steps:
            warnings.append(
                f"{lost:,} of the {self.steps:,} rows of {self.name} are not learnt from, as a gap or the end of their "
                "episode's rows follows them. Check data.columns.time and data.columns.episode."
            )
        if reading.holds_to_actions and not reading.trial.has_env:
            warnings += self._skipped_numbers(reading.spec)
        return warnings

    def _skipped_numbers(self, spec: EnvSpec) -> list[str]:
        table = self._table
        if (
            isinstance(spec.actions, ContinuousActions)
            or (logged := len(np.unique(table.actions))) == spec.actions.count
        ):
            return []
        return [
            f"The column {listed([table.columns.action])} has {logged} of the {spec.actions.count:,} whole numbers "
            "in its range, and all count as actions. If the others do not exist, write the actions as words."
        ]

    def pieces(self, reading: Reading) -> Iterator[Pieces]:
        table, spec, cuts = self._table, reading.spec, self._cut(reading)
        self._require_fit(spec)
        actions = self._actions(spec, reading.trial.has_env)
        self._refuse_other_observations(spec)
        if not len(cuts.starts):
            raise InputError(
                f"No row of {self.name} is followed by another of its episode, and none is terminal. Check "
                "data.columns.episode, or name a column that is 1 where an episode ends as data.columns.terminal."
            )
        edges = np.flatnonzero(np.diff(cuts.starts // reading.block_rows, prepend=-1, append=-1))
        for block in (slice(*span) for span in pairwise(edges.tolist())):
            starts, lengths = cuts.starts[block], cuts.lengths[block]
            terminals = table.terminals[starts + lengths - 1]
            steps, seen = _ranges(starts, lengths), _ranges(starts, lengths + 1)
            # Nothing is learnt from the frame after an ending, so the last one stands in for it.
            seen[np.cumsum(lengths + 1) - 1] -= terminals
            frames = as_frames([table.observations[seen].reshape(-1, *spec.parts[0].shape)], None, spec)
            per_piece = cuts.continues[block], cuts.scores[block], cuts.episode_lengths[block]
            yield Pieces(frames, actions[steps], table.rewards[steps], lengths, terminals, *per_piece)

    def _cut(self, reading: Reading) -> Cuts:
        longest = min(reading.piece_steps(self.steps), reading.block_rows)
        if longest not in self._cuts:
            self._cuts[longest] = cut(self._table, longest)
        return self._cuts[longest]

    def _action_space(self) -> Space[Any]:
        table = self._table
        if table.words:
            return Discrete(len(table.words))
        low, high = float(table.actions.min()), float(table.actions.max())
        if (table.actions % 1 != 0).any():
            return Box(np.array([low], np.float32), np.array([high], np.float32))
        if levels := self._levels():
            return Discrete(len(levels))
        if (count := int(high - low) + 1) > MAX_COMBINATIONS:
            raise InputError(
                f"The column {listed([table.columns.action])} of {self.name} has only whole numbers, from {low:g} to "
                f"{high:g}, which are too many to be choices. Write choices as words, or amounts in a larger unit."
            )
        return Discrete(count, start=int(low))

    def _levels(self) -> tuple[int, ...]:
        """The logged whole numbers, if those between them are taken not to exist. Otherwise nothing."""
        logged = np.unique(self._table.actions)
        if not 1 < len(logged) <= MAX_COMBINATIONS or (logged % 1 != 0).any() or np.abs(logged).max() >= 2**53:
            return ()
        levels = logged.astype(np.int64)
        lie_apart = np.gcd.reduce(np.diff(levels)) > 1 or 2 * len(levels) <= levels[-1] - levels[0] + 1
        return tuple(levels.tolist()) if lie_apart else ()

    def _require_fit(self, spec: EnvSpec) -> None:
        """With an environment's spaces, or a stored policy's."""
        columns, actions, parts = self._table.columns, spec.actions, spec.observed_parts
        if len(parts) > 1 or parts[0].size != len(columns.observations):
            fix = "Flatten them with a wrapper" if len(parts) > 1 else "List a column for each entry, in their order"
            raise InputError(
                f"data.columns.observations has {len(columns.observations)} column(s) of {self.name}, which do not fit "
                f"the observations ({', '.join(part.describe() for part in parts)}). {fix}."
            )
        refuse_other_order(parts[0].names, columns.observations)
        if math.prod(actions.shape) > 1:
            raise InputError(f"A table has one column of actions, and these have {math.prod(actions.shape)} entries.")
        if self._table.words and not isinstance(actions, DiscreteActions):
            self._table.refuse(np.ones(self.steps, np.bool_), columns.action, "but the actions are continuous.")
        if isinstance(actions, DiscreteActions) and actions.effects and not self._table.words:
            problem = f"but the policy's actions are words: {listed(actions.names)}. Write those."
            self._table.refuse(np.ones(self.steps, np.bool_), columns.action, problem)

    def _actions(self, spec: EnvSpec, has_env: bool) -> Array:
        table, space, column = self._table, spec.actions, self._table.columns.action
        if isinstance(space, ContinuousActions):
            if not has_env:
                # The range is only that of the policy's own log, and a new log will often go a little beyond it.
                return np.asarray(table.actions[:, None], np.float32)
            (low,), (high,) = space.low, space.high
            is_outside = np.abs(table.actions - table.actions.clip(low, high)) > BOUND_TOLERANCE * (high - low)
            table.refuse(is_outside, column, f"which is outside the actions' range, from {low:g} to {high:g}.")
            return np.asarray(table.actions.clip(low, high)[:, None], np.float32)
        assert isinstance(space, DiscreteActions), "one entry is never factored"
        if table.words:
            known = {word_key(name): number for number, name in enumerate(space.names)}
            numbers = np.array([known.get(word_key(word), -1) for word in table.words], np.int32)[table.actions]
            table.refuse(numbers < 0, column, f"which is none of the actions: {listed(space.names)}. {_OTHER_ACTION}")
            return np.asarray(numbers)
        if space.levels:
            problem = f"which is none of the actions: {listed(space.names)}. {_OTHER_ACTION}"
            table.refuse(~np.isin(table.actions, space.levels), column, problem)
            return np.searchsorted(space.levels, table.actions).astype(np.int32)
        first, last = space.starts[0], space.starts[0] + space.count - 1
        is_outside = (table.actions % 1 != 0) | (table.actions < first) | (table.actions > last)
        table.refuse(
            is_outside, column, f"but the actions are the whole numbers from {first} to {last}. {_OTHER_ACTION}"
        )
        return np.asarray(table.actions - first, np.int32)

    def _refuse_other_observations(self, spec: EnvSpec) -> None:
        """Where the environment's are not floats."""
        table, part = self._table, spec.parts[0]
        if part.dtype == "float32":
            return
        starts, sizes = (
            (part.starts, part.sizes) if part.kind == "categories" else ((0,) * part.size, (256,) * part.size)
        )
        for name, values, start, size in zip(
            table.columns.observations, table.observations.T, starts, sizes, strict=True
        ):
            is_outside = (values % 1 != 0) | (values < start) | (values >= start + size)
            table.refuse(is_outside, name, f"but its space has the whole numbers from {start} to {start + size - 1}.")


def _ranges(starts: Array, lengths: Array) -> Array:
    """The rows from each start on, end to end."""
    return np.asarray(np.arange(lengths.sum()) + (starts - (np.cumsum(lengths) - lengths)).repeat(lengths))
