"""Handing the user's code to a worker process, so that it runs what the trainer runs."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from dqn_cli.user_code import in_memory, snapshot


@dataclass(frozen=True)
class PackedCode:
    """It comes from the trainer's memory, never from a file."""

    sources: dict[Path, bytes]
    pickled: bytes

    def unpack(self) -> Any:
        """Installs the code in this process, and returns the `extra` that was packed with it."""
        # First, as unpickling may import these files.
        snapshot.sources.update(self.sources)
        extra, objects = pickle.loads(self.pickled)
        in_memory.objects.update(objects)
        return extra


def pack(references: list[str], extra: object) -> PackedCode:
    return PackedCode(snapshot.sources, cloudpickle.dumps((extra, in_memory.among(references))))
