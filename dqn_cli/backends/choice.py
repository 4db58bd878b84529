"""What `backend`, `device`, `precision` and `threads` become on this machine."""

import re

import torch

from dqn_cli.backends.compiled.backend import CompiledBackend
from dqn_cli.backends.compute import Compute, choose_device, has_native_bfloat16
from dqn_cli.backends.cuda_graph import CudaGraphBackend
from dqn_cli.backends.eager import EagerBackend
from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say
from dqn_cli.core.spec import EnvSpec
from dqn_cli.networks.network import count_parameters

# The first that supports a run gets it, counting from the one that the config asks for.
BACKENDS: dict[str, type[EagerBackend]] = {
    "cuda_graph": CudaGraphBackend,
    "compiled": CompiledBackend,
    "eager": EagerBackend,
}
# A batch of a few dozen images cannot keep more threads than this busy.
MAX_AUTO_THREADS = 8
# An estimate: below this, a CPU has done the update before a GPU's kernels are launched.
MIN_PARAMETERS_FOR_GPU = 1_000_000
# The compiled back end uses private parts of torch. Add a release once tests/backends passes with it.
TESTED_TORCH = ("2.11", "2.12", "2.13", "2.14")


def choose_compute(config: Config, spec: EnvSpec) -> Compute:
    network, device = config.network, choose_device(config.device)
    if config.device == "auto" and device.type != "cpu" and not gains_from_gpu(config, spec):
        device = torch.device("cpu")
    backend = _fastest_backend(config, spec, device)
    if backend != "eager" and not BACKENDS[backend].NEEDS_SELF_CHECK and not _torch_is_tested():
        say(
            f"Using the slower eager back end, because {backend} was not tested with torch {torch.__version__}. "
            f'For full speed: pip install "torch=={TESTED_TORCH[-1]}.*"'
        )
        backend = "eager"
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


def gains_from_gpu(config: Config, spec: EnvSpec) -> bool:
    """Whether `device: auto` takes a GPU that is there."""
    if config.backend == "cuda_graph" or count_parameters(config.network, spec) >= MIN_PARAMETERS_FOR_GPU:
        return True
    is_compiled = _torch_is_tested() and _fastest_backend(config, spec, torch.device("cpu")) == "compiled"
    return config.network.is_large and not is_compiled


def _fastest_backend(config: Config, spec: EnvSpec, device: torch.device) -> str:
    names = list(BACKENDS)
    if config.backend != "auto":
        candidates = names[names.index(config.backend) :]
    else:
        candidates = [name for name in names if name != "compiled" or not _torch_is_faster(config, device)]
    return next(name for name in candidates if BACKENDS[name].supports(config, spec, device))


def _torch_is_tested() -> bool:
    """A nightly build, such as 2.13.0.dev20260501, is not its release."""
    release = re.fullmatch(r"(\d+\.\d+)\.\d+(\.post\d+)?(\+.*)?", torch.__version__)
    return release is not None and release[1] in TESTED_TORCH


def _torch_is_faster(config: Config, device: torch.device) -> bool:
    """Whether PyTorch beats the compiled kernels, which are float32 only and run the grid torso on one thread."""
    if config.network.torso == "nature":
        return config.precision == "auto" and has_native_bfloat16(device)
    return config.network.torso == "grid" and config.threads not in ("auto", 1)


def require_cuda_for_graphs(config: Config, compute: Compute) -> None:
    """For training only. A policy that was trained on graphs is evaluated on any device."""
    if config.backend == "cuda_graph" and compute.device.type != CudaGraphBackend.DEVICE_TYPE:
        cause = (
            f"torch {torch.__version__} finds none that it can use"
            if config.device == "auto"
            else f"the device is {config.device}"
        )
        raise InputError(f"The cuda_graph back end needs a CUDA GPU, but {cause}. Use --set backend=auto.")
