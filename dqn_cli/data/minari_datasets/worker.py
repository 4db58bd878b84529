"""The process that writes a Minari dataset. Its parent sends the metadata, each episode and then None."""

import os
import pickle
import re
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn


def write(folder: Path) -> None:
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage
    from minari.serialization import deserialize_space

    receive = partial(pickle.load, sys.stdin.buffer)
    metadata = receive()
    spaces = [deserialize_space(metadata.pop(name)) for name in ("observation_space", "action_space")]
    folder.mkdir()
    # Its default would store images as JPEG.
    storage = MinariStorage.new(folder / "data", *spaces, jpeg_encoding=False)
    storage.update_episodes(EpisodeBuffer(**fields) for fields in iter(receive, None))
    storage.update_metadata(metadata)


def fail(error: BaseException | None) -> NoReturn:
    """Prints the cause, and leaves before HDF5 can try to close the file."""
    number = re.search(r"errno (?:= )?(\d+)", str(error), re.IGNORECASE)
    print(os.strerror(int(number[1])) if number else f"{type(error).__name__}: {error}", flush=True)
    os._exit(1)


if __name__ == "__main__":
    sys.excepthook = lambda kind, error, traceback: fail(error)
    # h5py writes a dataset as it is collected, where nothing can be raised.
    sys.unraisablehook = lambda ignored: fail(ignored.exc_value)
    write(Path(sys.argv[1]))
