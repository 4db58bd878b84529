"""What `Fitter` computes, written out by hand for a plain MLP.

With so small a network, autograd and torch's many small calls take twice as long as the arithmetic.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dqn_cli.agent.fitting import Fit
from dqn_cli.backends.compute import Compute
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array, Batch
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import QNetwork

_relu_backward = torch.ops.aten.threshold_backward.default
_layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default


def is_plain_mlp(config: Config, spec: EnvSpec, compute: Compute) -> bool:
    network, learner = config.network, config.learner
    has_extras = network.dueling or network.noisy or learner.munchausen or learner.value_bonus or spec.is_masked
    has_extras = has_extras or learner.shift_pixels or network.output_scale != 1
    is_plain_arithmetic = compute.device.type == "cpu" and not compute.bfloat16
    return (network.torso, network.head) == ("mlp", "scalar") and is_plain_arithmetic and not has_extras


class _Linear:
    """A layer keeps what its last forward pass saw. Its backward pass gives gradients: its input's, then its own."""

    def __init__(self, layer: nn.Linear, is_first: bool) -> None:
        self._weight, self._bias = layer.weight.detach(), layer.bias.detach()
        self._transposed = self._weight.T
        self._is_first = is_first

    def forward(self, inputs: Tensor) -> Tensor:
        self._inputs = inputs
        return torch.addmm(self._bias, inputs, self._transposed)

    def backward(self, gradient: Tensor) -> Sequence[Tensor]:
        # Nothing reads the observations' gradient.
        of_inputs = gradient if self._is_first else gradient.mm(self._weight)
        return of_inputs, gradient.t().mm(self._inputs), gradient.sum(0)


class _LayerNorm:
    def __init__(self, layer: nn.LayerNorm) -> None:
        self._shape, self._eps = layer.normalized_shape, layer.eps
        self._weights = layer.weight.detach(), layer.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        self._inputs = inputs
        outputs, *self._moments = torch.native_layer_norm(inputs, self._shape, *self._weights, self._eps)
        return outputs

    def backward(self, gradient: Tensor) -> Sequence[Tensor]:
        gradients: Sequence[Tensor] = _layer_norm_backward(
            gradient, self._inputs, self._shape, *self._moments, *self._weights, (True, True, True)
        )
        return gradients


class _ReLU:
    def forward(self, inputs: Tensor) -> Tensor:
        self._outputs = inputs.relu_()
        return inputs

    def backward(self, gradient: Tensor) -> Sequence[Tensor]:
        return (_relu_backward(gradient, self._outputs, 0),)


class MlpFitter:
    def __init__(self, config: Config, online: QNetwork, target: QNetwork) -> None:
        self._settings = config.learner
        self._online, self._target = online, target
        self._layers: list[_Linear | _LayerNorm | _ReLU] = []
        for layer in (*online.trunk, *online.head.modules()):
            if isinstance(layer, nn.Linear):
                self._layers.append(_Linear(layer, is_first=not self._layers))
            elif isinstance(layer, nn.LayerNorm | nn.ReLU):
                self._layers.append(_LayerNorm(layer) if isinstance(layer, nn.LayerNorm) else _ReLU())

    def fits(self, drawn: Batch, count: int) -> Iterator[tuple[Fit, list[Tensor]]]:
        # The torso has no weights and the target network stays as it is, so one pass serves all the batches.
        features, next_features = (
            self._features(each, count) for each in (drawn.observations, drawn.next_observations)
        )
        next_values = self._target.q_values(drawn.next_observations).reshape(count, len(features[0]), -1)
        scale = self._online.head.value_scale
        for parts in zip(drawn.split(count), features, next_features, next_values, strict=True):
            yield self._fit(*parts, scale=1.0 if scale is None else scale.item())

    def _features(self, observations: Array, count: int) -> Sequence[Tensor]:
        return self._online.torso.forward(self._online.inputs(observations)).chunk(count)

    # The learner reports a divergence in its own words.
    @np.errstate(all="ignore")
    def _fit(
        self, batch: Batch, features: Tensor, next_features: Tensor, next_values: Array, scale: float
    ) -> tuple[Fit, list[Tensor]]:
        rows = np.arange(len(batch.actions))
        selector = self._forward(next_features) if self._settings.double else next_values
        targets = batch.returns + batch.discounts * next_values[rows, selector.argmax(axis=1)]
        outputs = self._forward(features)
        q_values = outputs[rows, batch.actions] * scale
        errors = q_values - targets
        if self._settings.loss == "huber":
            slopes = np.minimum(np.maximum(errors, -1), 1)
            losses = slopes * (errors - slopes / 2)
        else:
            slopes, losses = 2 * errors, errors * errors
        of_outputs = np.zeros(outputs.shape, np.float32)
        of_outputs[rows, batch.actions] = slopes * batch.weights * (scale / len(rows))
        loss = np.asarray((losses * batch.weights).sum() / len(rows))
        return Fit(*map(torch.from_numpy, (loss, losses, q_values, targets))), self._backward(of_outputs)

    def _forward(self, features: Tensor) -> Array:
        for layer in self._layers:
            features = layer.forward(features)
        return features.numpy()

    def _backward(self, of_outputs: Array) -> list[Tensor]:
        """In the order of the network's parameters."""
        gradient, gradients = torch.from_numpy(of_outputs), list[Tensor]()
        for layer in reversed(self._layers):
            gradient, *gradients[:0] = layer.backward(gradient)
        return gradients
