"""An interval of `dqn compare` holds the true value nine times in ten, or there is none and the reason."""

import numpy as np
import pytest
from made_up_runs import write_runs
from scipy.stats import binom

from dqn_cli.experiments.analysis.statistics import (
    estimate,
    interquartile_mean,
    mean,
    median,
    probability_of_improvement,
)
from dqn_cli.runs.levels import Levels, Score


def group_in(dqn, *folders):
    return dqn("compare", *folders, "--json").json["groups"][-1]


@pytest.mark.parametrize(
    ("scores", "reason"), [([1, 2], "too few seeds"), ([1, 2, 4], "too few seeds"), ([500] * 5, "the same")]
)
def test_too_few_seeds_and_equal_scores_give_no_interval_and_the_reason(dqn, scores, reason):
    write_runs("a", scores)
    group = group_in(dqn, "a")
    assert [group[key] for key in ("ci95", "mean_ci95", "median_ci95")] == [None] * 3
    assert group["environments"]["CartPole-v1"]["mean_ci95"] is None
    assert reason in group["no_interval"]["iqm"] and reason in dqn("compare", "a").out


def test_copies_of_a_run_do_not_narrow_an_interval(dqn):
    for copy in "abc":
        write_runs(f"runs/{copy}", [1, 2])
    group = group_in(dqn, "runs")
    assert group["ci95"] is None and "repeated" in group["no_interval"]["iqm"]


def test_the_mean_allows_for_failures_that_no_run_had(dqn):
    write_runs("a", [498, 499, 500, 501, 502], levels=Levels(random=Score(mean=0)))
    # If 45% of runs failed, five would all succeed one time in twenty.
    assert group_in(dqn, "a")["mean_ci95"][0] == pytest.approx(500 * 0.05 ** (1 / 5))


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_probability_of_improvement_holds_any_success_rate(seeds):
    runs = ([np.arange(seeds) < successes] for successes in range(seeds + 1))
    low, high = np.array([probability_of_improvement(each, [np.full(seeds, 0.5)]).ci95 for each in runs]).T
    for rate in np.linspace(0.5, 0.98, 49):
        assert binom.pmf(range(seeds + 1), seeds, rate)[(low <= rate) & (rate <= high)].sum() > 0.9


@pytest.mark.parametrize(
    ("games", "seeds", "statistic"), [(1, 5, mean), (5, 3, mean), (5, 3, interquartile_mean), (3, 5, median)]
)
def test_aggregates_hold_the_truth_when_one_run_in_five_fails(games, seeds, statistic):
    rng = np.random.default_rng(0)

    def draw(count):
        return [2**game * (rng.normal(size=count) + 10 * (rng.random(count) < 0.8)) for game in range(games)]

    truth = statistic(draw(50_000))
    low, high = np.array([estimate(draw(seeds), statistic, [0] * games, 300).ci95 for _ in range(200)]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
