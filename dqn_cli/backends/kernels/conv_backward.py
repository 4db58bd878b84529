"""The gradients of the stack of convolutions.

Max-pools and ReLUs leave few outputs with a gradient, and only those are visited. What arrives at a cell that is not
live belongs to the background. It is added up over the images, and passed down once.
"""

from typing import Any, NamedTuple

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
from dqn_cli.backends.kernels.memory import Floats, Ints, at, read, scratch
from dqn_cli.backends.kernels.simd import LANES, fma, if_greater, load, splat, store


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


class _Channel(NamedTuple):
    """The outputs of one channel that have a gradient."""

    length: int
    gradients: Floats
    gradient_offsets: Ints
    patch_offsets: Ints


@helper
def _pass_run(
    channel: _Channel, weights: Floats, of_weights: Floats, inputs: Floats, of_inputs: Floats, lanes: Any
) -> None:
    """Some of the channel's weights, and their gradient, stay in registers while all its outputs go by."""
    values, sums = load(weights, 0, lanes), load(of_weights, 0, lanes)
    for index in range(channel.length):
        patch, gradient = channel.patch_offsets[index], channel.gradients[channel.gradient_offsets[index]]
        sums = fma(gradient, load(inputs, patch, lanes), sums)
        store(of_inputs, patch, fma(gradient, values, load(of_inputs, patch, lanes)))
    store(of_weights, 0, sums)


@helper
def _pass_down(before: Stage, stage: Stage, own: Record, gradients: Floats) -> None:
    live, run = at(own.ints, stage.live_cells), stage.kernel * stage.depth
    arrived, found, patches = at(own.floats, stage.sums), own.ints, at(own.ints, live[0])
    input_row = (before.columns + 2 * before.border) * stage.depth
    for channel in range(stage.channels):
        count = 0
        for index in range(live[0]):
            found[count] = index
            count += arrived[index * stage.channels + channel] != 0
        for entry in range(count):
            index = found[entry]
            output = live[1 + 2 * index] * stage.columns + live[2 + 2 * index]
            cell = int(own.floats[stage.winners + output * stage.channels + channel])
            found[entry], patches[entry] = index * stage.channels + channel, stage.patch_offsets[cell]
            gradients[stage.of_bias + cell * stage.channels + channel] += arrived[found[entry]]
        outputs = _Channel(count, arrived, found, patches)
        for y in range(stage.kernel if count else 0):
            for x in range(0, run, 2 * LANES):
                weight, place = (channel * stage.kernel + y) * run + x, y * input_row + x
                weights, of_weights = at(stage.weights, weight), at(gradients, stage.of_weights + weight)
                inputs, of_inputs = at(own.floats, before.outputs + place), at(gradients, before.of_outputs + place)
                if run - x > LANES:
                    _pass_run(outputs, weights, of_weights, inputs, of_inputs, splat(0, 32))
                else:
                    _pass_run(outputs, weights, of_weights, inputs, of_inputs, splat(0, LANES))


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
