"""A run's TensorBoard log: a file for each start, which can be rolled back to where it stood at a checkpoint."""

import math
import os
import re
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dqn_cli.core.files import write_atomically

_PREFIX = "events.out.tfevents."
# A record is its length and that length's checksum, then the event and its checksum.
_LENGTH, _HEADER_BYTES, _CHECKSUM_BYTES = struct.Struct("<Q"), 12, 4

Curve = list[tuple[int, float]]
"""Steps and values."""


class Events:
    """Writes at once, in the caller's thread: TensorBoard's own writer has a thread that dies on a full disk."""

    def __init__(self, place: os.PathLike[str], first_step: int, sizes: dict[str, int]) -> None:
        """`sizes` are from `sync`. Whatever was logged after that call is dropped."""
        self._place, folder = place, Path(place)
        folder.mkdir(exist_ok=True)
        ours = (re.fullmatch(rf"{_PREFIX}([0-9]{{10}}\.[0-9]{{6}})", path.name) for path in folder.iterdir())
        times = {folder / name[0]: float(name[1]) for name in ours if name}
        for path in times:
            # On Windows a TensorBoard that is running holds the file. The marker below hides those points from it.
            with suppress(PermissionError):
                _roll_back(path, sizes.get(path.name, 0))
        self._earlier_sizes = {path.name: sizes[path.name] for path in times if path.name in sizes}
        # TensorBoard reads the files in the order of their names, and a clock may be coarse or have been set back.
        self._name = f"{_PREFIX}{max(time.time(), max(times.values(), default=0) + 0.001):017.6f}"
        self._file = (folder / self._name).open("x+b")
        self._add(file_version="brain.Event:2")
        # A TensorBoard that is running has read the dropped points already. This makes it forget them.
        self._add(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, values: dict[str, float]) -> None:
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._add(step=step, summary=Summary(value=points))

    def sync(self) -> dict[str, int]:
        """Returns each file's size. If its file has been deleted, it writes it again from the one that it has open."""
        path = Path(self._place, self._name)
        if not (path.exists() and os.path.samestat(path.stat(), os.fstat(self._file.fileno()))):
            self._file.seek(0)
            content = self._file.read()
            Path(self._place).mkdir(exist_ok=True)
            write_atomically(Path(self._place, self._name), content)
            old, self._file = self._file, Path(self._place, self._name).open("r+b")  # noqa: SIM115
            old.close()
            self._file.seek(0, os.SEEK_END)
        os.fsync(self._file.fileno())
        return self._earlier_sizes | {self._name: self._file.tell()}

    def close(self) -> None:
        # Only what a failed write left behind can be unflushed, and that failure has been raised.
        with suppress(OSError):
            self._file.close()

    def _add(self, **fields: Any) -> None:
        RecordWriter(self._file).write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._file.flush()


def _roll_back(path: Path, size: int) -> None:
    """Keeps the records that lay within this size, in a fresh file if there are others."""
    if not size or not path.exists():
        path.unlink()
    elif path.is_symlink() or path.stat().st_size != size:
        write_atomically(path, b"".join(_records(path.read_bytes()[:size])))


def read_curves(folder: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, Curve]:
    """The finite points of the curves whose names begin so. A file counts up to its first damaged record.

    TensorBoard's own reader parses and checksums every episode's record in Python, which takes a minute on a long run.
    """
    curves: dict[str, Curve] = {}
    wanted = re.compile("|".join(map(re.escape, prefixes)).encode())
    for path in sorted(folder.glob(f"{_PREFIX}*")):
        with suppress(OSError, DecodeError):
            records = _records(path.read_bytes())
            # The second record says where this start took over, and so which earlier points are void.
            for record in chain(islice(records, 2), filter(wanted.search, records)):
                event = Event.FromString(record[_HEADER_BYTES:-_CHECKSUM_BYTES])
                if event.HasField("session_log"):
                    curves = {tag: [each for each in curve if each[0] < event.step] for tag, curve in curves.items()}
                for point in event.summary.value:
                    if point.tag.startswith(prefixes) and math.isfinite(point.simple_value):
                        curves.setdefault(point.tag, []).append((event.step, point.simple_value))
    return curves


def _records(content: bytes) -> Iterator[bytes]:
    """The whole ones, with their framing."""
    start = 0
    while start + _HEADER_BYTES <= len(content):
        if (end := start + _HEADER_BYTES + _LENGTH.unpack_from(content, start)[0] + _CHECKSUM_BYTES) > len(content):
            return
        yield content[start:end]
        start = end
