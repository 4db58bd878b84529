"""Graphs, and copies that the host does not wait for.

On a CPU these are plain calls and plain copies, so that all the code around them can be tested without a GPU.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn_cli.core.experience import Array

# cuBLAS and cuDNN choose their kernels by the alignment of the data, up to this many bytes.
ALIGNMENT = 256


def side_stream(device: torch.device) -> torch.cuda.Stream | None:
    """CUDA cannot capture on the default stream."""
    return torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]


class Graph:
    """A function that does the same operations on the same tensors at each call. Each `run` does them once.

    The first run is the warm-up, in which cuDNN and cuBLAS set themselves up on the stream that will capture. The
    second captures, which executes nothing, and then replays. A replay overwrites the tensors that the last returned.
    """

    def __init__(self, function: Callable[[], Any], stream: torch.cuda.Stream | None) -> None:
        self._function, self._stream = function, stream
        self._is_warm = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._outputs: Any = None

    def run(self) -> Any:
        if self._stream is None:
            return self._function()
        if not self._is_warm:
            return self._warm_up(self._stream)
        if self._graph is None:
            self._graph = self._capture(self._stream)
        self._graph.replay()
        return self._outputs

    def _warm_up(self, stream: torch.cuda.Stream) -> Any:
        current = torch.cuda.current_stream(stream.device)
        stream.wait_stream(current)
        try:
            with torch.cuda.stream(stream):
                outputs = self._function()
        finally:
            current.wait_stream(stream)
        self._is_warm = True
        return outputs

    def _capture(self, stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
        # `torch.cuda.graph` enters the stream too, but does not leave it if the capture fails.
        with torch.cuda.stream(stream):
            graph = torch.cuda.CUDAGraph()
            # Or another thread of the user's program would spoil the capture by using CUDA meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                self._outputs = self._function()
        return graph


class FixedTensors:
    """A graph's inputs, shaped like the given arrays. They share one buffer, so that a single copy fills them all."""

    def __init__(self, arrays: Sequence[Array], device: torch.device) -> None:
        *self._starts, size = accumulate((-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays), initial=0)
        self._buffer = torch.empty(size, dtype=torch.uint8, device=device)
        self.tensors = [
            self._buffer[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
            for start, array in zip(self._starts, arrays, strict=True)
        ]

    def load(self, arrays: Sequence[Array]) -> None:
        # A new one each time, as the last may still be on its way. Torch reuses pinned memory once its copy has ended.
        staging = torch.empty(len(self._buffer), dtype=torch.uint8, pin_memory=self._buffer.is_cuda)
        memory = staging.numpy()
        for start, array in zip(self._starts, arrays, strict=True):
            np.copyto(np.ndarray(array.shape, array.dtype, memory, start), array)
        self._buffer.copy_(staging, non_blocking=True)


def start_download(tensor: Tensor) -> Callable[[], Array]:
    """Returns what to call for the values. That waits for this copy, and for no work that was launched after it."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda).copy_(tensor, non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def finish() -> Array:
        if copied is not None:
            copied.synchronize()
        return copy.numpy()

    return finish


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
