"""The arrays of a `.npz` file, read and written some rows at a time. NumPy's own functions take whole arrays."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import lz4.frame
import numpy as np
from numpy.lib import format as npy

from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.experience import Array
from dqn_cli.data.rows import Column

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TypeError, TokenError)


class NpzColumn:
    """One array. Opening it reads only its header, and nothing is ever unpickled."""

    def __init__(self, name: str, file: IO[bytes], stored_bytes: int) -> None:
        self.name, self._file = name, file
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._is_by_columns, self.dtype = read_header(file)
        self._start = file.tell()
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._is_whole = self.shape and self._start + self.shape[0] * self._row_bytes == stored_bytes
        self._held, self._held_from = np.empty(0), 0

    def check(self) -> None:
        if self.dtype.hasobject:
            raise InputError(
                f"{self.name} holds Python objects, and dqn unpickles nothing. Save an array of numbers, or for a Dict "
                "observation one for each key, as observations.KEY."
            )
        if not (self._is_whole and self._row_bytes):
            raise InputError(f"{self.name} is damaged, or has the shape {self.shape}. It needs a row for each step.")

    def read(self, start: int, stop: int) -> Array:
        """Quickest in order. The last row of one call may be the first of the next."""
        if self._is_by_columns and not len(self._held):
            self._held = self._read(0, self.shape[0]).reshape(self.shape, order="F")
        if not self._held_from <= start <= stop <= self._held_from + len(self._held):
            kept = self._held[start - self._held_from :] if start >= self._held_from else self._held[:0]
            fresh = self._read(start + len(kept), stop).reshape(-1, *self.shape[1:])
            self._held, self._held_from = np.concatenate([kept, fresh]) if len(kept) else fresh, start
        return self._held[start - self._held_from : stop - self._held_from]

    def _read(self, start: int, stop: int) -> Array:
        size = (stop - start) * self._row_bytes
        if size > 1e8 and 4 * size > hardware.available_memory_bytes():
            raise InputError(f"Not enough memory to read {self.name}, which unpacks to {size / 1e9:,.1f} GB or more.")
        try:
            self._file.seek(self._start + start * self._row_bytes)
            return np.frombuffer(self._file.read(size), self.dtype, size // self.dtype.itemsize)
        except (*_DAMAGE, OSError):
            raise InputError(f"{self.name} is damaged or cut off. Save the file again.") from None


@contextmanager
def open_columns(path: Path) -> Iterator[dict[str, Column]]:
    with ExitStack() as stack:
        try:
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
            columns: dict[str, Column] = {
                name: NpzColumn(f"{path}: {name}", stack.enter_context(archive.open(member)), member.file_size)
                for name, member in members.items()
                if name != member.filename
            }
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
        except _DAMAGE:
            raise InputError(
                f"{path} is neither a .npz nor an HDF5 file, or is damaged. Save its arrays with numpy.savez. For a "
                "pickled buffer, save its attributes, as dqn unpickles nothing."
            ) from None
        yield columns


def write_columns(path: Path, blocks: Iterable[dict[str, Array]]) -> None:
    """Each block has further rows of each array. A header holds the number of rows, so they are first put aside."""
    headers: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        for block in blocks:
            for index, (name, rows) in enumerate(block.items()):
                count = headers[name]["shape"][0] if name in headers else 0
                shape = (count + len(rows), *rows.shape[1:])
                headers[name] = {"descr": npy.dtype_to_descr(rows.dtype), "fortran_order": False, "shape": shape}
                with lz4.frame.open(Path(folder, str(index)), "ab") as aside:
                    aside.write(rows.tobytes())
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for index, (name, header) in enumerate(headers.items()):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    npy.write_array_header_1_0(file, header)
                    with lz4.frame.open(Path(folder, str(index))) as aside:
                        shutil.copyfileobj(aside, file)
