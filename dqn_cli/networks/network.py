"""The Q-network: a torso, hidden layers, perhaps a recurrent one, and a head."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.experience import Array, SequenceBatch
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks import heads
from dqn_cli.networks.custom_head import CustomHead
from dqn_cli.networks.inputs import Pixels, to_device
from dqn_cli.networks.layers import Hidden
from dqn_cli.networks.noise import NO_NOISE, Noise, Stochastic
from dqn_cli.networks.per_move import PerMoveHead
from dqn_cli.networks.recurrent import Recurrent, Sequences
from dqn_cli.networks.torsos import Torso
from dqn_cli.networks.values import ActionValues, QuadraticValues

# Each takes the config, the widths of the features and of any hidden layer that is its own, and the actions.
HEADS: dict[str, Callable[..., heads.Head]] = {
    "scalar": heads.ScalarHead,
    "categorical": heads.CategoricalHead,
    "quantile": heads.QuantileHead,
    "implicit": heads.ImplicitHead,
    "factored": heads.FactoredHead,
    "naf": heads.NafHead,
}


class QNetwork(nn.Module):
    def __init__(self, config: NetworkConfig, spec: EnvSpec, max_shift: int = 0) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.device = torch.device("cpu")
        self.has_state = config.spectral_norm or config.has_user_code or config.memory is not None
        """Whether the gradient's pass needs training mode, in which it may change its buffers."""
        self.torso = Torso(config, spec, max_shift)
        widths = (self.torso.features, *config.hidden)
        # The head has the last hidden layer, unless that is shared so as to give it more than the raw observation.
        shared = 1 if config.has_one_layer and config.share_only_layer else max(len(config.hidden) - 1, 0)
        shared = 0 if config.head == "per_move" else shared
        self.trunk = Hidden(widths[: shared + 1], config.layer_norm)
        self.memory = Recurrent(widths[shared], config.memory_size) if config.memory else None
        self.features = widths[shared] + config.state_size
        self.head: heads.Head
        if config.head == "per_move":
            self.head = PerMoveHead(config, spec, self.torso.widths)
        else:
            make_head = HEADS[config.head] if isinstance(config.head, str) else CustomHead
            self.head = make_head(config, (self.features, *widths[shared + 1 :]), spec.actions)
        self._stochastic = {name: module for name, module in self.named_modules() if isinstance(module, Stochastic)}
        for name, module in self._stochastic.items():
            module.noise_key = name
        self.eval()

    def draw_noise(self, rows: int, rng: np.random.Generator, shifts: bool = False) -> dict[str, Array]:
        """For one pass."""
        return {
            name: module.draw_noise(rows, rng)
            for name, module in self._stochastic.items()
            if not isinstance(module, Pixels) or (shifts and module.max_shift)
        }

    def draw_sequence_noise(self, batch: SequenceBatch, rng: np.random.Generator, shifts: bool) -> dict[str, Array]:
        """All the frames of a sequence are shifted alike, or still things would seem to move."""
        noise, sequences = self.draw_noise(len(batch.actions), rng, shifts), len(batch.slots)
        for name in (name for name in noise if isinstance(self._stochastic[name], Pixels)):
            noise[name] = noise[name][:, :sequences].repeat(len(batch.observations) // sequences, axis=1)
        return noise

    def forward(self, parts: Sequence[Tensor], noise: Noise = NO_NOISE) -> ActionValues:
        mask = parts[-1][:, -1].bool() if self.spec.is_masked else None
        if self.memory:
            if not isinstance(parts, Sequences):
                parts = Sequences(parts, torch.zeros(len(parts[0]), self.config.state_size, device=self.device))
            # Each pass shifts its images in its own way, and a user's torso may differ in training mode.
            is_shifted = any(isinstance(self._stochastic[name], Pixels) for name in noise)
            can_share = not (is_shifted or self.config.has_custom_torso)
            features = self.memory(partial(self._encode, parts, noise), parts, can_share)
            mask = None if mask is None else parts.wanted(mask)
        else:
            features = self._encode(parts, noise)
        values: ActionValues = self.head(features, noise)
        if mask is not None and not isinstance(values, QuadraticValues):
            values = replace(values, mask=mask)
        return replace(values, features=features)

    def _encode(self, parts: Sequence[Tensor], noise: Noise) -> Tensor:
        features: Tensor = self.trunk(self.torso(parts[: len(self.spec.observed_parts)], noise))
        return features

    def next_states(self, values: ActionValues) -> Tensor:
        assert self.memory and values.features is not None, "they are this recurrent network's"
        return values.features[:, -self.config.state_size :]

    def upload(self, array: Array) -> Tensor:
        return to_device(array, self.device)

    def inputs(self, observations: Array, states: Array | None = None) -> list[Tensor]:
        """A tensor on the device for each part of the observations. With no states, each is an episode's first."""
        parts = list(map(self.upload, self.spec.split(observations)))
        return Sequences(parts, self.upload(states)) if self.memory and states is not None else parts

    @torch.no_grad()
    def values(self, observations: Array, states: Array | None = None) -> ActionValues:
        return self.forward(self.inputs(observations, states))

    def greedy(self, observations: Array) -> Array:
        return self.values(observations).greedy().cpu().numpy()

    def twin(self) -> "QNetwork":
        """A copy with the very same weights and buffers, whose modules a back end is free to replace."""
        return copy.deepcopy(self, {id(tensor): tensor for tensor in (*self.parameters(), *self.buffers())})

    def learnt_parameters(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def weights(self) -> dict[str, Array]:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: dict[str, Array]) -> None:
        # Torch reads each module's version from its own state dict, so the values go into one of those.
        state = self.state_dict()
        state.update({name: torch.tensor(weights[name]) for name in state})
        self.load_state_dict(state)

    def parts_missing_from(self, weights: dict[str, Array]) -> list[int]:
        """The observation's parts whose statistics, such as a mean, these weights do not hold."""
        return [
            index
            for index, encoder in enumerate(self.torso.encoders)
            if any(f"torso.encoders.{index}.{name}" not in weights for name in encoder.state_dict())
        ]


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Layers draw their first weights from torch's global generator, and a user's may draw from the others too."""
    seed = int(rng.integers(2**63))
    with seeded_globals(seed):
        torch.default_generator.manual_seed(seed)
        yield


def build_network(
    config: NetworkConfig, spec: EnvSpec, rng: np.random.Generator, device: torch.device, max_shift: int = 0
) -> QNetwork:
    with seeded_torch(rng):
        network = QNetwork(config, spec, max_shift)
    network.to(device)
    for layer in network.torso.modules():
        if isinstance(layer, nn.Conv2d) and not config.has_custom_torso:
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.device = device
    return network


def weight_shapes(config: NetworkConfig, spec: EnvSpec) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in _outline(config, spec).state_dict().items()}


def count_parameters(config: NetworkConfig, spec: EnvSpec) -> int:
    return sum(parameter.numel() for parameter in _outline(config, spec).parameters())


def _outline(config: NetworkConfig, spec: EnvSpec) -> QNetwork:
    """The network with nothing allocated, as it may not fit in memory. A user's code has to run for real."""
    if config.has_user_code:
        return build_network(config, spec, np.random.default_rng(0), torch.device("cpu"))
    with torch.device("meta"):
        return QNetwork(config, spec)
