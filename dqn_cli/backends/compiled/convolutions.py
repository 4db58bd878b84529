"""A torso's convolutions on the sparse kernels: from its layers to their jobs, as one step of autograd."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn_cli.backends.compiled.lowering import MAX_PARTS, Call
from dqn_cli.backends.compiled.tape import record
from dqn_cli.backends.kernels.conv_backward import Gradients, convolution_gradients
from dqn_cli.backends.kernels.conv_forward import FIRST_IMAGE, Images, Record, Stack, Stage, convolve
from dqn_cli.backends.kernels.memory import words
from dqn_cli.backends.kernels.simd import LANES
from dqn_cli.networks.inputs import Pixels
from dqn_cli.networks.noise import Noise
from dqn_cli.networks.torsos import AdaptiveMaxPool, CellBias, Flatten, Torso

# Each part sums the gradients of its own images. Their number is fixed, since it decides the order of the sums.
GRADIENT_PARTS = 4
# The first stage compares a row of its patch with the background in one vector of bytes.
MAX_FIRST_KERNEL = 16
# The layers that one stage can stand for. Their subclasses may compute something else.
_STAGES = {
    (nn.Conv2d, *bias, *ending)
    for bias in ((), (CellBias,))
    for pool in (nn.MaxPool2d, AdaptiveMaxPool)
    for ending in ((nn.ReLU,), (nn.ReLU, pool), (pool, nn.ReLU))
}


@dataclass
class _Block:
    """The layers of one stage. A ReLU gives the same before a max-pool and after it."""

    convolution: nn.Conv2d
    input_sides: Sequence[int]
    cell_bias: CellBias | None = None
    pool: nn.MaxPool2d | AdaptiveMaxPool | None = None

    def __post_init__(self) -> None:
        layer = self.convolution
        self.kernel, self.stride, self.padding = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
        self.conv_sides = [(side + 2 * self.padding - self.kernel) // self.stride + 1 for side in self.input_sides]
        self.channels = _whole_vectors(layer.out_channels)
        # The kernel's columns, in the order in which one input meets them along a row of outputs.
        self.column_order = sorted(range(self.kernel), key=lambda column: (column % self.stride, -column))

    def windows(self, axis: int) -> list[tuple[int, int]]:
        side = self.conv_sides[axis]
        if isinstance(self.pool, AdaptiveMaxPool):
            return self.pool.windows(side)
        size = self.pool.kernel_size if self.pool else 1
        size = size if isinstance(size, int) else size[axis]
        return [(start, min(start + size, side)) for start in range(0, side, size)]

    def reach(self, axis: int) -> list[tuple[int, int, int]]:
        table = []
        for place in range(self.padding, self.padding + self.input_sides[axis]):
            reached = [out for out in range(self.conv_sides[axis]) if 0 <= place - out * self.stride < self.kernel]
            tap = place - reached[0] * self.stride if reached else 0
            table.append((min(reached, default=0), len(reached), self.column_order.index(tap) if axis else tap))
        return table

    def patch_cells(self) -> Any:
        rows, columns = np.indices(self.conv_sides) * self.stride
        return rows * (self.input_sides[1] + 2 * self.padding) + columns

    @property
    def sides(self) -> list[int]:
        return [len(self.windows(axis)) for axis in (0, 1)]

    def weights(self, is_first: bool) -> Tensor:
        weight = self.convolution.weight
        extra_inputs = 0 if is_first else _whole_vectors(weight.shape[1]) - weight.shape[1]
        if extra_inputs or self.channels > len(weight):
            weight = functional.pad(weight, (0, 0, 0, 0, 0, extra_inputs, 0, self.channels - len(weight)))
        return weight.permute((1, 2, 3, 0) if is_first else (0, 2, 3, 1)).contiguous()

    def bias(self) -> Tensor:
        bias = self.convolution.bias
        assert bias is not None, "the built-in layers all have one"
        cells = bias + self.cell_bias.bias if self.cell_bias else bias.expand(*self.conv_sides, -1)
        return (
            functional.pad(cells, (0, self.channels - len(bias))) if self.channels > len(bias) else cells
        ).contiguous()

    def convolved(self, frame: Tensor, weights: Tensor) -> Tensor:
        """The first stage's sums for a stack that repeats one frame."""
        patches = frame.unfold(1, self.kernel, self.stride).unfold(2, self.kernel, self.stride).permute(1, 2, 0, 3, 4)
        return patches.flatten(2) @ weights.view(-1, patches[0, 0].numel(), self.channels).sum(dim=0)


