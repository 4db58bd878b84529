"""Turns the operations that reach torch's dispatcher into the steps of a tape. It relies on private parts of torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from dqn_cli.backends.compiled.decompositions import DECOMPOSITIONS
from dqn_cli.backends.compiled.lowering import Call, lower
from dqn_cli.backends.recording import tensors_in

_UNREPEATABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.nondeterministic_seeded}


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[Call | Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Or torch imports its compiler, which takes seconds.
        return False

    def __torch_dispatch__(self, operation: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if _UNREPEATABLE.intersection(operation.tags):
            raise RuntimeError(f"{operation} reads a value back or draws a random one, so it cannot be recorded.")
        if decomposition := DECOMPOSITIONS.get(operation):
            with self:
                result = decomposition(*arguments, **keywords)
            if result is not NotImplemented:
                return result
        if operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags:
            result = keywords.get("out", arguments[0]) if operation._schema.returns else None
            replay = partial(operation, *_detached(arguments), **keywords)
        else:
            # Only for its shape and its place in memory.
            result = operation(*arguments, **keywords)
            if _memory_of(result) & _memory_of(arguments) or "empty" in operation.name():
                return result
            replay = partial(_recompute, operation, _detached(arguments), keywords, list(tensors_in(_detached(result))))
        calls = lower(operation, _detached(result), _detached(arguments), keywords)
        self.steps += [replay] if calls is None else calls
        return result


def _recompute(operation: Any, arguments: Any, keywords: Any, outputs: list[Tensor]) -> None:
    for output, values in zip(outputs, tensors_in(operation(*arguments, **keywords)), strict=True):
        output.copy_(values)


def _detached(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_detached(each) for each in value]
    return value.detach() if isinstance(value, Tensor) else value


def _memory_of(value: Any) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors_in(value)}
