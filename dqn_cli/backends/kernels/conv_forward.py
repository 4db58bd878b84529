"""A stack of convolutions that computes only where an image differs from the background.

The background, whose centred pixels are all zero, goes through the stack once. A cell of an image's feature map is
*live* if its receptive field holds any other pixel, and every other cell is the background's. A convolution is linear,
so a live cell is the background's plus the effect of the inputs that differ. ReLUs leave few of those.

Images go through all the stages one at a time, and so stay in cache. Maps are rows × columns × channels.
"""

from typing import Any, NamedTuple

from dqn_cli.backends.kernels.compiler import helper, kernel
from dqn_cli.backends.kernels.matmul import TILE_ROWS, Matrix, corner, multiply_tile
from dqn_cli.backends.kernels.memory import Bytes, Floats, Ints, at, read, scratch
from dqn_cli.backends.kernels.simd import (
    LANES,
    fma,
    if_greater,
    load,
    load_4x4,
    mark_differences,
    marked_bits,
    nonzero_bits,
    splat,
    store,
)
from dqn_cli.backends.kernels.sparse import WORD_BITS, Sparse, add_sparse_product

TILE_FLOATS = TILE_ROWS * LANES
# A loop of this known length is unrolled.
_USUAL_STACK = 4


class Stage(NamedTuple):
    """A convolution, a max-pool and a ReLU. The first has no padding and no pool."""

    depth: int
    """Of its input. Channels are padded to whole vectors, except the image's."""
    channels: int
    kernel: int
    stride: int
    conv_rows: int
    conv_columns: int
    rows: int
    columns: int
    border: int
    """The zeros around its outputs, which are the next convolution's padding."""
    weights: Floats
    """As out × row × column × in, or for the first stage as in × row × column × out."""
    weights_by_input: Floats
    """As row × in × column × out, with the columns ordered so that an input's outputs lie side by side."""
    input_offsets: Ints
    """For each input channel: where it begins in a row of `weights_by_input`."""
    output_offsets: Ints
    """For each output channel: where it begins in `weights`."""
    bias: Floats
    """For each cell."""
    row_reach: Ints
    """For each input row: the first row that it reaches, how many, and the kernel's row for the first."""
    column_reach: Ints
    patch_offsets: Ints
    """For each cell of the convolution: where its inputs begin."""
    row_windows: Ints
    """For each row of outputs: where its pool begins and ends."""
    column_windows: Ints
    # Offsets into an image's floats, its ints, and a record of gradients.
    sums: int
    outputs: int
    winners: int
    is_live: int
    live_cells: int
    """Their count, then a row and a column for each."""
    of_weights: int
    of_bias: int
    of_outputs: int


class Record(NamedTuple):
    """What a pass leaves of one image. Its floats begin with its live patches."""

    floats: Floats
    ints: Ints


class Stack(NamedTuple):
    stages: Ints
    """The address of each."""
    length: int
    records: Record
    """A blank one, the background's, and then the images'."""
    record_floats: int
    record_ints: int


class Images(NamedTuple):
    stack: Stack
    planes: Bytes
    center: Bytes
    shifts: Ints
    features: Floats
    images: int
    height: int
    width: int
    colours: int
    scale: float
    parts: int
    keeps: int
    """Whether each image keeps a record for the backward pass. Otherwise each part has one."""


BLANK, BACKGROUND, FIRST_IMAGE = range(3)


@helper
def record_of(stack: Stack, index: int) -> Record:
    return Record(
        at(stack.records.floats, index * stack.record_floats), at(stack.records.ints, index * stack.record_ints)
    )


@helper
def cell_offset(stage: Stage, row: int, column: int) -> int:
    return ((row + stage.border) * (stage.columns + 2 * stage.border) + column + stage.border) * stage.channels


@helper
def copy(source: Floats, target: Floats, count: int) -> None:
    for index in range(0, count, LANES):
        store(target, index, load(source, index, LANES))


@helper
def _relu(values: Any) -> Any:
    return if_greater(0, values, 0, values)


@helper
def _add_live_cell(live: Ints, row: int, column: int) -> None:
    live[1 + 2 * live[0]], live[2 + 2 * live[0]] = row, column
    live[0] += 1


@helper
def _clamp(index: int, size: int) -> int:
    return min(max(index, 0), size - 1)


@helper
def _differing_pixels(job: Images, stage: Stage, planes: Bytes, top: int, left: int, marks: Any) -> int:
    """A bit for each column from `left` on: whether a pixel of it, in the kernel's rows, differs from the centre."""
    area, size = job.height * job.width, job.height * job.width * stage.depth
    for y in range(stage.kernel):
        start = _clamp(top + y, job.height) * job.width + left
        if job.colours == 1 and stage.depth == _USUAL_STACK:
            for frame in range(_USUAL_STACK):
                marks = mark_differences(marks, at(planes, start + frame * area), at(job.center, start))
            continue
        for colour in range(job.colours):
            pixel = first = colour * area + start
            while pixel < size:
                marks = mark_differences(marks, at(planes, pixel), at(job.center, first))
                pixel += job.colours * area
    return int(marked_bits(marks))


