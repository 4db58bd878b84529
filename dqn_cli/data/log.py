"""A config's log, in any format: its spaces, and its steps once they have all been checked."""

import os
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.logs import Log, Pieces
from dqn_cli.core.messages import figure
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data import hdf5
from dqn_cli.data.archive import open_columns
from dqn_cli.data.arrays import ArrayLog
from dqn_cli.data.minari_format import MinariLog, folder_of
from dqn_cli.data.names import listed
from dqn_cli.data.scanning import scan
from dqn_cli.data.source import Reading, Source
from dqn_cli.data.table import Table
from dqn_cli.data.trial import Trial
from dqn_cli.envs.observation_keys import SelectKeys
from dqn_cli.envs.spaces import spec_of
from dqn_cli.replay.buffer import BOOKKEEPING_BYTES
from dqn_cli.replay.filling import capacity_for_log
from dqn_cli.replay.frames import PACKED_OVERHEAD_BYTES

# While a log is read: its rewards, actions and flags, in several forms.
READING_BYTES = 96


def capacity_for(config: Config, log: Log) -> int:
    return capacity_for_log(log.slots, config.env.num_envs, config.env.frame_stack)


def spec_of_log(config: Config, as_format_2: bool = False) -> EnvSpec:
    with _open(config, as_format_2) as source:
        env: gymnasium.Env[Any, Any] = gymnasium.Env()
        env.observation_space, env.action_space = source.spaces(config.env.frame_stack)
        is_masked = source.has_masks and (config.env.action_mask is not False or as_format_2)
        settings = config.env.model_copy(update={"id": source.name, "action_mask": is_masked})
    return spec_of(env if settings.observation_keys is None else SelectKeys(env, settings), settings)


def read_log(config: Config, spec: EnvSpec, as_format_2: bool = False) -> Log:
    """Checks every step. The result can be pickled, as rank 0 sends it to the others."""
    with _open(config, as_format_2) as source:
        frame_bytes = PACKED_OVERHEAD_BYTES if config.replay.compress else spec.frame_bytes
        held = min(source.steps, config.replay.capacity) if config.data.use == "prefill" else source.steps
        needed = held * (frame_bytes + BOOKKEEPING_BYTES) + source.steps * READING_BYTES
        if needed > (available := hardware.available_memory_bytes()):
            advice = ", or set replay.compress: true" * (bool(spec.images) and not config.replay.compress)
            raise InputError(
                f"Not enough memory for the {source.steps:,} steps of {source.name}: at least {needed / 1e9:,.1f} GB "
                f"needed, {available / 1e9:,.1f} GB available. Use a part of it{advice}."
            )
        env, is_held = config.env, config.data.use != "prefill" and config.data.weight > 0
        reading = Reading(spec, env.mask_layout, env.clip_rewards, is_held, as_format_2, Trial(env))
        return scan(source, reading, partial(_pieces, config, reading))


def is_there(config: Config) -> bool:
    name = config.data.name
    return os.path.isfile(name) or folder_of(name) is not None  # noqa: PTH113


def describe_log(log: Log) -> str:
    mean = f", which score {figure(statistics.fmean(log.scores))} on average" if log.scores else ""
    unused = f"; not used: {listed(log.unused)}" if log.unused else ""
    return f"{log.steps:,} steps, with {len(log.scores):,} whole episode(s){mean}{unused}"


def _pieces(config: Config, reading: Reading) -> Iterator[Pieces]:
    with _open(config, reading.as_format_2) as source:
        yield from source.pieces(reading)


@contextmanager
def _open(config: Config, as_format_2: bool) -> Iterator[Source]:
    name = config.data.name
    assert name, "the config names a log"
    if folder := folder_of(name):
        yield MinariLog(name, folder, as_format_2)
        return
    if not os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises for a long name)
        raise InputError(
            f"data.path: {name} is neither a file nor a Minari dataset on this machine. Give a .npz or HDF5 file, a "
            "dataset's folder, or an id that `minari list local` shows."
        )
    path = Path(name)
    with (hdf5.open_hdf5 if path.suffix.lower() in hdf5.SUFFIXES else open_columns)(path) as columns:
        yield ArrayLog(Table(path, columns, as_format_2))
