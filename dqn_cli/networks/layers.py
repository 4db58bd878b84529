"""The fully connected layers: plain or noisy, in one stream or dueling.

Here and in the heads, `forward` is called directly: `Module.__call__` costs as much as a small layer does.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.networks.inputs import to_device

Rng = np.random.Generator | None
"""What a pass through the network draws its noise from. With None the pass is deterministic."""


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise of a learnt size (Fortunato et al., 2018), drawn afresh for each pass."""

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / math.sqrt(inputs)))

    def forward(self, input: Tensor, rng: Rng = None) -> Tensor:
        mean = super().forward(input)
        if rng is None:
            return mean
        normal = rng.standard_normal(self.in_features + self.out_features, np.float32)
        noise = to_device(np.copysign(np.sqrt(np.abs(normal)), normal), input.device).to(mean.dtype)
        # Equal to perturbing the weights by the outer product, which is never built.
        perturbed = functional.linear(input * noise[: self.in_features], self.weight_sigma, self.bias_sigma)
        return torch.addcmul(mean, perturbed, noise[self.in_features :])


def _linear(inputs: int, outputs: int, noisy_sigma: float | None) -> nn.Linear:
    return nn.Linear(inputs, outputs) if noisy_sigma is None else NoisyLinear(inputs, outputs, noisy_sigma)


def _through(layer: nn.Module, features: Tensor, rng: Rng) -> Tensor:
    outputs: Tensor = layer.forward(features, rng) if isinstance(layer, NoisyLinear) else layer.forward(features)
    return outputs


class Hidden(nn.ModuleList):
    def __init__(self, widths: Sequence[int], layer_norm: bool, noisy_sigma: float | None = None) -> None:
        super().__init__()
        for inputs, outputs in pairwise(widths):
            norm = [nn.LayerNorm(outputs)] if layer_norm else []
            self.extend([_linear(inputs, outputs, noisy_sigma), *norm, nn.ReLU(inplace=True)])

    def forward(self, features: Tensor, rng: Rng = None) -> Tensor:
        for layer in self:
            features = _through(layer, features, rng)
        return features


class Stream(nn.Module):
    """Hidden layers, then an output layer."""

    def __init__(self, config: NetworkConfig, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        noisy_sigma = config.noisy_sigma if config.noisy else None
        self.hidden = Hidden(widths, config.layer_norm, noisy_sigma)
        self.output = _linear(widths[-1], outputs, noisy_sigma)
        self._scale = config.output_scale

    def forward(self, features: Tensor, rng: Rng) -> Tensor:
        outputs = self._outputs(self.hidden.forward(features, rng), rng)
        return outputs if self._scale == 1 else outputs * self._scale

    def _outputs(self, features: Tensor, rng: Rng) -> Tensor:
        if not torch.is_autocast_enabled(features.device.type):
            return _through(self.output, features, rng)
        # Always float32: the gaps between actions are often finer than bfloat16's three digits.
        with torch.autocast(features.device.type, enabled=False):
            return _through(self.output, features.float(), rng)


def dueling(value: Tensor, advantages: Tensor) -> Tensor:
    """Outputs whose mean over the actions is the state's value (Wang et al., 2016)."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)


class ActionOutputs(nn.Module):
    """From rows of features to rows × actions × atoms."""

    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: int, atoms: int) -> None:
        super().__init__()
        self._atoms = atoms
        self._dueling = config.dueling
        rows = (1, actions) if config.dueling and config.separate_streams else (actions + config.dueling,)
        self.streams = nn.ModuleList(Stream(config, widths, count * atoms) for count in rows)

    def forward(self, features: Tensor, rng: Rng) -> Tensor:
        streams = [stream.forward(features, rng) for stream in self.streams]
        outputs: Tensor = (streams[0] if len(streams) == 1 else torch.cat(streams, dim=1)).unflatten(
            1, (-1, self._atoms)
        )
        return dueling(outputs[:, :1], outputs[:, 1:]) if self._dueling else outputs
