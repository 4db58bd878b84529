"""What `device`, `precision` and `threads` become on this machine."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError

# Below this size, waking a second thread costs more than it saves.
SMALL_MLP_PARAMETERS = 1_000_000
# A batch of a few dozen images cannot keep more threads than this busy.
MAX_AUTO_THREADS = 8


@dataclass(frozen=True)
class Compute:
    device: torch.device
    bfloat16: bool
    threads: int
    has_two_lanes: bool = False
    """Whether the threads work as two halves, side by side."""

    @property
    def side_threads(self) -> int:
        return self.threads // 2 if self.has_two_lanes else 0

    @property
    def main_threads(self) -> int:
        return self.side_threads or self.threads

    @property
    def precision(self) -> str:
        return "bf16" if self.bfloat16 else "fp32"

    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else hardware.processor_name()


def choose_compute(config: Config, parameters: int) -> Compute:
    device = choose_device(config.device)
    convolutional = config.network.is_large
    if config.precision == "auto":
        bfloat16 = convolutional and not config.network.has_custom_torso and has_native_bfloat16(device)
    else:
        bfloat16 = config.precision == "bf16"
    if config.threads != "auto":
        threads = config.threads
    elif device.type == "cpu" and (convolutional or parameters >= SMALL_MLP_PARAMETERS):
        threads = min(hardware.physical_cores(), MAX_AUTO_THREADS)
    else:
        threads = 1
    # A user's torso may not be safe to run in two threads at once.
    has_two_lanes = device.type == "cpu" and convolutional and not config.network.has_custom_torso
    return Compute(device, bfloat16, min(threads, hardware.usable_cores()), has_two_lanes)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = f"finds {torch.cuda.device_count() or 'no'} CUDA GPU(s)"
        raise InputError(f"The device is {name}, but torch {torch.__version__} {found}. Use --device auto.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("The device is mps, but torch finds no Apple GPU. Use --device auto.")
    return device


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 works too, but is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """The caller's program gets its own setting back."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Stops glibc handing each update's buffers back to the kernel, only to fault them in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
