"""A config's log, in any format: its spaces, and its steps once they have all been checked."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium

from dqn_cli.config.schema import Config
from dqn_cli.core import hardware
from dqn_cli.core.actions import DiscreteActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.logs import Log, Pieces
from dqn_cli.core.messages import figure
from dqn_cli.core.spec import EnvSpec
from dqn_cli.data.opening import open_source
from dqn_cli.data.rows import listed
from dqn_cli.data.scanning import scan
from dqn_cli.data.source import Reading
from dqn_cli.data.tables.source import TableLog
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
    with open_source(config.data, as_format_2) as source:
        env: gymnasium.Env[Any, Any] = gymnasium.Env()
        env.observation_space, env.action_space = source.spaces(config.env.frame_stack)
        is_masked = source.has_masks and (config.env.action_mask is not False or as_format_2)
        settings = config.env.model_copy(update={"id": source.name, "action_mask": is_masked})
        spec = spec_of(env if settings.observation_keys is None else SelectKeys(env, settings), settings)
        return source.named(spec, None)


def with_names_of_log(config: Config, spec: EnvSpec) -> EnvSpec:
    """The environment's `spec`, with the log's names for its features and actions."""
    with open_source(config.data) as source:
        return source.named(spec, Trial(config.env))


def read_log(config: Config, spec: EnvSpec, as_format_2: bool = False) -> Log:
    """Checks every step. The result can be pickled, as rank 0 sends it to the others."""
    with open_source(config.data, as_format_2) as source:
        actions = spec.actions
        if (
            isinstance(actions, DiscreteActions)
            and (actions.effects or actions.levels)
            and not isinstance(source, TableLog)
        ):
            raise InputError(
                f"The actions of {source.name} are numbers, but the policy's are a table's words or levels: "
                f"{listed(actions.names)}. Give a table that has those."
            )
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
        # A table stays as it was read, even if rows are added to its files during the run.
        read_again = partial(source.pieces, reading) if source.is_in_memory else partial(_pieces, config, reading)
        return scan(source, reading, read_again)


def describe_log(log: Log) -> str:
    mean = f", which score {figure(statistics.fmean(log.scores))} on average" if log.scores else ""
    unused = f"; not used: {listed(log.unused)}" if log.unused else ""
    episodes = f", with {len(log.scores):,} whole episode(s){mean}" if log.scores or not log.grouping.names else ""
    gaps = f"; cut at {log.gaps:,} gap(s)" if log.gaps else ""
    return f"{log.steps:,} steps{episodes}{gaps}{unused}"


def _pieces(config: Config, reading: Reading) -> Iterator[Pieces]:
    with open_source(config.data, reading.as_format_2) as source:
        yield from source.pieces(reading)