@helper
def _copy_patch(job: Images, stage: Stage, planes: Bytes, top: int, left: int, patch: Floats) -> None:
    area, side, colour = job.height * job.width, stage.kernel, 0
    is_inside = 0 <= left <= job.width - ((side + 3) & -4)
    if is_inside and side == 4 and job.colours == 1 and 0 <= top <= job.height - 4:
        # The usual patch is one vector for each frame.
        start = top * job.width + left
        background = load_4x4(at(job.center, start), job.width)
        for plane in range(stage.depth):
            store(patch, 16 * plane, (load_4x4(at(planes, plane * area + start), job.width) - background) * job.scale)
        return
    for plane in range(stage.depth):
        for y in range(side):
            start = _clamp(top + y, job.height) * job.width
            pixels, center = at(planes, plane * area + start), at(job.center, colour * area + start)
            if is_inside:
                for x in range(0, side, 4):
                    store(patch, x, (load(pixels, left + x, 4) - load(center, left + x, 4)) * job.scale)
            else:
                for x in range(side):
                    pixel = _clamp(left + x, job.width)
                    patch[x] = (float(pixels[pixel]) - float(center[pixel])) * job.scale
            patch = at(patch, side)
        colour = colour + 1 if colour + 1 < job.colours else 0


@helper
def _find_live_patches(job: Images, stage: Stage, own: Record, image: int) -> None:
    """Lists the cells whose patch of the shifted image differs from the centre, and copies those patches as floats."""
    width, side, live = job.width, stage.kernel, at(own.ints, stage.live_cells)
    planes, span = at(job.planes, image * stage.depth * job.height * width), 32 if width >= 32 else 16
    down, across = job.shifts[image], job.shifts[job.images + image]
    live[0] = 0
    for row in range(stage.rows):
        top, column = row * stage.stride + down, 0
        while column < stage.columns:
            # The columns of pixels from `start` on are compared together, for all the cells that lie within them.
            start = min(_clamp(column * stage.stride + across, width), width - span)
            end = stage.columns
            if start + span < width:
                end = min((start + span - side - across) // stage.stride + 1, end)
            if span == 32:
                bits = _differing_pixels(job, stage, planes, top, start, splat(0, 8))
            else:
                bits = _differing_pixels(job, stage, planes, top, start, splat(0, 4))
            for cell in range(column, end if bits else column):
                left = cell * stage.stride + across
                first, last = _clamp(left, width), _clamp(left + side - 1, width)
                if (bits >> (first - start)) & ((2 << (last - first)) - 1):
                    _copy_patch(job, stage, planes, top, left, at(own.floats, live[0] * stage.depth * side * side))
                    _add_live_cell(live, row, cell)
            column = end


@helper
def _convolve_patches(stage: Stage, own: Record) -> None:
    live, tile, size = at(own.ints, stage.live_cells), scratch(TILE_FLOATS), stage.depth * stage.kernel * stage.kernel
    for first in range(0, live[0], TILE_ROWS):
        cells, patches = min(live[0] - first, TILE_ROWS), corner(Matrix(own.floats, size, 1), first, 0)
        for channel in range(0, stage.channels, LANES):
            multiply_tile(
                tile, LANES, patches, cells, at(stage.weights, channel), stage.channels, size, splat(0, LANES)
            )
            for index in range(cells):
                row, column = live[1 + 2 * (first + index)], live[2 + 2 * (first + index)]
                bias = load(stage.bias, (row * stage.columns + column) * stage.channels + channel, LANES)
                outputs = _relu(load(tile, index * LANES, LANES) + bias)
                store(own.floats, stage.outputs + cell_offset(stage, row, column) + channel, outputs)


@helper
def _convolve_changes(before: Stage, stage: Stage, own: Record, reference: Record) -> None:
    """Each live input adds its difference from the reference to the sums that it reaches, which become live."""
    is_live, live, changes = at(own.ints, stage.is_live), at(own.ints, before.live_cells), scratch(WORD_BITS)
    sums, channels, row_size = at(own.floats, stage.sums), stage.channels, stage.kernel * stage.channels
    copy(at(reference.floats, stage.sums), sums, stage.conv_rows * stage.conv_columns * channels)
    for cell in range(stage.conv_rows * stage.conv_columns):
        is_live[cell] = 0
    for first in range(0, stage.depth, WORD_BITS):
        depth, offsets = min(stage.depth - first, WORD_BITS), at(stage.input_offsets, first)
        # One row of the kernel at a time, whose weights then stay in the first-level cache.
        for step in range((stage.kernel + stage.stride - 1) // stage.stride):
            for index in range(live[0]):
                row, column, bits = live[1 + 2 * index], live[2 + 2 * index], 0
                rows, columns = at(stage.row_reach, 3 * row), at(stage.column_reach, 3 * column)
                if step >= rows[1]:
                    continue
                inputs = before.outputs + cell_offset(before, row, column) + first
                for lane in range(0, depth, LANES):
                    change = load(own.floats, inputs + lane, LANES) - load(reference.floats, inputs + lane, LANES)
                    store(changes, lane, change)
                    bits |= nonzero_bits(change) << lane
                start = (rows[0] + step) * stage.conv_columns + columns[0]
                for cell in range(start, start + columns[1]):
                    is_live[cell] = 1
                weights = at(stage.weights_by_input, (rows[2] - step * stage.stride) * stage.depth * row_size)
                reached, weights = at(sums, start * channels), at(weights, columns[2] * channels)
                add_sparse_product(reached, columns[1] * channels, Sparse(bits, changes, 1, offsets), weights)


@helper
def _pool(stage: Stage, own: Record) -> None:
    is_live, live = at(own.ints, stage.is_live), at(own.ints, stage.live_cells)
    live[0] = 0
    for row in range(stage.rows):
        top, bottom = stage.row_windows[2 * row], stage.row_windows[2 * row + 1]
        for column in range(stage.columns):
            left, right, any_live = stage.column_windows[2 * column], stage.column_windows[2 * column + 1], 0
            for y in range(top, bottom):
                for x in range(left, right):
                    any_live |= is_live[y * stage.conv_columns + x]
            if not any_live:
                continue
            _add_live_cell(live, row, column)
            for channel in range(0, stage.channels, LANES):
                # Starting from 0 is the ReLU. `spoilt` carries a NaN through, as torch does.
                best = winners = spoilt = splat(0, LANES)
                for y in range(top, bottom):
                    for x in range(left, right):
                        cell = y * stage.conv_columns + x
                        sums = load(own.floats, stage.sums + cell * stage.channels + channel, LANES)
                        best, winners = if_greater(sums, best, sums, best), if_greater(sums, best, cell, winners)
                        spoilt = fma(sums, 0, spoilt)
                store(own.floats, stage.outputs + cell_offset(stage, row, column) + channel, best + spoilt)
                store(own.floats, stage.winners + (row * stage.columns + column) * stage.channels + channel, winners)


@helper
def _start_background(stack: Stack) -> None:
    """The background's own reference is a blank record, whose sums are the biases. All its cells are live."""
    own, blank = record_of(stack, BACKGROUND), record_of(stack, BLANK)
    for index in range(1, stack.length):
        stage = read(stack.stages[index], Stage)
        copy(stage.bias, at(blank.floats, stage.sums), stage.conv_rows * stage.conv_columns * stage.channels)
    stage = read(stack.stages[0], Stage)
    own.ints[stage.live_cells] = 0
    for row in range(stage.rows):
        for column in range(stage.columns):
            _add_live_cell(at(own.ints, stage.live_cells), row, column)
            for channel in range(0, stage.channels, LANES):
                bias = load(stage.bias, (row * stage.columns + column) * stage.channels + channel, LANES)
                store(own.floats, stage.outputs + cell_offset(stage, row, column) + channel, _relu(bias))


@kernel
def convolve(address: int, part: int) -> None:
    """A job with no images is the background's, which must come first."""
    job = read(address, Images)
    stack, first_stage = job.stack, read(job.stack.stages[0], Stage)
    for image in range(part * job.images // job.parts, max((part + 1) * job.images // job.parts, 1)):
        if job.images:
            own, reference = (
                record_of(stack, FIRST_IMAGE + (image if job.keeps else part)),
                record_of(stack, BACKGROUND),
            )
            # Only the backward pass, and the features, need the cells that are not live.
            for index in range(0 if job.keeps else stack.length - 1, stack.length):
                stage = read(stack.stages[index], Stage)
                size = (stage.rows + 2 * stage.border) * (stage.columns + 2 * stage.border) * stage.channels
                copy(at(reference.floats, stage.outputs), at(own.floats, stage.outputs), size)
            _find_live_patches(job, first_stage, own, image)
            _convolve_patches(first_stage, own)
        else:
            own, reference = record_of(stack, BACKGROUND), record_of(stack, BLANK)
            _start_background(stack)
        stage = first_stage
        for index in range(1, stack.length):
            before, stage = stage, read(stack.stages[index], Stage)
            _convolve_changes(before, stage, own, reference)
            _pool(stage, own)
        size = stage.rows * stage.columns * stage.channels
        copy(at(own.floats, stage.outputs), at(job.features, image * size), size)
