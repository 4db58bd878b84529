"""The Q-network: a torso, hidden layers and a head."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.heads import make_head
from dqn_cli.networks.inputs import Augment, part_to_device
from dqn_cli.networks.layers import Hidden, Rng
from dqn_cli.networks.torsos import Torso
from dqn_cli.networks.values import ActionValues, DiscreteValues

_GLOBAL_GENERATOR = threading.Lock()


class QNetwork(nn.Module):
    def __init__(self, config: NetworkConfig, spec: EnvSpec) -> None:
        super().__init__()
        self.spec = spec
        self.device = torch.device("cpu")
        self.torso = Torso(config, spec)
        widths = (self.torso.features, *config.hidden)
        # The head has the last hidden layer, unless it would then be left with the raw observation as its features.
        shared = max(len(config.hidden) - 1, int(config.torso == "mlp" and bool(config.hidden)))
        self.trunk = Hidden(widths[: shared + 1], config.layer_norm)
        self.head = make_head(config, widths[shared:], spec.actions)
        self.eval()

    def forward(
        self, parts: Sequence[Tensor], bfloat16: bool = False, rng: Rng = None, augment: Augment = None
    ) -> ActionValues:
        with torch.autocast(self.device.type, torch.bfloat16) if bfloat16 else nullcontext():
            features = self.trunk.forward(self.torso.forward(parts[: len(self.torso.readers)], augment))
            values: ActionValues = self.head.forward(features, rng)
        if isinstance(values, DiscreteValues) and self.spec.is_masked:
            return replace(values, mask=parts[-1][:, -1].bool())
        return values

    def inputs(self, observations: Array) -> list[Tensor]:
        """A tensor on the device for each part of the observations."""
        parts = zip(self.spec.parts, self.spec.split(observations), strict=True)
        return [part_to_device(part, stacks, self.device) for part, stacks in parts]

    def values(self, observations: Array, bfloat16: bool = False, rng: Rng = None) -> ActionValues:
        with torch.no_grad():
            return self.forward(self.inputs(observations), bfloat16, rng)

    def greedy(self, observations: Array, bfloat16: bool = False, rng: Rng = None) -> Array:
        return self.values(observations, bfloat16, rng).greedy().cpu().numpy()

    def q_values(self, observations: Array, bfloat16: bool = False) -> Array:
        return self.values(observations, bfloat16).q_values().cpu().numpy()

    def learnt_parameters(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def weights(self) -> dict[str, Array]:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: dict[str, Array]) -> None:
        # Torch reads each module's version from its own state dict, so the values go into one of those.
        state = self.state_dict()
        state.update({name: torch.tensor(array) for name, array in weights.items()})
        self.load_state_dict(state)


def build_network(config: NetworkConfig, spec: EnvSpec, rng: np.random.Generator, device: torch.device) -> QNetwork:
    # Layers draw their first weights from torch's global generator, which is put back as it was.
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        network = QNetwork(config, spec)
    network.to(device)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and not config.has_custom_torso:
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.device = device
    return network


def weight_shapes(config: NetworkConfig, spec: EnvSpec) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in _outline(config, spec).state_dict().items()}


def count_parameters(config: NetworkConfig, spec: EnvSpec) -> int:
    return sum(parameter.numel() for parameter in _outline(config, spec).parameters())


def _outline(config: NetworkConfig, spec: EnvSpec) -> QNetwork:
    """The network with nothing allocated, as it may not fit in memory. A user's torso has to run for real."""
    if config.has_custom_torso:
        return build_network(config, spec, np.random.default_rng(0), torch.device("cpu"))
    with torch.device("meta"):
        return QNetwork(config, spec)
