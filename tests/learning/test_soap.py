"""SOAP against its formulas, and on the problem that it is for."""

import numpy as np
import pytest
import torch
from helpers import config_of
from hypothesis import given
from hypothesis import strategies as st

from dqn_cli.learning.optimizer import Optimizer
from dqn_cli.learning.soap import MAX_ROTATED_SIDE, Eigenbasis


def optimizer_of(parameters, name="soap", lr=0.01):
    return Optimizer(
        config_of(f"optimizer={{name: {name}, lr: {lr}, eps: 0.01, clip_norm: null}}").optimizer, parameters
    )


def noise(*shape, seed):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape, np.float32))


def naive_soap(gradients):
    """The sum of its steps for one matrix, in float64. The mean is kept unrotated, as in the paper."""
    weights, mean, square = np.zeros((3, *gradients[0].shape))
    covariances, bases = [np.zeros((n, n)) for n in weights.shape], [np.eye(n) for n in weights.shape]
    for count, gradient in enumerate(gradients, 1):
        for axis, product in enumerate((gradient @ gradient.T, gradient.T @ gradient)):
            if count < 100 or count % 4 == 0:
                covariances[axis] = 0.98 * covariances[axis] + 0.02 * product
            if count in (4, 8, 16, 32, 64, 100):
                order = np.argsort(-np.diag(bases[axis].T @ covariances[axis] @ bases[axis]))
                square = square.take(order, axis)
                bases[axis] = np.linalg.qr(covariances[axis] @ bases[axis][:, order])[0]
        left, right = bases
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.99 * square + 0.01 * (left.T @ gradient @ right) ** 2
        step = left.T @ mean @ right / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.99**count)) + 0.01)
        weights -= 0.01 * left @ step @ right.T
    return weights


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((3, 5), torch.contiguous_format), ((3, 2, 2, 2), torch.contiguous_format), ((3, 2, 2, 2), torch.channels_last)],
)
def test_steps_match_the_formulas_written_out(shape, layout):
    weights, gradients = torch.zeros(shape).contiguous(memory_format=layout), noise(110, *shape, seed=0)
    optimizer = optimizer_of([weights])
    for gradient in gradients:
        optimizer.step([gradient.contiguous(memory_format=layout)], 0)
    np.testing.assert_allclose(weights.flatten(1), naive_soap(gradients.flatten(2).double().numpy()), atol=1e-4)


def test_it_fits_correlated_inputs_where_adam_crawls():
    mixing = torch.logspace(1, 0, 16)[:, None] * torch.linalg.qr(noise(16, 16, seed=0)).Q
    truth, errors = noise(4, 16, seed=1) / 4, {}
    for name in ("adam", "soap"):
        weights = torch.zeros(4, 16)
        optimizer = optimizer_of([weights], name)
        for inputs in noise(300, 32, 16, seed=2) @ mixing:
            optimizer.step([(weights - truth) @ inputs.T @ inputs / 32], 0)
        errors[name] = (weights - truth).norm()
    assert errors["soap"] < errors["adam"] / 10


@given(st.integers(1, 6), st.integers(1, 6), st.sampled_from([0, 1e-25, 1, 1e6]), st.integers(0, 99))
def test_refreshing_keeps_the_axes_orthonormal_and_the_mean_where_it_was(rows, columns, scale, seed):
    means = noise(rows, columns, seed=seed)
    basis, before = Eigenbasis(means), means.clone()
    for _ in range(3):
        basis.observe(noise(rows, 1, seed=seed) @ noise(1, columns, seed=seed + 1) * scale)
        basis.refresh(means, torch.ones_like(means))
    for vectors in basis.vectors.values():
        torch.testing.assert_close(vectors.T @ vectors, torch.eye(len(vectors)), atol=1e-5, rtol=0)
    torch.testing.assert_close(basis.rotate_back(means), before, atol=1e-4, rtol=0)


def test_biases_and_long_sides_get_no_axes():
    state = optimizer_of([torch.zeros(3), torch.zeros(2, MAX_ROTATED_SIDE + 1)]).state_dict()
    assert [vectors.shape for vectors in state["eigenvectors"]] == [(2, 2)]
