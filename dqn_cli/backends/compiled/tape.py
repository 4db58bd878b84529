"""Recording a function's tensor operations once, and replaying them. It is to a CPU what a CUDA graph is to a GPU.

For small networks, Python, autograd and torch's dispatcher cost more than the arithmetic does. A replay has none of
them: each tensor stays where it was when recorded, views cost nothing, and a run of kernels is a single call. An
operation that has no kernel is replayed through torch.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import groupby
from typing import Any

import numpy as np

from dqn_cli.backends.compiled.lowering import Call
from dqn_cli.backends.kernels.compiler import compiled_kernels
from dqn_cli.backends.kernels.memory import words
from dqn_cli.backends.kernels.threads import ThreadPool

_recorded_steps: ContextVar[list[Any]] = ContextVar("recorded_steps")


class Tape:
    """The function may not branch on a tensor's values. Recording it changes no tensor that was there before."""

    def __init__(self, function: Callable[[], Any], pool: ThreadPool) -> None:
        # Only now, since a release of torch that takes `eager` may lack what this imports.
        from dqn_cli.backends.compiled.recorder import Recorder

        recorder = Recorder()
        token = _recorded_steps.set(recorder.steps)
        try:
            with recorder:
                self.result = function()
        finally:
            _recorded_steps.reset(token)
        self._steps: list[Any] = []
        for are_kernels, group in groupby(recorder.steps, lambda step: isinstance(step, Call)):
            steps: list[Any] = list(group)
            self._steps += [Program(steps, pool)] if are_kernels else steps

    def replay(self) -> Any:
        """Returns the same tensors each time, with new values."""
        for step in self._steps:
            step()
        return self.result


class Program:
    """A run of kernels, as one call."""

    def __init__(self, calls: Sequence[Call], pool: ThreadPool) -> None:
        # Jobs hold only addresses.
        self._kept_alive: list[Any] = [calls]
        rows = [(compiled_kernels()[call.kernel].address, self._address(words(call.job)), call.parts) for call in calls]
        self._address_of_all = self._address([self._address(rows), len(rows), pool.board.ctypes.data])
        self._pool, self._is_shared = pool, any(call.parts > 1 for call in calls)

    def __call__(self) -> None:
        self._pool.run(self._address_of_all, self._is_shared)

    def _address(self, values: Any) -> int:
        self._kept_alive.append(array := np.array(values, np.int64))
        return int(array.ctypes.data)


def record(call: Call, *reached: object) -> None:
    """Adds a kernel to the tape that is being recorded, with any tensors that its job knows only by address."""
    _recorded_steps.get().append(call._replace(reached=reached))
