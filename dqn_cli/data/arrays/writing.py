"""Writing episodes to a `.npz` file, in D4RL's layout."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Trajectory
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.arrays.npz import write_columns
from dqn_cli.data.arrays.roles import array_name


def write_npz(path: Path, spec: EnvSpec, episodes: Iterable[Trajectory]) -> None:
    def block(episode: Trajectory) -> dict[str, Array]:
        is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
        arrays = {
            "actions": spec.actions.decode_rows(episode.actions),
            "rewards": episode.rewards,
            "terminals": is_last & episode.terminal,
            "timeouts": is_last & (not episode.terminal),
        }
        for part, values in zip(spec.parts, spec.split(episode.frames), strict=True):
            name, values = array_name(part), values.astype(part.space_dtype, copy=False)
            # Images are stored once, with one more for each episode's end.
            arrays |= {name: values[:-1]} | (
                {f"final_{name}": values[-1:]} if spec.images else {f"next_{name}": values[1:]}
            )
        return arrays

    write_columns(path, map(block, episodes))
