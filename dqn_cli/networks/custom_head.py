"""`network.head: ./file.py:Class`: the user's module, after the last hidden layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor, nn

from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.actions import Actions
from dqn_cli.core.errors import InputError, RunError
from dqn_cli.networks.heads import Head
from dqn_cli.networks.layers import Hidden
from dqn_cli.networks.noise import Noise
from dqn_cli.networks.values import DiscreteValues, Returns
from dqn_cli.user_code import construct, require_signature


@dataclass(frozen=True)
class ValuesWithOwnLoss(DiscreteValues):
    loss_of: Callable[[Tensor, Tensor], Tensor] = field(kw_only=True)
    """From the actions taken and their TD targets."""

    def returns_of(self, actions: Tensor) -> Returns:
        return replace(super().returns_of(actions), own_loss=partial(self.loss_of, actions))


class CustomHead(Head):
    def __init__(self, config: NetworkConfig, widths: Sequence[int], actions: Actions) -> None:
        super().__init__(scales_values=False)
        assert config.custom_head, "the config names one"
        self._who, self._actions = f"network.head: {config.custom_head.name}", actions.count
        self.hidden = Hidden(widths, config.layer_norm)
        self.module = construct("network.head", config.custom_head, features=widths[-1], actions=actions.count)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"{self._who} is not a torch.nn.Module. Make it a subclass of that, or return one.")
        for method, arguments in {
            "forward": ["features"],
            "q_values": ["outputs"],
            "loss": ["outputs", "targets"],
        }.items():
            if hasattr(self.module, method):
                require_signature(f"{self._who}.{method}", getattr(self.module, method), arguments)

    def forward(self, features: Tensor, noise: Noise) -> DiscreteValues:
        features = self.hidden(features)
        # Always float32, as the built-in output layers are.
        with torch.autocast(features.device.type, enabled=False):
            outputs = self.module(features.float())
            q_values = self.module.q_values(outputs) if hasattr(self.module, "q_values") else outputs
        self._require_shape("gave Q-values", q_values, (features.shape[0], self._actions), "batch × actions")
        if not hasattr(self.module, "loss"):
            return DiscreteValues(q_values[..., None])
        return ValuesWithOwnLoss(q_values[..., None], loss_of=partial(self._loss, outputs))

    def _loss(self, outputs: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        losses: Tensor = self.module.loss(outputs[torch.arange(len(actions), device=actions.device), actions], targets)
        self._require_shape("gave losses", losses, (len(actions),), "one for each transition")
        return losses

    def _require_shape(self, what: str, result: object, shape: tuple[int, ...], meaning: str) -> None:
        if not isinstance(result, Tensor) or result.shape != shape:
            found = f"of shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"as a {type(result).__name__}"
            raise RunError(f"{self._who} {what} {found}. They should be a tensor of shape {shape}: {meaning}.")
