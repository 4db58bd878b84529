"""The compiled back end, for MLPs and small convolutional torsos on a CPU."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn_cli.backends.compiled.convolutions import can_convolve, image_features
from dqn_cli.backends.compiled.tape import Tape
from dqn_cli.backends.compute import Compute
from dqn_cli.backends.eager import DrawnNoise, EagerBackend, Objective, Sample, upload, upload_noise
from dqn_cli.backends.kernels.compiler import can_compile
from dqn_cli.backends.kernels.threads import ThreadPool
from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import Config
from dqn_cli.core.experience import Array
from dqn_cli.core.spec import EnvSpec
from dqn_cli.learning.loss import Loss
from dqn_cli.networks.network import QNetwork
from dqn_cli.networks.torsos import Torso

SPARSE_TORSOS = ("pooled", "compact", "data_efficient", "nature")
TORSOS = ("mlp", "grid", *SPARSE_TORSOS)
HEADS = ("scalar", "categorical", "quantile", "implicit", "naf", "factored")
LOSSES = ("huber", "mse")
OPTIMIZERS = ("adam", "rmsprop", "soap")
# The keys of `network` and `learner` that may differ from the schema's defaults.
SWITCHES = {
    *("torso", "width", "pool_to", "hidden", "head", "atoms", "v_min", "v_max", "dueling", "separate_streams", "noisy"),
    *("noisy_sigma", "layer_norm", "center_pixels", "normalize", "scale_values", "output_scale"),
    *("scale_images", "share_only_layer", "bins", "memory_size"),
    *("gamma", "n_step", "n_step_end", "decay_steps", "double", "loss", "value_bonus", "shift_pixels", "batch_size"),
    *("munchausen", "munchausen_tau", "munchausen_alpha", "munchausen_floor", "munchausen_network"),
    *("learning_starts", "update_every", "target_every", "target_tau"),
}

Put = Callable[[Array], Tensor]


class CompiledBackend(EagerBackend):
    MIN_PARAMETERS_FOR_THREADS = 50_000

    def __init__(self, online: QNetwork, compute: Compute) -> None:
        super().__init__(online, compute)
        # What torch replays would round differently on more.
        torch.set_num_threads(1)
        self._pool = ThreadPool(compute.threads)
        self._tapes: dict[str, tuple[object, Tape, list[Array]]] = {}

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
        is_listed = network.torso in TORSOS and network.head in HEADS and config.learner.loss in LOSSES
        switches = network.model_dump(exclude_defaults=True) | config.learner.model_dump(exclude_defaults=True)
        can_run = device.type == "cpu" and config.precision != "bf16" and can_compile()
        return can_run and is_listed and config.optimizer.name in OPTIMIZERS and switches.keys() <= SWITCHES

    def greedy(self, observations: Array, noise: DrawnNoise | None = None) -> Array:
        def inputs(put: Put) -> Any:
            return list(map(put, self.online.spec.split(observations))), upload_noise(noise or {}, put)

        def actions(*tensors: Any) -> Tensor:
            with torch.no_grad():
                return _on_kernels(self.online).forward(*tensors).greedy()

        use = "evaluation" if noise is None else "acting"
        chosen: Array = self._run(use, len(observations), actions, inputs).numpy().copy()
        return chosen

    def gradients(
        self, objective: Objective, target: QNetwork, samples: Sequence[Sample]
    ) -> Iterator[tuple[Loss, list[Tensor]]]:
        def differentiate(*tensors: Any) -> tuple[Loss, list[Tensor]]:
            loss = objective(_on_kernels(self.online).forward, _on_kernels(target).forward, *tensors)
            return loss, self.backward(loss)

        for sample in samples:
            key = (objective, target, len(sample[0].actions))
            yield self._run("learning", key, differentiate, partial(upload, sample, target.spec))

    def capture(self, function: Callable[..., Any]) -> Callable[..., Any]:
        tapes: list[tuple[Tape, Any]] = []

        def replay(*arguments: Any) -> Any:
            if not (tapes and all(new is old for new, old in zip(arguments, tapes[0][1], strict=True))):
                tapes[:] = [(Tape(partial(function, *arguments), self._pool), arguments)]
            return tapes[0][0].replay()

        return replay

    def close(self) -> None:
        self._pool.close()

    def _run(self, use: str, key: object, function: Callable[..., Any], inputs: Callable[[Put], Any]) -> Any:
        """Copies the arrays that `inputs` puts into the tensors that the function was recorded with, and replays it.

        Each use keeps only its latest tape, since an evaluation goes through many batch sizes.
        """
        if use not in self._tapes or self._tapes[use][0] != key:
            fixed: list[Array] = []

            def allocate(array: Array) -> Tensor:
                fixed.append(array.copy())
                return torch.from_numpy(fixed[-1])

            self._tapes[use] = key, Tape(partial(function, *inputs(allocate)), self._pool), fixed
        _, tape, fixed = self._tapes[use]
        arrays: list[Array] = []
        inputs(arrays.append)  # type: ignore[arg-type]
        for target, array in zip(fixed, arrays, strict=True):
            np.copyto(target, array)
        return tape.replay()


def _on_kernels(network: QNetwork) -> QNetwork:
    if network.config.torso not in SPARSE_TORSOS:
        return network
    twin = network.twin()
    twin.torso.image_features = image_features  # type: ignore[method-assign]
    return twin
