"""Adam's step for one tensor."""

import math
from typing import NamedTuple

from dqn_cli.backends.kernels.compiler import kernel
from dqn_cli.backends.kernels.memory import Doubles, Floats, at, read
from dqn_cli.backends.kernels.simd import LANES, fma, if_greater, sqrt
from dqn_cli.backends.kernels.strided import load_some, store_some

PART_SIZE = 8_192
# A dead unit's moments would decay into subnormal numbers, which are slow.
_NEGLIGIBLE = 1e-36


class Adam(NamedTuple):
    weights: Floats
    gradients: Floats
    means: Floats
    squares: Floats
    count: Floats
    rate: Doubles
    beta1: float
    beta2: float
    eps: float
    size: int


@kernel
def adam(address: int, part: int) -> None:
    job = read(address, Adam)
    rate = job.rate[0] / (1 - job.beta1 ** job.count[0])
    correction = 1 / math.sqrt(1 - job.beta2 ** job.count[0])
    for index in range(part * PART_SIZE, min((part + 1) * PART_SIZE, job.size), LANES):
        count = job.size - index
        weights, means, squares = at(job.weights, index), at(job.means, index), at(job.squares, index)
        gradient, mean = load_some(at(job.gradients, index), 1, count), load_some(means, 1, count)
        mean = fma(gradient - mean, 1 - job.beta1, mean)
        square = fma(gradient * (1 - job.beta2), gradient, load_some(squares, 1, count) * job.beta2)
        step = mean * rate / fma(sqrt(square), correction, job.eps)
        store_some(weights, 1, count, load_some(weights, 1, count) - step)
        store_some(means, 1, count, if_greater(_NEGLIGIBLE, if_greater(mean, 0, mean, mean * -1), 0, mean))
        store_some(squares, 1, count, if_greater(_NEGLIGIBLE, square, 0, square))
