import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dqn_cli.replay.samplers import PrioritizedSampler, UniformSampler
from dqn_cli.replay.sum_tree import SumTree


def prioritized(errors, alpha):
    sampler = PrioritizedSampler(10, alpha, 1e-6, np.random.default_rng(0))
    sampler.prioritize(np.arange(len(errors)), np.array(errors))
    return sampler


@pytest.mark.parametrize(("errors", "alpha", "beta"), [([1, 3], 1, 1), ([1, -9], 0.5, 1), ([1, 3], 1, 0.5)])
def test_masses_1_and_3_are_drawn_a_quarter_and_three_quarters_of_the_time(errors, alpha, beta):
    slots, weights = prioritized(errors, alpha).draw(10_001, beta)
    assert np.bincount(slots) / len(slots) == pytest.approx([0.25, 0.75], abs=1e-3)
    assert weights == pytest.approx(np.where(slots == 0, 1, 3.0**-beta), rel=1e-5)


def test_batches_drawn_together_are_those_drawn_one_at_a_time():
    together, apart = (prioritized([1, 2, 3, 50, 4, 0.5], alpha=1) for _ in range(2))
    one_at_a_time = [np.concatenate(arrays) for arrays in zip(*(apart.draw(2, 0.7) for _ in range(20)), strict=True)]
    np.testing.assert_equal(list(together.draw(2, 0.7, batches=20)), one_at_a_time)


def test_a_new_transition_gets_the_highest_priority_yet_seen():
    sampler = prioritized([1, 8], alpha=1)
    sampler.prioritize(np.array([1]), np.array([1]))
    sampler.admit(np.array([2]))
    assert np.bincount(sampler.draw(1000, 1)[0]) / 1000 == pytest.approx([0.1, 0.1, 0.8], abs=0.01)


def test_a_transition_with_no_error_can_still_be_drawn():
    slots, weights = prioritized([0, 0], alpha=1).draw(4, 1)
    assert (slots.tolist(), weights.tolist()) == ([0, 0, 1, 1], [1, 1, 1, 1])


def test_uniform_draws_are_even_over_the_admitted_slots():
    sampler = UniformSampler(1000, np.random.default_rng(0))
    sampler.admit(np.array([0, 2, 3, 5]))
    sampler.retire(np.array([3]))
    slots, weights = sampler.draw(30_000, 0.4)
    assert np.bincount(slots) / len(slots) == pytest.approx([1 / 3, 0, 1 / 3, 0, 0, 1 / 3], abs=0.01)
    assert (weights == 1).all()


def test_the_tree_does_not_drift_and_its_ends_hit_filled_slots():
    rng, tree = np.random.default_rng(0), SumTree(1000)
    filled = np.array([3, 4, 31, 32, 500, 700, 960])
    for slot, mass in zip(rng.choice(filled, (100_000, 1)), 10 ** rng.uniform(-8, 4, 100_000), strict=True):
        tree.set(slot, mass)
    tree.set(filled, 1e-8)
    assert tree.total == pytest.approx(math.fsum(tree.leaves), rel=1e-9, abs=0)
    assert tree.find(np.array([0, tree.total, 2 * tree.total])).tolist() == [3, 960, 960]


@given(st.integers(1, 3000), st.integers(0, 99))
def test_the_tree_finds_what_a_running_sum_finds(size, seed):
    rng, tree = np.random.default_rng(seed), SumTree(size)
    masses = rng.integers(0, 3, size).astype(float)
    masses[rng.integers(size)] = 1
    tree.set(np.arange(size), masses)
    at_once = SumTree(size)
    at_once.set_all(masses)
    assert at_once.total == tree.total == masses.sum()
    queries = np.arange(0, masses.sum(), 0.5)
    assert (tree.find(queries) == np.searchsorted(masses.cumsum(), queries, side="right")).all()


def test_without_replacement_each_batch_holds_distinct_admitted_slots_and_all_are_as_likely():
    sampler = UniformSampler(12, np.random.default_rng(0), with_replacement=False)
    sampler.admit(np.arange(11))
    sampler.retire(np.array([4]))
    batches = sampler.draw(8, beta=1, batches=2_000)[0].reshape(-1, 8)
    assert all(len(set(batch)) == 8 for batch in batches.tolist())
    assert np.bincount(batches.ravel()) / 2_000 == pytest.approx([0.8] * 4 + [0] + [0.8] * 6, abs=0.04)
