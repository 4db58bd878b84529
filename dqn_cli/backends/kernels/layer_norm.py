"""Layer normalisation of the rows of a contiguous matrix, and its gradients."""

import math
from typing import Any, NamedTuple

from dqn_cli.backends.kernels.compiler import helper, kernel
from dqn_cli.backends.kernels.memory import Floats, at, read
from dqn_cli.backends.kernels.simd import LANES, fma, splat, total
from dqn_cli.backends.kernels.strided import load_some, store_some


class LayerNorm(NamedTuple):
    inputs: Floats
    weight: Floats
    bias: Floats
    out: Floats
    means: Floats
    inverse_stds: Floats
    rows: int
    width: int
    eps: float


class LayerNormGradients(NamedTuple):
    gradient: Floats
    inputs: Floats
    weight: Floats
    means: Floats
    inverse_stds: Floats
    of_inputs: Floats
    of_weight: Floats
    of_bias: Floats
    rows: int
    width: int


@helper
def _get(matrix: Floats, row: int, column: int, width: int) -> Any:
    return load_some(at(matrix, row * width + column), 1, width - column)


@helper
def _put(matrix: Floats, row: int, column: int, width: int, values: Any) -> None:
    store_some(at(matrix, row * width + column), 1, width - column, values)


@kernel
def layer_norm(address: int, part: int) -> None:
    job = read(address, LayerNorm)
    width = job.width
    for row in range(job.rows):
        sums = squares = splat(0, LANES)
        for column in range(0, width, LANES):
            sums = sums + _get(job.inputs, row, column, width)
        job.means[row] = total(sums) / width
        for column in range(0, width, LANES):
            mean = (
                splat(job.means[row], LANES)
                if width - column >= LANES
                else load_some(at(job.means, row), 0, width - column)
            )
            deviations = _get(job.inputs, row, column, width) - mean
            squares = fma(deviations, deviations, squares)
        job.inverse_stds[row] = 1 / math.sqrt(total(squares) / width + job.eps)
        for column in range(0, width, LANES):
            normal = (_get(job.inputs, row, column, width) - job.means[row]) * job.inverse_stds[row]
            outputs = fma(normal, _get(job.weight, 0, column, width), _get(job.bias, 0, column, width))
            _put(job.out, row, column, width, outputs)


@kernel
def layer_norm_gradients(address: int, part: int) -> None:
    job = read(address, LayerNormGradients)
    width = job.width
    for column in range(width):
        job.of_weight[column] = job.of_bias[column] = 0
    for row in range(job.rows):
        mean, inverse_std = job.means[row], job.inverse_stds[row]
        sums = products = splat(0, LANES)
        for column in range(0, width, LANES):
            normal = (_get(job.inputs, row, column, width) - mean) * inverse_std
            gradient = _get(job.gradient, row, column, width)
            _put(job.of_weight, 0, column, width, fma(gradient, normal, _get(job.of_weight, 0, column, width)))
            _put(job.of_bias, 0, column, width, gradient + _get(job.of_bias, 0, column, width))
            of_normal = gradient * _get(job.weight, 0, column, width)
            sums, products = sums + of_normal, fma(of_normal, normal, products)
        shift, slope = total(sums) / width, total(products) / width
        for column in range(0, width, LANES):
            normal = (_get(job.inputs, row, column, width) - mean) * inverse_std
            of_normal = _get(job.gradient, row, column, width) * _get(job.weight, 0, column, width)
            _put(job.of_inputs, row, column, width, (of_normal - shift - normal * slope) * inverse_std)
