"""A config's log, in any format: its spaces, and its steps once they have all been checked."""

import os
import statistics
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import gymnasium

from dqn_cli.config.loading import Probe, Sources, resolve
from dqn_cli.config.schema import Config, DataConfig
from dqn_cli.config.yaml_io import Layer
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
from dqn_cli.envs.factory import probe_spec
from dqn_cli.envs.observation_keys import SelectKeys
from dqn_cli.envs.spaces import spec_of
from dqn_cli.replay.buffer import BOOKKEEPING_BYTES
from dqn_cli.replay.filling import capacity_for_log
from dqn_cli.replay.frames import PACKED_OVERHEAD_BYTES

# While a log is read: its rewards, actions and flags, in several forms.
READING_BYTES = 96


class OlderData(DataConfig):
    """That of a run which reads its log as format 2 did. It is stored as any other, and found again by its hash."""


def resolve_with_spaces(sources: Sources, probe: Probe = probe_spec) -> Config:
    """With the defaults that follow from the environment or, where there is none, from the log."""
    config = resolve(sources, probe, spec_of_log)
    if config.data.use == "prefill" and is_there(config):
        needed = capacity_for(config, read_log(config, probe(config.env)))
        if config.replay.capacity < needed:
            # The usual size is left for the agent's own steps. It overrides presets, but not the user's own keys.
            roomy = Layer({"replay": {"capacity": needed + config.replay.capacity}})
            return resolve(replace(sources, presets=[*sources.presets, roomy]), probe, spec_of_log)
    return config


def capacity_for(config: Config, log: Log) -> int:
    return capacity_for_log(log.slots, config.env.num_envs, config.env.frame_stack)


def spec_of_run(config: Config) -> EnvSpec:
    return probe_spec(config.env) if config.env.exists else spec_of_log(config)


def spec_of_log(config: Config) -> EnvSpec:
    with _open(config) as source:
        env: gymnasium.Env[Any, Any] = gymnasium.Env()
        env.observation_space, env.action_space = source.spaces(config.env.frame_stack)
        is_masked = source.has_masks and (config.env.action_mask is not False or _is_format_2(config))
        settings = config.env.model_copy(update={"id": source.name, "action_mask": is_masked})
    return spec_of(env if settings.observation_keys is None else SelectKeys(env, settings), settings)


def read_log(config: Config, spec: EnvSpec) -> Log:
    """Goes through it once, unless this process has done so since it last changed."""
    with _open(config) as source:
        frame_bytes = PACKED_OVERHEAD_BYTES if config.replay.compress else spec.frame_bytes
        held = min(source.steps, config.replay.capacity) if config.data.use == "prefill" else source.steps
        needed = held * (frame_bytes + BOOKKEEPING_BYTES) + source.steps * READING_BYTES
        if needed > (available := hardware.available_memory_bytes()):
            advice = ", or set replay.compress: true" * (bool(spec.images) and not config.replay.compress)
            raise InputError(
                f"Not enough memory for the {source.steps:,} steps of {source.name}: at least {needed / 1e9:,.1f} GB "
                f"needed, {available / 1e9:,.1f} GB available. Use a part of it{advice}."
            )
    folder = folder_of(source.name)
    statuses = (file.stat() for file in (sorted(folder.iterdir()) if folder else [Path(source.name)]))
    stamp = tuple((each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses)
    trial, data = Trial(config.env), config.data
    is_held = data.use != "prefill" and data.weight > 0
    reading = Reading(spec, config.env.mask_layout, config.env.clip_rewards, is_held, _is_format_2(config), trial)
    return _scanned(source.name, reading, (stamp, trial.step_limit, config.env.model_dump_json()))


def as_it_began(config: Config, digest: str, spec: EnvSpec | None) -> Config | None:
    """The config with which a stored run reads the steps that it began with, or None if the log has changed.

    `spec` is that of the run's policy. Runs of format 2 knew fewer layouts, and go on reading their logs as they did.
    """
    refusal = None
    for candidate in (config, config.model_copy(update={"data": OlderData(**dict(config.data))})):
        try:
            found = spec_of_run(candidate)
            if read_log(candidate, found).digest == digest and (config.env.exists or spec in (None, found)):
                return candidate
        except InputError as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    return None


def is_there(config: Config) -> bool:
    name = config.data.path or ""
    return os.path.isfile(name) or folder_of(name) is not None  # noqa: PTH113


def describe_log(log: Log) -> str:
    mean = f", which score {figure(statistics.fmean(log.scores))} on average" if log.scores else ""
    unused = f"; not used: {listed(log.unused)}" if log.unused else ""
    return f"{log.steps:,} steps, with {len(log.scores):,} whole episode(s){mean}{unused}"


@lru_cache(maxsize=4)
def _scanned(name: str, reading: Reading, _stamp: object) -> Log:
    with _open_named(name, reading.as_format_2) as source:
        return scan(source, reading, partial(_pieces, name, reading))


def _pieces(name: str, reading: Reading) -> Iterator[Pieces]:
    with _open_named(name, reading.as_format_2) as source:
        yield from source.pieces(reading)


def _is_format_2(config: Config) -> bool:
    return isinstance(config.data, OlderData)


def _open(config: Config) -> AbstractContextManager[Source]:
    assert config.data.path, "the config names a log"
    return _open_named(config.data.path, _is_format_2(config))


@contextmanager
def _open_named(name: str, as_format_2: bool) -> Iterator[Source]:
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
