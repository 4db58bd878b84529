"""What a run will cost in memory and disk, and whether the machine has it."""

import math
import statistics
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import psutil

from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.errors import InputError
from dqn_cli.core.spec import EnvSpec
from dqn_cli.envs.factory import make_one
from dqn_cli.networks.heads import COSINES
from dqn_cli.replay.buffer import BOOKKEEPING_BYTES
from dqn_cli.replay.frames import PACKED_OVERHEAD_BYTES, pack
from dqn_cli.runs.directory import RunDirectory
from dqn_cli.training.inputs import Inputs

# Six float32 copies. In memory: two networks, gradients, two optimiser moments, and one more while saving. In a
# checkpoint: two networks, two moments and two policy files.
BYTES_PER_PARAMETER = 24
# Both ends of a transition as float32, the activations and their gradients.
BYTES_PER_BATCH_VALUE = 24
# Random play sees less of a game than a trained agent does, and so packs better.
PACKING_MARGIN = 1.25
PACKING_TRIAL_STEPS = 100


@dataclass(frozen=True)
class Need:
    """Bytes needed, and bytes there are."""

    needed: int
    available: int

    def __str__(self) -> str:
        return f"{_format_bytes(self.needed)} needed, {_format_bytes(self.available)} available"


def packed_frame_bytes(config: Config, inputs: Inputs) -> int:
    """A frame's size after lz4. Images are measured in the log, or in random play; other frames hardly shrink."""
    spec, log = inputs.spec, inputs.log
    if not spec.images:
        return spec.frame_bytes
    if log:
        return min(math.ceil(log.packed_frame_bytes * PACKING_MARGIN), spec.frame_bytes)
    rng, sizes = np.random.default_rng(0), []
    with closing(make_one(config.env)) as envs:
        envs.reset([0])
        for _ in range(PACKING_TRIAL_STEPS):
            envs.send(spec.random_actions(envs.observations, rng))
            sizes.append(len(pack(envs.recv().next_observations[0, -1])))
    return min(math.ceil(statistics.fmean(sizes) * PACKING_MARGIN), spec.frame_bytes)


def memory_by_key(config: Config, inputs: Inputs, parameters: int, packed_bytes: int) -> dict[str, int]:
    """The bytes that each of these keys decides."""
    spec, log = inputs.spec, inputs.log
    frame_bytes = packed_bytes + PACKED_OVERHEAD_BYTES if config.replay.compress else spec.frame_bytes
    network, replay = config.network, config.replay
    rows = config.learner.batch_size * (replay.burn_in + replay.sequence_length if network.memory else 1)
    batch_values = rows * (math.prod(spec.observation_shape) + sum(network.hidden) + network.state_size)
    slot_bytes = frame_bytes + _bytes_beside_frame(config, spec)
    is_kept = config.data.use in ("demonstrations", "offline")
    return {
        "replay.capacity": 0 if config.is_offline else config.replay.capacity * slot_bytes,
        "data.path": log.slots * slot_bytes if log and is_kept else 0,
        "network.hidden": parameters * BYTES_PER_PARAMETER,
        "learner.batch_size": batch_values * BYTES_PER_BATCH_VALUE,
        "network.atoms": rows * _values_for_atoms(config, spec) * BYTES_PER_BATCH_VALUE,
    }


def _bytes_beside_frame(config: Config, spec: EnvSpec) -> int:
    state = 4 * config.network.state_size + 8 if config.network.memory else 0
    return BOOKKEEPING_BYTES + spec.actions.blank(1).nbytes + state


def _values_for_atoms(config: Config, spec: EnvSpec) -> int:
    """What a distribution adds for each transition. The quantile loss compares each atom with every other."""
    network, atoms = config.network, config.network.atoms or 0
    per_atom: dict[object, int] = {
        "categorical": 0,
        "quantile": atoms,
        "implicit": atoms + COSINES + sum(network.hidden),
    }
    return atoms * (spec.actions.count + per_atom[network.head]) if network.head in per_atom else 0


def check_hidden_layers(config: Config) -> None:
    """Comes before the parameters are counted, since torch cannot even outline the widest layers."""
    weights = sum(inputs * outputs for inputs, outputs in pairwise((1, *config.network.hidden)))
    need = Need(weights * BYTES_PER_PARAMETER, hardware.available_memory_bytes())
    if need.needed > need.available:
        raise InputError(f"Not enough memory: at least {need}. Lower network.hidden.")


def check_memory(config: Config, inputs: Inputs, parameters: int, packed_bytes: int, copies: int) -> Need:
    """For this many ranks on this machine."""
    by_key, used = memory_by_key(config, inputs, parameters, packed_bytes), psutil.Process().memory_info().rss
    of_all = {key: copies * size for key, size in by_key.items()}
    need = Need(used + sum(of_all.values()), used + hardware.available_memory_bytes())
    if need.needed > need.available:
        raise InputError(f"Not enough memory: {need}. {_advice(config, inputs.spec, of_all, need)}.")
    return need


def _advice(config: Config, spec: EnvSpec, by_key: dict[str, int], need: Need) -> str:
    key = max(by_key, key=by_key.__getitem__)
    advice = "Use a part of the log" if key == "data.path" else f"Lower {key}"
    if key == "replay.capacity":
        if (room := need.available - need.needed + by_key[key]) > 0:
            advice += f" to {int(0.9 * config.replay.capacity * room / by_key[key]):_} or less"
        if spec.images and not config.replay.compress:
            advice += ", or set replay.compress: true"
    return advice + (" or learner.batch_size" if key == "network.atoms" else "")


def disk_bytes(config: Config, inputs: Inputs, parameters: int, packed_bytes: int) -> int:
    spec, log = inputs.spec, inputs.log
    prefilled = log.slots if log and config.data.use == "prefill" else 0
    frames = 0 if config.is_offline else min(config.replay.capacity, config.steps + prefilled)
    checkpoint_bytes = frames * (packed_bytes + _bytes_beside_frame(config, spec)) + parameters * BYTES_PER_PARAMETER
    # A new checkpoint is written before the oldest goes.
    kept = min(config.checkpoint.keep, config.steps // (config.checkpoint.every or config.steps) + 2)
    return (kept + 1) * checkpoint_bytes


def check_disk(
    config: Config, inputs: Inputs, directory: RunDirectory, parameters: int, packed_bytes: int, copies: int
) -> Need:
    need = Need(copies * disk_bytes(config, inputs, parameters, packed_bytes), directory.free_bytes())
    if need.needed > need.available:
        raise InputError(
            f"Not enough disk for checkpoints in {directory.path}: {need}. "
            f"Free some space, choose another {directory.flag}, or lower checkpoint.keep or replay.capacity."
        )
    return need


def _format_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.{0 if count >= 1e7 else 1}f} MB"
