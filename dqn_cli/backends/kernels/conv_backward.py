"""The gradients of the stack of convolutions.

Max-pools and ReLUs leave few outputs with a gradient, and only those are visited. What arrives at a cell that is not
live belongs to the background. It is added up over the images, and passed down once.
"""

from typing import NamedTuple

from dqn_cli.backends.kernels.compiler import helper, kernel
from dqn_cli.backends.kernels.conv_forward import (
    BACKGROUND,
    FIRST_IMAGE,
    TILE_FLOATS,
    Record,
    Stack,
    Stage,
    cell_offset,
    record_of,
)
from dqn_cli.backends.kernels.matmul import TILE_ROWS, Matrix, corner, multiply_tile
from dqn_cli.backends.kernels.memory import Floats, Ints, at, read, scratch, scratch_ints
from dqn_cli.backends.kernels.simd import LANES, if_greater, load, nonzero_bits, splat, store
from dqn_cli.backends.kernels.sparse import WORD_BITS, Sparse, add_sparse_product

_TABLE_FLOATS, _TWO_LISTS = WORD_BITS * WORD_BITS, 2 * WORD_BITS


class Gradients(NamedTuple):
    stack: Stack
    of_features: Floats
    records: Floats
    """One for each part."""
    record_floats: int
    images: int
    parts: int


@helper
def _set_background_aside(stage: Stage, own: Record, gradients: Floats) -> None:
    """Clears the gradients at the live cells for the image's own. The sums have served, and now hold what was there."""
    live = at(own.ints, stage.live_cells)
    for index in range(live[0]):
        cell = stage.of_outputs + cell_offset(stage, live[1 + 2 * index], live[2 + 2 * index])
        for channel in range(0, stage.channels, LANES):
            store(own.floats, stage.sums + index * stage.channels + channel, load(gradients, cell + channel, LANES))
            store(gradients, cell + channel, splat(0, LANES))


@helper
def _take_own_gradients(stage: Stage, own: Record, gradients: Floats) -> None:
    """Swaps them with what was set aside, and passes them back through the ReLU."""
    live = at(own.ints, stage.live_cells)
    for index in range(live[0]):
        cell = cell_offset(stage, live[1 + 2 * index], live[2 + 2 * index])
        for channel in range(0, stage.channels, LANES):
            kept = at(own.floats, stage.sums + index * stage.channels + channel)
            arrived = load(gradients, stage.of_outputs + cell + channel, LANES)
            store(gradients, stage.of_outputs + cell + channel, load(kept, 0, LANES))
            store(kept, 0, if_greater(load(own.floats, stage.outputs + cell + channel, LANES), 0, arrived, 0))


class _Cells(NamedTuple):
    """Up to a word's worth of a convolution's cells that have a gradient, in up to a word's worth of its channels."""

    first_channel: int
    channels: int
    gradients: Floats
    """Cells × channels."""
    bits: Ints
    """For each cell: the channels whose gradient is not 0."""
    patch_offsets: Ints


@helper
def _pass_cells_down(before: Stage, stage: Stage, own: Record, gradients: Floats, cells: _Cells, count: int) -> None:
    """The gradients of the inputs and of the weights are both sparse products, in which the sums stay in registers."""
    run, input_row = stage.kernel * stage.depth, (before.columns + 2 * before.border) * stage.depth
    channel_offsets = at(stage.output_offsets, cells.first_channel)
    for y in range(stage.kernel):
        of_inputs = at(gradients, before.of_outputs + y * input_row)
        for cell in range(count):
            by_channel = Sparse(cells.bits[cell], at(cells.gradients, cell * cells.channels), 1, channel_offsets)
            add_sparse_product(at(of_inputs, cells.patch_offsets[cell]), run, by_channel, at(stage.weights, y * run))
    for channel in range(cells.channels):
        bits = 0
        for cell in range(count):
            bits |= (cells.bits[cell] >> channel & 1) << cell
        by_cell = Sparse(bits, at(cells.gradients, channel), cells.channels, cells.patch_offsets)
        for y in range(stage.kernel if bits else 0):
            of_weights = at(gradients, stage.of_weights + channel_offsets[channel] + y * run)
            add_sparse_product(of_weights, run, by_cell, at(own.floats, before.outputs + y * input_row))


