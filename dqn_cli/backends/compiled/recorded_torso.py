"""The convolutions on tapes, as one step of autograd in a pass whose other steps cannot be recorded."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from dqn_cli.backends.compiled.convolutions import image_features
from dqn_cli.backends.compiled.tape import Tape
from dqn_cli.backends.kernels.threads import ThreadPool
from dqn_cli.networks.inputs import Pixels
from dqn_cli.networks.noise import Noise


class RecordedTorso:
    """Its `image_features` takes the place of a `Torso`'s."""

    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self._passes: dict[Hashable, _Pass] = {}
        self._taken: Counter[Hashable] = Counter()

    def begin_update(self) -> None:
        self._taken.clear()

    def image_features(self, pixels: Pixels, body: nn.Module, stacks: Tensor, noise: Noise) -> Tensor:
        shifts = {pixels.noise_key: noise[pixels.noise_key]} if pixels.noise_key in noise else {}
        kind = body, stacks.shape, len(shifts)
        # A pass keeps its activations for the gradient, so one update cannot use it twice.
        self._taken[kind] += 1
        key = kind, self._taken[kind]
        if key not in self._passes:
            self._passes[key] = _Pass(pixels, body, stacks, shifts, self._pool)
        recorded = self._passes[key]
        recorded.load(stacks, shifts)
        features: Tensor = _Replay.apply(recorded, *recorded.parameters)  # type: ignore[no-untyped-call]
        return features


class _Pass:
    def __init__(self, pixels: Pixels, body: nn.Module, stacks: Tensor, shifts: Noise, pool: ThreadPool) -> None:
        self._stacks, self._shifts = stacks.clone(), {key: tensor.clone() for key, tensor in shifts.items()}
        self.parameters = [each for each in body.parameters() if each.requires_grad]
        self._forward = Tape(lambda: image_features(pixels, body, self._stacks, self._shifts), pool)
        features = self._forward.result
        self._of_features = torch.zeros_like(features)
        if features.requires_grad:
            self._backward = Tape(lambda: torch.autograd.grad(features, self.parameters, self._of_features), pool)
        self._has_activations = False

    def load(self, stacks: Tensor, shifts: Noise) -> None:
        self._stacks.copy_(stacks)
        for key, tensor in shifts.items():
            self._shifts[key].copy_(tensor)

    def forward(self) -> Tensor:
        self._has_activations = True
        features: Tensor = self._forward.replay().detach().clone()
        return features

    def backward(self, of_features: Tensor) -> list[Tensor]:
        if not self._has_activations:
            self._forward.replay()
        # The backward kernel overwrites them.
        self._has_activations = False
        self._of_features.copy_(of_features)
        return [gradient.clone() for gradient in self._backward.replay()]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recorded: _Pass, *parameters: Tensor) -> Tensor:
        ctx.recorded = recorded
        return recorded.forward()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_features: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.recorded.backward(of_features)
