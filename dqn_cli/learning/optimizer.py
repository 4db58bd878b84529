"""The gradient step: clipping, the learning rate's schedule, and the optimiser's state.

It calls torch's fused Adam and functional RMSProp directly. What torch wraps them in costs more than the step itself
for a small network, and takes seconds to import the compiler.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.rmsprop import rmsprop

from dqn_cli.config.schema import OptimizerConfig
from dqn_cli.core.experience import Array, State
from dqn_cli.core.schedules import Linear
from dqn_cli.learning.soap import Soap

_ADAM: dict[str, Any] = {"amsgrad": False, "beta1": 0.9, "beta2": 0.999}
# Its axes move, so it must forget sooner.
_SOAP = _ADAM | {"beta2": 0.99}
# Torch has no fused RMSProp.
_RMSPROP: dict[str, Any] = {"foreach": True, "alpha": 0.95, "momentum": 0, "centered": True}


class Optimizer:
    def __init__(self, config: OptimizerConfig, parameters: Sequence[Tensor]) -> None:
        final_rate = config.lr if config.lr_end is None else min(config.lr_end, config.lr)
        self.learning_rate = Linear(config.lr, final_rate, config.decay_steps or 0)
        self.share_gradients: Callable[[list[Tensor]], None] | None = None
        """Changes the gradients in place, before they are clipped."""
        self.broadcast: Callable[[list[Array]], list[Array]] | None = None
        """Gives rank 0's arrays in place of this rank's."""
        self._config = config
        self._parameters = [parameter.detach() for parameter in parameters]
        # The fused step walks raw memory, so each moment is laid out as its parameter is.
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._all_counts, self._one = parameters[0].new_zeros(len(parameters)), parameters[0].new_ones(())
        self._counts = list(self._all_counts)
        self._soap = Soap(self._parameters, self._means, self._squares) if config.name == "soap" else None

    def step(self, gradients: list[Tensor], step: int) -> Tensor:
        """Returns the gradients' norm from before any clipping."""
        if self.share_gradients:
            self.share_gradients(gradients)
        norm = self._clip(gradients)
        self._step(gradients, self.learning_rate.at(step))
        if self.broadcast and self._soap and self._soap.moves_axes:
            # Unlike processors round differently, and finding the axes magnifies that until the ranks part ways.
            tensors = self._parameters + self.tensors()
            for tensor, array in zip(tensors, self.broadcast([each.cpu().numpy() for each in tensors]), strict=True):
                tensor.copy_(torch.tensor(array))
        return norm

    def _clip(self, gradients: list[Tensor]) -> Tensor:
        config = self._config
        norm = raw_norm = _total_norm(gradients)
        if config.clip_value is not None:
            torch._foreach_clamp_min_(gradients, -config.clip_value)
            torch._foreach_clamp_max_(gradients, config.clip_value)
            if config.clip_norm is not None:
                norm = _total_norm(gradients)
        # Looking at the norm would make the host wait for a GPU.
        if config.clip_norm is not None and not (norm.is_cpu and norm.item() < config.clip_norm):
            torch._foreach_mul_(gradients, (config.clip_norm / (norm + 1e-6)).clamp(max=1))
        return raw_norm

    def _step(self, gradients: list[Tensor], rate: float) -> None:
        settings: dict[str, Any] = {"lr": rate, "eps": self._config.eps, "weight_decay": 0.0, "maximize": False}
        if self._soap:
            self._soap.step(gradients, partial(self._adam, settings | _SOAP))
        elif self._config.name == "adam":
            self._adam(settings | _ADAM, self._parameters, gradients, self._means, self._squares)
        else:
            rmsprop(self._parameters, gradients, self._squares, self._means, [], self._counts, **settings, **_RMSPROP)

    def _adam(
        self,
        settings: dict[str, Any],
        weights: list[Tensor],
        gradients: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
    ) -> None:
        self._all_counts.add_(self._one)
        torch._fused_adam_(weights, gradients, means, squares, [], self._counts, **settings)

    def tensors(self) -> list[Tensor]:
        return [tensor for tensors in self._state().values() for tensor in tensors]

    def _state(self) -> dict[str, list[Tensor]]:
        state = {"means": self._means, "squares": self._squares, "counts": self._counts}
        return state | self._soap.tensors() if self._soap else state

    def state_dict(self) -> State:
        state: State = {name: [tensor.cpu().numpy() for tensor in tensors] for name, tensors in self._state().items()}
        return state | {"updates": self._soap.updates} if self._soap else state

    def load_state_dict(self, state: State) -> None:
        for name, tensors in self._state().items():
            for tensor, array in zip(tensors, state[name], strict=True):
                tensor.copy_(torch.tensor(array))
        if self._soap:
            self._soap.updates = state["updates"]


def _total_norm(tensors: list[Tensor]) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
    return norm
