"""An update is hundreds of small kernels, and launching them takes longer than running them. A graph is one launch.

On a CPU a graph is a plain call, so that all the code around it can be tested without a GPU.
"""

from collections.abc import Callable
from typing import Any

import torch

from dqn_cli.backends.compute import Compute
from dqn_cli.backends.eager import DrawnNoise, EagerBackend
from dqn_cli.backends.recording import RecordingBackend, can_record, tensors_in
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import QNetwork

TORSOS = ("mlp", "grid", "pooled", "compact", "data_efficient", "nature", "impala")


class CudaGraphBackend(RecordingBackend):
    DEVICE_TYPE = "cuda"
    RUNS_AHEAD = True
    NEEDS_SELF_CHECK = True

    def __init__(self, online: QNetwork, compute: Compute) -> None:
        super().__init__(online, compute)
        self._stream = side_stream(compute.device)
        # None is dropped before `close`: a graph that goes frees the cuBLAS workspace which the others still use.
        self._graphs: list[Graph] = []

    @staticmethod
    def supports(config: Config, spec: EnvSpec, device: torch.device) -> bool:
        # The self-check's batches have no logged actions to imitate.
        is_listed = config.network.torso in TORSOS and can_record(config) and config.data.use in (None, "prefill")
        is_listed &= not (config.learner.extra_losses or config.network.memory)
        # `auto` must not take it before it has been measured on a GPU.
        return is_listed and device.type == CudaGraphBackend.DEVICE_TYPE and config.backend == "cuda_graph"

    def record(self, function: Callable[[], Any]) -> Callable[[], Any]:
        def uncached() -> Any:
            # A cast that autocast had cached would be missing from the graph, leaving the weight stale.
            with torch.autocast(self.online.device.type, enabled=False, cache_enabled=False):
                return function()

        if self._stream is None:
            return function
        self._graphs.append(Graph(uncached, self._stream))
        return self._graphs[-1].run

    def greedy(self, observations: Array, noise: DrawnNoise | None = None) -> Array:
        # An evaluation goes through many batch sizes, and each would need a graph.
        return EagerBackend.greedy(self, observations) if noise is None else super().greedy(observations, noise)

    def close(self) -> None:
        if self._graphs:
            wait_for(self.online.device)
        for graph in self._graphs:
            graph.release()
        self._graphs.clear()


def side_stream(device: torch.device) -> torch.cuda.Stream | None:
    """CUDA cannot capture on the default stream."""
    return torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


class Graph:
    """The first run is a plain call, in which cuDNN and cuBLAS set themselves up on the stream that will capture.

    The capture follows at once, and executes nothing. Every run returns the capture's tensors, with new values.
    """

    def __init__(self, function: Callable[[], Any], stream: torch.cuda.Stream) -> None:
        self._function, self._stream = function, stream
        self._graph: torch.cuda.CUDAGraph | None = None
        self._outputs: Any = None

    def run(self) -> Any:
        if self._graph is not None:
            self._graph.replay()
            return self._outputs
        current = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(current)
        try:
            # `torch.cuda.graph` enters the stream too, but does not leave it if the capture fails.
            with torch.cuda.stream(self._stream):
                first, graph = self._function(), torch.cuda.CUDAGraph()
                # Or another thread of the user's program would spoil the capture by using CUDA meanwhile.
                with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._outputs = self._function()
                for output, values in zip(tensors_in(self._outputs), tensors_in(first), strict=True):
                    output.copy_(values)
        finally:
            current.wait_stream(self._stream)
        self._graph = graph
        return self._outputs

    def release(self) -> None:
        self._graph = self._outputs = None
