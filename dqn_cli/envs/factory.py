"""From an environment's config to running environments."""

import math
from contextlib import closing
from dataclasses import replace
from typing import Any

from dqn_cli.config.atari import atari_defaults, is_atari, shows_ram, variation
from dqn_cli.config.schema import EnvConfig
from dqn_cli.core.actions import ContinuousActions
from dqn_cli.core.errors import InputError
from dqn_cli.core.global_generators import seeded_globals
from dqn_cli.core.spec import EnvSpec
from dqn_cli.envs.atari import AtariEnvs
from dqn_cli.envs.base import Envs
from dqn_cli.envs.games.trial import try_game
from dqn_cli.envs.gym import GymEnvs
from dqn_cli.envs.ids import find_registration, is_vector
from dqn_cli.envs.making import make_copies, make_env, reload_if_changed
from dqn_cli.envs.masks import offers_mask
from dqn_cli.envs.spaces import spec_of
from dqn_cli.envs.vector import VectorEnvs
from dqn_cli.envs.workers import WorkerEnvs

# Evaluation has to end even where episodes do not. With no time limit, one that lasts the first number of steps is
# taken to be endless, and is scored on the second. They are a year of minutes, rounded up, and the Atari cap.
LONGEST_EPISODE, ENDLESS_SCORED_STEPS = 600_000, 27_000
# Two deterministic players can go round in a circle for ever.
LONGEST_GAME = 1_000


def is_native_atari(config: EnvConfig) -> bool:
    """Whether ALE's vector env can do the job. It has threads of its own, and takes no workers."""
    needs_gymnasium = config.wrappers or config.log_info or config.action_mask or config.layout != "auto"
    needs_gymnasium = needs_gymnasium or config.last_action_and_reward
    is_plain = not (shows_ram(config) or variation(config)) and config.observation_keys is None
    return is_atari(config.id) and is_plain and not needs_gymnasium


def make_envs(config: EnvConfig, count: int, threads: int = 1, seed: int = 0) -> Envs:
    """Copies of an environment that has been probed. The `seed` is for their constructors."""
    if is_native_atari(config):
        return AtariEnvs(config, count, threads)
    if is_vector(config):
        with seeded_globals(seed):
            return VectorEnvs(config, count)
    if config.workers:
        return WorkerEnvs(config, count, seed)
    return GymEnvs(make_copies(config, count, seed), config)


def make_one(config: EnvConfig, seed: int = 0) -> Envs:
    """One environment, in this process."""
    return make_envs(config.model_copy(update={"workers": 0}), 1, seed=seed)


@seeded_globals(0)
def probe_spec(config: EnvConfig) -> EnvSpec:
    """All work on an environment begins with this, so it is here that edits to the user's files take effect.

    Where `env.action_mask` is null, the spec is masked if the environment offers a mask.
    """
    if not config.exists:
        raise InputError(
            "This run has only a log, and no environment to be scored or played in. "
            "Name one with --set env.id=ID, or estimate from a log with dqn eval --data LOG."
        )
    reload_if_changed(config)
    if is_native_atari(config):
        with closing(make_envs(config, 1)) as envs:
            return envs.spec
    masked = config.model_copy(update={"action_mask": True})
    if is_vector(config):
        with closing(VectorEnvs(config, 1)) as vector:
            if not (_is_undecided(config, vector.spec) and vector.offers_mask()):
                return vector.spec
        return probe_spec(masked)
    with closing(make_env(config if config.action_mask is False else masked)) as env:
        spec = spec_of(env, config)
        if _is_undecided(config, spec) and offers_mask(env):
            config, spec = masked, spec_of(env, masked)
        return replace(spec, move_places=try_game(env, config)) if spec.is_game else spec


def _is_undecided(config: EnvConfig, spec: EnvSpec) -> bool:
    return config.action_mask is None and not isinstance(spec.actions, ContinuousActions)


def step_limit(config: EnvConfig) -> int | None:
    own_limit = LONGEST_GAME if config.self_play else find_registration(config.id).max_episode_steps
    return config.max_episode_steps or (own_limit and math.ceil(own_limit / (config.frame_skip or 1)))


def no_time_limit(config: EnvConfig) -> str:
    return (
        f"{config.id} has no time limit, so evaluation may be slow. If episodes never end, set env.max_episode_steps."
    )


def for_scoring(config: EnvConfig) -> EnvConfig:
    """With the evaluation's kwargs, and a stated limit, so that episodes are sure to end."""
    # A vector environment would take ours in place of a limit of its own. Its rollout applies it.
    limit = step_limit(config) or (None if is_vector(config) else LONGEST_EPISODE)
    return config.for_evaluation().model_copy(update={"max_episode_steps": limit})


def protocol(config: EnvConfig) -> dict[str, Any]:
    """The settings that a score depends on."""
    if not config.exists:
        return {}
    keys = {"kwargs", "frame_stack", "max_episode_steps"}
    if is_atari(config.id):
        keys |= atari_defaults(config.id).keys() - {"terminal_on_life_loss"}
    optional: tuple[str, ...] = ("wrappers", "observation_keys", "action_mask", "frame_skip", "image_size", "grayscale")
    optional += ("last_action_and_reward", "self_play")
    keys |= {key for key in optional if getattr(config, key)}
    # Where the other layout fits, it is how masks have always been read.
    keys |= {"mask_layout"} if config.action_mask and config.mask_layout == "per_entry" else set()
    played = config.for_evaluation().model_copy(update={"max_episode_steps": step_limit(config)})
    return played.model_dump(mode="json", include=keys)
