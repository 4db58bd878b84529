"""Whether each row follows the one before, which a log without next observations takes on trust.

Rows that tell nothing about each other are no fault, since observations may be independent. A log is refused only on
evidence of another order: some other row, or another array, is what a step explains and the row below is not.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.spatial.distance import cdist

from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.endings import MIN_ALIKE, positions_in_episodes
from dqn_cli.data.names import listed
from dqn_cli.data.source import Reading
from dqn_cli.data.table import MAX_VECTOR_SIZE, Table

MAX_FEATURES, MAX_ONE_HOT, MAX_LAGS_TRIED = 48, 16, 4
MAX_PAIRS, MAX_NEIGHBOURS, PAIRS_PER_INPUT = 4_000, 1_000, 10
# Errors are shares of a feature's variance. One prediction beats another if it has at most this share of its error.
BEATS = 0.4
NEGLIGIBLE = 0.02
MIN_CORRELATION = 0.2
CLEAR_EFFECT = 0.1
# A sparse feature with fewer could match itself by chance.
MIN_EVENTS = 20
EARLIER_ROWS = 6


@dataclass(frozen=True)
class _Sample:
    """A log's first rows."""

    features: Array
    actions: Array
    rows: Array
    """Some of those that are said to lead to the row below."""

    def errors(self, rows: Array, targets: Array, with_actions: bool = True) -> Array:
        inputs = [self.features[rows], self.actions[rows]] if with_actions else [self.features[rows]]
        return _errors(np.hstack(inputs), targets)

    def effects_of_actions(self, rows: Array, targets: Array) -> Array:
        """The share of each target's error that knowing the action removes."""
        blind = self.errors(rows, targets, with_actions=False)
        return np.asarray((blind - self.errors(rows, targets)) / (blind + 1e-4))


def check_sequence(table: Table, frames: Array, actions: Array, breaks: Array, reading: Reading) -> list[str]:
    """`frames` are the table's first. Returns warnings."""
    sample = _sample(frames, actions[: len(frames)], breaks[: len(frames)], reading.spec)
    if sample is None:
        return []
    others = {
        listed([name]): table.values(column, 0, len(frames))
        for name, column in table.unknown.items()
        if table.is_per_step(column) and 0 < math.prod(table.row_shape(column)) <= MAX_VECTOR_SIZE
        if not column.dtype.hasobject
    }
    labels = {name: values.ravel() for name, values in others.items() if values.size == len(frames)}
    # In images and in an emulator's memory, some bytes flicker.
    is_bytes = any(part.kind == "image" or part.dtype == "uint8" for part in reading.spec.observed_parts)
    problem = f"In {table.name} a row does not follow the one before"
    for description, successors in _other_orders(sample, labels):
        if _is_better_order(sample, successors, needs_most=is_bytes):
            raise InputError(
                f"{problem}, but {description}, as if several sites or environments took turns. Sort the rows by "
                "episode and then by time, or add an array episode_id or next_observations."
            )
    for name, values in labels.items():
        if _marks_resets(sample, values, breaks[: len(frames)]):
            raise InputError(
                f"{table.name}: {name} seems to mark ends of episodes that no other array has, and dqn does not know "
                "that name. Call it timeouts, episode_ends or episode_id, or remove it."
            )
    if not _are_unrelated(sample):
        return []
    for name, values in others.items():
        if _is_where_steps_led(sample, values, frames, reading.spec):
            raise InputError(f"{problem}, and {name} seems to hold where each step led. Call it next_observations.")
    if _follow_in_the_environment(reading):
        raise InputError(f"{problem}, though the environment's steps do. Put them in order, or add next_observations.")
    if reading.trial.episodes:
        return []
    return [f"No row of {table.name} tells anything about the next. If they were shuffled, add next_observations."]


def _sample(frames: Array, actions: Array, breaks: Array, spec: EnvSpec) -> _Sample | None:
    """None if there is too little to judge by."""
    values = np.hstack([part.reshape(len(frames), -1) for part in spec.split(frames)[: len(spec.observed_parts)]])
    varying = np.flatnonzero(values.min(axis=0) < values.max(axis=0))
    features = _standardized(values[:, _spread(varying, MAX_FEATURES)])
    if isinstance(spec.actions, DiscreteActions) and spec.actions.count <= MAX_ONE_HOT:
        actions = np.eye(spec.actions.count)[actions]
    actions = _standardized(actions.reshape(len(actions), -1)[:, :MAX_ONE_HOT])
    rows = _spread(np.flatnonzero(~breaks[:-1]), MAX_PAIRS)
    is_enough = len(rows) >= PAIRS_PER_INPUT * (features.shape[1] + actions.shape[1] + EARLIER_ROWS)
    return _Sample(features, actions, rows) if is_enough and features.shape[1] else None


