import pytest
import torch
from helpers import config_of

from dqn_cli.learning.optimizer import Optimizer


def after(steps, gradient, eps):
    weight = torch.zeros(1)
    optimizer = Optimizer(config_of(f"optimizer={{name: rmsprop, lr: 0.1, eps: {eps}}}").optimizer, [weight])
    for step in range(steps):
        optimizer.step([torch.full((1,), gradient)], step)
    return weight


def test_the_square_of_eps_is_inside_the_root():
    # The mean is 0.1 and the mean square 0.2, so the root is of 0.2 - 0.01 + 0.81.
    assert after(1, gradient=2.0, eps=0.9).item() == pytest.approx(-0.2)


@pytest.mark.parametrize("eps", [1e-8, 3.125e-3])
def test_a_constant_gradient_leaves_the_weights_finite(eps):
    assert after(600, gradient=0.37, eps=eps).isfinite().all()
