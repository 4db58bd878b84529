"""Where, how precisely and on how many threads the networks are computed."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError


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
def restoring_torch_threads() -> Iterator[None]:
    """The caller's program gets its own setting back."""
    before = torch.get_num_threads()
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
