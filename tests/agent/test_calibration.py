"""Images are scaled by the values that occur, whatever bound their space declares."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import COMPILED, CPU, finish

from dqn_cli import load_config
from dqn_cli.training.loop import Loop


class Marker(gymnasium.Env):
    """Shows a code of 1 or 2 somewhere on a blank board, and pays for naming it."""

    def __init__(self, high, side=7, dtype="uint8", largest=2):
        self.observation_space, self.action_space = Box(0, high, (side, side, 1), dtype), Discrete(2)
        self.largest = largest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.code, self.board = self.np_random.integers(2), np.zeros_like(self.observation_space.low)
        self.board.flat[self.np_random.integers(self.board.size)] = (self.code + 1) * self.largest / 2
        return self.board, {}

    def step(self, action):
        return self.board, float(action == self.code), True, False, {}


gymnasium.register("Marker-v0", Marker)


def trained(kwargs, *overrides, compute=CPU):
    short = ("steps=160", "learner={learning_starts: 64, batch_size: 8}", "network.center_pixels=false")
    loop = Loop(load_config(None, ["env=Marker-v0", f"env.kwargs={kwargs}", *short, *overrides]), compute)
    finish(loop)
    loop.close()
    return loop.agent.learner.online, loop.envs.observations


@pytest.mark.parametrize(
    ("board", "torso", "compute"),
    [("side: 7", "grid", COMPILED), ("dtype: float32", "grid", CPU), ("side: 32", "pooled", COMPILED)],
)
def test_small_codes_are_learnt_alike_under_a_loose_bound_and_a_tight_one(board, torso, compute):
    (loose, boards), (tight, _) = (
        trained(f"{{high: {high}, {board}}}", f"network.torso={torso}", "optimizer.eps=0.01", compute=compute)
        for high in (255, 2)
    )
    assert loose.torso.encoders[0](*loose.inputs(boards)).max().item() == pytest.approx(1)
    np.testing.assert_allclose(loose.values(boards).q_values(), tight.values(boards).q_values(), atol=1e-3)


def test_blank_images_keep_the_scale_of_their_bound():
    network, _ = trained("{high: 255, largest: 0}")
    assert network.torso.encoders[0].gain == 1
