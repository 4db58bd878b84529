"""Declaring kernels, compiling them for this processor, and keeping the result."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from filelock import FileLock
from numba.core import event

from dqn_cli.core.files import write_atomically
from dqn_cli.core.messages import say

Function = TypeVar("Function", bound=Callable[..., Any])
Kernel = Callable[[int, int], None]
"""Takes the address of its job, and which part of it to do."""

_SIGNATURE = "void(int64, int64)"
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_KERNELS: list[Kernel] = []
# The holder of the lock may have been suspended.
MAX_WAIT_SECONDS = 60


def can_compile() -> bool:
    return not numba.config.DISABLE_JIT


def kernel(function: Kernel) -> Kernel:
    _KERNELS.append(function)
    return function


def helper(function: Function) -> Function:
    """For a function that only kernels call."""
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled: Function = numba.njit(**options)(function)
    return compiled


@cache
def compiled_kernels() -> dict[Kernel, Any]:
    """Numba keeps them beside the source, or else in the user's cache folder, with an entry for each processor."""
    sources = _digest(Path(__file__).parent.glob("*.py"))
    for function in _KERNELS:
        # Numba notices a change only in a kernel's own file. The name is part of its key.
        function.__qualname__ = f"{function.__name__}_{sources[:8].decode()}"
    with ExitStack() as stack:
        folder = _cache_folder()
        if folder:
            # Processes that start together wait for the first. Without the lock each merely compiles for itself.
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(folder / "compiling.lock", timeout=MAX_WAIT_SECONDS))
        stack.enter_context(event.install_listener("numba:compile", _Announcer(is_kept=bool(folder))))
        return {function: _compile(function, folder) for function in _KERNELS}


def _cache_folder() -> Path | None:
    try:
        return Path(numba.njit(cache=True)(_KERNELS[0]).stats.cache_path)
    except RuntimeError:
        return None


def _compile(function: Kernel, folder: Path | None) -> Any:
    if folder:
        # A full disk must not cost a run. A real fault comes again below.
        with suppress(Exception):
            return _load_or_compile(function, folder)
    return numba.cfunc(_SIGNATURE, **_OPTIONS)(function)


def _load_or_compile(function: Kernel, folder: Path) -> Any:
    """Numba runs whatever machine code it finds in its cache, so files that fail their checksum are deleted first."""
    pattern, checksum = f"*.{function.__qualname__}-*.nb[ic]", folder / f"{function.__qualname__}.sha256"
    if not (checksum.exists() and checksum.read_bytes() == _digest(folder.glob(pattern))):
        for path in folder.glob(pattern):
            path.unlink()
    compiled = numba.cfunc(_SIGNATURE, cache=True, **_OPTIONS)(function)
    if not compiled.cache_hits:
        write_atomically(checksum, _digest(folder.glob(pattern)))
    return compiled


def _digest(paths: Iterable[Path]) -> bytes:
    return (
        hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in sorted(paths))).hexdigest().encode()
    )


class _Announcer(event.Listener):  # type: ignore[misc]
    def __init__(self, is_kept: bool) -> None:
        remark = "This happens once." if is_kept else "To keep them, set NUMBA_CACHE_DIR to a writable folder."
        self._unsaid = [f"Compiling the kernels for this processor, which takes about 15 seconds. {remark}"]

    def on_start(self, _: object) -> None:
        if self._unsaid:
            say(self._unsaid.pop())

    def on_end(self, _: object) -> None:
        """Numba requires it."""
