"""The arrays of an HDF5 file, such as D4RL's."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from dqn_cli.core.errors import InputError, missing_extra
from dqn_cli.core.experience import Array
from dqn_cli.data.rows import Column

SUFFIXES = (".h5", ".hdf5")


class Hdf5Column:
    def __init__(self, name: str, dataset: Any) -> None:
        self.name, self._dataset = name, dataset
        self.shape, self.dtype = dataset.shape or (), dataset.dtype

    def check(self) -> None:
        if not self.shape or 0 in self.shape[1:] or self.dtype.hasobject:
            raise InputError(f"{self.name} has the shape {self.shape}. It needs a row of numbers for each step.")

    def read(self, start: int, stop: int) -> Array:
        try:
            return np.asarray(self._dataset[start:stop] if self.shape else [self._dataset[()]])
        except (OSError, MemoryError) as error:
            raise InputError(f"Cannot read {self.name}: {error}.") from None


@contextmanager
def open_hdf5(path: Path) -> Iterator[dict[str, Column]]:
    if not find_spec("h5py"):
        raise missing_extra("An HDF5 file", "minari")
    import h5py  # type: ignore[import-untyped]

    columns: dict[str, Column] = {}

    def note(name: str, entry: Any) -> None:
        if isinstance(entry, h5py.Dataset):
            columns[name] = Hdf5Column(f"{path}: {name}", entry)

    try:
        file = h5py.File(path, "r")
        file.visititems(note)
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is no HDF5 file, or is damaged: {error}.") from None
    with file:
        yield columns