@helper
def _take_won_gradients(
    stage: Stage, own: Record, gradients: Floats, index: int, cell: int, cells: _Cells, place: int
) -> None:
    """Of the live output at `index`, from the channels in which this cell won the pool."""
    live, first, bits = at(own.ints, stage.live_cells), cells.first_channel, 0
    output = live[1 + 2 * index] * stage.columns + live[2 + 2 * index]
    arrived = at(own.floats, stage.sums + index * stage.channels + first)
    winners = at(own.floats, stage.winners + output * stage.channels + first)
    of_bias = at(gradients, stage.of_bias + cell * stage.channels + first)
    for lane in range(0, cells.channels, LANES):
        distances = load(winners, lane, LANES) - cell
        won = if_greater(distances * distances, 0, 0, load(arrived, lane, LANES))
        store(cells.gradients, place * cells.channels + lane, won)
        store(of_bias, lane, load(of_bias, lane, LANES) + won)
        bits |= nonzero_bits(won) << lane
    cells.bits[place], cells.patch_offsets[place] = bits, stage.patch_offsets[cell]


@helper
def _pass_down(before: Stage, stage: Stage, own: Record, gradients: Floats) -> None:
    live, table, words = at(own.ints, stage.live_cells), scratch(_TABLE_FLOATS), scratch_ints(_TWO_LISTS)
    for first in range(0, stage.channels, WORD_BITS):
        cells = _Cells(first, min(stage.channels - first, WORD_BITS), table, words, at(words, WORD_BITS))
        count = 0
        for index in range(live[0]):
            rows = at(stage.row_windows, 2 * live[1 + 2 * index])
            columns = at(stage.column_windows, 2 * live[2 + 2 * index])
            for y in range(rows[0], rows[1]):
                for x in range(columns[0], columns[1]):
                    _take_won_gradients(stage, own, gradients, index, y * stage.conv_columns + x, cells, count)
                    count += cells.bits[count] != 0
                    is_last = index == live[0] - 1 and y == rows[1] - 1 and x == columns[1] - 1
                    if count == WORD_BITS or is_last:
                        _pass_cells_down(before, stage, own, gradients, cells, count)
                        count = 0


@helper
def _add_to(target: Floats, source: Floats, count: int) -> None:
    for index in range(0, count, LANES):
        store(target, index, load(target, index, LANES) + load(source, index, LANES))


@helper
def _first_stage_gradients(stage: Stage, own: Record, gradients: Floats, has_patches: bool) -> None:
    live, arrived, channels = at(own.ints, stage.live_cells), at(own.floats, stage.sums), stage.channels
    for index in range(live[0]):
        cell = live[1 + 2 * index] * stage.columns + live[2 + 2 * index]
        _add_to(at(gradients, stage.of_bias + cell * channels), at(arrived, index * channels), channels)
    size, tile = stage.depth * stage.kernel * stage.kernel, scratch(TILE_FLOATS)
    for first in range(0, size if has_patches else 0, TILE_ROWS):
        rows, patches = min(size - first, TILE_ROWS), corner(Matrix(own.floats, 1, size), first, 0)
        for channel in range(0, channels, LANES):
            multiply_tile(tile, LANES, patches, rows, at(arrived, channel), channels, live[0], splat(0, LANES))
            for row in range(rows):
                _add_to(
                    at(gradients, stage.of_weights + (first + row) * channels + channel), at(tile, row * LANES), LANES
                )


@kernel
def convolution_gradients(address: int, part: int) -> None:
    """A job with no images is the background's. It comes last, on the sum of the parts' records."""
    job = read(address, Gradients)
    stack, gradients = job.stack, at(job.records, part * job.record_floats)
    last = read(stack.stages[stack.length - 1], Stage)
    size = last.rows * last.columns * last.channels
    for index in range(0, job.record_floats if job.images else 0, LANES):
        store(gradients, index, splat(0, LANES))
    for image in range(part * job.images // job.parts, max((part + 1) * job.images // job.parts, 1)):
        own = record_of(stack, FIRST_IMAGE + image if job.images else BACKGROUND)
        if job.images:
            for index in range(stack.length):
                _set_background_aside(read(stack.stages[index], Stage), own, gradients)
            _add_to(at(gradients, last.of_outputs), at(job.of_features, image * size), size)
        for index in range(stack.length - 1, -1, -1):
            stage = read(stack.stages[index], Stage)
            _take_own_gradients(stage, own, gradients)
            if index:
                _pass_down(read(stack.stages[index - 1], Stage), stage, own, gradients)
            else:
                _first_stage_gradients(stage, own, gradients, job.images > 0)
