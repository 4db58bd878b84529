"""What works in an environment, but is probably not meant. Finding it out costs one copy and one reset."""

from collections.abc import Iterator
from contextlib import closing, suppress

from gymnasium.spaces import Box

from dqn_cli.config.atari import is_atari
from dqn_cli.config.schema import EnvConfig
from dqn_cli.envs.ids import is_vector
from dqn_cli.envs.making import make_env, make_vector
from dqn_cli.envs.masks import find_mask, mask_in


def env_cautions(config: EnvConfig) -> list[str]:
    cautions: list[str] = []
    # A faulty environment is reported where it is played.
    with suppress(Exception):
        cautions += _of_vector(config) if is_vector(config) else _of_single(config)
    return cautions


def _of_single(config: EnvConfig) -> Iterator[str]:
    if config.action_mask or is_atari(config.id):
        return
    # The mask may be under a key that the agent does not see.
    whole = config.model_copy(update={"observation_keys": None, "image_size": None, "grayscale": None})
    with closing(make_env(whole)) as env:
        if not isinstance(env.action_space, Box) and (found := find_mask(env, *env.reset(seed=0))):
            yield _unused_mask(config, found[0])


def _of_vector(config: EnvConfig) -> Iterator[str]:
    with closing(make_vector(config, 1)) as vector:
        if "autoreset_mode" not in vector.metadata:
            yield (
                f"{config.id} does not say when a copy resets, so dqn takes it to be in the step after its "
                'episode ends. Set metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}, '
                "or SAME_STEP if it resets at once."
            )
        may_go_unused = not (config.action_mask or isinstance(vector.single_action_space, Box))
        if may_go_unused and (found := mask_in(*vector.reset(seed=0))):
            yield _unused_mask(config, found[0])


def _unused_mask(config: EnvConfig, place: str) -> str:
    return (
        f"{config.id} offers an action mask in {place}, which goes unused. "
        "To take only the actions that it allows, set env.action_mask: true."
    )
