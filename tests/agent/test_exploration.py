import dataclasses

import numpy as np
import pytest
from helpers import (
    CONTINUOUS,
    QUICK,
    VECTOR,
    batch_of,
    choices,
    config_of,
    learner_of,
    loss_and_gradients,
    names,
    sets,
)
from torch import tensor

from dqn_cli.agent.exploration import make_explorer
from dqn_cli.networks.layers import NoisyLinear

FOUR_ACTIONS = dataclasses.replace(VECTOR, actions=choices(4))


def explorer_of(spec, *overrides, seed=0):
    config = config_of("learner.learning_starts=10", "replay.capacity=1e6", *overrides)
    return make_explorer(config, spec, np.random.default_rng(seed))


def always(action):
    return lambda observations: np.array([action] * len(observations))


@pytest.mark.parametrize(
    ("setting", "step", "epsilon"),
    [
        ("seed=0", 0, 1),
        ("seed=0", 50, 0.625),
        ("seed=0", 10_000, 0.25),
        ("exploration.decay=exponential", 50, 0.5),
        ("exploration.decay=exponential", 101, 0.25),
        ("network.noisy=true", 9, 1),
        ("network.noisy=true", 10, 0),
    ],
)
def test_epsilon_follows_its_schedule_and_each_environment_explores_by_itself(setting, step, epsilon):
    explorer = explorer_of(FOUR_ACTIONS, "exploration={epsilon_end: 0.25, decay_steps: 100}", setting)
    actions = explorer.act(always(2), np.zeros(40_000), step)
    expected = np.array([0, 0, 1 - epsilon, 0]) + epsilon / 4
    assert np.bincount(actions, minlength=4) / len(actions) == pytest.approx(expected, abs=0.01)
    assert explorer.scalars(step) == {"epsilon": epsilon}


def test_a_random_action_is_held_for_n_steps_with_a_chance_that_falls_as_1_over_n_squared():
    settings = ("exploration={max_repeat: 3, epsilon_end: 0, decay_steps: 1}", "env.num_envs=20000")
    explorer, observations = explorer_of(FOUR_ACTIONS, *settings), np.zeros(20_000)
    first, *later = (explorer.act(always(-1), observations, step) for step in range(4))
    assert [np.mean(actions == first) for actions in later] == pytest.approx([13 / 49, 4 / 49, 0], abs=0.01)
    explorer.act(always(-1), observations, 0)
    explorer.end_episodes(np.ones(20_000, bool))
    assert (explorer.act(always(-1), observations, 1) == -1).all()


def test_epsilon_can_stay_on_beside_noisy_layers():
    explorer = explorer_of(VECTOR, "network.noisy=true", "exploration={with_noisy_layers: true, epsilon_end: 0.3}")
    assert explorer.scalars(10**9) == {"epsilon": 0.3}


def test_turning_noisy_layers_off_turns_epsilon_greedy_on_and_says_so(dqn):
    command = ("train", "--config", "rainbow", "--env", "CartPole-v1", "--steps", 16, *sets(*QUICK, "eval.every=0"))
    assert "epsilon-greedy" not in dqn(*command).err
    assert names(dqn(*command, *sets("network.noisy=false")).err, "Noisy epsilon-greedy")


@pytest.mark.parametrize(("noise", "correlation"), [("gaussian", 0), ("ornstein_uhlenbeck", 0.85)])
def test_action_noise_decays_scales_with_each_range_and_is_forgotten_with_the_episode(noise, correlation):
    settings = f"exploration={{noise: {noise}, noise_start: 0.2, noise_end: 0, decay_steps: 100}}"
    explorer, observations = (
        explorer_of(CONTINUOUS, "network.head=naf", settings, "env.num_envs=20000"),
        np.zeros(20_000),
    )
    first, second = (explorer.act(always([0, 2.5]), observations, step=50) for _ in range(2))
    explorer.end_episodes(np.ones(20_000, bool))
    third = explorer.act(always([0, 2.5]), observations, step=50)
    np.testing.assert_allclose([second.mean(axis=0), second.std(axis=0)], [[0, 2.5], [0.2, 0.25]], atol=0.01)
    assert np.corrcoef([first[:, 0], second[:, 0], third[:, 0]])[1] == pytest.approx([correlation, 1, 0], abs=0.03)


@pytest.mark.parametrize("step", [0, 10], ids=["warm-up", "noise"])
def test_continuous_actions_reach_their_bounds_and_go_no_further(step):
    explorer = explorer_of(CONTINUOUS, "network.head=naf", "exploration.noise_start=9", "env.num_envs=5000")
    actions = explorer.act(always([0, 2.5]), np.zeros(5000), step)
    assert ((actions >= [-2, 0]) & (actions <= [2, 5])).all()
    np.testing.assert_allclose([actions.min(axis=0), actions.max(axis=0)], [[-2, 0], [2, 5]], atol=0.01)


@pytest.mark.parametrize(
    ("spec", "action", "repeat"), [(FOUR_ACTIONS, 0, 1), (FOUR_ACTIONS, 0, 9), (CONTINUOUS, [0, 2], 1)]
)
def test_a_restored_explorer_goes_on_exactly_as_the_original(spec, action, repeat):
    original, restored = (
        explorer_of(spec, "env.num_envs=20", f"exploration.max_repeat={repeat}", seed=seed) for seed in (0, 1)
    )
    original.act(always(action), np.zeros(20), 10)
    restored.load_state_dict(original.state_dict())
    np.testing.assert_equal(*(explorer.act(always(action), np.zeros(20), 10) for explorer in (original, restored)))


def test_a_noisy_layer_equals_one_whose_weights_are_perturbed_by_the_outer_product():
    layer, inputs = NoisyLinear(4, 2, sigma=0.5), tensor([[1.0, -2, 3, 0.5]])
    normal = tensor(np.random.default_rng(0).standard_normal(6, np.float32))
    noise_in, noise_out = (normal.sign() * normal.abs().sqrt()).split([4, 2])
    weight, bias = layer.weight + 0.25 * noise_out.outer(noise_in), layer.bias + 0.25 * noise_out
    expected = (inputs @ weight.T + bias).tolist()
    np.testing.assert_allclose(
        layer(inputs, {layer.noise_key: tensor(layer.draw_noise(1, np.random.default_rng(0)))}).tolist(),
        expected,
        atol=1e-6,
    )


def test_acting_is_noisy_and_evaluation_is_not():
    learner, observations = learner_of(FOUR_ACTIONS, "network={noisy: true, noisy_sigma: 3}"), np.ones((1, 1, 1), "f")
    assert len({learner.greedy(observations).item() for _ in range(40)}) > 1
    assert len({learner.online.greedy(observations).item() for _ in range(40)}) == 1


def test_online_and_target_noise_are_independent_and_fresh_at_each_update():
    # Equal networks that never move, one action, and a target that is the same state's value: only noise differs.
    spec = dataclasses.replace(VECTOR, actions=choices(1))
    learner, batch = learner_of(spec, "network.noisy=true", "optimizer.lr=0"), batch_of(spec, size=1)
    batch = dataclasses.replace(
        batch, next_observations=batch.observations, returns=batch.returns * 0, discounts=batch.returns**0
    )
    updates = [loss_and_gradients(learner, batch)[0] for _ in range(300)]
    online, target = np.array([(update.q_values.item(), update.td_targets.item()) for update in updates]).T
    assert len({*online, *target}) == 600
    assert abs(np.corrcoef(online, target)[0, 1]) < 0.2
    assert target.std() == pytest.approx(online.std(), rel=0.3)
