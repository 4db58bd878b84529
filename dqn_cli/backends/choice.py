"""What `backend`, `device`, `precision` and `threads` become on this machine."""

import torch

from dqn_cli.backends.compiled.backend import CompiledBackend
from dqn_cli.backends.compute import Compute, choose_device, has_native_bfloat16
from dqn_cli.backends.cuda_graph.backend import CudaGraphBackend
from dqn_cli.backends.eager import EagerBackend
from dqn_cli.backends.threaded import ThreadedBackend
from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import count_parameters

# The first that supports a run gets it, counting from the one that the config asks for.
BACKENDS: dict[str, type[EagerBackend]] = {
    "cuda_graph": CudaGraphBackend,
    "compiled": CompiledBackend,
    "threaded": ThreadedBackend,
    "eager": EagerBackend,
}
# A batch of a few dozen images cannot keep more threads than this busy.
MAX_AUTO_THREADS = 8
# An estimate: below this, a CPU has done the update before a GPU's kernels are launched.
MIN_PARAMETERS_FOR_GPU = 1_000_000


def choose_compute(config: Config, spec: EnvSpec) -> Compute:
    network, device, names = config.network, _faster_device(config, spec), list(BACKENDS)
    if config.backend != "auto":
        candidates = names[names.index(config.backend) :]
    else:
        candidates = [name for name in names if name != "compiled" or not _torch_is_faster(config, device)]
    backend = next(name for name in candidates if BACKENDS[name].supports(config, spec, device))
    if config.precision == "auto":
        gains = network.is_large and not network.has_custom_torso and backend != "compiled"
        bfloat16 = gains and has_native_bfloat16(device)
    else:
        bfloat16 = config.precision == "bf16"
    if config.threads != "auto":
        threads = config.threads
    elif device.type == "cpu" and (
        network.is_large or count_parameters(network, spec) >= BACKENDS[backend].MIN_PARAMETERS_FOR_THREADS
    ):
        threads = min(hardware.physical_cores(), MAX_AUTO_THREADS)
    else:
        threads = 1
    return Compute(device, bfloat16, min(threads, hardware.usable_cores()), backend)


def _torch_is_faster(config: Config, device: torch.device) -> bool:
    """Than the compiled kernels, which have only float32, and leave the grid torso's convolutions on one thread."""
    if config.network.torso == "nature":
        return config.precision == "auto" and has_native_bfloat16(device)
    return config.network.torso == "grid" and config.threads not in ("auto", 1)


def _faster_device(config: Config, spec: EnvSpec) -> torch.device:
    device, network = choose_device(config.device), config.network
    if config.device != "auto" or device.type == "cpu" or config.backend == "cuda_graph" or network.is_large:
        return device
    return device if count_parameters(network, spec) >= MIN_PARAMETERS_FOR_GPU else torch.device("cpu")


def require_cuda_for_graphs(config: Config, compute: Compute) -> None:
    """For training only. A policy that was trained on graphs is evaluated on any device."""
    if config.backend == "cuda_graph" and compute.device.type != CudaGraphBackend.DEVICE_TYPE:
        cause = f"torch {torch.__version__} finds none" if config.device == "auto" else f"the device is {config.device}"
        raise InputError(f"The cuda_graph back end needs a CUDA GPU, but {cause}. Use --set backend=auto.")
