import pytest
import torch
from helpers import config_of

from dqn_cli.config.resolving import cautions
from dqn_cli.learning.optimizer import Optimizer


def rates(settings):
    optimizer = Optimizer(config_of(f"optimizer={{lr: 9, lr_end: 1, {settings}}}").optimizer, [torch.zeros(1)])
    return [optimizer.learning_rate.at(step) for step in range(1, 11)]


def test_each_period_falls_holds_and_ends_on_the_low_rate():
    assert rates("decay_steps: 2, restart_every: 4") == [5, 1, 1, 1, 5, 1, 1, 1, 5, 1]


def test_a_fall_that_is_longer_than_the_period_is_fitted_into_it():
    assert rates("decay_steps: 1000, restart_every: 4") == [7, 5, 3, 1, 7, 5, 3, 1, 7, 5]


@pytest.mark.parametrize(("end", "warned"), [("null", ["optimizer.restart_every"]), (0, [])])
def test_only_a_constant_rate_is_warned_about(end, warned):
    config = config_of("steps=100000", f"optimizer={{lr_end: {end}, decay_steps: 10, restart_every: 20}}")
    assert [caution.split()[0] for caution in cautions(config)] == warned


def test_a_restart_that_never_comes_does_not_hide_a_rate_of_0():
    config = config_of("steps=100000", "optimizer={lr_end: 0, decay_steps: 10, restart_every: 100000}")
    assert any("rate is 0 from step 10" in caution for caution in cautions(config))
