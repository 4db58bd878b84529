"""Whether a run has reached its target, and which policy is its result. Luck decides neither."""

from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, config_of, names, sets

import dqn_cli
from dqn_cli.core.experience import Episode
from dqn_cli.runs.levels import Score
from dqn_cli.runs.policy_file import read_policy
from dqn_cli.training.evaluating import evaluate, run_off


def playing(draw, length=2):
    return lambda numbers: [Episode(score=float(score), length=length, capped=False) for score in draw(len(numbers))]


@pytest.mark.parametrize(
    ("scores", "chances", "random", "target", "is_good_enough"),
    [
        ([-1, 0, 1], [0.48, 0.09, 0.43], -0.39, 0.2, False),
        ([0, 1], [0.2, 0.8], 0, 0.95, False),
        ([-100, 0.9, 1, 1.1], [0.1, 0.3, 0.3, 0.3], -9.1, 0.5, False),
        ([0, 1], [0.02, 0.98], 0, 0.9, True),
        ([300], [1], 225, 300, True),
        ([19, 20, 21], [0.2, 0.5, 0.3], -20.7, 19, True),
    ],
)
@pytest.mark.parametrize("episodes", [1, 10])
def test_only_a_policy_that_is_good_enough_reaches_the_target(
    scores, chances, random, target, is_good_enough, episodes
):
    rng, config = np.random.default_rng(0), config_of(f"eval={{stop_at: {target}, episodes: {episodes}}}")
    play = playing(lambda count: rng.choice(scores, count, p=chances))
    share = np.mean([evaluate(play, config, 1_000, Score(mean=random))[1] for _ in range(200)])
    assert share > 0.85 if is_good_enough else share <= 0.005


@pytest.mark.parametrize(("failures", "shares"), [(0.15, (0, 0.03)), (0, (1, 1))])
def test_a_rare_failure_in_long_episodes_gets_the_time_to_show(failures, shares):
    rng, config = np.random.default_rng(0), config_of("eval={stop_at: 19, episodes: 2, confirm_episodes: 12}")
    play = playing(lambda count: np.where(rng.random(count) < failures, -15, 20), length=1_900)
    # One in ten such policies gets through 14 episodes with no failure, and one in a hundred through 28.
    share = np.mean([evaluate(play, config, 200_000, Score(mean=-21))[1] for _ in range(400)])
    assert shares[0] <= share <= shares[1]


def test_a_lucky_evaluation_of_blackjack_does_not_end_the_run(dqn):
    settings = sets(*QUICK, "optimizer.lr=0.01", "eval={every: 40, stop_at: 0.2}")
    assert dqn("train", "--env", "Blackjack-v1", "--steps", 800, *settings, "--json").json["status"] == "finished"


@pytest.mark.parametrize(("lead", "wins"), [(0.3, (0.99, 1)), (0, (0, 0.25)), (-0.3, (0, 0.01))])
def test_a_run_off_finds_a_lead_that_ten_episodes_would_miss(lead, wins):
    rng, config = np.random.default_rng(0), config_of()
    earlier, last = (playing(lambda count, mean=mean: rng.normal(mean, 1, count)) for mean in (lead, 0))
    assert wins[0] <= np.mean([run_off(earlier, last, config, 50_000)[0] for _ in range(40)]) <= wins[1]


def test_the_policy_that_a_noisy_run_closes_with_is_the_one_that_is_handed_on(dqn):
    settings = sets(*QUICK, "optimizer.lr=0", "eval.every=100")
    outcome = dqn("train", "--env", "Blackjack-v1", "--steps", 1000, *settings, "--run-dir", "run", "--json")
    assert names(outcome.err, "last against best")
    # With no learning all are alike, but for the observations' statistics, so the luckiest has no claim.
    assert outcome.json["policy_step"] == dqn("eval", "--checkpoint", "run", "--json").json["step"] == 1000
    assert names(outcome.err, "best.safetensors last 1,000")


def test_an_earlier_policy_that_is_really_better_is_the_result(monkeypatch):
    from dqn_cli.agent.agent import Agent

    learn = Agent.learn

    def collapse(agent, steps):
        learn(agent, steps)
        if 1_200 in steps:
            for parameter in agent.learner.online.head.parameters():
                parameter.data.zero_()

    monkeypatch.setattr(Agent, "learn", collapse)
    config = dqn_cli.load_config(None, ["env=Chain-v0", "steps=1200", *QUICK, "eval.every=800", "optimizer.lr=5e-3"])
    result = dqn_cli.train(config, "run")
    assert (result.policy_step, result.score) == (800, 1.0)
    assert dqn_cli.evaluate("run", 3).mean == 1.0
    assert read_policy(Path("run/last.safetensors")).step == 1_200
