"""PyTorch in two threads, for large convolutional networks on a CPU.

Threads inside one small operation give far less than their share. Whole operations side by side do better, so a second
thread runs the target network on the next batch, and takes the gradients of the weights while the first passes the
gradient down the layers. Both have as many torch threads, so a job gives the same bits in either.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn_cli.backends.compute import Compute
from dqn_cli.backends.eager import EagerBackend, Objective, Sample, upload
from dqn_cli.config.schema import Config
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.loss import Loss, Network, TensorBatch
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.noise import Noise
from dqn_cli.networks.values import ActionValues

Result = TypeVar("Result")
Layer = nn.Conv2d | nn.Linear

# Not a user's torso or head, which may be unsafe to run in two threads at once.
TORSOS = ("nature", "compact", "pooled", "data_efficient", "impala")
# A smaller matrix product is done before the second thread has woken.
MIN_LINEAR_WEIGHTS = 250_000


class ThreadedBackend(EagerBackend):
    def __init__(self, online: QNetwork, compute: Compute) -> None:
        super().__init__(online, compute)
        half = compute.threads // 2
        torch.set_num_threads(max(half, 1))
        self._pool = ThreadPoolExecutor(1, "dqn-backend", torch.set_num_threads, (half,)) if half else None
        self._pending: list[tuple[Layer, Callable[[], Sequence[Tensor]]]] = []
        self._deferring = online.twin()
        for layer in filter(_can_defer, self._deferring.modules() if half else ()):
            layer.forward = partial(self._deferring_forward, layer)  # type: ignore[arg-type]

    @staticmethod
    def supports(config: Config, spec: EnvSpec, device: torch.device) -> bool:
        return device.type == "cpu" and config.network.torso in TORSOS and not config.network.has_user_code

    def gradients(
        self, objective: Objective, target: QNetwork, samples: Sequence[Sample]
    ) -> Iterator[tuple[Loss, list[Tensor]]]:
        ahead = [self._look_ahead(target, samples[0])]
        for index in range(len(samples)):
            ahead += [self._look_ahead(target, sample) for sample in samples[index + 1 : index + 2]]
            loss = objective(partial(self.forward, self._deferring), *ahead.pop(0))
            yield loss, self._backward(loss)

    def _backward(self, loss: Loss) -> list[Tensor]:
        for parameter in self.parameters:
            parameter.grad = None
        loss.total.backward()  # type: ignore[no-untyped-call]
        # Both threads empty this queue, from opposite ends. Only this one adds, so the order of the sums is fixed.
        while self._pending:
            layer, gradients = self._pending.pop()
            for parameter, gradient in zip(layer.parameters(), gradients(), strict=True):
                parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
        return [torch.zeros_like(each) if each.grad is None else each.grad for each in self.parameters]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def start(self, job: Callable[[], Result]) -> Callable[[], Result]:
        """Returns what to call, once, for the result. That does the job itself unless the other thread has begun it."""
        if self._pool is None:
            return job
        future = self._pool.submit(job)
        return lambda: job() if future.cancel() else future.result()

    def _look_ahead(self, target: QNetwork, sample: Sample) -> tuple[Network, TensorBatch, dict[str, Noise]]:
        """Starts the pass that the loss is likely to ask of the target network. Any other is done when asked for."""
        batch, noise = upload(sample, target.spec, target.upload)
        started = [self.start(partial(torch.no_grad()(self.forward), target, batch.next_observations, noise["target"]))]

        def network(parts: Sequence[Tensor], pass_noise: Noise) -> ActionValues:
            is_started = started and parts is batch.next_observations and pass_noise is noise["target"]
            return started.pop()() if is_started else self.forward(target, parts, pass_noise)

        return network, batch, noise

    def _deferring_forward(self, layer: Layer, inputs: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return _apply(layer, inputs, layer.weight)

        def defer(job: Callable[[], Sequence[Tensor]]) -> None:
            self._pending.append((layer, self.start(job)))

        outputs: Tensor = _DeferringLayer.apply(inputs, layer.weight, layer, defer)  # type: ignore[no-untyped-call]
        return outputs


def _can_defer(layer: nn.Module) -> bool:
    # Not subclasses, such as noisy layers and those under a spectral norm: their weights are derived.
    if type(layer) is nn.Conv2d:
        return layer.bias is not None and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
    return type(layer) is nn.Linear and layer.bias is not None and layer.weight.numel() >= MIN_LINEAR_WEIGHTS


class _DeferringLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, layer: Layer, defer: Any) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            inputs, weight = inputs.to(torch.get_autocast_dtype("cpu")), weight.to(torch.get_autocast_dtype("cpu"))
        ctx.operands, ctx.defer = (layer, inputs.detach(), weight.detach()), defer
        return _apply(layer, inputs, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None, None]:
        layer, inputs, weight = ctx.operands
        ctx.defer(partial(_weight_gradients, layer, inputs, weight, gradient))
        if not ctx.needs_input_grad[0]:
            return None, None, None, None
        if isinstance(layer, nn.Linear):
            return gradient @ weight, None, None, None
        return _convolution_gradients(layer, inputs, weight, gradient, wanted=(True, False, False))[0], None, None, None


def _apply(layer: Layer, inputs: Tensor, weight: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return functional.linear(inputs, weight, layer.bias)
    return functional.conv2d(inputs, weight, layer.bias, layer.stride, layer.padding, layer.dilation, layer.groups)


def _weight_gradients(layer: Layer, inputs: Tensor, weight: Tensor, gradient: Tensor) -> Sequence[Tensor]:
    if isinstance(layer, nn.Linear):
        rows = gradient.flatten(0, -2)
        return (rows.T @ inputs.flatten(0, -2)).float(), rows.sum(dim=0).float()
    _, of_weight, of_bias = _convolution_gradients(layer, inputs, weight, gradient, wanted=(False, True, True))
    # The fused optimiser walks raw memory.
    return torch.empty_like(layer.weight).copy_(of_weight), of_bias.float()


def _convolution_gradients(
    layer: nn.Conv2d, inputs: Tensor, weight: Tensor, gradient: Tensor, wanted: tuple[bool, bool, bool]
) -> Sequence[Tensor]:
    geometry = (layer.stride, layer.padding, layer.dilation, False, (0, 0), layer.groups)
    gradients: Sequence[Tensor] = torch.ops.aten.convolution_backward(
        gradient, inputs, weight, [len(weight)], *geometry, wanted
    )
    return gradients
