"""The logged steps as the policy would go on from them: from the logged action to the policy's next one."""

from dataclasses import dataclass

import numpy as np

from dqn_cli.agent.exploration import Greedy
from dqn_cli.core.actions import Actions, ContinuousActions, DiscreteActions
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.evaluation.estimation.steps import Steps
from dqn_cli.networks.inputs import MAX_DEVIATIONS

# Continuous actions count as the same within this share of their range.
NEAR = 0.1
ROWS_AT_ONCE = 4_096


@dataclass(frozen=True)
class Transitions:
    """The first three arrays have an input for each step: a state and an action, as standardised numbers.

    With a time limit, the first column is the time.
    """

    logged: Array
    """With the logged action."""
    chosen: Array
    """With the policy's action."""
    after: Array
    """The next state, with the policy's action there."""
    choices: Array
    """The policy's action."""
    agrees: Array
    """Whether the log took that action."""


def transitions_of(steps: Steps, spec: EnvSpec, greedy: Greedy) -> Transitions:
    # Nothing follows the end of an episode, and its final observation may allow no action.
    next_rows = steps.rows + ~steps.ends
    rows = np.union1d(steps.rows, next_rows)
    observations = steps.observations(rows, spec.frame_stack)
    choices = np.concatenate([greedy(observations[at : at + ROWS_AT_ONCE]) for at in range(0, len(rows), ROWS_AT_ONCE)])
    states = _standardized(_state_columns(observations, spec))
    if steps.time_limit:
        states = np.hstack([steps.ages[rows, None] / steps.time_limit * 2 - 1, states])
    now, then = np.searchsorted(rows, steps.rows), np.searchsorted(rows, next_rows)
    chosen = np.hstack([states, action_columns(choices, spec.actions)], dtype=np.float32)
    logged = np.hstack([states[now], action_columns(steps.actions, spec.actions)], dtype=np.float32)
    return Transitions(logged, chosen[now], chosen[then], choices[now], are_alike(choices[now], steps.actions, spec))


def are_alike(actions: Array, others: Array, spec: EnvSpec) -> Array:
    space = spec.actions
    tolerance = NEAR * np.subtract(space.high, space.low) if isinstance(space, ContinuousActions) else 0
    return np.asarray((np.abs(actions - others) <= tolerance).reshape(len(actions), -1).all(axis=1))


def _state_columns(observations: Array, spec: EnvSpec) -> Array:
    columns = []
    for part, stacks in zip(spec.observed_parts, spec.split(observations), strict=False):
        values = stacks.reshape(len(stacks), -1)
        if part.kind == "categories":
            columns += [entry[:, None] == np.unique(entry) for entry in values.T]
        else:
            columns.append(values)
    return np.hstack(columns, dtype=np.float32)


def _standardized(columns: Array) -> Array:
    """Flags stay as they are, or a rare one would outweigh all else."""
    is_flag = np.isin(columns, (0, 1)).all(axis=0)
    inner = columns.clip(*np.quantile(columns, [0.001, 0.999], axis=0))
    middle, spread = inner.mean(axis=0, dtype=np.float64), inner.std(axis=0, dtype=np.float64)
    spread = np.where(spread > 0, spread, np.abs(columns - middle).max(axis=0))
    scaled = ((columns - middle) / np.where(spread > 0, spread, 1)).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    return np.where(is_flag, columns, scaled).astype(np.float32)


def action_columns(actions: Array, space: Actions) -> Array:
    if isinstance(space, ContinuousActions):
        low, high = np.array([space.low, space.high])
        return np.asarray((2 * actions - low - high) / np.where(high > low, high - low, 1))
    entries = np.unravel_index(actions, space.sizes) if isinstance(space, DiscreteActions) else actions.T
    return np.hstack([entry[:, None] == np.arange(size) for entry, size in zip(entries, space.sizes, strict=True)])
