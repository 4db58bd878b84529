"""The compiled back end, for MLPs and small convolutional torsos on a CPU."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, cast

import torch
from torch import Tensor

from dqn_cli.backends.compiled.convolutions import can_convolve, image_features
from dqn_cli.backends.compiled.recorded_torso import RecordedTorso
from dqn_cli.backends.compiled.sequences import can_unroll, with_sequence_kernels
from dqn_cli.backends.compiled.tape import Tape
from dqn_cli.backends.compute import Compute
from dqn_cli.backends.eager import Objective, Put, Sample, UserObjective, gradients_of, upload
from dqn_cli.backends.kernels.compiler import can_compile
from dqn_cli.backends.kernels.threads import ThreadPool
from dqn_cli.backends.recording import RecordingBackend, can_record
from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import Config
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.loss import Loss, Network
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.noise import Noise
from dqn_cli.networks.torsos import Torso
from dqn_cli.networks.values import ActionValues

SPARSE_TORSOS = ("pooled", "compact", "data_efficient", "nature")
TORSOS = ("mlp", "grid", *SPARSE_TORSOS)


class CompiledBackend(RecordingBackend):
    MIN_PARAMETERS_FOR_THREADS = 50_000

    def __init__(self, online: QNetwork, compute: Compute) -> None:
        super().__init__(online, compute)
        # What torch replays would round differently on more.
        torch.set_num_threads(1)
        self._pool = ThreadPool(compute.threads)
        self._torso = RecordedTorso(self._pool)
        self._twins: dict[QNetwork, Network] = {}
        self._results: tuple[Loss, list[Tensor]] | None = None

    @staticmethod
    def supports(config: Config, spec: EnvSpec, device: torch.device) -> bool:
        network = config.network
        if network.memory and not can_unroll(network):
            return False
        if network.torso in SPARSE_TORSOS:
            # With no still background to skip, torch computes the larger torsos faster.
            has_background = is_atari(config.env.id) and (network.center_pixels or not config.learner.shift_pixels)
            if any(image.dtype != "uint8" for image in spec.images) or not (
                has_background or network.torso == "pooled"
            ):
                return False
            with torch.device("meta"):
                if spec.images and not can_convolve(Torso(network, spec, max_shift=0)):
                    return False
        elif config.learner.extra_losses:
            # Only convolutions keep their kernels beside a user's loss, and torch may do the rest on more threads.
            return False
        is_listed = network.torso in TORSOS and not network.spectral_norm and can_record(config)
        return is_listed and device.type == "cpu" and config.precision != "bf16" and can_compile()

    def record(self, function: Callable[[], Any]) -> Callable[[], Any]:
        return Tape(function, self._pool).replay

    def recordable(self, network: QNetwork) -> Network:
        return _with_convolutions(network, image_features)

    def gradients(
        self, objective: Objective, target: QNetwork, samples: Sequence[Sample]
    ) -> Iterator[tuple[Loss, list[Tensor]]]:
        if isinstance(objective, UserObjective) or target.memory:
            return (self._through_autograd(objective, target, sample) for sample in samples)
        return super().gradients(objective, target, samples)

    def _through_autograd(self, objective: Objective, target: QNetwork, sample: Sample) -> tuple[Loss, list[Tensor]]:
        """Only some layers have kernels. The results go into fixed tensors, for the optimiser's tapes to read."""
        self._torso.begin_update()
        networks = partial(self._pass, self.online, count()), partial(self._pass, target, count())
        loss = objective(*networks, *upload(sample, target.spec, torch.from_numpy))
        gradients = gradients_of(loss, self.parameters)
        if self._results is None:
            self._results = Loss(*map(torch.empty_like, loss)), list(map(torch.empty_like, gradients))
        elif self._results[0].losses.shape != loss.losses.shape:
            self._results = Loss(*map(torch.empty_like, loss)), self._results[1]
        with torch.no_grad():
            torch._foreach_copy_([*self._results[0], *self._results[1]], [*loss, *gradients])
        return self._results

    def _pass(self, network: QNetwork, numbers: Iterator[int], parts: Sequence[Tensor], noise: Noise) -> ActionValues:
        """`numbers` counts this update's taped passes of the network, since each needs tensors of its own."""
        if network.memory or torch.is_grad_enabled():
            return self._twin(network)(parts, noise)

        def inputs(put: Put) -> Any:
            return [put(part.numpy()) for part in parts], {key: put(each.numpy()) for key, each in noise.items()}

        values = self._replay((network, next(numbers)), lambda *given: self.recordable(network)(*given), inputs)
        # The user's loss may keep them.
        return cast(ActionValues, replace(values, features=values.features.clone()))

    def _twin(self, network: QNetwork) -> Network:
        """The network's pass for autograd, with kernels for its heavy layers."""
        if network not in self._twins:
            self._twins[network] = (
                with_sequence_kernels(network, self._pool).forward
                if network.memory
                else _with_convolutions(network, self._torso.image_features)
            )
        return self._twins[network]

    def close(self) -> None:
        self._pool.close()


def _with_convolutions(network: QNetwork, features: Callable[..., Tensor]) -> Network:
    if network.config.torso not in SPARSE_TORSOS:
        return network.forward
    twin = network.twin()
    twin.torso.image_features = features  # type: ignore[method-assign]
    return twin.forward
