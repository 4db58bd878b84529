"""The compiled back end, for MLPs and small convolutional torsos on a CPU."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from dqn_cli.backends.compiled.convolutions import can_convolve, image_features
from dqn_cli.backends.compiled.recorded_torso import RecordedTorso
from dqn_cli.backends.compiled.tape import Tape
from dqn_cli.backends.compute import Compute
from dqn_cli.backends.eager import Objective, Sample, UserObjective, gradients_of, upload
from dqn_cli.backends.kernels.compiler import can_compile
from dqn_cli.backends.kernels.threads import ThreadPool
from dqn_cli.backends.recording import RecordingBackend, can_record
from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import Config
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.loss import Loss, Network
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.torsos import Torso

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
        if isinstance(objective, UserObjective):
            return (self._through_autograd(objective, target, sample) for sample in samples)
        return super().gradients(objective, target, samples)

    def _through_autograd(self, objective: Objective, target: QNetwork, sample: Sample) -> tuple[Loss, list[Tensor]]:
        """Only the convolutions are replayed. The results go into fixed tensors, for the optimiser's tapes to read."""
        for network in {self.online, target} - self._twins.keys():
            self._twins[network] = _with_convolutions(network, self._torso.image_features)
        self._torso.begin_update()
        loss = objective(self._twins[self.online], self._twins[target], *upload(sample, target.spec, torch.from_numpy))
        gradients = gradients_of(loss, self.parameters)
        if self._results is None or self._results[0].losses.shape != loss.losses.shape:
            self._results = Loss(*map(torch.empty_like, loss)), list(map(torch.empty_like, gradients))
        with torch.no_grad():
            torch._foreach_copy_([*self._results[0], *self._results[1]], [*loss, *gradients])
        return self._results

    def close(self) -> None:
        self._pool.close()


def _with_convolutions(network: QNetwork, features: Callable[..., Tensor]) -> Network:
    if network.config.torso not in SPARSE_TORSOS:
        return network.forward
    twin = network.twin()
    twin.torso.image_features = features  # type: ignore[method-assign]
    return twin.forward
