"""Torch operations in terms of simpler ones, which have kernels. `NotImplemented` leaves an operation as it is."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_NO_REDUCTION = 0


def _huber(inputs: Tensor, target: Tensor, reduction: int = 1, delta: float = 1) -> Any:
    if reduction != _NO_REDUCTION:
        return NotImplemented
    errors = inputs - target
    slopes = errors.clamp(-delta, delta)
    return slopes * errors.sub(slopes, alpha=0.5)


def _huber_backward(gradient: Tensor, inputs: Tensor, target: Tensor, reduction: int, delta: float) -> Any:
    return (inputs - target).clamp(-delta, delta) * gradient if reduction == _NO_REDUCTION else NotImplemented


def _mse(inputs: Tensor, target: Tensor, reduction: int = 1) -> Any:
    return (errors := inputs - target) * errors if reduction == _NO_REDUCTION else NotImplemented


def _mse_backward(gradient: Tensor, inputs: Tensor, target: Tensor, reduction: int) -> Any:
    return (inputs - target) * 2 * gradient if reduction == _NO_REDUCTION else NotImplemented


def _mean(inputs: Tensor, *axes: Any, **options: Any) -> Tensor:
    sums = inputs.sum(*axes, **options)
    return sums / (inputs.numel() // sums.numel())


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    if len({tensor.dtype for tensor in tensors}) > 1:
        return NotImplemented
    sizes, shape = [tensor.shape[dim] for tensor in tensors], list(tensors[0].shape)
    shape[dim] = sum(sizes)
    joined = tensors[0].new_empty(shape)
    for piece, tensor in zip(torch.split(joined, sizes, dim), tensors, strict=True):
        piece.copy_(tensor)
    return joined


def _slice_backward(gradient: Tensor, sizes: Sequence[int], *where: int) -> Tensor:
    whole = gradient.new_zeros(sizes)
    aten.slice(whole, *where).copy_(gradient)
    return whole


def _each(method: Callable[[Tensor, Any], object]) -> Callable[[Sequence[Tensor], Any], None]:
    def apply(tensors: Sequence[Tensor], operand: Any) -> None:
        for tensor in tensors:
            method(tensor, operand)

    return apply


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.huber_loss.default: _huber,
    aten.huber_loss_backward.default: _huber_backward,
    aten.mse_loss.default: _mse,
    aten.mse_loss_backward.default: _mse_backward,
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.cat.default: _cat,
    aten.stack.default: lambda tensors, dim=0: torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim),
    aten.slice_backward.default: _slice_backward,
    aten.scatter_add.default: lambda table, *rest: table.clone().scatter_add_(*rest),
    aten.abs.default: lambda values: values.clamp(-values, values.new_full((), math.inf)),
    aten.lerp_.Scalar: lambda start, end, weight: start.add_(end - start, alpha=weight),
    aten._foreach_norm.Scalar: lambda tensors, order=2: [torch.linalg.vector_norm(each, order) for each in tensors],
    aten._foreach_mul_.Tensor: _each(Tensor.mul_),
    aten._foreach_clamp_min_.Scalar: _each(lambda tensor, low: tensor.clamp_(min=low)),
    aten._foreach_clamp_max_.Scalar: _each(lambda tensor, high: tensor.clamp_(max=high)),
}
