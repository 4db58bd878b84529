"""Where, how precisely and on how many threads the networks are computed."""

import ctypes
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.messages import say

# By default, cuDNN rounds float32 to the 10 bits of TF32, and may add in any order. cuBLAS needs no
# CUBLAS_WORKSPACE_CONFIG, as torch gives each stream a workspace of its own.
_EXACT_CUDA_SETTINGS = (
    (torch.backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    (torch.backends.cudnn.rnn, "fp32_precision", "ieee"),
    (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
    (torch.backends.cudnn, "deterministic", True),
    (torch.backends.cudnn, "benchmark", False),
)


@dataclass(frozen=True)
class Compute:
    device: torch.device
    bfloat16: bool
    threads: int
    backend: str

    @property
    def precision(self) -> str:
        return "bf16" if self.bfloat16 else "fp32"

    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else hardware.processor_name()

    def within(self, cores: int) -> "Compute":
        return replace(self, threads=min(self.threads, cores))


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA if torch can use it."""
    device = torch.device(name if name != "auto" else "cuda" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = f"finds {torch.cuda.device_count() or 'no'} CUDA GPU(s)"
        raise InputError(f"The device is {name}, but torch {torch.__version__} {found}. Use --device auto.")
    if device.type == "cuda" and (fault := _why_unusable(device)):
        if name != "auto":
            raise InputError(
                f"The device is {name}, but {fault}. Install a torch that supports it, or use --device cpu."
            )
        say(f"Using the CPU, because {fault}.")
        return torch.device("cpu")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("The device is mps, but torch finds no Apple GPU. Use --device auto.")
    return device


def _why_unusable(gpu: torch.device) -> str | None:
    """Torch calls a GPU available even if it has no code for it, and fails only at the first operation."""
    try:
        # Torch's own warning about such a GPU fills a screen.
        with warnings.catch_warnings(action="ignore"):
            capability, builds = torch.cuda.get_device_capability(gpu), torch.cuda.get_arch_list()
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        return f"CUDA did not start ({reason})"
    # A build for AMD's GPUs names none of these.
    targets = [match for build in builds if (match := re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", build))]
    if not targets or any(_runs_on(target, capability) for target in targets):
        return None
    return (
        f"torch {torch.__version__} was not built for this GPU, whose compute capability is "
        f"{capability[0]}.{capability[1]} (it has {', '.join(builds)})"
    )


def _runs_on(target: re.Match[str], capability: tuple[int, int]) -> bool:
    """Machine code (sm_80) runs on later GPUs of its generation, PTX (compute_80) on all later ones, sm_90a on one."""
    kind, major, minor, suffix = target.groups()
    built_for = (int(major), int(minor))
    if suffix == "a":
        return capability == built_for
    return capability >= built_for and (capability[0] == built_for[0] or (kind == "compute" and not suffix))


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is several times slower than float32. GPUs are left out: it has never been run on one."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def use_exact_cuda_kernels() -> None:
    for owner, name, value in _EXACT_CUDA_SETTINGS:
        setattr(owner, name, value)


def unrepeatable_kernels(config: Config, device: torch.device) -> list[str]:
    """Why the same update may give other bits on this device from one time to the next.

    `torch.use_deterministic_algorithms` is no cure: it refuses the adaptive pool, and would bind the user's code too.
    """
    if device.type != "cuda":
        return [] if device.type == "cpu" else [f"the kernels for {device.type} are not known to be deterministic"]
    network = config.network
    reasons = {
        "the categorical head's projection adds in no fixed order on CUDA": network.head == "categorical",
        "the gradient of network.pool_to adds in no fixed order on CUDA": (network.pool_to or 0) > 2,
        "the gradient of network.memory adds in no fixed order on CUDA": network.memory is not None,
        "the gradient of the factored head may add in no fixed order on CUDA": network.head == "factored",
        "your torso may use CUDA kernels that are not deterministic": network.has_custom_torso,
        "your plug-ins may use CUDA kernels that are not deterministic": network.custom_head
        or config.learner.extra_losses,
    }
    return [reason for reason, holds in reasons.items() if holds]


@contextmanager
def restoring_torch_threads() -> Iterator[None]:
    """The caller's program gets back all that a back end sets: the number of threads, and the settings for CUDA."""
    threads = torch.get_num_threads()
    settings = [(owner, name, getattr(owner, name)) for owner, name, _ in _EXACT_CUDA_SETTINGS]
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        for owner, name, value in settings:
            # Writing even the same precision would stop it from following torch's overall one.
            if getattr(owner, name) != value:
                setattr(owner, name, value)


def keep_freed_memory() -> None:
    """Stops glibc handing each update's buffers back to the kernel, only to fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
