"""The fully connected layers: plain or noisy, in one stream or dueling."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.experience import Array
from dqn_cli.networks.noise import NO_NOISE, Noise, Stochastic


class NoisyLinear(nn.Linear, Stochastic):
    """Factorised Gaussian noise of a learnt size (Fortunato et al., 2018), drawn afresh for each pass."""

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / math.sqrt(inputs)))

    def draw_noise(self, rows: int, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal(self.in_features + self.out_features, np.float32)
        return np.copysign(np.sqrt(np.abs(normal)), normal)

    def forward(self, input: Tensor, noise: Noise = NO_NOISE) -> Tensor:
        mean = super().forward(input)
        if self.noise_key not in noise:
            return mean
        factors = noise[self.noise_key].to(mean.dtype)
        # Equal to perturbing the weights by the outer product, which is never built.
        perturbed = functional.linear(input * factors[: self.in_features], self.weight_sigma, self.bias_sigma)
        return torch.addcmul(mean, perturbed, factors[self.in_features :])


def _linear(inputs: int, outputs: int, noisy_sigma: float | None) -> nn.Linear:
    return nn.Linear(inputs, outputs) if noisy_sigma is None else NoisyLinear(inputs, outputs, noisy_sigma)


def _through(layer: nn.Module, features: Tensor, noise: Noise) -> Tensor:
    outputs: Tensor = layer(features, noise) if isinstance(layer, NoisyLinear) else layer(features)
    return outputs


class Hidden(nn.ModuleList):
    def __init__(self, widths: Sequence[int], layer_norm: bool, noisy_sigma: float | None = None) -> None:
        super().__init__()
        for inputs, outputs in pairwise(widths):
            norm = [nn.LayerNorm(outputs)] if layer_norm else []
            self.extend([_linear(inputs, outputs, noisy_sigma), *norm, nn.ReLU(inplace=True)])

    def forward(self, features: Tensor, noise: Noise = NO_NOISE) -> Tensor:
        for layer in self:
            features = _through(layer, features, noise)
        return features


class Stream(nn.Module):
    """Hidden layers, then an output layer."""

    def __init__(self, config: NetworkConfig, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        noisy_sigma = config.noisy_sigma if config.noisy else None
        self.hidden = Hidden(widths, config.layer_norm, noisy_sigma)
        self.output = _linear(widths[-1], outputs, noisy_sigma)
        self._scale = config.output_scale

    def forward(self, features: Tensor, noise: Noise) -> Tensor:
        outputs = self._outputs(self.hidden(features, noise), noise)
        return outputs if self._scale == 1 else outputs * self._scale

    def _outputs(self, features: Tensor, noise: Noise) -> Tensor:
        if not torch.is_autocast_enabled(features.device.type):
            return _through(self.output, features, noise)
        # Always float32: the gaps between actions are often finer than bfloat16's three digits.
        with torch.autocast(features.device.type, enabled=False):
            return _through(self.output, features.float(), noise)


def dueling(value: Tensor, advantages: Tensor) -> Tensor:
    """Outputs whose mean over the actions is the state's value (Wang et al., 2016)."""
    return value + advantages - advantages.mean(dim=1, keepdim=True)


class ActionOutputs(nn.Module):
    """From rows of features to rows × actions × atoms."""

    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: int, atoms: int) -> None:
        super().__init__()
        self._atoms = atoms
        self._dueling, self._scale = config.dueling, config.output_scale
        rows = (1, actions) if config.dueling and config.separate_streams else (actions + config.dueling,)
        self.streams = nn.ModuleList(Stream(config, widths, count * atoms) for count in rows)

    def forward(self, features: Tensor, noise: Noise) -> Tensor:
        streams = [stream(features, noise) for stream in self.streams]
        outputs: Tensor = (streams[0] if len(streams) == 1 else torch.cat(streams, dim=1)).unflatten(
            1, (-1, self._atoms)
        )
        return dueling(outputs[:, :1], outputs[:, 1:]) if self._dueling else outputs

    def mix_atoms(self, shares: Tensor, offsets: Tensor) -> None:
        """Changes the weights in place, so that each action's atoms become `shares @ atoms + offsets`."""
        for stream in self.streams:
            assert isinstance(stream, Stream)
            for parameter in stream.output.parameters():
                by_atom = parameter.view(len(parameter) // self._atoms, self._atoms, -1)
                by_atom.copy_(shares @ by_atom)
            stream.output.bias.view(-1, self._atoms).add_(offsets / self._scale)
