import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import names
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import names_in, write_runs

from dqn_cli.experiments.analysis.statistics import (
    interquartile_mean,
    interval_95,
    mean,
    mean_interval_95,
    median,
    probability_of_improvement,
)
from dqn_cli.experiments.output import plots


def games(*scores):
    return [np.array(each, float) for each in scores]


def test_the_statistics_by_hand():
    assert interquartile_mean(games([100, 1, 2, 3, 4, 5, 6, -50])) == 3.5
    assert interquartile_mean(games([0, 1, 2], [6, 100])) == 3
    assert interquartile_mean(games([1, 2, 6])) == 3
    assert mean(games([0, 1, 2], [6, 100])) == 27
    assert median(games([0, 1, 8], [6, 100], [-9])) == 3
    assert median(games([0, 1, 8])) == 1


def test_the_probability_of_improvement_by_hand():
    # Of the six pairs in the first game, three are won and one is tied. The second game is lost.
    assert probability_of_improvement(games([1, 5], [0]), games([1, 2, 3], [9])).value == pytest.approx(3.5 / 6 / 2)
    # Clopper and Pearson's interval for 10 successes in 20 trials.
    chance = probability_of_improvement(games([0, 1] * 10), games([0.5] * 20))
    assert chance.ci95 == pytest.approx((0.272, 0.728), abs=1e-3)


def test_the_means_interval_is_students_and_reaches_further_on_the_side_of_an_outlier():
    assert mean_interval_95(games([1, 2, 3, 4, 5])) == pytest.approx((3 - 1.9632, 3 + 1.9632), abs=1e-4)
    # The mean and its standard error are 1, and t is 2.776. The skew's term is 1/6, so the far end is at
    # 1 + 3 * (1 + cbrt(2.776 + 1/6 - 1)).
    assert mean_interval_95(games([0, 0, 0, 0, 5])) == pytest.approx((-1.776, 7.744), abs=1e-3)
    assert mean_interval_95(games([0, 0, 0, 0, -5e-300])) == pytest.approx((-7.744e-300, 1.776e-300), rel=1e-3, abs=0)
    assert mean_interval_95(games([2, 2], [4])) == (3, 3)


def test_an_interval_by_hand():
    # The resampled mean is Binomial(20, 1/2) / 20. The tail is 1.6%, and P(X <= 4) = 0.6% < 1.6% < P(X <= 5) = 2.1%.
    assert interval_95(games([0, 1] * 10), mean) == (0.25, 0.75)


def test_runs_are_resampled_within_their_game():
    assert interval_95(games([0] * 5, [10] * 5), mean) == (5, 5)


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=9))
def test_an_interval_holds_its_estimate_and_lies_within_the_scores(scores):
    low, high = interval_95(games(scores), interquartile_mean, resamples=500)
    slack = 1e-6
    assert min(scores) - slack <= low <= interquartile_mean(games(scores)) + slack <= high + 2 * slack
    assert high <= max(scores) + slack


@pytest.mark.parametrize(
    ("count", "statistic", "least"), [(1, interquartile_mean, 0.91), (1, mean, 0.88), (4, interquartile_mean, 0.92)]
)
def test_with_five_seeds_the_intervals_cover_the_true_value_about_as_often_as_they_should(count, statistic, least):
    # By symmetry the true mean and IQM are 0.
    rng, centres = np.random.default_rng(0), np.linspace(-1, 1, count) * (count > 1)
    low, high = interval_95([rng.normal(centre, 1, (500, 5)) for centre in centres], statistic, resamples=1000)
    assert least < np.mean((low <= 0) & (high >= 0)) < 0.98


def test_runs_are_grouped_by_what_differs_and_judged_by_their_closing_evaluation(dqn):
    write_runs("a", [1, 2, 3, 4, 100], "checkpoint.keep=1")
    write_runs("b", [5] * 5, "learner.n_step=1")
    outcome = dqn("compare", "a", "b", "a/0", "--json", "--csv", "table.csv")
    first, second = outcome.json["groups"]
    assert (first["name"], first["runs"], first["mean"], first["iqm"], first["ci95"]) == (
        "learner.n_step=3",
        5,
        22,
        3,
        [1, 100],
    )
    assert (second["name"], second["ci95"], outcome.err) == ("learner.n_step=1", None, "")
    with Path("table.csv").open() as file:
        assert [(row["name"], row["iqm"]) for row in csv.DictReader(file)] == [
            (first["name"], "3.0"),
            (second["name"], "5.0"),
        ]
    assert dqn("compare", "a", "b").out.splitlines()[2].split()[:3] == ["learner.n_step=1", "5", "5.0"]


