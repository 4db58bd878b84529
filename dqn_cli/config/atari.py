"""What an id says about an Atari game, read without importing the emulator."""

import re
from typing import Any

from dqn_cli.config.schema import EnvConfig

STANDARD_PREPROCESSING: dict[str, Any] = {"frame_stack": 4, "clip_rewards": True, "max_episode_steps": 27_000}
VARIATION_KWARGS = ("mode", "difficulty")
_FRAMES: dict[str, Any] = {"frame_skip": 4, "image_size": 84, "grayscale": True}
ATARI_ONLY: dict[str, Any] = {"max_pool": True, "noop_max": 30, "sticky_actions": 0.25, "terminal_on_life_loss": False}


def game_of(env_id: str) -> str | None:
    """The name that all of a game's ids have in common. None if it is no Atari game."""
    match = re.fullmatch(r"(?:ale_py:)?(?:ALE/(\w+)-v5|(\w+)NoFrameskip-v[04])", env_id)
    return match[1] or match[2] if match else None


def is_atari(env_id: str) -> bool:
    return game_of(env_id) is not None


def shows_ram(env: EnvConfig) -> bool:
    return env.kwargs.get("obs_type") == "ram"


def variation(env: EnvConfig) -> dict[str, Any]:
    """The game's `mode` and `difficulty`, where they are set."""
    return {name: env.kwargs[name] for name in VARIATION_KWARGS if env.kwargs.get(name) is not None}


def atari_defaults(env_id: str) -> dict[str, Any]:
    """For the keys that are `null` on other environments."""
    return _FRAMES | ATARI_ONLY | ({"sticky_actions": 0.0} if env_id.endswith("NoFrameskip-v4") else {})
