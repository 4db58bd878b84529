"""How much each feature matters to a policy.

A feature is swapped for its value in another state, and the policy's preferences move. A network also reacts to pure
noise, but in a way that it has memorised, and that changes from state to state. So the same swap is made again in a
second state, which has half of the other features changed, and only the agreement of the two moves counts. This is a
Sobol index in which an interaction of k features has the weight 2^(1 - k).
"""

from dataclasses import dataclass

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.reporting.explanation.features import Feature, as_bytes, by_entry, entries_of
from dqn_cli.reporting.explanation.probe import Probe, Response, typical_lead
from dqn_cli.reporting.explanation.states import States

MIN_ROWS, MAX_ROWS, MAX_ROWS_WITH_MEMORY = 500, 20_000, 3_000
# Features × rows × the bytes of a row, and the bytes of all rows.
MAX_WORK, MAX_BYTES = 2 * 10**8, 32_000_000
# The first keeps any feature that the policy reacts to above one that it ignores. The second ranks those that hardly
# move the choice by whether they move the expected return.
WEIGHT_OF_ANY_MOVE, WEIGHT_OF_VALUE = 0.05, 0.05


@dataclass(frozen=True)
class Importance:
    feature: Feature
    share: float
    """Those of all features add up to 1, or are all 0 if no swap changes the action."""
    changed: float
    """The share of states in which the swap changes the action."""


def importances(probe: Probe, features: list[Feature], states: States) -> list[Importance]:
    """The most important first."""
    rng, space = np.random.default_rng(0), probe.spec.actions
    rows = _rows(probe, len(features), len(states.ages), rng)
    own, ages = states.observations[rows], states.ages[rows]
    donors, others = (as_bytes(own[rng.permutation(len(own))]) for _ in range(2))
    second = own.copy()
    for feature in features:
        is_changed = rng.random(len(own)) < 0.5
        as_bytes(second)[is_changed, :, feature.place] = others[is_changed, :, feature.place]

    def respond(base: Array, feature: Feature, source: Array) -> Response:
        swapped = base.copy()
        as_bytes(swapped)[..., feature.place] = source[..., feature.place]
        return probe.respond(swapped, probe.memory_states(swapped, ages))

    before = probe.respond(own, probe.memory_states(own, ages))
    temperature, entries = typical_lead(before), entries_of(space)
    effects, ever_moves = [], False
    for feature in features:
        after = respond(own, feature, donors)
        four = before, after, respond(second, feature, as_bytes(own)), respond(second, feature, donors)
        pairs = zip(entries, by_entry(space, before.actions), by_entry(space, after.actions), strict=True)
        is_same = np.all([entry.agree(*values) for entry, *values in pairs], axis=0)
        ever_moves |= not np.array_equal(before.actions, after.actions)
        on_choice = _effect(*(probe.preferences(response, temperature) for response in four))
        effects.append((on_choice, _effect(*(response.values for response in four)), 1 - is_same.mean()))
    on_choices, on_values, changed = np.array(effects).T
    shares = _shares((1 - WEIGHT_OF_VALUE) * _shares(on_choices) + WEIGHT_OF_VALUE * _shares(on_values))
    found = map(Importance, features, (shares * ever_moves).tolist(), changed.tolist())
    return sorted(found, key=lambda each: -each.share)


def _rows(probe: Probe, features: int, available: int, rng: np.random.Generator) -> Array:
    """A state may come several times, since each time it gets other values."""
    affordable = MAX_WORK // (features * max(probe.row_bytes, 256))
    count = min(max(affordable, MIN_ROWS), MAX_ROWS, MAX_BYTES // probe.row_bytes + 2)
    if probe.has_memory:
        return np.resize(np.arange(available), min(count, MAX_ROWS_WITH_MEMORY))
    return np.resize(rng.permutation(available), count)


def _effect(before: Array, after: Array, second_before: Array, second_after: Array) -> float:
    move, second_move = np.subtract(after, before, dtype=float), np.subtract(second_after, second_before, dtype=float)
    return max(float(np.vdot(move, second_move)), 0) + WEIGHT_OF_ANY_MOVE * float(np.vdot(move, move))


def _shares(values: Array) -> Array:
    return np.asarray(values / (values.sum() or 1))
