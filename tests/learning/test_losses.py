"""Losses and targets, on arrays small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from dqn_cli.learning.distances import categorical_divergence, huber, project, quantile_huber, squared_error
from dqn_cli.learning.targets import greedy_returns, munchausen_reward, soft_returns
from dqn_cli.networks.layers import dueling
from dqn_cli.networks.values import DiscreteValues, QuadraticValues, Returns

SUPPORT = tensor([-1.0, 0.0, 1.0])


def scalars(*q_values, mask=None):
    return DiscreteValues(tensor(q_values)[None, :, None], mask=None if mask is None else tensor([mask]).bool())


def categorical(*probabilities):
    return Returns(SUPPORT.expand(len(probabilities), 3), tensor(probabilities).log())


def test_double_q_scores_the_online_choice_with_the_target_network():
    online, target = scalars(1.0, 9.0), scalars(7.0, 2.0)
    assert [greedy_returns(selector, target).mean().item() for selector in (online, target)] == [2, 7]


def test_a_masked_action_is_never_the_next_one():
    online, target = scalars(0.0, 50.0, 3.0, mask=[1, 0, 1]), scalars(1.0, 100.0, 2.0, mask=[1, 0, 1])
    for selector in (online, target):
        assert greedy_returns(selector, target).mean().item() == 2
        assert soft_returns(selector, target, temperature=0.03).mean().item() == pytest.approx(2)


def test_point_losses():
    predicted, target = Returns(tensor([[0.5], [0.0]])), Returns(tensor([[0.0], [3.0]]))
    assert huber(predicted, target).tolist() == [0.125, 2.5]
    assert squared_error(predicted, target).tolist() == [0.25, 9]


def test_dueling_centres_each_rows_advantages():
    assert dueling(tensor([[10.0], [0.0]]), tensor([[1.0, 3.0], [8.0, 0.0]])).tolist() == [[9, 11], [4, -4]]


def test_terminal_rewards_are_projected_onto_their_neighbouring_atoms():
    target = categorical(*[[0.25, 0.25, 0.5]] * 3).backed_up(tensor([0, 0.5, 5]), discounts=torch.zeros(3))
    np.testing.assert_allclose(project(target, SUPPORT), [[0, 1, 0], [0, 0.5, 0.5], [0, 0, 1]], atol=1e-7)


@given(st.integers(2, 60), st.floats(-30, 30), st.floats(0, 1), st.integers(0, 99))
def test_the_projection_equals_the_papers_formula(atoms, reward, discount, seed):
    support, chances = np.linspace(-7, 13, atoms), np.random.default_rng(seed).dirichlet(np.ones(atoms))
    moved = (reward + discount * support).clip(-7, 13)
    expected = [(chances * (1 - abs(moved - atom) / (20 / (atoms - 1))).clip(0, 1)).sum() for atom in support]
    target = Returns(tensor(support)[None], tensor(chances).log()[None]).backed_up(tensor([reward]), tensor([discount]))
    np.testing.assert_allclose(project(target, tensor(support))[0], expected, atol=1e-4)


def test_the_categorical_loss_is_the_divergence_from_the_target():
    predicted, target = categorical([0.5, 0.25, 0.25], [0.2, 0.3, 0.5]), categorical([0, 0.5, 0.5], [0.2, 0.3, 0.5])
    assert categorical_divergence(predicted, target).tolist() == pytest.approx([math.log(2), 0], abs=1e-6)


def test_the_quantile_loss():
    predicted = Returns(tensor([[0.0, 2.0]]), fractions=tensor([[0.25, 0.75]]))
    # Against the targets 0.5 and 4, the first quantile's Huber losses are 0.125 and 3.5, both from below. The
    # second's are 1 from above and 1.5 from below.
    expected = (0.25 * 0.125 + 0.25 * 3.5) / 2 + (0.25 * 1 + 0.75 * 1.5) / 2
    assert quantile_huber(predicted, Returns(tensor([[0.5, 4.0]]))).item() == expected


def test_the_munchausen_reward_is_the_clipped_log_policy():
    # At a temperature of 2, the policy is (1/4, 3/4).
    q_values = tensor([[0, 2 * math.log(3)]] * 2)
    rewards = munchausen_reward(q_values, tensor([0, 1]), temperature=2, alpha=0.9, floor=-1)
    assert rewards.tolist() == pytest.approx([-0.9, 0.9 * 2 * math.log(0.75)])


def test_the_soft_value_is_the_log_sum_exp_for_every_kind_of_return():
    quantiles = DiscreteValues(tensor([[[-1.0, 0.0], [-1.0, 2.0]]]))
    chances = DiscreteValues(SUPPORT.expand(1, 2, 3), tensor([[[0.5, 0.5, 0], [0.25, 0, 0.75]]]).log())
    for values in (scalars(-0.5, 0.5), quantiles, chances):
        assert soft_returns(values, values, 2).mean().item() == pytest.approx(2 * math.log(2 * math.cosh(0.25)))


def test_the_quadratic_advantage_uses_the_matrix_product():
    values = QuadraticValues(tensor([[10.0]]), tensor([[1.0, 1.0]]), tensor([[[1.0, 0.0], [2.0, 3.0]]]))
    # P = [[1, 2], [2, 13]], and the action is (1, -1) from mu.
    assert values.returns_of(tensor([[2.0, 0.0]])).mean().item() == 10 - 0.5 * (1 - 2 - 2 + 13)
