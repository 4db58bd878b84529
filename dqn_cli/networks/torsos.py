"""Torsos: from the parts of an observation to one vector of features."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from dqn_cli import user_code
from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.errors import InputError
from dqn_cli.core.spec import EnvSpec, Part
from dqn_cli.networks.inputs import OneHot, Pixels, Vector
from dqn_cli.networks.noise import NO_NOISE, Noise

Shape = tuple[int, ...]


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int


CONVOLUTIONS = {
    "nature": (Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1)),
    "compact": (Convolution(32, 4, 4), Convolution(32, 3, 2), Convolution(32, 3, 2)),
    "data_efficient": (Convolution(32, 5, 5), Convolution(64, 5, 5)),
}
IMPALA_CHANNELS = (16, 32, 32)
GRID_CHANNELS = (16, 32)
BOARD_CHANNELS = (32, 32, 32)
POOLED_CHANNELS = (16, 32, 32, 64)


class Torso(nn.Module):
    """Each image goes through a body of its own. With no image, one body takes all the other parts together."""

    def __init__(self, config: NetworkConfig, spec: EnvSpec, max_shift: int) -> None:
        super().__init__()
        encoders = [_encoder(part, spec.frame_stack, config, max_shift) for part in spec.observed_parts]
        self.encoders = nn.ModuleList(encoders)
        self.bodies = nn.ModuleList()
        self._has_images = bool(spec.images)
        self.widths = [encoder.shape[0] for encoder in encoders]
        """How many features each part gives, before any body that takes them all."""
        for index, encoder in enumerate(encoders):
            if isinstance(encoder, Pixels):
                body, self.widths[index] = _body(config, encoder.shape)
                self.bodies.append(body)
        self.features = sum(self.widths)
        if not self._has_images:
            body, self.features = _body(config, (self.features,))
            self.bodies.append(body)

    def forward(self, parts: Sequence[Tensor], noise: Noise = NO_NOISE) -> Tensor:
        bodies = iter(self.bodies)
        vectors = [
            self.image_features(encoder, next(bodies), part, noise) if isinstance(encoder, Pixels) else encoder(part)
            for encoder, part in zip(self.encoders, parts, strict=True)
        ]
        features = vectors[0] if len(vectors) == 1 else torch.cat(vectors, dim=1)
        outputs: Tensor = features if self._has_images else next(bodies)(features)
        return outputs

    @staticmethod
    def image_features(pixels: Pixels, body: nn.Module, stacks: Tensor, noise: Noise) -> Tensor:
        features: Tensor = body(pixels(stacks, noise))
        return features


def _encoder(part: Part, frame_stack: int, config: NetworkConfig, max_shift: int) -> Pixels | Vector | OneHot:
    if part.kind == "image":
        return Pixels(part, frame_stack, config.center_pixels, max_shift, config.scale_images)
    return OneHot(part, frame_stack) if part.kind == "categories" else Vector(part, frame_stack, config.normalize)


def _body(config: NetworkConfig, shape: Shape) -> tuple[nn.Module, int]:
    """The layers for an input of this shape, and how many features they give."""
    if config.has_custom_torso:
        return _custom(config.torso, shape)
    layers: list[nn.Module] = []
    if config.torso != "mlp":
        builders = {"impala": _impala, "grid": _grid, "board": _board, "pooled": _pooled}
        layers, shape = builders.get(config.torso, _plain)(config, shape)
    if config.pool_to:
        layers.append(AdaptiveMaxPool(config.pool_to))
        shape = (shape[0], config.pool_to, config.pool_to)
    return nn.Sequential(*layers, Flatten()), math.prod(shape)


def _plain(config: NetworkConfig, shape: Shape) -> tuple[list[nn.Module], Shape]:
    layers: list[nn.Module] = []
    for channels, kernel, stride in CONVOLUTIONS[config.torso]:
        layers += [nn.Conv2d(shape[0], _widened(channels, config), kernel, stride), nn.ReLU(inplace=True)]
        shape = (_widened(channels, config), *((side - kernel) // stride + 1 for side in shape[1:]))
    return layers, shape


def _impala(config: NetworkConfig, shape: Shape) -> tuple[list[nn.Module], Shape]:
    """Three stages of a convolution, a max-pool and two residual blocks (Espeholt et al., 2018)."""
    layers: list[nn.Module] = []
    for channels in (_widened(channels, config) for channels in IMPALA_CHANNELS):
        layers += [nn.Conv2d(shape[0], channels, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [Residual(channels, config.spectral_norm) for _ in range(2)]
        shape = (channels, *((side + 1) // 2 for side in shape[1:]))
    return [*layers, nn.ReLU(inplace=True)], shape


def _grid(config: NetworkConfig, shape: Shape) -> tuple[list[nn.Module], Shape]:
    """Two convolutions and a maximum over the whole grid, so that what is learnt in one place holds in all.

    A bias for each cell, which starts at 0, lets it learn where that is not so.
    """
    first, second = (_widened(channels, config) for channels in GRID_CHANNELS)
    layers = [nn.Conv2d(shape[0], first, 3, padding=1), CellBias((first, *shape[1:])), nn.ReLU(inplace=True)]
    layers += [nn.Conv2d(first, second, 3, padding=1)]
    return _pooled_to_one_cell(config, layers, (second, *shape[1:]))


def _board(config: NetworkConfig, shape: Shape) -> tuple[list[nn.Module], Shape]:
    """Convolutions with no pooling, since a move is tied to a place. Each output sees 7×7 cells."""
    channels = [_widened(count, config) for count in BOARD_CHANNELS]
    # What lies beyond the edge must not look like an empty cell.
    layers = [nn.ConstantPad2d(1, -1), nn.Conv2d(shape[0], channels[0], 3)]
    layers += [CellBias((channels[0], *shape[1:])), nn.ReLU(inplace=True)]
    for inputs, outputs in pairwise(channels):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
    return layers, (channels[-1], *shape[1:])


def _pooled(config: NetworkConfig, shape: Shape) -> tuple[list[nn.Module], Shape]:
    """What `grid` is for small images: patches of 4×4 pixels are its cells. Each output sees 68×68 pixels."""
    first, second, third, fourth = (_widened(channels, config) for channels in POOLED_CHANNELS)
    cells = [side // 4 for side in shape[1:]]
    layers = [nn.Conv2d(shape[0], first, 4, stride=4), CellBias((first, *cells)), nn.ReLU(inplace=True)]
    layers += [nn.Conv2d(first, second, 3, stride=2), nn.ReLU(inplace=True)]
    layers += [nn.Conv2d(second, third, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU(inplace=True)]
    layers += [nn.Conv2d(third, fourth, 3, padding=1)]
    return _pooled_to_one_cell(config, layers, (fourth, *(math.ceil((side - 1) // 2 / 2) for side in cells)))


def _pooled_to_one_cell(config: NetworkConfig, layers: list[nn.Module], shape: Shape) -> tuple[list[nn.Module], Shape]:
    """Unless `pool_to` asks for more cells."""
    if config.pool_to:
        return [*layers, nn.ReLU(inplace=True)], shape
    return [*layers, nn.MaxPool2d((shape[1], shape[2])), nn.ReLU(inplace=True)], (shape[0], 1, 1)


def _widened(channels: int, config: NetworkConfig) -> int:
    return math.ceil(channels * config.width)


def _custom(reference: str, shape: Shape) -> tuple[nn.Module, int]:
    make = user_code.load(reference)
    try:
        module = make(shape)
    except TypeError as error:
        raise InputError(f"Cannot make {reference}: {error}. It is called with one argument, the shape.") from None
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} is not a torch.nn.Module. Make it a subclass of that.")
    body = nn.Sequential(Contiguous(), module, Flatten()).eval()
    with torch.no_grad():
        return body, body(torch.zeros(2, *shape)).shape[1]


class Residual(nn.Module):
    def __init__(self, channels: int, normalized: bool) -> None:
        super().__init__()
        convolutions = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.first, self.second = (spectral_norm(layer) if normalized else layer for layer in convolutions)

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(maps.relu()).relu())
        return maps + change


class CellBias(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        # Stored in the order in which the feature maps lie in memory.
        self.bias = nn.Parameter(torch.zeros(*shape[1:], shape[0]))

    def forward(self, maps: Tensor) -> Tensor:
        return maps.add_(self.bias[None].to(maps.dtype).permute(0, 3, 1, 2))


class AdaptiveMaxPool(nn.Module):
    """ONNX has no adaptive pool, and torch's takes other windows on an Apple GPU. There it is made of slices."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def windows(self, size: int) -> list[tuple[int, int]]:
        return [(index * size // self.side, -(-(index + 1) * size // self.side)) for index in range(self.side)]

    def forward(self, maps: Tensor) -> Tensor:
        if self.side == 2:
            # Two windows are always of one size, and the plain pool's gradient is repeatable on CUDA.
            window, stride = zip(*(((size + 1) // 2, max(size // 2, 1)) for size in maps.shape[2:]), strict=True)
            return functional.max_pool2d(maps, window, stride).expand(-1, -1, 2, 2)
        if maps.device.type in ("cpu", "cuda") and not torch.compiler.is_exporting():
            pooled: Tensor = functional.adaptive_max_pool2d(maps, self.side)
            return pooled
        return self.by_slices(maps)

    def by_slices(self, maps: Tensor) -> Tensor:
        for axis in (2, 3):
            windows = self.windows(maps.shape[axis])
            maps = torch.stack([maps.narrow(axis, start, end - start).amax(axis) for start, end in windows], axis)
        return maps


class Contiguous(nn.Module):
    """A user's module may call `view`, which fails on channels-last images."""

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.contiguous()


class Flatten(nn.Module):
    """Takes feature maps in the order in which they lie in memory, which saves a copy."""

    def forward(self, features: Tensor) -> Tensor:
        return (features.permute(0, 2, 3, 1) if features.ndim == 4 else features).flatten(1)
