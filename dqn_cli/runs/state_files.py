"""A nested state as two files: JSON for its structure, and lz4 blocks for its arrays. Nothing is pickled.

Arrays pass through in small blocks, so that neither saving nor loading needs a second copy of the replay.
"""

import json
import math
import struct
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import lz4.block
import numpy as np
from pydantic import BaseModel, Field

from dqn_cli.core.experience import Array, State
from dqn_cli.runs.versions import Counter

STRUCTURE_FILE = "state.json"
ARRAYS_FILE = "arrays.lz4blocks"
BLOCK_BYTES = 1 << 22
BYTE_STRINGS_PER_BLOCK = 4096
_LENGTH = struct.Struct("<I")


class _ArrayEntry(BaseModel):
    dtype: Annotated[str, Field(alias="$array", pattern=r"^(bytes|\|b1|[<>|][iu][1248]|[<>]f[248])$")]
    shape: list[Counter]
    at: Counter


def write_state(folder: Path, state: State) -> None:
    with (folder / ARRAYS_FILE).open("wb") as file:

        def store(array: Array) -> dict[str, Any]:
            offset = file.tell()
            if array.dtype == object:
                _write_byte_strings(file, array)
            else:
                _write_numbers(file, array)
            return {"$array": "bytes" if array.dtype == object else array.dtype.str, "shape": array.shape, "at": offset}

        (folder / STRUCTURE_FILE).write_text(json.dumps(state, default=store), encoding="utf-8")


def read_state(folder: Path) -> State:
    """Raises ValueError if it is damaged."""
    size = (folder / ARRAYS_FILE).stat().st_size
    with (folder / ARRAYS_FILE).open("rb") as file:

        def fetch(entry: dict[str, Any]) -> Any:
            if "$array" not in entry:
                return entry
            array = _ArrayEntry.model_validate(entry)
            per_block = BYTE_STRINGS_PER_BLOCK if array.dtype == "bytes" else BLOCK_BYTES // int(array.dtype[2]) + 1
            # Before anything is allocated: even a block of zeros takes up its length.
            if array.at + math.prod(array.shape) // per_block * _LENGTH.size > size:
                raise ValueError("an array lies beyond the end of its file")
            file.seek(array.at)
            if array.dtype == "bytes":
                return _read_byte_strings(file, math.prod(array.shape))
            return _read_numbers(file, array.shape, np.dtype(array.dtype))

        try:
            state: State = json.loads((folder / STRUCTURE_FILE).read_bytes(), object_hook=fetch)
        except (struct.error, lz4.block.LZ4BlockError, RecursionError) as error:
            raise ValueError(str(error)) from None
    return state


def _blocks(array: Array) -> list[Array]:
    raw = array.reshape(-1).view(np.uint8)
    return [raw[start : start + BLOCK_BYTES] for start in range(0, len(raw), BLOCK_BYTES)]


def _write_numbers(file: BinaryIO, array: Array) -> None:
    for block in _blocks(np.ascontiguousarray(array)):
        # Zeros are left out, so that the unfilled part of a replay costs no disk, and no memory once loaded.
        _write_block(file, block.data if block.max() else b"")


def _read_numbers(file: BinaryIO, shape: list[int], dtype: np.dtype[Any]) -> Array:
    array = np.zeros(shape, dtype)
    for block in _blocks(array):
        if content := _read_block(file):
            block[:] = np.frombuffer(content, np.uint8)
    return array


def _write_byte_strings(file: BinaryIO, strings: Array) -> None:
    for start in range(0, len(strings), BYTE_STRINGS_PER_BLOCK):
        some = strings[start : start + BYTE_STRINGS_PER_BLOCK].tolist()
        _write_block(file, np.array(list(map(len, some)), "<u4").tobytes())
        _write_block(file, b"".join(some))


def _read_byte_strings(file: BinaryIO, count: int) -> Array:
    strings: Array = np.empty(count, object)
    for start in range(0, count, BYTE_STRINGS_PER_BLOCK):
        edges = accumulate(np.frombuffer(_read_block(file), "<u4").tolist(), initial=0)
        joined = _read_block(file)
        for index, (begin, end) in enumerate(pairwise(edges), start):
            strings[index] = joined[begin:end]
    return strings


def _write_block(file: BinaryIO, content: bytes | memoryview) -> None:
    packed = lz4.block.compress(content) if content else b""
    file.write(_LENGTH.pack(len(packed)))
    file.write(packed)


def _read_block(file: BinaryIO) -> bytes:
    (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
    return lz4.block.decompress(file.read(length)) if length else b""
