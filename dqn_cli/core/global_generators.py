"""Python's, NumPy's and torch's global generators, which users' code may draw from.

Such code is given states of its own while it runs. A seed then repeats its draws, whatever else draws in between.
"""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_IN_USE = threading.RLock()
_numpy: Any = np.random


class _Globals:
    are_free = False
    """Whether their states are saved elsewhere already. It is read and set only under the lock."""


def _torch_generator() -> Any:
    """Code that has not imported torch cannot draw from it, and a worker should not have to import it."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


@contextmanager
def preserving_globals() -> Iterator[None]:
    """Leaves them as they were, and keeps other threads' runs away from them meanwhile."""
    with _IN_USE:
        if _Globals.are_free:
            yield
            return
        python_state, bit_generator, torch = random.getstate(), _numpy.get_bit_generator(), _torch_generator()
        torch_state = torch and torch.get_state()
        _Globals.are_free = True
        try:
            yield
        finally:
            _Globals.are_free = False
            random.setstate(python_state)
            _numpy.set_bit_generator(bit_generator)
            if torch:
                torch.set_state(torch_state)


class GlobalStates:
    """Inside `with`, the global generators go on from these states. Enter it only within `preserving_globals`."""

    _python_state: tuple[Any, ...]

    def __init__(self, seed: int = 0) -> None:
        self._bit_generator = np.random.MT19937(0)
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self._seed = seed
        self._next_bits: int | None = None
        self._torch_state: Any = None

    def __enter__(self) -> None:
        _Globals.are_free = False
        _numpy.set_bit_generator(self._bit_generator)
        if self._next_bits is None:
            # Hashed, so that the three do not give the same numbers as one another or as another seed's.
            python_seed, numpy_seed, self._torch_seed = np.random.SeedSequence(self._seed).generate_state(3).tolist()
            random.seed(python_seed)
            _numpy.seed(numpy_seed)
        else:
            random.setstate(self._python_state)
        if torch := _torch_generator():
            torch.manual_seed(self._torch_seed) if self._torch_state is None else torch.set_state(self._torch_state)

    def __exit__(self, *_: object) -> None:
        # Copying Python's state takes as long as a simple environment's step, so one draw shows whether it has moved.
        if random.getrandbits(64) != self._next_bits:
            # Without the spare draw of `random.gauss`, whose use would not show.
            self._python_state = (*random.getstate()[:2], None)
            self._next_bits = random.getrandbits(64)
        if torch := _torch_generator():
            self._torch_state = torch.get_state()
        _Globals.are_free = True


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    with preserving_globals(), GlobalStates(seed):
        yield
