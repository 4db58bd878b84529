"""Scores over runs: the aggregates of Agarwal et al. (2021), and their 95% intervals."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy.special import betaincinv

from dqn_cli.core.experience import Array
from dqn_cli.evaluation.intervals import ROUNDING, t_critical_95, unseen_share

RESAMPLES = 10_000
# The range of five runs holds their median 94% of the time, and nothing made of fewer is sure to hold it 90%.
ENOUGH_SEEDS = 5
ENOUGH_RUNS_IN_ALL = 15
TOO_FEW_RUNS = (
    f"there are too few seeds. An interval needs {ENOUGH_SEEDS} in each environment, "
    f"or 2 in each and {ENOUGH_RUNS_IN_ALL} runs in all"
)
TOO_FEW_FOR_A_MEDIAN = f"there are too few seeds. A median needs {ENOUGH_SEEDS} in each environment"
REPEATED_SEED = "a seed is repeated, so the runs are not independent"
TIED = "the runs that decide it scored the same, which does not rule out a rare other score"

Statistic = Callable[[Sequence[Array]], Array]
"""Takes an array for each environment, whose last axis is its runs."""


@dataclass(frozen=True)
class Estimate:
    value: float
    ci95: tuple[float, float] | None
    why_none: str | None = None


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


def has_enough_runs(games: Sequence[Array]) -> bool:
    counts: list[int] = [scores.shape[-1] for scores in games]
    return min(counts) >= (2 if sum(counts) >= ENOUGH_RUNS_IN_ALL else ENOUGH_SEEDS)


def estimate(
    games: Sequence[Array], statistic: Statistic, failures: Sequence[float | None] = (), resamples: int = RESAMPLES
) -> Estimate:
    """`failures` are what a run that learnt nothing would score in each environment, where that is known."""
    value, is_pooled = float(statistic(games)), len(games) > 1
    if not has_enough_runs(games):
        return Estimate(value, None, TOO_FEW_RUNS)
    if statistic is mean:
        low, high = _beyond_extremes(games, mean, mean_interval_95(games))
    elif statistic is median and is_pooled:
        if min(map(len, games)) < ENOUGH_SEEDS:
            return Estimate(value, None, TOO_FEW_FOR_A_MEDIAN)
        # A median of noisy means is biased, which a bootstrap does not show. That of their intervals' ends does.
        low, high = np.median([_beyond_extremes([each], mean, mean_interval_95([each])) for each in games], axis=0)
    elif statistic in (median, interquartile_mean):
        low, high = map(float, interval_95(games, statistic, resamples))
    else:
        low, high = _beyond_extremes(games, statistic, interval_95(games, statistic, resamples))
    if high - low <= ROUNDING * abs(value):
        return Estimate(value, None, TIED)
    # In one environment, a few failures move neither the median nor the IQM.
    if any(each is not None for each in failures) and (is_pooled or statistic is mean):
        low = min(low, _with_unseen_failures(games, statistic, failures, resamples))
    return Estimate(value, (float(min(low, value)), float(max(high, value))))


def interval_95(games: Sequence[Array], statistic: Statistic, resamples: int = RESAMPLES) -> tuple[Array, Array]:
    """Resamples each environment's runs by themselves. It is seeded, so the same scores give the same interval."""
    rng = np.random.default_rng(0)
    draws = [scores[..., rng.integers(scores.shape[-1], size=(resamples, scores.shape[-1]))] for scores in games]
    runs = sum(scores.shape[-1] for scores in games)
    degrees = runs - len(games)
    # The plain 2.5% and 97.5% percentiles are far too close together for a handful of runs. They are moved outwards by
    # as much as Student's t would be (Hesterberg's expanded interval), which fades as runs are added.
    reach = math.sqrt(runs / degrees) * t_critical_95(degrees)
    ends, tail = [], NormalDist().cdf(-reach)
    is_pooled = len(games) > 1
    for each in (statistic, _middle_half) if is_pooled and statistic is interquartile_mean else (statistic,):
        resampled = each(draws)
        ends += list(np.quantile(resampled, [tail, 1 - tail], axis=-1))
        if is_pooled:
            # With two or three runs in each environment, no resample lies as far out as those percentiles should.
            ends += [each(games) + sign * reach * resampled.std(axis=-1) for sign in (-1, 1)]
    return np.min(ends, axis=0), np.max(ends, axis=0)