@pytest.mark.posix
def test_runs_on_several_ranks_are_a_group_of_their_own(dqn):
    write_runs("a", [1])
    write_runs("b", [1], ranks=4)
    Path("links").mkdir()
    Path("links/b").symlink_to("../b/0")
    assert [group["name"] for group in dqn("compare", "a", "links", "--json").json["groups"]] == ["ranks=1", "ranks=4"]


def test_an_ablations_variants_are_named_by_what_each_lacks(dqn):
    for folder, setting in (("a", "learner.n_step=1"), ("b", "seed=0"), ("c", "learner.double=false")):
        write_runs(f"sweep/{folder}", [1], setting)
    assert names_in(dqn("compare", "sweep", "--json")) == ["learner.n_step=1", "base", "learner.double=false"]


def test_atari_games_are_pooled_as_human_normalised_scores(dqn):
    write_runs("pong", [14.6], "env=ALE/Pong-v5")
    write_runs("breakout", [1.7], "env=ALE/Breakout-v5")
    write_runs("tetris", [9], "env=ALE/Tetris-v5")
    outcome = dqn("compare", ".", "--json", "--plot", "a.png")
    (group,) = outcome.json["groups"]
    assert (group["runs"], group["mean"], outcome.json["human_normalized"]) == (2, pytest.approx(0.5), True)
    assert "none" in dqn("compare", ".").out.split()
    assert names(outcome.err, "human ALE/Tetris-v5")


@pytest.mark.parametrize(
    ("scores", "options", "warning"),
    [
        ([1] * 5, {"setting": "env.max_episode_steps=9"}, "protocols max_episode_steps"),
        ([1] * 5, {"setting": "steps=200"}, "budgets 100 200"),
        ([1], {"status": "interrupted", "first_seed": 9}, "1 unfinished"),
        ([1], {"status": "reached_target", "first_seed": 9}, "eval.stop_at"),
        ([1, 2], {"setting": "learner.gamma=0.5"}, "seeds 2"),
        ([1], {}, "seed repeated"),
    ],
)
def test_it_warns_of_what_makes_a_comparison_unfair(dqn, scores, options, warning):
    write_runs("a", [1] * 5)
    write_runs("b", scores, options.pop("setting", "seed=0"), **options)
    (found,) = dqn("compare", "a", "b", "--json").json["warnings"]
    assert names(found, warning)


@pytest.mark.parametrize(("name", "start"), [("new/a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_a_single_real_run_can_be_plotted(dqn, cartpole_run, name, start):
    assert dqn("compare", cartpole_run, "--plot", name, "--against", "time").status == 0
    assert Path(name).read_bytes().startswith(start)


def test_the_curve_is_the_iqm_of_the_runs_and_a_name_stays_text(dqn, monkeypatch):
    write_runs("a", [1, 2, 3, 4, 100], "env.kwargs.x=$a_$")
    write_runs("b", [7], "env.kwargs.x=b", status="running")
    figures, save = [], plots.Figure.savefig
    monkeypatch.setattr(plots.Figure, "savefig", lambda self, *a, **k: figures.append(self) or save(self, *a, **k))
    assert dqn("compare", ".", "--plot", "a.svg", "--curve", "evaluation", "--against", "time").status == 0
    (axes,) = figures[0].axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[0.5, 1000], [1, 3]], [[0.5, 1000], [1, 7]]]
    assert len(axes.collections) == 1
    assert "$a_$" in Path("a.svg").read_text()


def test_a_name_in_the_csv_is_no_formula(dqn):
    write_runs("a", [1])
    config = Path("a/0/config.yaml")
    config.write_text(config.read_text().replace("CartPole-v1", "=SUM(A1)"))
    dqn("compare", "a", "--csv", "table.csv")
    assert Path("table.csv").read_text().splitlines()[1].startswith("'=SUM(A1),")


def test_bad_input_is_refused(dqn):
    write_runs("a", [1], status="running")
    assert names(dqn("compare", "absent").refusal, "absent no run")
    assert ".svg" in dqn("compare", "a", "--plot", "a.jpg").refusal
    assert names(dqn("compare", "a", "--csv", "a/0/episodes.csv").refusal, "episodes.csv run")
    assert "finished" in dqn("compare", "a").refusal
    shutil.copytree("a", "b")
    Path("b/0/config.yaml").write_text("[")
    assert "config.yaml" in dqn("compare", "b").refusal
