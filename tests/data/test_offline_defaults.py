"""How strongly an offline run is held to its log follows from what the log has tried."""

import numpy as np
import pytest
from logs import opened


def config_for(choose, *overrides, steps=10_000, **changes):
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(steps, 3))
    arrays = {"observations": seen, "actions": choose(seen, rng), "rewards": seen[:, 1], "terminals": np.zeros(steps)}
    np.savez("log.npz", **arrays | changes)
    return opened("log.npz", *overrides)[0]


def rule(seen, rng):
    return np.digitize(seen[:, 0], [-0.5, 0.5])


def exploring(seen, rng):
    return np.where(rng.random(len(seen)) < 0.3, rng.integers(3, size=len(seen)), rule(seen, rng))


def in_a_third(seen, rng):
    return np.where(seen[:, 1] > 0.43, exploring(seen, rng), rule(seen, rng))


@pytest.mark.parametrize(("choose", "share", "n_step"), [(rule, 0, 3), (exploring, 1, 1), (in_a_third, 1 / 3, 3)])
def test_it_falls_with_the_share_of_the_log_that_tried_every_action(choose, share, n_step):
    config = config_for(choose)
    assert (config.data.weight, config.learner.n_step) == (pytest.approx(0.02**share, rel=0.25), n_step)


@pytest.mark.parametrize(
    "changes",
    [
        {"terminals": np.arange(10_000) % 77 == 5},
        {"rewards": np.ones(10_000)},
        {"actions": np.arange(10_000) % 90},
        {"steps": 250},
    ],
    ids=["endings", "one reward", "many actions", "few steps"],
)
def test_it_stays_where_leaving_the_log_is_not_safe(changes):
    assert config_for(exploring, **changes).data.weight == 1


def test_barred_actions_need_not_have_been_tried():
    assert config_for(exploring, masks=np.tile([1, 1, 1, 0], (10_000, 1))).data.weight < 0.04


def test_the_users_own_values_stand():
    config = config_for(exploring, "data.weight=1", "learner.n_step=3")
    assert (config.data.weight, config.learner.n_step) == (1, 3)


def test_only_a_small_and_noisy_log_gets_a_narrow_network():
    turning = np.stack([np.sin(np.arange(10_000) * 0.37), np.cos(np.arange(10_000) * 0.37)], axis=1)
    configs = [config_for(exploring), config_for(exploring, steps=30_000), config_for(exploring, observations=turning)]
    assert [each.network.hidden[0] for each in configs] == [32, 64, 128]
    assert {each.learner.n_step for each in configs} == {1}
