"""The Q-network, and how arrays get into it."""

from itertools import pairwise

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.agent.heads import ScalarHead
from dqn_cli.agent.torsos import Torso
from dqn_cli.config.schema import NetworkConfig
from dqn_cli.experience import Array, EnvSpec


class QNetwork(nn.Module):
    def __init__(self, config: NetworkConfig, spec: EnvSpec) -> None:
        super().__init__()
        self.torso = Torso(config, spec)
        self.hidden = nn.Sequential()
        widths = (self.torso.features, *config.hidden)
        for inputs, outputs in pairwise(widths):
            norm = [nn.LayerNorm(outputs)] if config.layer_norm else []
            self.hidden.extend([nn.Linear(inputs, outputs), *norm, nn.ReLU(inplace=True)])
        self.head = ScalarHead(widths[-1], spec.num_actions, config.dueling)

    def forward(self, observations: Tensor, bfloat16: bool = False) -> Tensor:
        if bfloat16:
            with torch.autocast(observations.device.type, torch.bfloat16):
                features = self.hidden(self.torso(observations))
        else:
            features = self.hidden(self.torso(observations))
        # Always float32: the gaps between actions are often finer than bfloat16's three digits.
        q_values: Tensor = self.head(features.float())
        return q_values

    def q_values(self, observations: Array, bfloat16: bool = False) -> Array:
        with torch.no_grad():
            return self.forward(to_device(observations, self.head.output.weight.device), bfloat16).cpu().numpy()

    def weights(self) -> dict[str, Array]:
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: dict[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def build_network(config: NetworkConfig, spec: EnvSpec, rng: np.random.Generator, device: torch.device) -> QNetwork:
    # Layers draw their first weights from torch's global generator, which is put back as it was.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        network = QNetwork(config, spec)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def weight_shapes(config: NetworkConfig, spec: EnvSpec) -> dict[str, tuple[int, ...]]:
    """Allocates nothing, so it is safe for a network that would not fit in memory."""
    with torch.device("meta"):
        return {name: tuple(tensor.shape) for name, tensor in QNetwork(config, spec).state_dict().items()}


def count_parameters(config: NetworkConfig, spec: EnvSpec) -> int:
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in QNetwork(config, spec).parameters())


def to_device(array: Array, device: torch.device) -> Tensor:
    """The array as a tensor of the same shape and type. The host does not wait for the copy."""
    if device.type == "cpu":
        is_grey_stack = array.dtype == np.uint8 and array.ndim == 4 and array.shape[1] > 1
        return torch.from_numpy(_channels_last(array) if is_grey_stack else array)
    if device.type == "cuda":
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    return torch.from_numpy(array).to(device)


def _channels_last(stacks: Array) -> Array:
    """The same values, interleaved in memory. OpenCV does this over ten times as fast as torch."""
    count, depth, height, width = stacks.shape
    planes = stacks.reshape(count, depth, height * width)
    merged = cv2.merge([planes[:, index] for index in range(depth)])
    return merged.reshape(count, height, width, depth).transpose(0, 3, 1, 2)
