"""The Q-network: a torso, hidden layers and a head."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks import heads
from dqn_cli.networks.custom_head import CustomHead
from dqn_cli.networks.inputs import Pixels, to_device
from dqn_cli.networks.layers import Hidden
from dqn_cli.networks.noise import NO_NOISE, Noise, Stochastic
from dqn_cli.networks.torsos import Torso
from dqn_cli.networks.values import ActionValues, DiscreteValues

# Each takes the config, the widths of the features and of any hidden layer that is its own, and the actions.
HEADS: dict[str, Callable[..., heads.Head]] = {
    "scalar": heads.ScalarHead,
    "categorical": heads.CategoricalHead,
    "quantile": heads.QuantileHead,
    "implicit": heads.ImplicitHead,
    "naf": heads.NafHead,
}
_GLOBAL_GENERATOR = threading.Lock()


class QNetwork(nn.Module):
    def __init__(self, config: NetworkConfig, spec: EnvSpec, max_shift: int = 0) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.device = torch.device("cpu")
        self.has_state = config.spectral_norm or config.has_user_code
        """Whether a pass in training mode may change its buffers."""
        self.torso = Torso(config, spec, max_shift)
        widths = (self.torso.features, *config.hidden)
        # The head has the last hidden layer, unless that is shared so as to give it more than the raw observation.
        shared = 1 if config.has_one_layer and config.share_only_layer else max(len(config.hidden) - 1, 0)
        self.trunk = Hidden(widths[: shared + 1], config.layer_norm)
        self.features = widths[shared]
        make_head = HEADS[config.head] if isinstance(config.head, str) else CustomHead
        self.head = make_head(config, widths[shared:], spec.actions)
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

    def forward(self, parts: Sequence[Tensor], noise: Noise = NO_NOISE) -> ActionValues:
        features = self.trunk(self.torso(parts[: len(self.spec.observed_parts)], noise))
        values: ActionValues = self.head(features, noise)
        if isinstance(values, DiscreteValues) and self.spec.is_masked:
            values = replace(values, mask=parts[-1][:, -1].bool())
        return replace(values, features=features)

    def upload(self, array: Array) -> Tensor:
        return to_device(array, self.device)

    def inputs(self, observations: Array) -> list[Tensor]:
        """A tensor on the device for each part of the observations."""
        return list(map(self.upload, self.spec.split(observations)))

    @torch.no_grad()
    def values(self, observations: Array) -> ActionValues:
        return self.forward(self.inputs(observations))

    def greedy(self, observations: Array) -> Array:
        return self.values(observations).greedy().cpu().numpy()

    def twin(self) -> "QNetwork":
        """A copy with the very same weights and buffers, whose modules a back end is free to replace."""
        return copy.deepcopy(self, {id(tensor): tensor for tensor in (*self.parameters(), *self.buffers())})

    def learnt_parameters(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def weights(self) -> dict[str, Array]:
        return {_stored_name(name): tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: dict[str, Array]) -> None:
        # Torch reads each module's version from its own state dict, so the values go into one of those.
        state = self.state_dict()
        state.update({name: torch.tensor(weights[_stored_name(name)]) for name in state})
        self.load_state_dict(state)


def _stored_name(name: str) -> str:
    return name.replace("torso.encoders.", "torso.readers.", 1) if name.startswith("torso.encoders.") else name


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Layers draw their first weights from torch's global generator, which is put back as it was."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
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
    return {_stored_name(name): tuple(tensor.shape) for name, tensor in _outline(config, spec).state_dict().items()}


def count_parameters(config: NetworkConfig, spec: EnvSpec) -> int:
    return sum(parameter.numel() for parameter in _outline(config, spec).parameters())


def _outline(config: NetworkConfig, spec: EnvSpec) -> QNetwork:
    """The network with nothing allocated, as it may not fit in memory. A user's code has to run for real."""
    if config.has_user_code:
        return build_network(config, spec, np.random.default_rng(0), torch.device("cpu"))
    with torch.device("meta"):
        return QNetwork(config, spec)