def image_features(pixels: Pixels, body: nn.Module, stacks: Tensor, noise: Noise) -> Tensor:
    """What `body(pixels(stacks, noise))` gives. It works only while a tape is being recorded."""
    blocks, planes = _blocks(body, pixels.shape[1:]), pixels.planes(stacks).contiguous()
    tensors = [tensor for index, block in enumerate(blocks) for tensor in (block.weights(index == 0), block.bias())]
    if pixels.gain is not None:
        tensors[0] = tensors[0] * pixels.gain
    colours, shifts = pixels.shape[0] // stacks.shape[1], noise.get(pixels.noise_key)
    if pixels.centered:
        center = pixels.mean[0, :colours].to(torch.uint8, memory_format=torch.contiguous_format)
    elif shifts is None:
        # A convolution is linear, so any frame can be taken out of the images, and its share put into the bias.
        first, middle, last = (planes[index, -colours:] for index in (0, len(planes) // 2, -1))
        center = first.clamp(middle.minimum(last), middle.maximum(last))
        tensors[1] = tensors[1] + blocks[0].convolved(center.float() * pixels.scale, tensors[0])
    else:
        center = torch.zeros(colours, *pixels.shape[1:], dtype=torch.uint8)
    images = planes, center, _zeros((2, len(planes)), np.int64) if shifts is None else shifts
    maps = _Convolutions.apply(blocks, images, pixels.scale, tensors[0].requires_grad, *tensors)  # type: ignore[no-untyped-call]
    features: Tensor = maps[..., : blocks[-1].convolution.out_channels].flatten(1)
    return features


def can_convolve(torso: Torso) -> bool:
    """Whether the kernels were made for every layer that the torso's images go through."""
    images = [encoder for encoder in torso.encoders if isinstance(encoder, Pixels)]
    try:
        for pixels, body in zip(images, torso.bodies, strict=False):
            _blocks(body, pixels.shape[1:])
    except NotImplementedError:
        return False
    return True


def _blocks(body: nn.Module, sides: Sequence[int]) -> list[_Block]:
    if type(body) is not nn.Sequential or type(body[-1]) is not Flatten:
        raise NotImplementedError(f"The kernels take only a sequence of layers that ends with Flatten, not {body}.")
    layers = list(body)[:-1]
    starts = [index for index, layer in enumerate(layers) if index == 0 or type(layer) is nn.Conv2d]
    blocks: list[_Block] = []
    for start, end in pairwise([*starts, len(layers)]):
        stage: dict[type, Any] = {type(layer): layer for layer in layers[start:end]}
        if tuple(map(type, layers[start:end])) not in _STAGES or not _is_plain(stage[nn.Conv2d]):
            raise NotImplementedError(f"The kernels were not made for {layers[start:end]}.")
        pool = stage.get(nn.MaxPool2d, stage.get(AdaptiveMaxPool))
        block = _Block(stage[nn.Conv2d], blocks[-1].sides if blocks else sides, stage.get(CellBias), pool)
        if not blocks and (block.padding or pool or block.kernel > MAX_FIRST_KERNEL):
            raise NotImplementedError(f"The kernels were not made to begin with {layers[start:end]}.")
        if isinstance(pool, nn.MaxPool2d) and not _tiles(pool, block.conv_sides):
            raise NotImplementedError(f"The kernels were not made for {pool}.")
        blocks.append(block)
    return blocks


def _is_plain(layer: nn.Conv2d) -> bool:
    if isinstance(layer.padding, str) or layer.padding_mode != "zeros" or layer.bias is None:
        return False
    is_square = all(rows == columns for rows, columns in (layer.kernel_size, layer.stride, layer.padding))
    return is_square and layer.groups == 1 and layer.dilation == (1, 1) and layer.padding < layer.kernel_size


def _tiles(pool: nn.MaxPool2d, sides: Sequence[int]) -> bool:
    """Whether every cell is in exactly one of the pool's windows."""
    size, stride, padding, dilation = (
        np.broadcast_to(each, 2) for each in (pool.kernel_size, pool.stride, pool.padding, pool.dilation)
    )
    leaves_none_out = pool.ceil_mode or not any(sides % size)
    return leaves_none_out and all(stride == size) and not any(padding) and all(dilation == 1)


def _whole_vectors(count: int) -> int:
    return -(-count // LANES) * LANES


def _table(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.int64))


def _zeros(shape: int | tuple[int, ...], dtype: Any = np.float32) -> Tensor:
    """From NumPy, so that a replay does not fill it again, and pages that are never written take no memory."""
    size = int(np.prod(shape))
    spacious = np.zeros(size + LANES, dtype)
    # A vector that straddles two cache lines takes twice as long.
    start = -spacious.ctypes.data % 64 // spacious.itemsize
    return torch.from_numpy(spacious[start : start + size].reshape(shape))


class _Layout:
    """Hands out the offsets of a record."""

    def __init__(self, reserved: int = 0) -> None:
        self.size = _whole_vectors(reserved)

    def take(self, count: int) -> int:
        offset, self.size = self.size, self.size + _whole_vectors(count)
        return offset


class _Convolutions(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, blocks: list[_Block], images: Any, scale: float, keeps: bool, *tensors: Tensor) -> Tensor:
        (count, _, height, width), first = images[0].shape, blocks[0]
        patches = first.conv_sides[0] * first.conv_sides[1] * first.convolution.weight[0].numel()
        # The kernels write a little past the last patch.
        floats, ints = _Layout(patches + LANES), _Layout()
        gradients = _Layout()
        borders = [block.padding for block in blocks[1:]] + [0]
        stages = [
            _stage(block, border, weights, bias, block is first, floats, ints, gradients)
            for block, border, weights, bias in zip(blocks, borders, tensors[::2], tensors[1::2], strict=True)
        ]
        tables = [_table(words(stage)) for stage in stages]
        # For a few images, another thread would only keep its core from the emulators.
        parts = MAX_PARTS if count >= MAX_PARTS else 1
        records = FIRST_IMAGE + (count if keeps else parts)
        memory = Record(_zeros(records * floats.size), _zeros(records * ints.size, np.int64))
        stack = Stack(_table([table.data_ptr() for table in tables]), len(stages), memory, floats.size, ints.size)
        features = _zeros((count, *blocks[-1].sides, blocks[-1].channels))
        job = Images._make((stack, *images, features, count, height, width, len(images[1]), float(scale), parts, keeps))
        record(Call(convolve, job._replace(images=0, parts=1)), stages, tables)
        record(Call(convolve, job, parts))
        ctx.stack, ctx.stages, ctx.gradient_floats = stack, stages, gradients.size
        return features

    @staticmethod
    def backward(ctx: Any, of_features: Tensor) -> tuple[Tensor | None, ...]:
        parts = min(len(of_features), GRADIENT_PARTS)
        records = _zeros((parts, ctx.gradient_floats))
        job = Gradients(ctx.stack, of_features.contiguous(), records, ctx.gradient_floats, len(of_features), parts)
        record(Call(convolution_gradients, job, parts))
        sums = records.sum(dim=0)
        record(Call(convolution_gradients, job._replace(records=sums, images=0, parts=1)))
        places = [
            each for stage in ctx.stages for each in ((stage.of_weights, stage.weights), (stage.of_bias, stage.bias))
        ]
        return None, None, None, None, *(sums[start : start + like.numel()].view_as(like) for start, like in places)


def _stage(
    block: _Block,
    border: int,
    weights: Tensor,
    bias: Tensor,
    is_first: bool,
    floats: _Layout,
    ints: _Layout,
    gradients: _Layout,
) -> Stage:
    (rows, columns), conv_cells = block.sides, block.conv_sides[0] * block.conv_sides[1]
    depth, outputs = weights.shape[0 if is_first else 3], (rows + 2 * border) * (columns + 2 * border) * block.channels
    by_input = weights
    if not is_first:
        by_input = torch.stack([weights[:, :, column].permute(1, 2, 0) for column in block.column_order], dim=2)
    return Stage(
        depth=depth,
        channels=block.channels,
        kernel=block.kernel,
        stride=block.stride,
        conv_rows=block.conv_sides[0],
        conv_columns=block.conv_sides[1],
        rows=rows,
        columns=columns,
        border=border,
        weights=weights,
        weights_by_input=by_input,
        input_offsets=_table(np.arange(depth) * block.kernel * block.channels),
        output_offsets=_table(np.arange(block.channels) * block.kernel**2 * depth),
        bias=bias,
        row_reach=_table(block.reach(0)),
        column_reach=_table(block.reach(1)),
        patch_offsets=_table(block.patch_cells() * depth),
        row_windows=_table(block.windows(0)),
        column_windows=_table(block.windows(1)),
        sums=floats.take(max(conv_cells, rows * columns) * block.channels),
        outputs=floats.take(outputs),
        winners=floats.take(0 if is_first else rows * columns * block.channels),
        is_live=ints.take(conv_cells),
        live_cells=ints.take(1 + 2 * rows * columns),
        of_weights=gradients.take(weights.numel()),
        of_bias=gradients.take(bias.numel()),
        of_outputs=gradients.take(outputs),
    )
