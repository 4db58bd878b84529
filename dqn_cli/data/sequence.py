"""Whether each row follows the one before, which a log without next observations takes on trust.

Rows that tell nothing about each other are no fault, since observations may be independent. A log is refused only on
evidence of another order: some other row, or another array, is what a step explains and the row below is not.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.spatial.distance import cdist

from dqn_cli.core.experience import Array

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
class Sample:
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


def sample_of(values: Array, actions: Array, choices: int | None, breaks: Array) -> Sample | None:
    """`choices` is the number of actions, if they are discrete. None if there is too little to judge by."""
    varying = np.flatnonzero(values.min(axis=0) < values.max(axis=0))
    features = standardized(values[:, _spread(varying, MAX_FEATURES)])
    if choices and choices <= MAX_ONE_HOT:
        actions = np.eye(choices)[actions]
    actions = standardized(actions.reshape(len(actions), -1)[:, :MAX_ONE_HOT])
    rows = _spread(np.flatnonzero(~breaks[:-1]), MAX_PAIRS)
    is_enough = len(rows) >= PAIRS_PER_INPUT * (features.shape[1] + actions.shape[1] + EARLIER_ROWS)
    return Sample(features, actions, rows) if is_enough and features.shape[1] else None


def better_order(sample: Sample, labels: dict[str, Array], needs_most: bool) -> str | None:
    """In words: the earlier row that a row follows, if there is evidence that it is not the one before."""
    orders = _other_orders(sample, labels)
    return next((words for words, successors in orders if _is_better_order(sample, successors, needs_most)), None)


def _other_orders(sample: Sample, labels: dict[str, Array]) -> Iterator[tuple[str, Array]]:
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


def _is_better_order(sample: Sample, successors: Array, needs_most: bool) -> bool:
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


def are_unrelated(sample: Sample) -> bool:
    """Whether a row explains no more of the next than it does of a row that is picked at random."""
    rows, targets = sample.rows, sample.features[sample.rows + 1]
    by_chance = sample.errors(rows, np.random.default_rng(0).permutation(targets))
    margin = (12 + 2 * sample.features.shape[1] + 2 * sample.actions.shape[1]) / len(rows)
    return bool((sample.errors(rows, targets) > by_chance - margin).all())


def standardized(values: Array) -> Array:
    """With its tails cut off, so that no few rows decide anything. Constant columns are left out."""
    values = values.astype(np.float64)
    if values.size:
        values = values.clip(*np.quantile(values, [0.005, 0.995], axis=0))
        values = values[:, values.min(axis=0) < values.max(axis=0)]
    return np.asarray((values - values.mean(axis=0)) / values.std(axis=0))


def unexplained_shares(inputs: Array, targets: Array) -> Array:
    """Of the variance of each column of `targets` that varies: what neither a line nor the nearest row predicts."""
    rows = _spread(np.arange(len(inputs)), MAX_PAIRS)
    inputs, targets = standardized(inputs[rows]), standardized(targets[rows])
    return np.asarray(np.minimum(_errors(inputs, targets), _errors_by_neighbours(inputs, targets)))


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
