"""Torsos: from an observation, as the environment gives it, to a vector of features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.errors import InputError
from dqn_cli.experience import Array, EnvSpec


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int


CONVOLUTIONS = {
    "mlp": (),
    "nature": (Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1)),
    "compact": (Convolution(32, 4, 4), Convolution(32, 3, 2), Convolution(32, 3, 2)),
}


def _convolutions(config: NetworkConfig) -> Sequence[Convolution]:
    standard = CONVOLUTIONS[config.torso]
    if config.channels is None or not standard:
        return standard
    if len(config.channels) != len(standard):
        raise InputError(f"network.channels needs {len(standard)} numbers, one for each convolution of {config.torso}.")
    return [layer._replace(channels=channels) for layer, channels in zip(standard, config.channels, strict=True)]


class Pixels(nn.Module):
    """Turns stacks of byte frames into channels-last float images, with the stack and colours as channels."""

    mean: Tensor

    def __init__(self, spec: EnvSpec, centered: bool) -> None:
        super().__init__()
        self._centered = centered
        height, width, *colours = spec.frame_shape
        self.shape = (spec.frame_stack * math.prod(colours), height, width)
        if centered:
            self.register_buffer("mean", torch.zeros(1, *self.shape))

    def center_on(self, mean_frame: Array) -> None:
        # Whole numbers up to 255, and their differences, are exact in bfloat16.
        frame = torch.from_numpy(mean_frame).round()
        planes = frame[None] if frame.ndim == 2 else frame.permute(2, 0, 1)
        self.mean[0] = planes.repeat(self.shape[0] // len(planes), 1, 1)

    def forward(self, observations: Tensor) -> Tensor:
        if observations.ndim == 5:
            observations = observations.permute(0, 1, 4, 2, 3).flatten(1, 2)
        device = observations.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
        images = observations.to(dtype, memory_format=torch.channels_last, copy=True)
        return images.sub_(self.mean.to(dtype)).mul_(1 / 64) if self._centered else images.mul_(1 / 255)


class Torso(nn.Module):
    def __init__(self, config: NetworkConfig, spec: EnvSpec) -> None:
        super().__init__()
        if not spec.is_pixels and (config.torso != "mlp" or config.center_pixels):
            key, fix = ("center_pixels", "false") if config.torso == "mlp" else (f"torso: {config.torso}", "mlp")
            raise InputError(f"network.{key} needs uint8 images, but the environment has {spec.describe()}. Use {fix}.")
        self.pixels = Pixels(spec, config.center_pixels) if spec.is_pixels else None
        self.convolutions = nn.Sequential()
        shape = self.pixels.shape if self.pixels else spec.observation_shape
        for channels, kernel, stride in _convolutions(config):
            if min(shape[1:]) < kernel:
                raise InputError(
                    f"network.torso: {config.torso} needs larger images (height × width × colour) than the "
                    f"environment's {spec.describe()}. Use mlp."
                )
            self.convolutions.extend([nn.Conv2d(shape[0], channels, kernel, stride), nn.ReLU(inplace=True)])
            shape = (channels, *((side - kernel) // stride + 1 for side in shape[1:]))
        self.features = math.prod(shape)

    def forward(self, observations: Tensor) -> Tensor:
        if self.pixels is None:
            return observations.reshape(len(observations), -1).float()
        maps: Tensor = self.convolutions(self.pixels(observations))
        # In the order in which they lie in memory, which saves a copy.
        return maps.permute(0, 2, 3, 1).flatten(1)
