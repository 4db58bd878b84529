"""From an environment's config to running environments."""

from contextlib import closing
from typing import Any

import gymnasium

from dqn_cli.config.atari import ATARI_ONLY, is_atari
from dqn_cli.config.schema import EnvConfig
from dqn_cli.envs.atari import AtariEnvs, make_watchable
from dqn_cli.envs.base import Envs
from dqn_cli.envs.gym import GymEnvs, make_gym_env
from dqn_cli.envs.ids import find_registration
from dqn_cli.experience import EnvSpec

# Evaluation has to end even where episodes do not. This is the Atari cap: half an hour of play.
FALLBACK_EPISODE_STEPS = 27_000


def make_envs(config: EnvConfig, count: int, threads: int = 1) -> Envs:
    if is_atari(config.id):
        return AtariEnvs(config, count, threads)
    return GymEnvs([make_gym_env(config) for _ in range(count)], config)


def make_renderable(config: EnvConfig) -> gymnasium.Env[Any, Any]:
    return make_watchable(config) if is_atari(config.id) else make_gym_env(config, render=True)


def probe_spec(config: EnvConfig) -> EnvSpec:
    with closing(make_envs(config, 1)) as envs:
        return envs.spec


def with_step_limit(config: EnvConfig) -> EnvConfig:
    """The config for scoring: its episodes have a stated limit, and are sure to end."""
    limit = config.max_episode_steps or find_registration(config.id).max_episode_steps or FALLBACK_EPISODE_STEPS
    return config.model_copy(update={"max_episode_steps": limit})


def protocol(config: EnvConfig) -> dict[str, Any]:
    """The settings that a score depends on."""
    atari_keys = ATARI_ONLY.keys() - {"terminal_on_life_loss"} if is_atari(config.id) else set()
    return with_step_limit(config).model_dump(include={"kwargs", "frame_stack", "max_episode_steps", *atari_keys})