def _other_orders(sample: _Sample, labels: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    """Each in words, and as the row that would follow each row. The number of rows stands for none."""
    count = len(sample.features)
    for name, values in labels.items():
        order = np.argsort(values, kind="stable")
        is_same = values[order[1:]] == values[order[:-1]]
        if is_same.mean() > 0.5 and (values[1:] != values[:-1]).mean() > 0.5:
            successors = np.full(count, count)
            successors[order[:-1][is_same]] = order[1:][is_same]
            yield f"the last one with the same {name}", successors
    power = np.abs(fft.rfft(sample.features.astype(np.float32), 2 * count, axis=0)) ** 2
    correlations = fft.irfft(power, axis=0)[1 : count // 4] / count
    gains, lags = correlations.max(axis=0) - correlations[0], correlations.argmax(axis=0) + 1
    is_promising = (gains > NEGLIGIBLE / 2) & (correlations.max(axis=0) > MIN_CORRELATION)
    promising = [feature for feature in np.argsort(-gains) if is_promising[feature]]
    for lag in list(dict.fromkeys(lags[promising].tolist()))[:MAX_LAGS_TRIED]:
        yield f"the one {lag:,} rows before", np.minimum(np.arange(count) + lag, count)


def _is_better_order(sample: _Sample, successors: Array, needs_most: bool) -> bool:
    features = sample.features
    rows = sample.rows[(successors[sample.rows] < len(features)) & (sample.rows >= EARLIER_ROWS)]
    if len(rows) < len(sample.rows) / 2:
        return False
    below, theirs = features[rows + 1], features[successors[rows]]
    effects_below, effects = sample.effects_of_actions(rows, below), sample.effects_of_actions(rows, theirs)
    if effects_below.max() > max(effects.max(), CLEAR_EFFECT):
        return False
    # The row below gets every chance: a function that is not linear, and the rows before, which explain oscillations.
    inputs = np.hstack([features[rows], sample.actions[rows]])
    errors_below, errors = _errors(inputs, below), _errors(inputs, theirs)
    is_better = (errors < BEATS * errors_below) & ((theirs**4).mean(axis=0) < len(rows) / MIN_EVENTS)
    if not is_better.any():
        return False
    errors_below = np.minimum(errors_below, _errors_by_neighbours(inputs, below))
    earlier = np.arange(1, min(int(np.median(successors[rows] - rows)) - 1, EARLIER_ROWS + 1))
    for feature in np.flatnonzero(is_better):
        with_history = np.hstack([inputs, features[rows[:, None] - earlier, feature]])
        errors_below[feature] = min(errors_below[feature], _errors(with_history, below[:, [feature]])[0])
    is_better &= (errors < BEATS * errors_below) & (errors_below > NEGLIGIBLE)
    # A season also makes a row like a later one. But no action moves a season, and it does not wander off.
    is_moved = effects > 2 * effects_below + CLEAR_EFFECT
    is_better &= is_moved | ((errors_below > BEATS) & _wanders(features, rows, successors))
    return bool(is_better.mean() > 0.5 if needs_most else is_better.any())


def _wanders(features: Array, rows: Array, successors: Array) -> Array:
    """Whether each feature has many values, and moves on by as much as they vary."""
    count, changes = len(features), [np.zeros(features.shape[1])]
    successors = np.append(successors, count)
    while (is_there := successors[rows] < count).mean() > 0.25:
        changes.append(np.square(features[successors[rows[is_there]]] - features[rows[is_there]]).mean(axis=0))
        successors = successors[successors]
    values = np.array([len(np.unique(feature)) for feature in features[rows].T])
    return np.asarray((np.max(changes, axis=0) > 1 / 2) & (values > MIN_EVENTS))


def _marks_resets(sample: _Sample, values: Array, breaks: Array) -> bool:
    """Whether its flags, new ids or fresh counts fall as a time limit's would, and most features jump there."""
    if values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all():
        flags = values == (values.mean() < 0.5)
        candidates = [flags, np.append(flags[1:], False)]
    else:
        changes = np.append(values[1:] != values[:-1], False)
        is_id = changes.sum() + 1 == len(np.unique(values))
        is_counter = values.dtype.kind in "iuf" and (np.diff(values) == 1).mean() > 0.5
        candidates = [changes] if is_id else [np.append(values[1:] <= values[:-1], False)] if is_counter else []
    features, inputs = sample.features, np.hstack([sample.features, sample.actions, np.ones((len(values), 1))])
    for marks in candidates:
        extra, usual = np.flatnonzero((marks & ~breaks)[:-1]), sample.rows[~marks[sample.rows]]
        lengths = positions_in_episodes(marks | breaks) + 1
        fits = marks[:-1][breaks[:-1]].all() or (lengths[extra] == lengths.max()).all()
        if fits and len(extra) >= MIN_ALIKE and len(usual) > len(sample.rows) / 2:
            weights = np.linalg.lstsq(inputs[usual], features[usual + 1])[0]
            at_marks, elsewhere = (np.abs(features[rows + 1] - inputs[rows] @ weights) for rows in (extra, usual))
            if (np.median(at_marks, axis=0) > 2 * np.quantile(elsewhere, 0.9, axis=0) + 0.01).mean() > 0.5:
                return True
    return False


def _are_unrelated(sample: _Sample) -> bool:
    """Whether a row explains no more of the next than it does of a row that is picked at random."""
    rows, targets = sample.rows, sample.features[sample.rows + 1]
    by_chance = sample.errors(rows, np.random.default_rng(0).permutation(targets))
    margin = (12 + 2 * sample.features.shape[1] + 2 * sample.actions.shape[1]) / len(rows)
    return bool((sample.errors(rows, targets) > by_chance - margin).all())


def _is_where_steps_led(sample: _Sample, values: Array, frames: Array, spec: EnvSpec) -> bool:
    if values.dtype.kind not in "biuf" or values[0].size not in [part.size for part in spec.observed_parts]:
        return False
    targets = _standardized(np.nan_to_num(values.reshape(len(frames), -1)))[sample.rows]
    is_explained = targets.size > 0 and sample.errors(sample.rows, targets).mean() < BEATS
    return is_explained and sample.effects_of_actions(sample.rows, targets).max() > CLEAR_EFFECT


def _follow_in_the_environment(reading: Reading) -> bool:
    """Whether a row and its action explain most features of the next in random play."""
    if not (episodes := reading.trial.episodes):
        return False
    frames = np.concatenate([episode.frames[:-1] for episode in episodes])
    actions = np.concatenate([episode.actions for episode in episodes])
    breaks = np.isin(np.arange(len(actions)) + 1, np.cumsum([len(episode.actions) for episode in episodes]))
    sample = _sample(frames, actions, breaks, reading.spec)
    return sample is not None and bool(np.median(sample.errors(sample.rows, sample.features[sample.rows + 1])) < BEATS)


def _standardized(values: Array) -> Array:
    """With its tails cut off, so that no few rows decide anything. Constant columns are left out."""
    values = values.astype(np.float64)
    if values.size:
        values = values.clip(*np.quantile(values, [0.005, 0.995], axis=0))
        values = values[:, values.min(axis=0) < values.max(axis=0)]
    return np.asarray((values - values.mean(axis=0)) / values.std(axis=0))


def _errors(inputs: Array, targets: Array) -> Array:
    """The mean squared error, for each column of `targets`, of the best linear prediction."""
    inputs = np.hstack([inputs, np.ones((len(inputs), 1))])
    return np.asarray(np.square(targets - inputs @ np.linalg.lstsq(inputs, targets)[0]).mean(axis=0))


def _errors_by_neighbours(inputs: Array, targets: Array) -> Array:
    """The same, of a prediction from the nearest other row. That has the noise of both, so it is halved."""
    asked = _spread(np.arange(len(inputs)), MAX_NEIGHBOURS)
    distances = cdist(inputs[asked], inputs, "sqeuclidean")
    # Rows close in time share too much.
    distances[np.abs(asked[:, None] - np.arange(len(inputs))) < len(inputs) / 20] = np.inf
    return np.asarray(np.square(targets[asked] - targets[distances.argmin(axis=1)]).mean(axis=0) / 2)


def _spread(numbers: Array, most: int) -> Array:
    """Not evenly spaced, which could pick the same site every time."""
    return np.sort(np.random.default_rng(0).permutation(numbers)[:most])
