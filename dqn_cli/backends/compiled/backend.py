"""The compiled back end, for MLPs and small convolutional torsos on a CPU."""

from collections.abc import Callable
from typing import Any

import torch

from dqn_cli.backends.compiled.convolutions import can_convolve, image_features
from dqn_cli.backends.compiled.tape import Tape
from dqn_cli.backends.compute import Compute
from dqn_cli.backends.kernels.compiler import can_compile
from dqn_cli.backends.kernels.threads import ThreadPool
from dqn_cli.backends.recording import RecordingBackend, can_record
from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import Config
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.loss import Network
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
        is_listed = network.torso in TORSOS and not network.spectral_norm and can_record(config)
        return is_listed and device.type == "cpu" and config.precision != "bf16" and can_compile()

    def record(self, function: Callable[[], Any]) -> Callable[[], Any]:
        return Tape(function, self._pool).replay

    def recordable(self, network: QNetwork) -> Network:
        if network.config.torso not in SPARSE_TORSOS:
            return network.forward
        twin = network.twin()
        twin.torso.image_features = image_features  # type: ignore[method-assign]
        return twin.forward

    def close(self) -> None:
        self._pool.close()
