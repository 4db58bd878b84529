"""Recording a function's tensor operations once, and replaying them. It is to a CPU what a CUDA graph is to a GPU.

For small networks, Python, autograd and torch's dispatcher cost more than the arithmetic does. A replay has none of
them: each tensor stays where it was when recorded, views cost nothing, and a run of kernels is a single call. An
operation that has no kernel is replayed through torch.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from dqn_cli.backends.compiled.decompositions import DECOMPOSITIONS
from dqn_cli.backends.compiled.lowering import Call, lower
from dqn_cli.backends.kernels.compiler import compiled_kernels
from dqn_cli.backends.kernels.memory import words
from dqn_cli.backends.kernels.threads import ThreadPool

_UNREPEATABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.nondeterministic_seeded}
_recorder: ContextVar["_Recorder"] = ContextVar("recorder")


class Tape:
    """The function may not branch on a tensor's values. Recording it changes no tensor that was there before."""

    def __init__(self, function: Callable[[], Any], pool: ThreadPool) -> None:
        recorder = _Recorder()
        token = _recorder.set(recorder)
        try:
            with recorder:
                self._result = function()
        finally:
            _recorder.reset(token)
        # Jobs hold only addresses.
        self._kept_alive: list[Any] = [recorder.steps]
        self._steps: list[Any] = []
        for are_kernels, group in groupby(recorder.steps, lambda step: isinstance(step, Call)):
            steps = list(group)
            self._steps += [self._assemble(steps, pool)] if are_kernels else steps

    def replay(self) -> Any:
        """Returns the same tensors each time, with new values."""
        for step in self._steps:
            step()
        return self._result

    def _assemble(self, calls: list[Any], pool: ThreadPool) -> Callable[[], None]:
        def address(values: Any) -> int:
            self._kept_alive.append(array := np.array(values, np.int64))
            return int(array.ctypes.data)

        rows = [(compiled_kernels()[call.kernel].address, address(list(words(call.job))), call.parts) for call in calls]
        program = address([address(rows), len(rows), pool.board.ctypes.data])
        return partial(pool.run, program, any(call.parts > 1 for call in calls))


def record(call: Call, *reached: object) -> None:
    """Adds a kernel to the tape that is being recorded, with any tensors that its job knows only by address."""
    _recorder.get().steps.append(call._replace(reached=reached))


class _Recorder(TorchDispatchMode):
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
            replay = partial(_recompute, operation, _detached(arguments), keywords, list(_tensors(_detached(result))))
        calls = lower(operation, _detached(result), _detached(arguments), keywords)
        self.steps += [replay] if calls is None else calls
        return result


def _recompute(operation: Any, arguments: Any, keywords: Any, outputs: list[Tensor]) -> None:
    for output, values in zip(outputs, _tensors(operation(*arguments, **keywords)), strict=True):
        output.copy_(values)


def _detached(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_detached(each) for each in value]
    return value.detach() if isinstance(value, Tensor) else value


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _tensors(each)


def _memory_of(value: Any) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in _tensors(value)}
