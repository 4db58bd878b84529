"""Functions as policies, and two policies on the same episodes."""

from pathlib import Path

import numpy as np
import pytest
from helpers import names, sets

import dqn_cli
from dqn_cli.evaluation.intervals import difference_interval

RULES = """
import gymnasium, numpy as np

class Market(gymnasium.Env):
    '''Luck decides nearly all of the score, and action 1 adds between 1 and 2 to it.'''
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        luck, gain = self.np_random.normal(0, 1000), self.np_random.uniform(1, 2)
        return np.ones(1, np.float32), luck + action * gain, True, False, {}

def sell(observation):
    return 1

def hold(observation):
    return 0

def lean(observation):
    return int(observation[2] + observation[3] > 0)

def pair(observation, other):
    return 0
"""
MARKET = ("--env", "./rules.py:Market")


@pytest.fixture(autouse=True)
def rules(dqn):
    Path("rules.py").write_text(RULES)


def test_pairing_shows_a_lead_that_luck_would_hide(dqn):
    command = ("eval", "--checkpoint", "./rules.py:sell", "--against", "./rules.py:hold", *MARKET)
    result = dqn(*command, "--json").json
    against = result["against"]
    assert result["std"] > 500 and 1.1 < against["ci95"][0] < 1.5 < against["ci95"][1] < 1.9
    assert against["difference"] == pytest.approx(result["mean"] - against["mean"])
    assert against["returns"] == dqn("eval", "--checkpoint", "./rules.py:hold", *MARKET, "--json").json["returns"]
    assert f"{against['difference']:+.2f}" in dqn(*command).out


def test_random_play_meets_the_same_episodes():
    result = dqn_cli.evaluate("./rules.py:sell", 40, env="./rules.py:Market", against="random")
    leads = np.subtract(result.returns, result.against.returns)
    assert 10 < (leads == 0).sum() < 30 and leads.max() < 2


def test_a_function_plays_where_the_stored_policy_does_on_either_side(cartpole_run):
    ours = dqn_cli.evaluate(cartpole_run, 3, against="./rules.py:lean")
    theirs = dqn_cli.evaluate("./rules.py:lean", 3, against=cartpole_run)
    assert (ours.returns, ours.against.returns) == (theirs.against.returns, theirs.returns)
    assert ours.returns == dqn_cli.evaluate(cartpole_run, 3).returns and ours.against.mean > 200


def test_a_policy_ties_with_itself_and_another_task_is_refused(dqn, cartpole_run, pong_run):
    command = ("eval", "--checkpoint", cartpole_run, "--episodes", 3, "--against")
    against = dqn(*command, cartpole_run, "--json").json["against"]
    assert (against["difference"], against["ci95"]) == (0, None) and against["no_interval"]
    refused = dqn(*command, pong_run)
    assert refused.status == 2 and names(" ".join(refused.err.split()), "env.id CartPole-v1")


def test_a_function_is_recorded_and_filmed_as_it_is_scored(dqn):
    lean = ("--checkpoint", "./rules.py:lean", "--env", "CartPole-v1", "--episodes", 1)
    short = sets("env.max_episode_steps=5")
    assert dqn("record", *lean, *short, "--out", "log.npz", "--json").json["returns"] == [5]
    log = np.load("log.npz")
    assert (log["actions"] == (log["observations"][:, 2:].sum(axis=1) > 0)).all()
    assert names(dqn("play", *lean, *short, "--video", "lean.gif").out, "score 5") and Path("lean.gif").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        (("./rules.py:sell",), "rules.py:sell --env"),
        (("./rules.py", *MARKET), "rules.py:rule"),
        (("./rules.py:buy", *MARKET), "buy sell hold"),
        (("./other.py:sell", *MARKET), "other.py exist"),
        (("./rules.py:pair", *MARKET), "other observation"),
        (("./rules.py:sell", "--against", "nowhere", *MARKET), "nowhere exist"),
    ],
)
def test_a_wrong_function_is_refused_with_its_cause(dqn, arguments, causes):
    result = dqn("eval", "--checkpoint", *arguments)
    assert result.status == 2 and names(" ".join(result.err.split()), causes)


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng: rng.normal(1, 1, 30), 1),
        (lambda rng: 1.0 * (rng.random(30) < 0.95) - (rng.random(30) < 0.9), 0.05),
        (lambda rng: (rng.random(30) < 0.95) + rng.normal(0, 0.01, 30), 0.95),
    ],
)
def test_the_interval_of_a_difference_holds_the_truth(draw, truth):
    rng = np.random.default_rng(0)
    ends = np.array(list(filter(None, (difference_interval(draw(rng).tolist()).ends for _ in range(300)))))
    assert ((ends[:, 0] <= truth) & (truth <= ends[:, 1])).mean() > 0.93
