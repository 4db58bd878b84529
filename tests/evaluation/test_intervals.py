"""The interval of `dqn eval`, and which scores are set against a human's."""

from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, config_of, sets
from scipy.stats import binom

from dqn_cli.diagnosis import baselines
from dqn_cli.evaluation.intervals import score_interval
from dqn_cli.runs.levels import Score

DOOR = """
import gymnasium, numpy as np

class Door(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, noise=0.0):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), int(action) + self.noise * self.np_random.normal(), True, False, {}
"""


def test_the_interval_by_hand():
    # One more episode at an extreme moves the mean by 1/4. The standard error is 1/sqrt(3), and t is 4.303.
    reach = 1 / 4 + 4.3027 * np.hypot(3**-0.5, 1 / 4)
    assert score_interval(Score.of([1, 2, 3])).ends == pytest.approx((2 - reach, 2 + reach), abs=1e-3)


@pytest.mark.parametrize("has_extremes", [True, False])
@pytest.mark.parametrize("count", [3, 10, 30, 100])
def test_it_holds_any_success_rate_nine_times_in_ten(count, has_extremes):
    scores = [Score.of([0.0] * successes + [-1.0] * (count - successes)) for successes in range(count + 1)]
    if not has_extremes:
        scores = [Score(mean=score.mean, std=score.std, episodes=count) for score in scores]
    none_succeed, *mixed, all_succeed = map(score_interval, scores)
    assert none_succeed.ends is None and all_succeed.ends is None and "same" in all_succeed.why_none
    low, high = np.array([interval.ends for interval in mixed]).T
    for rate in np.linspace(0.5, 0.98, 49):
        chances = binom.pmf(range(1, count), count, rate)
        assert chances[(low <= rate - 1) & (rate - 1 <= high)].sum() > 0.93 * chances.sum()


def test_it_is_little_wider_than_students_on_normal_scores():
    returns = np.random.default_rng(0).normal(1000, 1, 30)
    low, high = score_interval(Score.of(returns.tolist())).ends
    assert 1 < (high - low) / (2 * 2.045 * returns.std(ddof=1) / 30**0.5) < 1.4


def test_eval_allows_for_unseen_failures_and_gives_no_interval_for_equal_scores(dqn):
    Path("door.py").write_text(DOOR)
    settings = sets(*QUICK, "env=./door.py:Door", "env.kwargs.noise=0.001", "steps=400", "optimizer.lr=0.01")
    assert dqn("train", "--run-dir", "run", *settings).status == 0
    command = ("eval", "--checkpoint", "run", "--trust-code")
    # Thirty successes leave room for one failure in ten, and random play shows that a failure scores 0.
    assert dqn(*command, "--json").json["ci95"] == pytest.approx([0.905, 1], abs=0.005)
    equal = dqn(*command, *sets("env.kwargs.noise=0"), "--json").json
    assert (equal["mean"], equal["ci95"]) == (1, None) and "same" in equal["no_interval"]
    assert equal["no_interval"] in " ".join(dqn(*command, *sets("env.kwargs.noise=0")).out.split())


def test_a_score_of_changed_rewards_is_not_human_normalised(dqn, pong_run):
    wrapper = "env.wrappers=[{id: ClipReward, kwargs: {min_reward: 1, max_reward: 1}}]"
    settings = sets(wrapper, "env.max_episode_steps=27000")
    result = dqn("eval", "--checkpoint", pong_run, "--episodes", 1, *settings, "--json").json
    assert (result["mean"], result["human_normalized"]) == (result["lengths"][0], None)


@pytest.mark.parametrize(
    ("setting", "human"),
    [
        ("env.wrappers=[FlattenObservation]", 14.6),
        ("env.wrappers=[NormalizeReward]", None),
        ("env.eval_kwargs.mode=1", None),
    ],
)
def test_a_run_has_a_human_level_only_for_the_games_own_score(monkeypatch, setting, human):
    monkeypatch.setattr(baselines, "_play_at_random", lambda *_: Score(mean=0))
    assert baselines.measure_levels(config_of("env=ALE/Pong-v5", setting)).human == human
