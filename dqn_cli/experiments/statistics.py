"""Scores over runs: the aggregates of Agarwal et al. (2021), and their 95% intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy.special import stdtrit

from dqn_cli.core.experience import Array

RESAMPLES = 10_000

Statistic = Callable[[Sequence[Array]], Array]
"""Takes an array for each environment, whose last axis is its runs."""


@dataclass(frozen=True)
class Estimate:
    value: float
    ci95: tuple[float, float]
    has_interval: bool
    """With one run in each environment, nothing shows how far runs differ."""


def mean(games: Sequence[Array]) -> Array:
    """Each environment counts the same, however many runs it has."""
    return np.asarray(np.mean([scores.mean(axis=-1) for scores in games], axis=0))


def median(games: Sequence[Array]) -> Array:
    """The median of the environments' means. For one environment, where that is the mean, the median of its runs."""
    if len(games) == 1:
        return np.asarray(np.median(games[0], axis=-1))
    return np.asarray(np.median([scores.mean(axis=-1) for scores in games], axis=0))


def interquartile_mean(games: Sequence[Array]) -> Array:
    """The mean of all scores but the lowest and highest quarter, each rounded down."""
    scores = np.sort(np.concatenate(games, axis=-1), axis=-1)
    cut = scores.shape[-1] // 4
    return np.asarray(scores[..., cut : scores.shape[-1] - cut].mean(axis=-1))


def estimate(games: Sequence[Array], statistic: Statistic) -> Estimate:
    low, high = mean_interval_95(games) if statistic is mean else interval_95(games, statistic)
    return Estimate(float(statistic(games)), (float(low), float(high)), any(len(scores) > 1 for scores in games))


def interval_95(games: Sequence[Array], statistic: Statistic, resamples: int = RESAMPLES) -> tuple[Array, Array]:
    """Resamples each environment's runs by themselves. It is seeded, so the same scores give the same interval."""
    rng = np.random.default_rng(0)
    resampled = statistic(
        [scores[..., rng.integers(scores.shape[-1], size=(resamples, scores.shape[-1]))] for scores in games]
    )
    return _expanded_percentiles(resampled, games)


def mean_interval_95(games: Sequence[Array]) -> tuple[Array, Array]:
    """Student's t interval, with the end on the side of the longer tail moved out as Willink (2005) corrects for skew.

    A bootstrap never leaves the range of the scores, and on skewed ones a handful of runs often all miss the mean on
    the same side. The other end is not moved in, as the correction would, because the skew of a few runs is noisy.
    """
    centre = mean(games)
    # In units of the widest range, so that no power overflows or vanishes.
    unit = np.max([np.ptp(scores, axis=-1) for scores in games], axis=0)
    if not unit.any():
        return centre, centre
    variance = third_cumulant = welch = np.zeros_like(centre)
    for scores in (scores for scores in games if scores.shape[-1] > 1):
        runs, deviations = scores.shape[-1], (scores - scores.mean(axis=-1, keepdims=True)) / unit[..., None]
        of_mean = (deviations**2).sum(axis=-1) / (runs * (runs - 1))
        variance, welch = variance + of_mean, welch + of_mean**2 / (runs - 1)
        if runs > 2:
            third_cumulant = third_cumulant + (deviations**3).sum(axis=-1) / (runs * (runs - 1) * (runs - 2))
    t, skew = stdtrit(variance**2 / welch, 0.975), third_cumulant / variance**1.5 / 6

    def corrected(quantile: Array) -> Array:
        # Willink's (root - 1) / (2 * skew), in a form that also holds for a skew of 0.
        root = np.cbrt(1 + 6 * skew * (quantile - skew))
        return np.asarray(3 * (quantile - skew) / (root**2 + root + 1))

    standard_error = unit * np.sqrt(variance) / len(games)
    below, above = np.maximum(t, corrected(t)), np.maximum(t, -corrected(-t))
    return centre - below * standard_error, centre + above * standard_error


def probability_of_improvement(games: Sequence[Array], baseline: Sequence[Array]) -> Estimate:
    """The chance that a run beats one of the baseline's, in an environment drawn at random. A tie counts half."""
    rng = np.random.default_rng(0)
    chances, resampled = [], []
    for ours, theirs in zip(games, baseline, strict=True):
        wins = (np.sign(ours[:, None] - theirs) + 1) / 2
        # How often each run is drawn, which takes far less memory than every resampled pair.
        rows, columns = (rng.multinomial(runs, np.full(runs, 1 / runs), RESAMPLES) for runs in wins.shape)
        chances.append(wins.mean())
        resampled.append((rows @ wins * columns).sum(axis=1) / wins.size)
    both = [*games, *baseline]
    low, high = _expanded_percentiles(np.mean(resampled, axis=0), both)
    return Estimate(float(np.mean(chances)), (float(low), float(high)), any(len(scores) > 1 for scores in both))


def share_above(games: Sequence[Array], thresholds: Array) -> Array:
    """The performance profile: the share of runs above each threshold. Each environment counts the same."""
    return mean([scores > thresholds[:, None] for scores in games])


def _expanded_percentiles(resampled: Array, games: Sequence[Array]) -> tuple[Array, Array]:
    """The plain 2.5% and 97.5% percentiles are far too close together for a handful of runs. They are moved outwards
    by as much as Student's t would be (Hesterberg's expanded interval), which fades as runs are added.
    """
    runs = sum(scores.shape[-1] for scores in games)
    degrees = runs - len(games)
    tail = NormalDist().cdf(-math.sqrt(runs / degrees) * stdtrit(degrees, 0.975)) if degrees else 0
    low, high = np.quantile(resampled, [tail, 1 - tail], axis=-1)
    return low, high
