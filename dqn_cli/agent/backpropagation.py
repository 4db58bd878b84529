"""Backpropagation in two lanes.

The gradient has to pass through the layers one after another, but nothing waits for the gradients of a layer's own
weights. They are half of the work, and the side lane takes them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn_cli.agent.lanes import SideLane
from dqn_cli.networks.network import QNetwork

# A smaller matrix product is done before the side lane has woken.
MIN_LINEAR_WEIGHTS = 250_000


class Backpropagation:
    """Where the lane has threads, the network's gradients must from now on be taken through this."""

    def __init__(self, network: QNetwork, lane: SideLane) -> None:
        self._parameters = network.learnt_parameters()
        self._lane = lane
        self._pending: list[Callable[[], None]] = []
        for layer in network.modules() if lane.has_threads else ():
            # Not subclasses, such as noisy layers and those under a spectral norm: their weights are derived.
            if type(layer) is nn.Conv2d or (type(layer) is nn.Linear and layer.weight.numel() >= MIN_LINEAR_WEIGHTS):
                layer.forward = partial(self._forward, layer)  # type: ignore[method-assign]

    def gradients(self, loss: Tensor) -> list[Tensor]:
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()  # type: ignore[no-untyped-call]
        # The side lane takes them from the other end.
        while self._pending:
            self._pending.pop()()
        # A user's torso may have parameters that it does not use.
        return [torch.zeros_like(each) if each.grad is None else each.grad for each in self._parameters]

    def _forward(self, layer: nn.Conv2d | nn.Linear, inputs: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return _apply(layer, inputs, layer.weight)
        outputs: Tensor = _SharedLayer.apply(inputs, layer.weight, layer, self._defer)  # type: ignore[no-untyped-call]
        return outputs

    def _defer(self, job: Callable[[], None]) -> None:
        self._pending.append(self._lane.start(job))


class _SharedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, layer: nn.Conv2d | nn.Linear, defer: Any) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            inputs, weight = inputs.to(torch.get_autocast_dtype("cpu")), weight.to(torch.get_autocast_dtype("cpu"))
        ctx.operands, ctx.defer = (layer, inputs.detach(), weight.detach()), defer
        return _apply(layer, inputs, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None, None]:
        layer, inputs, weight = ctx.operands
        ctx.defer(partial(_set_weight_gradients, layer, inputs, weight, gradient))
        return _input_gradient(layer, inputs, weight, gradient) if ctx.needs_input_grad[0] else None, None, None, None


def _apply(layer: nn.Conv2d | nn.Linear, inputs: Tensor, weight: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return functional.linear(inputs, weight, layer.bias)
    return functional.conv2d(inputs, weight, layer.bias, layer.stride, layer.padding)


def _input_gradient(layer: nn.Conv2d | nn.Linear, inputs: Tensor, weight: Tensor, gradient: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return gradient @ weight
    return _convolution_gradients(layer, inputs, weight, gradient, wanted=(True, False, False))[0]


def _set_weight_gradients(layer: nn.Conv2d | nn.Linear, inputs: Tensor, weight: Tensor, gradient: Tensor) -> None:
    if isinstance(layer, nn.Linear):
        rows = gradient.flatten(0, -2)
        of_weight, of_bias = rows.T @ inputs.flatten(0, -2), rows.sum(dim=0)
    else:
        _, of_weight, of_bias = _convolution_gradients(layer, inputs, weight, gradient, wanted=(False, True, True))
        # The fused optimiser walks raw memory.
        of_weight = of_weight.contiguous(memory_format=torch.channels_last)
    assert layer.bias is not None, "the built-in layers all have one"
    layer.weight.grad, layer.bias.grad = of_weight.float(), of_bias.float()


def _convolution_gradients(
    layer: nn.Conv2d, inputs: Tensor, weight: Tensor, gradient: Tensor, wanted: tuple[bool, bool, bool]
) -> tuple[Tensor, Tensor, Tensor]:
    geometry = (layer.stride, layer.padding, layer.dilation, False, (0, 0), layer.groups)
    gradients: tuple[Tensor, Tensor, Tensor] = torch.ops.aten.convolution_backward(
        gradient, inputs, weight, [len(weight)], *geometry, wanted
    )
    return gradients
