"""The tape and the general kernels, against torch."""

from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from dqn_cli.backends.compiled.backend import Tape, ThreadPool


@pytest.fixture(scope="module")
def pool():
    with closing(ThreadPool(3)) as pool:
        yield pool


def strided(shape, rng):
    """With its axes in any order in memory, and perhaps gaps between its entries."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 2], len(shape))
    whole = torch.tensor(rng.standard_normal([shape[axis] * steps[axis] for axis in order], np.float32))
    return whole.permute(*np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


def assert_replays(pool, function, *tensors, **tolerances):
    tape = Tape(lambda: function(*tensors), pool)
    for tensor in tensors:
        tensor.mul_(1.5)
    torch.testing.assert_close(tape.replay(), function(*tensors), equal_nan=True, **tolerances)


@given(st.integers(1, 70), st.sampled_from([1, 7, 8, 64, 321, 700]), st.integers(1, 70), st.integers(0, 999))
def test_products_of_any_shape_and_layout(pool, rows, depth, columns, seed):
    rng = np.random.default_rng(seed)
    shapes = (rows, depth), (depth, columns), (columns,), (rows, columns)

    def products(left, right, bias, addend):
        return left @ right, torch.addmm(bias, left, right), torch.addmm(addend, left, right, beta=0.3, alpha=2)

    assert_replays(pool, products, *(strided(shape, rng) for shape in shapes), atol=3e-4, rtol=1e-4)


@given(st.lists(st.sampled_from([1, 2, 5, 8, 16, 37]), min_size=1, max_size=4), st.integers(0, 999))
def test_elementwise_operations_and_sums_of_any_shape_and_layout(pool, shape, seed):
    rng = np.random.default_rng(seed)
    axis, narrow = int(rng.integers(len(shape))), [size if rng.random() < 0.6 else 1 for size in shape]

    def operations(a, b):
        arithmetic = (
            a + b,
            a.sub(b, alpha=3),
            a * 2,
            a / b,
            -a,
            a.abs(),
            a.relu(),
            a.clamp(-1, 0.5),
            a.clone().lerp_(b, 0.3),
        )
        masked = (
            a.masked_fill(~(b > 0), -torch.inf),
            (b > 0).float(),
            (a.abs() * 9).to(torch.uint8).bool(),
            (a / 9).bool(),
        )
        copies = a.contiguous(), torch.cat([a, a * 2], axis), torch.stack([b, b], axis)
        return (
            arithmetic,
            masked,
            copies,
            a.sum(axis),
            a.mean(axis, keepdim=True),
            a.mean(),
            torch.linalg.vector_norm(a),
        )

    assert_replays(pool, operations, strided(shape, rng), strided(narrow, rng), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [1, 5, 16, 35])
def test_layer_norm_of_values_far_from_zero(pool, width):
    rng = np.random.default_rng(0)
    inputs, weight, bias = (strided(shape, rng).contiguous() for shape in ((3, width), (width,), (width,)))
    assert_replays(
        pool,
        lambda *given: functional.layer_norm(given[0], (width,), *given[1:]),
        inputs + 100,
        weight,
        bias,
        atol=1e-3,
        rtol=0,
    )


def test_a_nan_is_passed_on_and_the_first_of_equal_maxima_wins(pool):
    values = torch.tensor([[1, torch.nan, 2, torch.nan], [3, 3, -torch.inf, 1], [-torch.inf, -torch.inf, -1, -1]])
    assert_replays(pool, lambda values: (values.relu(), values.clamp(-1, 1), values.argmax(dim=1)), values)


def test_recording_changes_nothing_and_each_replay_does_the_work_once(pool):
    by_kernel, by_torch = torch.ones(3), torch.ones(3, dtype=torch.int64)
    tape = Tape(lambda: (by_kernel.mul_(2), by_torch.mul_(2)), pool)
    assert by_kernel.tolist() == by_torch.tolist() == [1] * 3
    tape.replay()
    tape.replay()
    assert by_kernel.tolist() == by_torch.tolist() == [4] * 3


@pytest.mark.parametrize(
    "function", [lambda x: x.sum().item(), torch.rand_like, lambda x: x[x > 0], lambda x: bool(x[0])]
)
def test_what_a_replay_could_not_repeat_is_refused(pool, function):
    with pytest.raises(RuntimeError, match="cannot be recorded"):
        Tape(lambda: function(torch.ones(3)), pool)
