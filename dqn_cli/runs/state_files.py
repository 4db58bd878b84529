"""A nested state as two files: JSON for its structure, and lz4 blocks for its arrays. Nothing is pickled.

Arrays pass through in small blocks, so that neither saving nor loading needs a second copy of the replay.
"""

import json
import struct
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import lz4.block
import numpy as np

from dqn_cli.core.experience import Array, State

STRUCTURE_FILE = "state.json"
ARRAYS_FILE = "arrays.lz4blocks"
BLOCK_BYTES = 1 << 22
BYTE_STRINGS_PER_BLOCK = 4096
_LENGTH = struct.Struct("<I")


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
    with (folder / ARRAYS_FILE).open("rb") as file:

        def fetch(entry: dict[str, Any]) -> Any:
            if "$array" not in entry:
                return entry
            file.seek(entry["at"])
            if entry["$array"] == "bytes":
                return _read_byte_strings(file, *entry["shape"])
            return _read_numbers(file, entry["shape"], np.dtype(entry["$array"]))

        state: State = json.loads((folder / STRUCTURE_FILE).read_text(encoding="utf-8"), object_hook=fetch)
    return state


def _blocks(array: Array) -> list[Array]:
    raw = array.reshape(-1).view(np.uint8)
    return [raw[start : start + BLOCK_BYTES] for start in range(0, len(raw), BLOCK_BYTES)]


def _write_numbers(file: BinaryIO, array: Array) -> None:
    for block in _blocks(np.ascontiguousarray(array)):
        # Zeros are left out, so that the unfilled part of a replay costs no disk, and no memory once loaded.
        _write_block(file, block.data if block.max() else b"")


def _read_numbers(file: BinaryIO, shape: list[int], dtype: np.dtype[Any]) -> Array:
    if dtype.kind not in "biuf":
        raise ValueError(f"an array of {dtype} is not numbers")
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
