"""The categorical head's support, where the config leaves it open."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import QUICK, VECTOR, learner_of, outcome_of, sets

import dqn_cli

SETTINGS = (*QUICK, "network.head=categorical", "optimizer.lr=0.02", "eval.every=0", "learner.target_every=20")


class Wages(gymnasium.Env):
    """Action i pays `amounts[i]` at each step. A copy's first `unpaid` steps pay 1 for action 0 instead."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, amounts, length=1, unpaid=0):
        self.amounts, self.length, self.unpaid = amounts, length, unpaid

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count, self.unpaid = self.count + 1, self.unpaid - 1
        reward = self.amounts[action] if self.unpaid < 0 else 1 - action
        return np.float32([self.count]), reward, self.count == self.length, False, {}


gymnasium.register("Wages-v0", Wages)


@pytest.mark.parametrize(
    ("kwargs", "more", "best", "value"),
    [
        *(("amounts: [150, 300]", f"seed={seed}", 1, 300) for seed in range(3)),
        ("amounts: [-300, -150]", "network={dueling: true, noisy: true}", 1, -150),
        ("amounts: [2.0e-6, 1.0e-6]", "replay.prioritized=true", 0, 2e-6),
        ("amounts: [-5, 3.0e+6]", "backend=eager", 1, 3e6),
        ("amounts: [1500, 3000], unpaid: 60", "replay.capacity=200", 1, 3000),
        ("amounts: [50, 100], length: 8", "learner={gamma: 1, n_step: 1}", 1, 800),
        ("amounts: [250, 300]", "network.v_min=200", 1, 300),
    ],
)
def test_it_holds_the_returns(kwargs, more, best, value):
    env = f"env={{id: Wages-v0, kwargs: {{{kwargs}}}}}"
    dqn_cli.train(dqn_cli.load_config(None, [*SETTINGS, env, more, "steps=1200"]), "run")
    q_values = dqn_cli.load_policy("run").q_values(np.float32([0]))
    assert q_values.argmax() == best
    assert q_values[best] == pytest.approx(value, rel=0.1)


def test_a_run_resumes_exactly_while_it_grows(dqn):
    schedules = ("exploration.decay_steps=200", "optimizer.lr_end=null", "replay.beta_steps=400")
    train = ("train", *sets(*SETTINGS, *schedules, "env={id: Wages-v0, kwargs: {amounts: [1, 2], length: 9}}"))
    for run, steps in (("halves", 100), ("halves", 400), ("whole", 400)):
        assert dqn(*train, "--run-dir", run, "--steps", steps).status == 0
    np.testing.assert_equal(outcome_of("halves")["loop"], outcome_of("whole")["loop"])


def test_widening_keeps_the_q_values():
    network = learner_of(VECTOR, "network={head: categorical, dueling: true, output_scale: 0.5}").online
    output = network.head.outputs.streams[0].output
    with torch.no_grad():
        network.head.support.copy_(torch.linspace(0, 50, 51))
        peaks = -((torch.arange(51) - torch.tensor([[11], [41]])) ** 2) / 4
        output.bias.copy_(torch.cat([peaks.mean(dim=0, keepdim=True), peaks]).flatten())
    before = network.values(np.zeros((1, 1, 1), np.float32)).q_values()
    network.head.move_support(-10, 140)
    np.testing.assert_allclose(before, [[11, 41]], atol=0.3)
    np.testing.assert_allclose(network.values(np.zeros((1, 1, 1), np.float32)).q_values(), before, atol=1)
