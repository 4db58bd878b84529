"""Atari games: ALE's native vector env for speed, and its single env for watching."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from ale_py import AtariEnv, roms
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import AtariPreprocessing, TimeLimit

from dqn_cli.config.schema import EnvConfig
from dqn_cli.envs.ids import rom_name
from dqn_cli.errors import InputError
from dqn_cli.experience import Array, EnvSpec, Step

FRAMES_PER_SECOND = 60
# ALE lists these, but loading one ends the process: they have no one-player mode.
_MULTIPLAYER_ONLY = frozenset({"combat", "joust", "maze_craze", "warlords"})


class AtariEnvs:
    """Emulates on its own threads between `send` and `recv`."""

    def __init__(self, config: EnvConfig, count: int, threads: int) -> None:
        assert config.frame_skip and config.image_size and config.max_episode_steps, "the config is resolved"
        # Every option is given: the defaults clip the score, press FIRE and ignore the id's sticky actions.
        self._ale = AtariVectorEnv(
            _playable_rom(config),
            count,
            num_threads=min(threads, count),
            autoreset_mode=AutoresetMode.SAME_STEP,
            max_num_frames_per_episode=config.max_episode_steps * config.frame_skip,
            repeat_action_probability=config.sticky_actions or 0.0,
            full_action_space=bool(config.kwargs.get("full_action_space")),
            img_height=config.image_size,
            img_width=config.image_size,
            grayscale=bool(config.grayscale),
            stack_num=config.frame_stack,
            frameskip=config.frame_skip,
            maxpool=bool(config.max_pool) and config.frame_skip > 1,
            noop_max=config.noop_max or 0,
            episodic_life=False,
            life_loss_info=False,
            reward_clipping=False,
            use_fire_reset=False,
        )
        self.spec = EnvSpec(
            frame_shape=(config.image_size, config.image_size, *(() if config.grayscale else (3,))),
            frame_dtype="uint8",
            frame_stack=config.frame_stack,
            action_names=tuple(action.name for action in self._ale.ale.get_action_set()),
        )
        self._lives: Array = np.zeros(count, np.int32)

    def reset(self, seeds: Sequence[int]) -> Array:
        observations: Array
        observations, info = self._ale.reset(seed=np.array(seeds))
        self._lives = info["lives"]
        return observations

    def send(self, actions: Array) -> None:
        if actions.min() < 0 or actions.max() >= self.spec.num_actions:
            # ALE would hang for ever.
            raise ValueError(f"The game has {self.spec.num_actions} actions, but got {actions}.")
        self._ale.send(actions)

    def recv(self) -> Step:
        observations, rewards, terminated, truncated, info = self._ale.recv()
        ended = terminated | truncated
        next_observations = observations
        if ended.any():
            # The other rows of `final_obs` are uninitialised.
            next_observations = observations.copy()
            next_observations[ended] = info["final_obs"][ended]
        life_lost = (info["lives"] < self._lives) & ~ended
        self._lives = info["lives"]
        return Step(next_observations, observations, rewards.astype(np.float64), terminated, truncated, life_lost)

    def close(self) -> None:
        self._ale.close()


def make_watchable(config: EnvConfig) -> gymnasium.Env[Any, Any]:
    """One game that gives the frames that `AtariEnvs` would, and can also render in colour."""
    assert config.frame_skip and config.image_size and config.max_episode_steps, "the config is resolved"
    # AtariPreprocessing pools whenever it skips, so without pooling the emulator does the skipping.
    emulator_skip = 1 if config.max_pool else config.frame_skip
    game = AtariEnv(
        _playable_rom(config),
        frameskip=emulator_skip,
        repeat_action_probability=config.sticky_actions or 0.0,
        full_action_space=bool(config.kwargs.get("full_action_space")),
        render_mode="rgb_array",
    )
    game.metadata = game.metadata | {"render_fps": FRAMES_PER_SECOND / config.frame_skip}
    preprocessed = AtariPreprocessing(
        _Deflickered(game) if config.max_pool else game,
        noop_max=(config.noop_max or 0) // emulator_skip,
        frame_skip=config.frame_skip // emulator_skip,
        screen_size=config.image_size,
        grayscale_obs=bool(config.grayscale),
    )
    return TimeLimit(preprocessed, config.max_episode_steps)


def _playable_rom(config: EnvConfig) -> str:
    rom = rom_name(config.id)
    if rom in _MULTIPLAYER_ONLY or roms.get_rom_path(rom) is None:
        raise InputError(f"{config.id} has no one-player mode in ALE. Choose another game.")
    return rom


class _Deflickered(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders the last two frames pooled. Some games draw a sprite only on the frames that skipping hides."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        self._frames = (frame, frame)
        return frame, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._frames = (self._frames[1], result[0])
        return result

    def render(self) -> Any:
        return np.maximum(*self._frames)
