"""The arrays of an HDF5 file, such as those of D4RL and d3rlpy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count, takewhile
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


class JoinedColumn:
    """Arrays end to end."""

    def __init__(self, name: str, parts: Sequence[Any]) -> None:
        self.name, self._parts, self.dtype = name, parts, parts[0].dtype
        self._starts = np.cumsum([0, *map(len, parts)])
        self.shape: tuple[int, ...] = (int(self._starts[-1]), *parts[0].shape[1:])

    def check(self) -> None:
        if 0 in self.shape[1:] or any(part.shape[1:] != self.shape[1:] for part in self._parts):
            raise InputError(f"{self.name} has rows of different shapes, or empty ones.")

    def read(self, start: int, stop: int) -> Array:
        first, last = np.searchsorted(self._starts, [start, stop - 1], side="right") - 1
        spans = zip(self._parts[first : last + 1], self._starts[first:], strict=False)
        try:
            return np.concatenate([part[max(start - offset, 0) : stop - offset] for part, offset in spans])
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error}.") from None


def _joined_episodes(path: Path, file: Any) -> dict[str, Column]:
    """d3rlpy's `dump` has arrays for each episode, such as `actions_7`, and `observations_7_0` for a tuple."""
    numbers = range(int(file["num_episodes"][()]))
    patterns = {name: f"{name}_{{}}" for name in ("observations", "actions", "rewards") if f"{name}_0" in file}
    for index in takewhile(lambda index: f"observations_0_{index}" in file, count()):
        patterns[f"observations.{index}"] = f"observations_{{}}_{index}"
    parts = {name: [file[pattern.format(number)] for number in numbers] for name, pattern in patterns.items()}
    lasts = [np.arange(len(rewards)) == len(rewards) - 1 for rewards in parts["rewards"]]
    parts["terminals"] = [is_last & bool(file[f"terminated_{number}"][()]) for number, is_last in enumerate(lasts)]
    parts["episode_ends"] = lasts
    return {name: JoinedColumn(f"{path}: {name}", each) for name, each in parts.items()}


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
        if "num_episodes" in file and "rewards_0" in file:
            columns = _joined_episodes(path, file)
        else:
            file.visititems(note)
    except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not an HDF5 file, or is damaged: {error}.") from None
    with file:
        yield columns
