"""The rules that involve more than one key."""

from collections.abc import Iterator
from typing import Any

from dqn_cli.config.atari import ATARI_ONLY, STANDARD_PREPROCESSING, atari_only_defaults, is_atari
from dqn_cli.config.schema import Config

_ATARI_KWARG_KEYS = {
    "repeat_action_probability": "env.sticky_actions",
    "frameskip": "env.frame_skip",
    "max_num_frames_per_episode": "env.max_episode_steps",
}
HORIZONS = (("exploration", "decay_steps"), ("replay", "beta_steps"), ("optimizer", "decay_steps"))
# ALE counts an episode's frames in a 32-bit integer.
_MOST_ATARI_FRAMES = 2**31 - 1


def fill_in(config: Config) -> Config:
    """Gives each `null` that follows from other keys its value, so that the stored config pins it."""
    derived: dict[str, dict[str, Any]] = {
        "exploration": {"decay_steps": config.steps // 5},
        "replay": {"beta_steps": config.steps},
    }
    if config.optimizer.lr_end is not None:
        derived["optimizer"] = {"decay_steps": config.steps}
    if is_atari(config.env.id):
        derived["env"] = STANDARD_PREPROCESSING | atari_only_defaults(config.env.id)
    sections = {}
    for name, values in derived.items():
        section = getattr(config, name)
        sections[name] = section.model_copy(update={k: v for k, v in values.items() if getattr(section, k) is None})
    return config.model_copy(update=sections)


def conflicts(config: Config) -> Iterator[tuple[str, str]]:
    """Keys whose values cannot work with the rest, and why."""
    env, learner = config.env, config.learner
    if is_atari(env.id):
        for name, value in env.kwargs.items():
            if name != "full_action_space":
                instead = f" Use {_ATARI_KWARG_KEYS[name]}." if name in _ATARI_KWARG_KEYS else ""
                yield f"env.kwargs.{name}", f"Atari games take only full_action_space here.{instead}"
            elif not isinstance(value, bool):
                yield f"env.kwargs.{name}", "should be true or false."
        if (env.max_episode_steps or 0) * (env.frame_skip or 0) > _MOST_ATARI_FRAMES:
            yield "env.max_episode_steps", f"times env.frame_skip, it must stay below {_MOST_ATARI_FRAMES:,}."
    else:
        if "max_episode_steps" in env.kwargs:
            yield "env.kwargs.max_episode_steps", "set env.max_episode_steps instead."
        for name in ATARI_ONLY:
            if getattr(env, name) is not None:
                yield f"env.{name}", f"is for Atari games only, and {env.id} is not one. Remove it."
    # Each environment's ring must hold a stack, an n-step window and an episode's end at once.
    least_capacity = max(learner.batch_size, env.num_envs * (env.frame_stack + learner.n_step + 2))
    if config.replay.capacity < least_capacity:
        yield "replay.capacity", f"must be at least {least_capacity:,} for this batch size, num_envs and n_step."


def cautions(config: Config) -> Iterator[str]:
    """What is allowed, but probably not meant."""
    if config.learner.learning_starts >= config.steps:
        yield (
            f"The warm-up (learner.learning_starts: {config.learner.learning_starts:,}) takes the whole run "
            f"(steps: {config.steps:,}), so nothing will be learnt. Shorten it or raise steps."
        )
    if config.eval.stop_at is not None and not config.eval.every:
        yield "eval.stop_at has no effect while eval.every is 0."
