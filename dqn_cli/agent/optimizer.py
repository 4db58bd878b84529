"""The gradient step: clipping, the learning rate's schedule, and the optimiser's state."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dqn_cli.config.schema import OptimizerConfig
from dqn_cli.experience import Array, State
from dqn_cli.schedules import Linear


class Optimizer:
    def __init__(self, config: OptimizerConfig, parameters: Sequence[Tensor]) -> None:
        final_rate = config.lr if config.lr_end is None else config.lr_end
        self.learning_rate = Linear(config.lr, final_rate, config.decay_steps or 0)
        self._config = config
        self._parameters = parameters
        self._torch: torch.optim.Optimizer
        if config.name == "adam":
            self._torch = torch.optim.Adam(parameters, config.lr, eps=config.eps, fused=True)
        else:
            # Torch has no fused RMSProp.
            self._torch = torch.optim.RMSprop(parameters, config.lr, 0.95, config.eps, centered=True, foreach=True)

    def descend(self, loss: Tensor, step: int) -> Tensor:
        """Returns the gradient's norm from before any clipping."""
        config = self._config
        self._torch.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = raw_norm = torch.nn.utils.get_total_norm(gradients)
        if config.clip_value is not None:
            torch.nn.utils.clip_grad_value_(self._parameters, config.clip_value)
            if config.clip_norm is not None:
                norm = torch.nn.utils.get_total_norm(gradients)
        if config.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, config.clip_norm, norm)
        self._torch.param_groups[0]["lr"] = self.learning_rate.at(step)
        self._torch.step()
        return raw_norm

    def moments(self) -> Iterator[Tensor]:
        return (value for state in self._torch.state.values() for value in state.values())

    def state_dict(self) -> State:
        return {
            str(index): {name: value.cpu().numpy() for name, value in values.items()}
            for index, values in self._torch.state_dict()["state"].items()
        }

    def load_state_dict(self, state: State) -> None:
        moments = {
            # The fused step walks raw memory, so each moment must be laid out as its parameter is.
            int(index): {name: _laid_out_as(self._parameters[int(index)], value) for name, value in values.items()}
            for index, values in state.items()
        }
        self._torch.load_state_dict(self._torch.state_dict() | {"state": moments})


def _laid_out_as(parameter: Tensor, array: Array) -> Tensor:
    value = torch.tensor(array)
    return torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
