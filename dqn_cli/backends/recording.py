"""The base of the back ends that record a function's tensor operations once, and replay them with no Python between."""

from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn_cli.backends.compute import Compute
from dqn_cli.backends.eager import (
    DrawnNoise,
    EagerBackend,
    Objective,
    Put,
    Sample,
    gradients_of,
    upload,
    upload_noise,
)
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array
from dqn_cli.learning.loss import Loss, Network
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.recurrent import Sequences
from dqn_cli.networks.values import ActionValues

# What is known to do the same operations at each call. A user's code may branch on its values or draw random numbers.
HEADS = ("scalar", "categorical", "quantile", "implicit", "naf", "factored")
LOSSES = ("huber", "mse")
OPTIMIZERS = ("adam", "rmsprop", "soap")
# The keys of `network` and `learner` that may differ from the schema's defaults.
SWITCHES = {
    *("torso", "width", "spectral_norm", "pool_to", "hidden", "head", "atoms", "v_min", "v_max", "bins", "dueling"),
    *("separate_streams", "noisy", "noisy_sigma", "layer_norm", "center_pixels", "normalize", "scale_values"),
    *("output_scale", "scale_images", "share_only_layer", "memory", "memory_size"),
    *("gamma", "n_step", "n_step_end", "decay_steps", "double", "loss", "value_bonus", "shift_pixels", "batch_size"),
    *("munchausen", "munchausen_tau", "munchausen_alpha", "munchausen_floor", "munchausen_network"),
    *("learning_starts", "update_every", "target_every", "target_tau"),
}
# cuBLAS and cuDNN choose their kernels by the alignment of the data, up to this many bytes.
ALIGNMENT = 256
# An evaluation goes through many batch sizes, of which two take turns.
RECORDINGS_PER_USE = 2


def can_record(config: Config) -> bool:
    """Whether all but the torso, the memory and any extra losses is on the lists. Each back end rules on those."""
    network, rule = config.network, config.learner
    switches = network.model_dump(exclude_defaults=True) | rule.model_dump(
        exclude_defaults=True, exclude={"extra_losses"}
    )
    is_listed = network.head in HEADS and rule.loss in LOSSES and config.optimizer.name in OPTIMIZERS
    return is_listed and switches.keys() <= SWITCHES


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors_in(each)


class FixedTensors:
    """A recording's inputs, shaped like the given arrays. They share a buffer, so one copy to a GPU fills all."""

    def __init__(self, arrays: Sequence[Array], device: torch.device) -> None:
        *self._starts, size = accumulate((-(-array.nbytes // ALIGNMENT) * ALIGNMENT for array in arrays), initial=0)
        self._buffer = torch.empty(size, dtype=torch.uint8, device=device)
        self.tensors = [
            self._buffer[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
            for start, array in zip(self._starts, arrays, strict=True)
        ]
        self._on_host = [tensor.numpy() for tensor in self.tensors] if self._buffer.is_cpu else None
        self.load(arrays)

    def load(self, arrays: Sequence[Array]) -> None:
        if self._on_host is not None:
            for fixed, array in zip(self._on_host, arrays, strict=True):
                np.copyto(fixed, array)
            return
        # A new one each time, as the last may still be on its way. Torch reuses pinned memory once its copy has ended.
        staging = torch.empty(len(self._buffer), dtype=torch.uint8, pin_memory=self._buffer.is_cuda)
        memory = staging.numpy()
        for start, array in zip(self._starts, arrays, strict=True):
            np.copyto(np.ndarray(array.shape, array.dtype, memory, start), array)
        self._buffer.copy_(staging, non_blocking=True)


class RecordingBackend(EagerBackend, ABC):
    def __init__(self, online: QNetwork, compute: Compute) -> None:
        super().__init__(online, compute)
        self._recordings: dict[Hashable, OrderedDict[Hashable, tuple[FixedTensors, Callable[[], Any]]]]
        self._recordings = defaultdict(OrderedDict)

    @abstractmethod
    def record(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Each call of the result does the function's work once, and returns the same tensors with new values."""

    def recordable(self, network: QNetwork) -> Network:
        """The network's pass as a recording is to have it."""
        return partial(self.forward, network)

    def greedy(self, observations: Array, noise: DrawnNoise | None = None) -> Array:
        def inputs(put: Put) -> Any:
            return list(map(put, self.online.spec.split(observations))), upload_noise(noise or {}, put)

        def actions(*tensors: Any) -> Tensor:
            with torch.no_grad():
                return self.recordable(self.online)(*tensors).greedy()

        chosen: Array = self._replay("evaluation" if noise is None else "acting", actions, inputs).cpu().numpy().copy()
        return chosen

    def recurrent_values(self, observations: Array, states: Array, noise: DrawnNoise) -> ActionValues:
        def inputs(put: Put) -> Any:
            return Sequences(map(put, self.online.spec.split(observations)), put(states)), upload_noise(noise, put)

        values: ActionValues = self._replay("acting with memory", torch.no_grad()(self.recordable(self.online)), inputs)
        return values

    def gradients(
        self, objective: Objective, target: QNetwork, samples: Sequence[Sample]
    ) -> Iterator[tuple[Loss, list[Tensor]]]:
        def differentiate(*tensors: Any) -> tuple[Loss, list[Tensor]]:
            loss = objective(self.recordable(self.online), self.recordable(target), *tensors)
            # An autograd graph that lived on would tie the next backward pass to this one's CUDA stream.
            return loss._replace(total=loss.total.detach()), gradients_of(loss, self.parameters)

        for sample in samples:
            yield self._replay("learning", differentiate, partial(upload, sample, target.spec), objective, target)

    def capture(self, function: Callable[..., Any]) -> Callable[..., Any]:
        latest: list[tuple[Callable[[], Any], Any]] = []

        def replay(*arguments: Any) -> Any:
            if not (latest and all(new is old for new, old in zip(arguments, latest[0][1], strict=True))):
                latest[:] = [(self.record(partial(function, *arguments)), arguments)]
            return latest[0][0]()

        return replay

    def _replay(
        self, use: Hashable, function: Callable[..., Any], inputs: Callable[[Put], Any], *reads: Hashable
    ) -> Any:
        """Copies the arrays that `inputs` puts into the tensors that the function was recorded with, and replays it.

        `reads` is whatever else the function depends on.
        """
        arrays: list[Array] = []
        inputs(arrays.append)  # type: ignore[arg-type]
        key, recordings = (*reads, *[(array.shape, array.dtype) for array in arrays]), self._recordings[use]
        if key in recordings:
            recordings[key][0].load(arrays)
            recordings.move_to_end(key)
        else:
            if len(recordings) == RECORDINGS_PER_USE:
                recordings.popitem(last=False)
            fixed = FixedTensors(arrays, self.online.device)
            tensors = iter(fixed.tensors)
            recordings[key] = fixed, self.record(partial(function, *inputs(lambda _: next(tensors))))
        return recordings[key][1]()