def mean_interval_95(games: Sequence[Array]) -> tuple[float, float]:
    """Student's t interval, with the end on the side of the longer tail moved out as Willink (2005) corrects for skew.

    A bootstrap never leaves the range of the scores, and on skewed ones a handful of runs often all miss the mean on
    the same side. The other end is not moved in, as the correction would, because the skew of a few runs is noisy.
    """
    centre = float(mean(games))
    # In units of the widest range, so that no power overflows or vanishes.
    unit = float(max(map(np.ptp, games)))
    if not unit:
        return centre, centre
    variance = third_cumulant = welch = 0.0
    for scores in (scores for scores in games if len(scores) > 1):
        runs, deviations = len(scores), (scores - scores.mean()) / unit
        of_mean = (deviations**2).sum() / (runs * (runs - 1))
        variance, welch = variance + of_mean, welch + of_mean**2 / (runs - 1)
        if runs > 2:
            third_cumulant += (deviations**3).sum() / (runs * (runs - 1) * (runs - 2))
    t, skew = t_critical_95(variance**2 / welch), third_cumulant / variance**1.5 / 6

    def corrected(quantile: float) -> float:
        # Willink's (root - 1) / (2 * skew), in a form that also holds for a skew of 0.
        root = math.cbrt(1 + 6 * skew * (quantile - skew))
        return float(3 * (quantile - skew) / (root**2 + root + 1))

    standard_error = unit * math.sqrt(variance) / len(games)
    return centre - max(t, corrected(t)) * standard_error, centre + max(t, -corrected(-t)) * standard_error


def probability_of_improvement(games: Sequence[Array], baseline: Sequence[Array]) -> Estimate:
    """The chance that a run beats one of the baseline's, in an environment drawn at random. A tie counts half."""
    pairs = list(zip(games, baseline, strict=True))
    chance = np.mean([np.mean((np.sign(ours[:, None] - theirs) + 1) / 2) for ours, theirs in pairs])
    # It varies no more than a share of as many trials as the smaller group has runs (Birnbaum and Klose, 1957).
    low, high = share_interval_95(chance, [min(len(ours), len(theirs)) for ours, theirs in pairs])
    return Estimate(float(chance), (float(low), float(high)))


def share_interval_95(share: Array, trials: Sequence[int]) -> tuple[Array, Array]:
    """Clopper and Pearson's interval, for the mean of several shares with these numbers of trials."""
    count = len(trials) ** 2 / sum(1 / each for each in trials)
    wins, losses = count * share, count * (1 - share)
    low, high = betaincinv(wins, losses + 1, 0.025), betaincinv(wins + 1, losses, 0.975)
    return np.where(wins > 0, low, 0.0), np.where(losses > 0, high, 1.0)


def _beyond_extremes(
    games: Sequence[Array], statistic: Statistic, ends: Iterable[float | Array]
) -> tuple[float, float]:
    """Moves each end out by as much as one more run at an environment's extreme could move the statistic."""
    with_one_more = [
        statistic([*games[:index], np.append(scores, extreme), *games[index + 1 :]])
        for index, scores in enumerate(games)
        for extreme in (scores.min(), scores.max())
    ]
    shifts = np.array(with_one_more) - statistic(games)
    low, high = ends
    return float(low + shifts.min()), float(high + shifts.max())


def _with_unseen_failures(
    games: Sequence[Array], statistic: Statistic, failures: Sequence[float | None], resamples: int
) -> float:
    """A lower end that allows for failures which were too rare for these runs to be sure to show them."""
    runs, rng = sum(map(len, games)), np.random.default_rng(0)
    pairs = [(each, each.min() if worst is None else worst) for each, worst in zip(games, failures, strict=True)]
    if statistic in (mean, median):
        return float(statistic([each - unseen_share(runs) * (each - worst) for each, worst in pairs]))
    # Each resample has one failure on average.
    draws = [
        np.where(rng.random(shape := (resamples, len(each))) < 1 / runs, worst, rng.choice(each, shape))
        for each, worst in pairs
    ]
    return float(np.quantile(statistic(draws), 0.025))


def _middle_half(games: Sequence[Array]) -> Array:
    """The IQM with no rounding of its quarters. Where environments differ much, the rounding biases it."""
    scores = np.sort(np.concatenate(games, axis=-1), axis=-1)
    return np.asarray(scores @ np.diff(np.linspace(-0.5, 1.5, scores.shape[-1] + 1).clip(0, 1)))
