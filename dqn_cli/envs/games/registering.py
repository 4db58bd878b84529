"""Gymnasium registrations for games, so that they are made as any other environment is."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration

from dqn_cli.config.messages import did_you_mean
from dqn_cli.config.schema import PETTINGZOO
from dqn_cli.core.errors import InputError, missing_extra
from dqn_cli.envs.games.turns import Turns


@dataclass(frozen=True)
class GameMaker:
    """Wraps what a class or a function makes, if that is a game. Only calling a function shows whether it is."""

    creator: Callable[..., Any]
    name: str

    def __deepcopy__(self, _: object) -> "GameMaker":
        """Gymnasium copies a registration, and would copy a bound method's object with it."""
        return self

    def __call__(self, **kwargs: Any) -> Any:
        made = self.creator(**kwargs)
        if isinstance(made, gymnasium.Env) or "pettingzoo" not in sys.modules:
            return made
        from pettingzoo import AECEnv, ParallelEnv
        from pettingzoo.utils import wrappers

        if isinstance(made, ParallelEnv):
            raise simultaneous(self.name)
        # These only check moves, which the mask does already, and they take as long as a simple game does.
        checks = (wrappers.OrderEnforcingWrapper, wrappers.AssertOutOfBoundsWrapper, wrappers.TerminateIllegalWrapper)
        while type(made) in checks:
            made = made.env
        return Turns(made, self.name) if isinstance(made, AECEnv) else made


def may_make_a_game(creator: Callable[..., Any]) -> bool:
    """For a creator whose module has been imported."""
    if not isinstance(creator, type):
        return True
    pettingzoo = sys.modules.get("pettingzoo")
    return pettingzoo is not None and issubclass(creator, pettingzoo.AECEnv | pettingzoo.ParallelEnv)


@cache
def pettingzoo_registration(env_id: str) -> Registration:
    if not find_spec("pettingzoo"):
        raise missing_extra(env_id, "pettingzoo")
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    name = env_id.removeprefix(PETTINGZOO)
    try:
        pettingzoo.spec("aec", name)
    except (PettingZooRegistryError, ValueError):
        known = [each.replace("-v", "_v") for each in pettingzoo.aec_registry if each.startswith("classic/")]
        hint = did_you_mean(f"classic/{name.rpartition('/')[2]}", known) or f" Its games are: {', '.join(known)}."
        raise InputError(f"PettingZoo has no game {name}.{hint}") from None
    return Registration("Game-v0", GameMaker(partial(_make_registered, name), env_id))


def _make_registered(name: str, /, **kwargs: Any) -> Any:
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    try:
        return pettingzoo.make("aec", name, **kwargs)
    except FailedToImport as error:
        family = name.partition("/")[0]
        raise ImportError(
            f'{error.__cause__}. Install what it needs with: pip install "pettingzoo[{family}]"'
        ) from None


def simultaneous(name: str) -> InputError:
    return InputError(
        f"The players of {name} make simultaneous moves, in which good play is random. Self-play is for games in which "
        "they take turns, and each sees the other's move."
    )
