"""Scores over runs: the interquartile mean and stratified bootstrap intervals (Agarwal et al., 2021)."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.evaluation.statistics import t_critical_95

RESAMPLES = 10_000

Statistic = Callable[[Sequence[Array]], Array]
"""Takes an array for each game, whose last axis is its runs."""


def mean(games: Sequence[Array]) -> Array:
    """Each game counts the same, however many runs it has."""
    return np.asarray(np.mean([scores.mean(axis=-1) for scores in games], axis=0))


def interquartile_mean(games: Sequence[Array]) -> Array:
    """The mean of all scores but the lowest and highest quarter, each rounded down."""
    scores = np.sort(np.concatenate(games, axis=-1), axis=-1)
    cut = scores.shape[-1] // 4
    return np.asarray(scores[..., cut : scores.shape[-1] - cut].mean(axis=-1))


def interval_95(games: Sequence[Array], statistic: Statistic, resamples: int = RESAMPLES) -> tuple[Array, Array]:
    """Resamples each game's runs by themselves. It is seeded, so the same scores give the same interval.

    The plain 2.5% and 97.5% percentiles are far too close together for a handful of runs. They are moved outwards by
    as much as Student's t would be (Hesterberg's expanded interval), which fades as runs are added.
    """
    rng = np.random.default_rng(0)
    resampled = statistic(
        [scores[..., rng.integers(scores.shape[-1], size=(resamples, scores.shape[-1]))] for scores in games]
    )
    runs = sum(scores.shape[-1] for scores in games)
    degrees = runs - len(games)
    tail = NormalDist().cdf(-math.sqrt(runs / degrees) * t_critical_95(degrees)) if degrees else 0
    low, high = np.quantile(resampled, [tail, 1 - tail], axis=-1)
    return low, high
