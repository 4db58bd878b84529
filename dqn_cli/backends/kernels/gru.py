"""A GRU's steps through a batch of sequences, and its gradients. The gates are reset, update and new, as in torch.

Each part takes whole sequences. The width is a whole number of vectors, and arrays are sequences × steps × the rest.
"""

from typing import Any, NamedTuple

from dqn_cli.backends.kernels.compiler import helper, kernel
from dqn_cli.backends.kernels.matmul import TILE_ROWS, Matrix, multiply_tile
from dqn_cli.backends.kernels.memory import Floats, at, read, scratch
from dqn_cli.backends.kernels.simd import LANES, fma, if_greater, load, splat, store

_TILE_FLOATS = TILE_ROWS * LANES
# Beyond this, a tanh is 1 in float32.
_SATURATION = 9
_HALVINGS = 6


class Steps(NamedTuple):
    states: Floats
    """The first state, and then the one after each step."""
    gates: Floats
    """They come as the inputs' share of the three gates, and leave as the gates' values."""
    shares: Floats
    """The state's share of the three gates."""
    weights: Floats
    """The state's, as in × out."""
    bias: Floats
    sequences: int
    steps: int
    width: int
    parts: int


class StepGradients(NamedTuple):
    forward: Steps
    of_states: Floats
    """They come as those of the outputs. What flows back from later steps is added."""
    of_gates: Floats
    of_shares: Floats
    weights: Floats
    """As out × in."""


@helper
def _tanh(values: Any) -> Any:
    """From exp(2x) - 1, which is a short series for a small share of x, doubled back up."""
    clamped = if_greater(values, _SATURATION, _SATURATION, if_greater(-_SATURATION, values, -_SATURATION, values))
    small, series = clamped * (2 / 2**_HALVINGS), splat(1, LANES)
    for order in range(7, 1, -1):
        series = fma(small * (1 / order), series, 1)
    grown = small * series
    for _ in range(_HALVINGS):
        grown = grown * (grown + 2)
    return grown / (grown + 2)


@helper
def _sigmoid(values: Any) -> Any:
    return fma(_tanh(values * 0.5), 0.5, 0.5)


@helper
def _add_product(out: Matrix, addend: Matrix, left: Matrix, rows: int, right: Floats, depth: int, width: int) -> None:
    tile = scratch(_TILE_FLOATS)
    for column in range(0, width, LANES):
        multiply_tile(tile, LANES, left, rows, at(right, column), width, depth, splat(0, LANES))
        for row in range(rows):
            sums = load(tile, row * LANES, LANES) + load(addend.values, row * addend.row_stride + column, LANES)
            store(out.values, row * out.row_stride + column, sums)


@helper
def _rows_at(values: Floats, sequence: int, step: int, steps: int, width: int) -> Matrix:
    """One step of the sequences from this one on."""
    return Matrix(at(values, (sequence * steps + step) * width), steps * width, 1)


@kernel
def gru_steps(address: int, part: int) -> None:
    job = read(address, Steps)
    width, steps, end = job.width, job.steps, (part + 1) * job.sequences // job.parts
    for first in range(part * job.sequences // job.parts, end, TILE_ROWS):
        rows = min(end - first, TILE_ROWS)
        for step in range(steps):
            states = _rows_at(job.states, first, step, steps + 1, width)
            shares = _rows_at(job.shares, first, step, steps, 3 * width)
            _add_product(shares, Matrix(job.bias, 0, 1), states, rows, job.weights, width, 3 * width)
            for row in range(rows):
                state, share = at(states.values, row * states.row_stride), at(shares.values, row * shares.row_stride)
                gates = _rows_at(job.gates, first + row, step, steps, 3 * width).values
                for unit in range(0, 2 * width, LANES):
                    store(gates, unit, _sigmoid(load(gates, unit, LANES) + load(share, unit, LANES)))
                for unit in range(0, width, LANES):
                    reset, update, third = load(gates, unit, LANES), load(gates, width + unit, LANES), 2 * width + unit
                    new = _tanh(fma(reset, load(share, third, LANES), load(gates, third, LANES)))
                    store(gates, third, new)
                    store(state, width + unit, fma(update, load(state, unit, LANES) - new, new))


@helper
def _pass_through_gates(job: StepGradients, sequence: int, step: int) -> None:
    width, steps, one = job.forward.width, job.forward.steps, splat(1, LANES)
    gate, state = (sequence * steps + step) * 3 * width, (sequence * (steps + 1) + step) * width
    for unit in range(0, width, LANES):
        first, second, third = gate + unit, gate + width + unit, gate + 2 * width + unit
        reset, update = load(job.forward.gates, first, LANES), load(job.forward.gates, second, LANES)
        new, arrived = load(job.forward.gates, third, LANES), load(job.of_states, state + width + unit, LANES)
        of_new = arrived * (one - update) * (one - new * new)
        of_reset = of_new * load(job.forward.shares, third, LANES) * reset * (one - reset)
        of_update = arrived * (load(job.forward.states, state + unit, LANES) - new) * update * (one - update)
        for gradients, of_third in ((job.of_gates, of_new), (job.of_shares, of_new * reset)):
            store(gradients, first, of_reset)
            store(gradients, second, of_update)
            store(gradients, third, of_third)
        store(job.of_states, state + unit, fma(arrived, update, load(job.of_states, state + unit, LANES)))


@kernel
def gru_gradients(address: int, part: int) -> None:
    job = read(address, StepGradients)
    width, steps, sequences, parts = job.forward.width, job.forward.steps, job.forward.sequences, job.forward.parts
    end = (part + 1) * sequences // parts
    for first in range(part * sequences // parts, end, TILE_ROWS):
        rows = min(end - first, TILE_ROWS)
        for step in range(steps - 1, -1, -1):
            for row in range(rows):
                _pass_through_gates(job, first + row, step)
            of_states = _rows_at(job.of_states, first, step, steps + 1, width)
            of_shares = _rows_at(job.of_shares, first, step, steps, 3 * width)
            _add_product(of_states, of_states, of_shares, rows, job.weights, 3 * width, width)
