"""Heads: from features to action values. A head has the last hidden layer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.actions import Actions, ContinuousActions, DiscreteActions
from dqn_cli.core.experience import Array
from dqn_cli.networks.layers import ActionOutputs, Stream
from dqn_cli.networks.noise import Noise, Stochastic
from dqn_cli.networks.values import DiscreteValues, Entries, FactoredValues, QuadraticValues

COSINES = 64
# How many evenly spaced fractions stand in for IQN's random ones in a deterministic pass.
FIXED_FRACTIONS = 32
# Keeps the exponential on L's diagonal finite, and never so small that mu stops learning.
LOG_DIAGONAL_LIMIT = 5
VALUE_TO_ADVANTAGE = 16
# How far below its neighbour's the logit of an atom starts, where a wider support adds it.
UNSEEN_LOGIT = 8


class Head(nn.Module):
    value_scale: Tensor | None

    def __init__(self, scales_values: bool) -> None:
        super().__init__()
        self.register_buffer("value_scale", torch.ones(()) if scales_values else None)

    def scaled(self, outputs: Tensor) -> Tensor:
        return outputs if self.value_scale is None else outputs * self.value_scale


def _midpoints(count: int) -> Tensor:
    return (torch.arange(count)[None] + 0.5) / count


class ScalarHead(Head):
    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: DiscreteActions) -> None:
        super().__init__(config.scale_values)
        self.outputs = ActionOutputs(config, widths, actions.count, atoms=1)

    def forward(self, features: Tensor, noise: Noise) -> DiscreteValues:
        return DiscreteValues(self.scaled(self.outputs(features, noise)))


class CategoricalHead(Head):
    """C51: probabilities on evenly spaced atoms (Bellemare et al., 2017).

    An end of the support that the config leaves open starts next to `origin`, and training moves it outwards.
    """

    support: Tensor

    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: DiscreteActions) -> None:
        super().__init__(scales_values=False)
        assert config.atoms, "the config is resolved"
        self.outputs = ActionOutputs(config, widths, actions.count, config.atoms)
        self.can_grow = config.v_min is None or config.v_max is None
        self.origin = min(max(0, config.v_min or 0), np.inf if config.v_max is None else config.v_max)
        gap = max(abs(self.origin) / 1_000, 1e-12)
        low = self.origin - gap if config.v_min is None else config.v_min
        high = self.origin + gap if config.v_max is None else config.v_max
        self.register_buffer("support", torch.linspace(low, high, config.atoms), persistent=self.can_grow)

    @torch.no_grad()
    def move_support(self, low: float, high: float) -> None:
        """In place. The distributions stay about the same: a new atom takes the logits of the old ones around it."""
        old, new = self.support.cpu().double(), torch.linspace(low, high, len(self.support), dtype=torch.float64)
        nearest, spacing = new.clamp(old[0], old[-1]), new[1] - new[0]
        shares = (1 - (nearest[:, None] - old).abs() / spacing).clamp(min=0)
        offsets = -UNSEEN_LOGIT * ((new - nearest).abs() / spacing).clamp(max=1)
        self.outputs.mix_atoms((shares / shares.sum(dim=1, keepdim=True)).to(self.support), offsets.to(self.support))
        self.support.copy_(new)

    def forward(self, features: Tensor, noise: Noise) -> DiscreteValues:
        log_probabilities = self.outputs(features, noise).log_softmax(dim=2)
        return DiscreteValues(self.support.expand_as(log_probabilities), log_probabilities)


class QuantileHead(Head):
    """QR-DQN: the returns at fixed fractions (Dabney, Rowland et al., 2018)."""

    fractions: Tensor

    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: DiscreteActions) -> None:
        super().__init__(config.scale_values)
        assert config.atoms, "the config is resolved"
        self.outputs = ActionOutputs(config, widths, actions.count, config.atoms)
        self.register_buffer("fractions", _midpoints(config.atoms), persistent=False)

    def forward(self, features: Tensor, noise: Noise) -> DiscreteValues:
        return DiscreteValues(self.scaled(self.outputs(features, noise)), fractions=self.fractions)


class ImplicitHead(Head, Stochastic):
    """IQN: the returns at random fractions, whose embedding gates the features (Dabney, Ostrovski et al., 2018)."""

    fixed_fractions: Tensor
    frequencies: Tensor

    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: DiscreteActions) -> None:
        super().__init__(config.scale_values)
        assert config.atoms, "the config is resolved"
        self._samples = config.atoms
        self.embedding = nn.Linear(COSINES, widths[0])
        self.outputs = ActionOutputs(config, widths, actions.count, atoms=1)
        self.register_buffer("fixed_fractions", _midpoints(FIXED_FRACTIONS), persistent=False)
        self.register_buffer("frequencies", torch.pi * torch.arange(1, COSINES + 1), persistent=False)

    def draw_noise(self, rows: int, rng: np.random.Generator) -> Array:
        return rng.random((rows, self._samples), np.float32)

    def forward(self, features: Tensor, noise: Noise) -> DiscreteValues:
        fractions = noise.get(self.noise_key, self.fixed_fractions)
        gates = self.embedding((fractions[..., None] * self.frequencies).cos()).relu()
        outputs = self.scaled(self.outputs((features[:, None] * gates).flatten(0, 1), noise))
        return DiscreteValues(outputs.view(-1, fractions.shape[1], outputs.shape[1]).mT, fractions=fractions)


class FactoredHead(Head):
    """DecQN: a utility for each value of each entry, so its size is their sum, not product (Seyde et al., 2023)."""

    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: Actions) -> None:
        super().__init__(config.scale_values)
        self._is_numbered = isinstance(actions, DiscreteActions)
        tables: dict[str, Tensor] = {}
        if isinstance(actions, ContinuousActions):
            assert config.bins, "the config was checked"
            self._sizes = [config.bins] * actions.count
            tables["low"] = torch.tensor(actions.low)
            tables["bin_widths"] = torch.tensor(actions.bin_widths(config.bins), dtype=torch.float32)
        else:
            self._sizes = list(actions.sizes)
        sizes, numbers = np.array(self._sizes)[:, None], np.arange(max(self._sizes))
        tables["places"] = torch.tensor(sizes.cumsum(axis=0) - sizes + np.minimum(numbers, sizes - 1))
        tables["padding"] = torch.tensor(np.where(numbers < sizes, 0, -np.inf), dtype=torch.float32)
        for name in Entries._fields:
            self.register_buffer(name, tables.get(name), persistent=False)
        self.outputs = ActionOutputs(config, widths, sum(self._sizes), atoms=1)

    def forward(self, features: Tensor, noise: Noise) -> DiscreteValues | FactoredValues:
        utilities = self.scaled(self.outputs(features, noise))[..., 0]
        if not self._is_numbered:
            return FactoredValues(utilities, Entries(*(getattr(self, name) for name in Entries._fields)))
        # Few enough to list. Their mask may then bar any combination, and they work wherever plain Q-values do.
        sums, *others = torch.split(utilities, self._sizes, dim=1)
        for entry in others:
            sums = (sums[:, :, None] + entry[:, None]).flatten(1)
        return DiscreteValues(sums[..., None] / len(self._sizes))


class NafHead(Head):
    """A state's value, its best action, and how fast Q falls away from that (Gu et al., 2016)."""

    middle: Tensor
    reach: Tensor
    diagonal: Tensor
    below_diagonal: Tensor

    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: ContinuousActions) -> None:
        super().__init__(config.scale_values)
        self._count = actions.count
        self.outputs = Stream(config, widths, 1 + self._count + self._count**2)
        low, high = np.array(actions.low), np.array(actions.high)
        reach = (high - low) / 2
        # Each row of L is divided by its action's reach, so that learning does not depend on the actions' units.
        units = 1 / np.where(reach > 0, reach, 1)[:, None]
        constants = {
            "middle": (high + low) / 2,
            "reach": reach,
            "diagonal": np.eye(self._count) * units,
            "below_diagonal": np.tri(self._count, k=-1) * units,
        }
        for name, array in constants.items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)

    def forward(self, features: Tensor, noise: Noise) -> QuadraticValues:
        value, raw_mu, raw_lower = torch.split(self.outputs(features, noise), [1, self._count, self._count**2], dim=1)
        entries = raw_lower.reshape(-1, self._count, self._count)
        positive = entries.clamp(-LOG_DIAGONAL_LIMIT, LOG_DIAGONAL_LIMIT).exp()
        lower = positive * self.diagonal + entries * self.below_diagonal
        if self.value_scale is not None:
            # Advantages grow with the rewards too, but are much smaller than values.
            lower = lower * (self.value_scale / VALUE_TO_ADVANTAGE).sqrt()
        # While V is still too high, learning pushes mu outwards. It would stay stuck in the flat ends of a tanh.
        return QuadraticValues(self.scaled(value), self.middle + self.reach * raw_mu.sin(), lower)
