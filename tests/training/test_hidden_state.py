"""State that users' code keeps where no checkpoint looks: in the global generators, or over a reset."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, outcome_of, sets

import dqn_cli
from dqn_cli.envs import earlier_episodes

CODE = """
import random

import gymnasium
import numpy as np
import torch

def noise():
    return random.gauss(0, 1) + np.random.randn() + torch.rand(()).item()

class Shaky(torch.nn.Sequential):
    def __init__(self, shape):
        super().__init__(torch.nn.Linear(shape[0], 8), torch.nn.Dropout(0.3))
        self[0].bias.data += noise()

    def forward(self, inputs):
        return super().forward(inputs) + noise()

def rule(view):
    return np.random.randint(2, size=len(view.q_values)) * random.randrange(2)

def penalty(view):
    return view.q_values.mean() * noise()

class Windy(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-99, 99, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.offset = noise()

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.float32([noise() + self.offset]), {}

    def step(self, action):
        self.count += 1
        return np.float32([noise()]), noise(), self.count == 7, False, {}

class WindyCopies(gymnasium.vector.SyncVectorEnv):
    def __init__(self, num_envs):
        super().__init__([Windy] * num_envs)

class Sticky(Windy):
    "It pays for the action before this one, which outlives a reset."

    def __init__(self):
        self.last = 0

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count, paid, self.last = self.count + 1, self.last, action + 1
        return np.float32([self.count]), paid, self.count == 5, False, {}

class Wearing(Sticky):
    "It pays the sum of all its actions so far."

    def step(self, action):
        return super().step(self.last + action)
"""
FIXED = ("exploration.decay_steps=60", "optimizer.lr_end=null", "replay.beta_steps=120", "backend=eager")


@pytest.fixture
def train(dqn):
    Path("own.py").write_text(CODE)

    def run(name, steps, *settings):
        settings = sets(*QUICK, *FIXED, "learner.learning_starts=20", "eval={every: 0, episodes: 2}", *settings)
        outcome = dqn("train", "--run-dir", name, "--steps", steps, *settings)
        assert (outcome.status, "not exact" in outcome.err) == (0, False), outcome.err
        loop = outcome_of(name)["loop"]
        return loop["learner"]["online"], loop["replay"], loop["envs"]

    return run


@pytest.mark.parametrize(
    "settings",
    [
        ("env=CartPole-v1", "network.torso=./own.py:Shaky"),
        ("env=CartPole-v1", "exploration.rule=./own.py:rule", "learner.extra_losses=./own.py:penalty"),
        ("env=./own.py:Windy",),
        ("env=./own.py:WindyCopies",),
    ],
    ids=["torso", "plug-ins", "environment", "vector"],
)
def test_draws_from_global_generators_follow_the_seed(train, settings):
    """Whether or not the run is broken, or evaluated."""
    whole = train("whole", 120, *settings)
    random.random(), np.random.rand(), torch.rand(())  # noqa: NPY002
    train("halves", 68, *settings, "eval.every=40")
    np.testing.assert_equal(train("halves", 120, *settings, "eval.every=40"), whole)


@pytest.mark.parametrize(
    ("env", "room", "stop"), [("Wearing", 1_000, 60), ("Wearing", 1_000, 88), ("Sticky", 1_000, 60), ("Sticky", 8, 100)]
)
def test_state_that_outlives_a_reset_is_restored(train, monkeypatch, env, room, stop):
    monkeypatch.setattr(earlier_episodes, "MAX_NUMBERS", room)
    train("halves", stop, f"env=./own.py:{env}")
    np.testing.assert_equal(train("halves", 140, f"env=./own.py:{env}"), train("whole", 140, f"env=./own.py:{env}"))


def test_the_seed_repeats_the_score_of_a_function_that_draws():
    def scores(seed):
        return dqn_cli.evaluate(lambda _: random.randrange(2), 5, env="CartPole-v1", seed=seed).returns

    first = scores(0)
    random.random()
    assert scores(0) == first != scores(1)


def test_the_callers_own_draws_go_on_as_if_nothing_had_run():
    def states():
        return random.getstate(), np.random.get_bit_generator().state, torch.get_rng_state().numpy()

    Path("own.py").write_text(CODE)
    before, own = states(), ("env=./own.py:Windy", "network.torso=./own.py:Shaky", "steps=60", "eval.episodes=1")
    dqn_cli.train(dqn_cli.load_config(None, [*QUICK, *own]))
    np.testing.assert_equal(states(), before)
