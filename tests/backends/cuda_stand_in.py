"""CUDA graphs, acted out on the CPU by the same rules.

A capture changes no tensor, and may neither read a value back nor draw a random one. A replay runs no Python of the
function: it repeats the operations on the same memory, with every number that was not in a tensor as it was.
"""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dqn_cli.backends import cuda_graph

FORBIDDEN = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.nondeterministic_seeded}


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def memory_of(value):
    return {tensor.untyped_storage().data_ptr() for tensor in tensors_in(value)}


def recompute(operation, outputs):
    for output, values in zip(outputs, tensors_in(operation()), strict=True):
        output.copy_(values)


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps, self.replays = [], 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operation, _, arguments=(), keywords=None):
        keywords = keywords or {}
        if FORBIDDEN.intersection(operation.tags) or operation is torch.ops.aten.lift_fresh.default:
            raise RuntimeError(f"{operation} is not permitted when stream is capturing")
        same, same_keywords = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, keywords))
        again = partial(operation, *same, **same_keywords)
        if operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags:
            self.steps.append(again)
            return keywords.get("out", arguments[0]) if operation._schema.returns else None
        result = operation(*arguments, **keywords)
        if not memory_of(result) & memory_of(arguments):
            self.steps.append(partial(recompute, again, [tensor.detach() for tensor in tensors_in(result)]))
        return result

    def replay(self):
        self.replays += 1
        for step in self.steps:
            step()


class Stream:
    device = torch.device("cpu")

    def __init__(self, name, log):
        self.name, self._log = name, log

    def wait_stream(self, other):
        self._log.append(f"{self.name} waits for {other.name}")


class Cuda:
    def __init__(self):
        self.graphs, self.waits = [], []
        self.current = Stream("default", self.waits)

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def graph(self, graph, stream, capture_error_mode):
        """As torch's own does, it stays on the stream if the capture fails."""
        before, self.current = self.current, stream
        try:
            with graph:
                yield
        except RuntimeError:
            raise RuntimeError("operation failed due to a previous error during capture")  # noqa: B904
        self.current = before
        self.graphs.append(graph)


@contextmanager
def graphs_on_the_cpu():
    cuda = Cuda()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda_graph.CudaGraphBackend, "DEVICE_TYPE", "cpu")
        patch.setattr(cuda_graph, "side_stream", lambda device: Stream("side", cuda.waits))
        patch.setattr(torch.cuda, "CUDAGraph", Graph)
        patch.setattr(torch.cuda, "graph", cuda.graph)
        patch.setattr(torch.cuda, "stream", cuda.stream)
        patch.setattr(torch.cuda, "current_stream", lambda device: cuda.current)
        yield cuda
