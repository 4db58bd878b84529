"""From torch operations to kernel jobs. Each rule returns None for operands that its kernel does not take."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dqn_cli.backends.kernels import adam, layer_norm, matmul, strided
from dqn_cli.backends.kernels.compiler import Kernel
from dqn_cli.backends.kernels.strided import CLAMP, COPY, DIVIDE, IF_POSITIVE, MULTIPLY, MULTIPLY_ADD, SQRT, Axes

# Less than this is done sooner than another core has fetched its operands.
MIN_MULTIPLICATIONS_PER_PART = 200_000
MAX_PARTS = 8
_BYTES = (torch.uint8, torch.bool)


class Call(NamedTuple):
    kernel: Kernel
    job: tuple[Any, ...]
    parts: int = 1
    reached: object = None
    """Tensors that the job knows only by address, and that must live as long as it does."""


Calls = list[Call] | None


def lower(operation: Any, result: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Calls:
    """An in-place operation shares the rule of its plain form, with its first operand as the result."""
    name = operation.overloadpacket.__name__.strip("_")
    if "out" in keywords:
        return None
    if name in _ELEMENTWISE:
        return _elementwise(result, *_ELEMENTWISE[name](*arguments, **keywords))
    return _RULES[name](result, *arguments, **keywords) if name in _RULES else None


def _are_floats(*tensors: Tensor | None) -> bool:
    return all(tensor is not None and tensor.dtype == torch.float32 for tensor in tensors)


def _merged_axes(*tensors: Tensor) -> list[tuple[int, ...]]:
    """The size and the tensors' strides of as few axes as visit every entry, in the first tensor's order in memory."""
    axes = zip(tensors[0].shape, *(tensor.stride() for tensor in tensors), strict=True)
    merged: list[tuple[int, ...]] = []
    for size, *strides in sorted((axis for axis in axes if axis[0] != 1), key=lambda axis: -axis[1]):
        if merged and merged[-1][1:] == tuple(size * stride for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, *strides))
    return merged


def _operand(tensor: Tensor, strides: Sequence[int]) -> strided.Operand:
    return strided.Operand(tensor, tensor, tensor.dtype in _BYTES, Axes(*strides))


def _elementwise(out: Tensor, operation: int | None, a: Any = 0, b: Any = 0, c: Any = 0) -> Calls:
    inputs = [
        each if isinstance(each, Tensor) else torch.tensor(float(each), dtype=torch.float32) for each in (a, b, c)
    ]
    if operation is None or not all(each.dtype in (torch.float32, *_BYTES) for each in (out, *inputs)):
        return None
    if out.dtype == torch.bool and operation == COPY and inputs[0].dtype in _BYTES:
        return _elementwise(out, IF_POSITIVE, a, 1, 0)
    if out.dtype in _BYTES and (operation, out.dtype) not in ((COPY, torch.uint8), (IF_POSITIVE, torch.bool)):
        return None
    tensors = [out, *(each.expand(out.shape) for each in inputs)]
    if len(axes := _merged_axes(*tensors)) > len(Axes._fields):
        return None
    sizes, *strides = zip(*[(1, 0, 0, 0, 0)] * (len(Axes._fields) - len(axes)), *axes, strict=True)
    operands, are_floats = list(map(_operand, tensors, strides)), _are_floats(*tensors) and strides[0][2] == 1
    if operation == COPY and are_floats and strides[1][1] == 1 and not (sizes[1] % 8 or sizes[2] % 8):
        return [Call(strided.transpose, strided.Transposition(operands[0], operands[1], Axes(*sizes)))]
    is_plain = are_floats and all(each[2] <= 1 for each in strides)
    return [Call(strided.elementwise, strided.Elementwise(operation, is_plain, Axes(*sizes), *operands))]


def _clamp(values: Tensor, low: Any = None, high: Any = None) -> tuple[Any, ...]:
    return CLAMP, values, -math.inf if low is None else low, math.inf if high is None else high


def _sum(out: Tensor, source: Tensor, axes: Any = None, *_: Any, squares: bool = False, **options: Any) -> Calls:
    summed = sorted(axis % source.ndim for axis in axes) if axes else list(range(source.ndim))
    if not (summed and _are_floats(out, source) and out.is_contiguous()) or summed[-1] - summed[0] >= len(summed):
        return None
    groups = (range(summed[0]), summed, range(summed[-1] + 1, source.ndim))
    views = [source.as_strided([source.shape[i] for i in group], [source.stride(i) for i in group]) for group in groups]
    # The sum may take its entries in any order. The other axes must keep that of `out`.
    merged = [
        _merged_axes(*([] if index == 1 else [torch.empty(view.shape)]), view) for index, view in enumerate(views)
    ]
    if any(len(axes) > 1 for axes in merged):
        return None
    sizes, strides = zip(*((axes[0][0], axes[0][-1]) if axes else (1, 0) for axes in merged), strict=True)
    return [Call(strided.add_up, strided.Sum(out, source, Axes(*sizes), Axes(*strides), squares))]


def _norm(out: Tensor, source: Tensor, order: float = 2, *rest: Any, **options: Any) -> Calls:
    squares = _sum(out, source, *rest, squares=True) if order == 2 else None
    return squares and squares + (_elementwise(out, SQRT, out) or [])


def _argmax(out: Tensor, source: Tensor, axis: int | None = None, *_: Any) -> Calls:
    if not (_are_floats(source) and (source.ndim, axis) == (2, 1) and source.is_contiguous()):
        return None
    return [Call(strided.argmax, strided.Argmax(out, source, *source.shape))]


def _gather(picked: Tensor, table: Tensor, axis: int, index: Tensor, scatters: bool = False, **_: Any) -> Calls:
    if not (_are_floats(picked, table) and axis == 1 and table.ndim <= 3 and index.dtype == torch.int64):
        return None
    picked, table, index = map(torch.atleast_3d, (picked, table, index))
    operands = _operand(picked, picked.stride()), _operand(table, table.stride())
    job = strided.Gather(*operands, index, Axes(*index.stride()), Axes(*index.shape), table.shape[1], scatters)
    return [Call(strided.gather, job)]


def product(out: Tensor, addend: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Calls:
    if not (_are_floats(out, addend, left, right) and out.is_contiguous()):
        return None
    (rows, depth), columns = left.shape, right.shape[1]
    by_work = rows * depth * columns // MIN_MULTIPLICATIONS_PER_PART
    parts = max(min(by_work, -(-columns // matmul.TILE_COLUMNS), MAX_PARTS), 1)
    matrices = (matmul.Matrix(each, *each.stride()) for each in (out, left, right, addend.expand(out.shape)))
    job = matmul.Product._make((*matrices, float(alpha), float(beta), rows, depth, columns, parts))
    return [Call(matmul.multiply, job, parts)]


def _are_contiguous_floats(*tensors: Tensor | None) -> bool:
    return _are_floats(*tensors) and all(tensor is not None and tensor.is_contiguous() for tensor in tensors)


def _layer_norm(outs: Any, inputs: Tensor, _: Any, weight: Tensor, bias: Tensor, eps: float) -> Calls:
    if not _are_contiguous_floats(inputs, weight, bias, *outs):
        return None
    job = layer_norm.LayerNorm._make((inputs, weight, bias, *outs, outs[1].numel(), weight.numel(), float(eps)))
    return [Call(layer_norm.layer_norm, job)]


def _layer_norm_backward(outs: Any, gradient: Tensor, inputs: Tensor, _: Any, *saved: Any) -> Calls:
    means, inverse_stds, weight = saved[:3]
    if not _are_contiguous_floats(*(tensors := (gradient, inputs, weight, means, inverse_stds, *outs))):
        return None
    job = layer_norm.LayerNormGradients._make((*tensors, means.numel(), weight.numel()))
    return [Call(layer_norm.layer_norm_gradients, job)]


def _adam(_: None, *lists: list[Tensor], lr: Any, beta1: float, beta2: float, eps: float, **options: Any) -> Calls:
    weights, gradients, means, squares, _maxima, counts = lists
    if not (isinstance(lr, Tensor) and lr.dtype == torch.float64) or any(options.values()):
        return None
    calls = []
    for *tensors, count in zip(weights, gradients, means, squares, counts, strict=True):
        size = tensors[0].numel()
        if not _are_floats(*tensors, count) or _merged_axes(*tensors) not in ([], [(size, 1, 1, 1, 1)]):
            return None
        job = adam.Adam._make((*tensors, count, lr, beta1, beta2, float(eps), size))
        calls.append(Call(adam.adam, job, -(-size // adam.PART_SIZE)))
    return calls


def _constant(value: float, *_: Any, **__: Any) -> tuple[Any, ...]:
    return COPY, value


_ELEMENTWISE: dict[str, Callable[..., tuple[Any, ...]]] = {
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), partial(_constant, 0)),
    **dict.fromkeys(("ones_like", "new_ones"), partial(_constant, 1)),
    **dict.fromkeys(("clone", "to_copy"), lambda a, **_: (COPY, a)),
    "scalar_tensor": _constant,
    "new_full": lambda _, __, value, **___: (COPY, value),
    "copy": lambda _, source, *__: (COPY, source),
    "add": lambda a, b, alpha=1: (MULTIPLY_ADD, a, b, alpha),
    "sub": lambda a, b, alpha=1: (MULTIPLY_ADD, a, b, -alpha),
    "addcmul": lambda a, b, c, value=1: (MULTIPLY_ADD if value == 1 else None, a, b, c),
    "mul": lambda a, b: (MULTIPLY, a, b),
    "neg": lambda a: (MULTIPLY, a, -1),
    "div": lambda a, b, rounding_mode=None: (None if rounding_mode else DIVIDE, a, b),
    "reciprocal": lambda a: (DIVIDE, 1, a),
    "clamp": _clamp,
    "relu": lambda a: _clamp(a, 0),
    "threshold_backward": lambda gradient, a, threshold: (None if threshold else IF_POSITIVE, a, gradient, 0),
    "masked_fill": lambda a, mask, value: (IF_POSITIVE, mask, value, a),
    "bitwise_not": lambda mask: (IF_POSITIVE, mask, 0, 1),
}
_RULES: dict[str, Callable[..., Calls]] = {
    "sum": _sum,
    "linalg_vector_norm": _norm,
    "argmax": _argmax,
    "gather": _gather,
    "scatter_add": lambda table, _, axis, index, picked: _gather(picked, table, axis, index, scatters=True),
    "mm": lambda out, left, right: product(out, out, left, right, beta=0),
    "addmm": product,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "fused_adam": _adam,
}
